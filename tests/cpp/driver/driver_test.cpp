#include <cstdlib>

#include "../stand_ins/fixture.hpp"
#include "runtime/memory.hpp"
#include "runtime/queue.hpp"
#include "stand_in.hpp"
#include "targets/cuda/launcher.hpp"
#include "targets/cuda/nvrtc.hpp"

namespace microtile::cuda {
namespace {

namespace T = language;
using stand_in::state;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Driver : public StandIn {
 protected:
  Driver() {
    state().on_launch = [](const LaunchConfig&, void**) {};
  }

  void launch(const Shape& shape, int device = 0) {
    const std::vector<ir::ArrayRef> arrays = bind(shape).arrays;
    const Gpu& gpu = open_gpu(device);
    launcher_.launch("cubin", launcher_.parameters().count_blocks(arrays, gpu.num_cores), arrays, gpu,
                     context_.stream);
  }

  /// Its array has a tensor map.
  Launcher launcher_{
      Module{{.entry = "example", .kernel = example(2), .report = {.threads = 384, .shared_bytes = 100000}},
             {{0, 1, 64, 128, true}}}};
};

TEST_F(Driver, SaysWhatIsNeeded) {
  EXPECT_THAT([&] { Queue(Target::sm90, Device::cuda(2), context_); },
              ThrowsMessage<DeviceError>(AllOf(HasSubstr("needs a GPU of compute capability 9.0"),
                                               HasSubstr("cuda:2 is A100, of compute capability 8.0"))));
  EXPECT_THAT([&] { Queue(Target::sm90, Device::cuda(4), context_); },
              ThrowsMessage<DeviceError>(HasSubstr("there is no cuda:4")));
  setenv("MICROTILE_NVRTC", "/nowhere/libnvrtc.so", 1);
  EXPECT_THAT([] { toolchain(kSm90); }, ThrowsMessage<DeviceError>(AllOf(HasSubstr("needs NVRTC 12 or 13"),
                                                                         HasSubstr("/nowhere/libnvrtc.so"))));
}

TEST_F(Driver, ADevicesCapabilityPicksItsTarget) {
  EXPECT_EQ(default_target(Device::cuda(0)), Target::sm90);
  EXPECT_EQ(default_target(Device::cuda(3)), Target::sm120);
  EXPECT_EQ(Queue(Target::sm120, Device::cuda(3), context_).num_cores(), 114);
  EXPECT_THAT([&] { Queue(Target::sm120, Device::cuda(0), context_); },
              ThrowsMessage<DeviceError>(AllOf(HasSubstr("capability 12.0"), HasSubstr("cuda:0 is H100"))));
  for (const Target target : {Target::sm90, Target::sm90_sm120}) {
    EXPECT_THAT([&] { Queue(target, Device::cuda(3), context_); },
                ThrowsMessage<DeviceError>(HasSubstr("cuda:3 is RTX 5090, of compute capability 12.0")));
  }
}

TEST_F(Driver, LaunchesAnSm120KernelOnItsDevice) {
  const auto body = [](std::span<const T::Buffer> x) {
    const T::Kernel block({x[0].shape(0)});
    const T::Buffer tile = T::alloc_shared({64, 64}, DType::bfloat16);
    const T::Buffer acc = T::alloc_fragment({64, 64}, DType::float32);
    T::clear(acc);
    for (const T::Expr& k : T::Pipelined(2, {.num_stages = 2})) {
      T::copy(x[0].at({block[0], 0, k * 64}), tile);
      T::gemm(tile, tile, acc, {.transpose_B = true});
    }
    T::copy(acc, x[1].at({block[0], 0, 0}));
  };
  const runtime::BoundArguments bound = bind({5, 64, 128});
  const Launcher launcher(generate(kSm120, ir::trace("square",
                                                     {runtime::make_buffer("x", bound.signature[0]),
                                                      runtime::make_buffer("y", bound.signature[0])},
                                                     body)));
  ASSERT_EQ(launcher.module().tensor_maps.size(), 1);
  int launches = 0;
  state().on_launch = [&](const LaunchConfig& config, void**) {
    ++launches;
    EXPECT_EQ(stand_in::current_device(), 3);
    EXPECT_THAT(config.grid, ElementsAre(5, 1, 1));
    EXPECT_EQ(config.shared_bytes, 2 * 64 * 128 + 4 * 8);
  };
  const std::array arrays = {bound.arrays[0], bound.arrays[0]};
  launcher.launch("cubin", launcher.parameters().count_blocks(arrays, 1), arrays, open_gpu(3),
                  context_.stream);
  EXPECT_EQ(launches, 1);
}

TEST_F(Driver, PassesTheGridAndParametersThatAModuleDeclares) {
  int launches = 0;
  state().on_launch = [&](const LaunchConfig& config, void** values) {
    ++launches;
    EXPECT_THAT(config.grid, ElementsAre(6, 1, 1));
    EXPECT_THAT(config.block, ElementsAre(384, 1, 1));
    EXPECT_EQ(config.shared_bytes, 100000);
    EXPECT_EQ(config.stream, context_.stream);
    ASSERT_EQ(config.num_attributes, 2);
    EXPECT_EQ(config.attributes[0].id, kProgrammaticStreamSerialization);
    EXPECT_EQ(config.attributes[0].value[0], 1);
    EXPECT_EQ(config.attributes[1].id, kClusterDimension);
    EXPECT_THAT(std::span(config.attributes[1].value).first(3), ElementsAre(2, 1, 1));

    EXPECT_THAT(example_parameters(values), ElementsAre(1, 130, 72, 0, 72, 114));
    const auto map = parameter<stand_in::TensorMap>(values, 7);
    EXPECT_THAT(map.shape, ElementsAre(144, 130, 1, 0));
    EXPECT_EQ(map.strides[0], 144);
    EXPECT_THAT(map.box, ElementsAre(128, 64, 1, 0));
    EXPECT_EQ(map.swizzle, 3);
  };
  launch({1, 130, 72});
  EXPECT_EQ(launches, 1);
}

TEST_F(Driver, CountsEmptyGridsAndRefusesOversizedOnes) {
  EXPECT_EQ(launcher_.parameters().count_blocks(bind({5, 0, 64}).arrays, 1), 0);
  EXPECT_THAT(
      [&] {
        launch({1 << 20, 1 << 16, 8});
      },
      ThrowsMessage<ValueError>(HasSubstr("the grid has 2147483648 blocks")));
}

TEST_F(Driver, LoadsOncePerDeviceFromFreshThreadsDuringACapture) {
  expect_one_load_per_device([this](int device) { launch({2, 1, 64}, device); });
}

TEST_F(Driver, RestoresTheCallersContext) {
  const ContextScope callers(open_gpu(1));
  launch({1, 1, 64}, 0);
  EXPECT_EQ(stand_in::current_device(), 1);
}

TEST_F(Driver, FillsAndCopiesScratchInStreamOrder) {
  const Queue queue(Target::sm90, Device::cuda(), context_);
  std::array<std::uint32_t, 2> words{};
  {
    const Tensor scratch = queue.scratch({2}, DType::uint32);
    queue.fill(scratch, 0x7F800000);
    copy_bytes(words.data(), Device::cpu(), scratch.data(), scratch.device(), sizeof words, context_);
    queue.fill(queue.scratch({0}, DType::uint8), 0);
  }
  EXPECT_THAT(words, ElementsAre(0x7F800000, 0x7F800000));
  EXPECT_EQ(state().stream_frees, 1);
}

}  // namespace
}  // namespace microtile::cuda
