#include <cstdlib>

#include "../stand_ins/fixture.hpp"
#include "runtime/memory.hpp"
#include "runtime/queue.hpp"
#include "stand_in.hpp"
#include "targets/hip/launcher.hpp"
#include "targets/hip/toolchain.hpp"

namespace microtile::hip {
namespace {

using stand_in::state;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Hip : public StandIn {
 protected:
  Hip() {
    calls();
    state().on_launch = [](const stand_in::Launch&) {};
  }
  ~Hip() override { state().failing.clear(); }

  /// Since the last time of asking.
  static std::vector<std::string> calls() { return std::exchange(state().calls, {}); }

  void launch(const Shape& shape, int device = 0) {
    const std::vector<ir::ArrayRef> arrays = bind(shape).arrays;
    const Gpu& gpu = open_gpu(device);
    launcher_.launch("the bytes of a code object", launcher_.parameters().count_blocks(arrays, gpu.num_cores),
                     arrays, gpu, context_.stream);
  }

  Launcher launcher_{
      Module{.entry = "example", .kernel = example(1), .report = {.threads = 256, .shared_bytes = 100000}}};
};

TEST_F(Hip, SaysWhatIsNeeded) {
  EXPECT_THAT([&] { Queue(Target::gfx950, Device::hip(2), context_); },
              ThrowsMessage<DeviceError>(AllOf(HasSubstr("target gfx950 needs a GPU of architecture gfx950"),
                                               HasSubstr("hip:2 is MI300X, of architecture gfx942"))));
  EXPECT_THAT([&] { Queue(Target::gfx950, Device::hip(3), context_); },
              ThrowsMessage<DeviceError>(HasSubstr("there is no hip:3")));
  EXPECT_THAT([&] { Queue(Target::sm90, Device::hip(), context_); },
              ThrowsMessage<ValueError>(HasSubstr("does not run on hip:0, where the arrays are")));
  for (const auto& [compiler, problem] :
       {std::pair("/nowhere/clang++", "No such file"), std::pair("true", "it says")}) {
    setenv("MICROTILE_CLANG", compiler, 1);
    EXPECT_THAT(toolchain_gfx950, ThrowsMessage<DeviceError>(AllOf(HasSubstr("clang-22 and lld-22"),
                                                                   HasSubstr(compiler), HasSubstr(problem))));
  }
  unsetenv("MICROTILE_CLANG");
}

TEST_F(Hip, ADeviceChoosesItsTargetAndCountsItsCores) {
  EXPECT_EQ(default_target(Device::hip(1)), Target::gfx950);
  EXPECT_EQ(Queue(Target::gfx950, Device::hip(1), context_).num_cores(), 251);
}

TEST_F(Hip, PassesTheGridAndParametersThatAModuleDeclares) {
  state().on_launch = [&](const stand_in::Launch& launch) {
    EXPECT_THAT(launch.grid, ElementsAre(6, 1, 1));
    EXPECT_THAT(launch.block, ElementsAre(256, 1, 1));
    EXPECT_EQ(launch.dynamic_shared_bytes, 0);
    EXPECT_EQ(launch.stream, context_.stream);
    EXPECT_EQ(launch.extra, nullptr);
    EXPECT_THAT(example_parameters(launch.parameters), ElementsAre(2, 130, 72, 130 * 72, 72, 251));
  };
  launch({2, 130, 72}, 1);
  launch({2, 130, 72}, 1);
  EXPECT_THAT(calls(), ElementsAre("hipModuleLoadData on 1", "hipModuleGetFunction on 1",
                                   "hipModuleLaunchKernel on 1", "hipModuleLaunchKernel on 1"));
  EXPECT_STREQ(state().image, "the bytes of a code object");
  EXPECT_EQ(state().entry, "example");
}

TEST_F(Hip, AGridHasFewerThan2To32Threads) {
  launch({(1 << 24) - 1, 1, 8});
  EXPECT_THAT(
      [&] {
        launch({1 << 24, 1, 8});
      },
      ThrowsMessage<ValueError>(HasSubstr("the grid has 16777216 blocks of 256 threads")));
}

TEST_F(Hip, LoadsOncePerDeviceFromFreshThreadsDuringACapture) {
  expect_one_load_per_device([this](int device) { launch({2, 1, 64}, device); });
  const std::vector<std::string> made = calls();
  for (const std::string device : {"0", "1"}) {
    EXPECT_EQ(std::count(made.begin(), made.end(), "hipModuleLoadData on " + device), 1);
    EXPECT_EQ(std::count(made.begin(), made.end(), "hipModuleLaunchKernel on " + device), 4);
  }
}

TEST_F(Hip, AFailureIsNamedAndTheNextCallTriesAgain) {
  const auto expect_failure = [](const char* call, const auto& action, const std::string& message) {
    state().failing = call;
    EXPECT_THAT(action, ThrowsMessage<DeviceError>(message + ": refused by the stand-in (HIP error 2)"));
    EXPECT_TRUE(stand_in::thread_is_as_new());
  };
  const auto run = [&] { launch({1, 1, 64}, 1); };
  expect_failure("hipModuleLoadData", run, "cannot load example");
  expect_failure("hipModuleLaunchKernel", run, "cannot launch example");
  expect_failure(
      "hipMallocAsync", [] { Tensor::empty({4}, DType::float32, Device::hip(1)); },
      "cannot allocate 16 bytes on hip:1");
  run();
}

TEST_F(Hip, FillsAndCopiesScratchInStreamOrder) {
  const Queue queue(Target::gfx950, Device::hip(1), context_);
  std::array<std::uint32_t, 2> words{};
  {
    const Tensor scratch = queue.scratch({2}, DType::uint32);
    queue.fill(scratch, 0xFF800000);
    queue.fill(Tensor(scratch.data(), DType::uint8, {2}, {}, scratch.device()), 7);
    copy_bytes(words.data(), Device::cpu(), scratch.data(), scratch.device(), sizeof words, context_);
    queue.fill(queue.scratch({0}, DType::uint8), 0);
  }
  EXPECT_THAT(words, ElementsAre(0xFF800707, 0xFF800000));
  EXPECT_THAT(calls(), ElementsAre("hipMallocAsync on 1", "hipMemsetD32Async on 1", "hipMemsetD8Async on 1",
                                   "hipMemcpyAsync on 1", "hipStreamSynchronize on 1", "hipFreeAsync on 1"));
}

TEST_F(Hip, ACopyBetweenDevicesWaitsForItsSource) {
  const Tensor source(memory_.data(), DType::uint8, {16}, {}, Device::hip(0));
  source.to(Device::hip(1), context_);
  EXPECT_THAT(calls(), ElementsAre("hipMalloc on 1", "hipDeviceSynchronize on 0", "hipMemcpyAsync on 1",
                                   "hipStreamSynchronize on 1", "hipFree on 1"));
  EXPECT_THAT(
      [&] { copy_bytes(memory_.data(), Device::cuda(), source.data(), source.device(), 1, context_); },
      ThrowsMessage<ValueError>(HasSubstr("cannot copy from hip:0 to cuda:0")));
}

TEST_F(Hip, AnOperationLaunchesItsOwnCodeObject) {
  try {
    toolchain_gfx950();
  } catch (const DeviceError& missing) {
    GTEST_SKIP() << missing.what();
  }
  const Tensor x = Tensor::empty({64, 256}, DType::bfloat16, Device::hip(1), context_);
  const KernelReport plan = explain(quantize, x, parse_format("mxfp4")).kernels.at(0);
  state().on_launch = [&](const stand_in::Launch& launch) {
    EXPECT_EQ(parameter<void*>(launch.parameters, 0), x.data());
    EXPECT_EQ(launch.block[0], plan.threads);
    EXPECT_EQ(launch.stream, context_.stream);
  };
  EXPECT_EQ(quantize(x, parse_format("mxfp4"), {.context = context_}).device(), Device::hip(1));
  EXPECT_THAT(calls(), testing::Contains("hipModuleLaunchKernel on 1"));
  EXPECT_THAT(state().image, testing::StartsWith("\177ELF"));
  EXPECT_THAT(state().entry, HasSubstr(plan.name));
}

}  // namespace
}  // namespace microtile::hip
