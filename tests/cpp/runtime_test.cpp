#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <thread>

#include "microtile/microtile.hpp"
#include "targets/cuda/nvrtc.hpp"

namespace microtile {
namespace {

namespace T = language;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Sets a vector to `value`, calling `on_trace` when it is traced. It is named after the running test.
Program set_to(
    int value, const std::function<void()>& on_trace = [] {}) {
  return {testing::UnitTest::GetInstance()->current_test_info()->name(), "value=" + std::to_string(value),
          [=](std::span<const T::Buffer> buffers) {
            on_trace();
            const T::Buffer& x = buffers[0];
            const T::Kernel block({T::ceildiv(x.shape(0), 32)});
            for (auto [i] : T::Parallel({32})) x(block[0] * 32 + i) = T::cast(x.dtype().dtype(), value);
          }};
}

std::vector<Argument> vector_of(std::int64_t size, DType dtype = DType::int32) {
  return {{"x", Tensor::empty({size}, dtype)}};
}

std::vector<int> contents(const Tensor& tensor) {
  const auto* first = static_cast<const int*>(tensor.data());
  return {first, first + tensor.size()};
}

std::vector<int> contents(const std::vector<Argument>& arguments) {
  return contents(std::get<Tensor>(*arguments[0].value));
}

TEST(Compile, TracesOnceForEachConstantAndSignature) {
  int traces = 0;
  const auto count = [&] { ++traces; };
  for (const std::int64_t size : {0, 1, 33, 64}) {
    const std::vector<Argument> arguments = vector_of(size);
    compile(set_to(7, count), arguments, Target::cpu).launch(arguments);
    EXPECT_THAT(contents(arguments), Each(7));
  }
  EXPECT_EQ(traces, 1);
  compile(set_to(8, count), vector_of(4), Target::cpu);
  compile(set_to(7, count), vector_of(4, DType::float32), Target::cpu);
  EXPECT_EQ(traces, 3);
}

TEST(Compile, DoesNotRememberAFailure) {
  const std::vector<Argument> arguments = vector_of(4);
  EXPECT_THROW(compile(set_to(1, [] { throw CompileError("interrupted"); }), arguments, Target::cpu),
               CompileError);
  compile(set_to(1), arguments, Target::cpu).launch(arguments);
  EXPECT_THAT(contents(arguments), Each(1));
}

TEST(Compile, OneKernelDoesNotHoldUpAnother) {
  std::promise<void> begun;
  std::promise<void> other_done;
  const Program slow = set_to(1, [&] {
    begun.set_value();
    other_done.get_future().wait();
  });
  std::thread compiler([&] { compile(slow, vector_of(4), Target::cpu); });
  begun.get_future().wait();
  const std::vector<Argument> arguments = vector_of(4);
  Queue(Target::cpu, Device::cpu(), Context{}).launch(set_to(2), arguments);
  other_done.set_value();
  compiler.join();
  EXPECT_THAT(contents(arguments), Each(2));
}

TEST(Compile, RacingThreadsShareOneKernel) {
  const Program program = set_to(3);
  std::array<std::future<const KernelReport*>, 8> results;
  for (auto& result : results) {
    result =
        std::async(std::launch::async, [&] { return &compile(program, vector_of(4), Target::cpu).report(); });
  }
  const KernelReport* kept = &compile(program, vector_of(4), Target::cpu).report();
  for (auto& result : results) EXPECT_EQ(result.get(), kept);
}

TEST(CompiledKernel, RefusesAnotherSignatureOrDevice) {
  const CompiledKernel kernel = compile(set_to(1), vector_of(4), Target::cpu);
  EXPECT_THAT(
      [&] { kernel.launch(vector_of(4, DType::float32)); },
      ThrowsMessage<TypeError>(AllOf(HasSubstr("x was compiled as int32"), HasSubstr("got float32"))));
  EXPECT_THAT([&] { kernel.launch({}); }, ThrowsMessage<TypeError>(HasSubstr("takes 1 arguments, got 0")));
  const std::vector<Argument> on_gpu = {{"x", Tensor(nullptr, DType::int32, {4}, {}, Device::cuda())}};
  EXPECT_THAT([&] { kernel.launch(on_gpu); },
              ThrowsMessage<ValueError>(HasSubstr("cpu does not run on cuda:0")));
  EXPECT_THAT([&] { Queue(Target::cpu, Device::cpu(), Context{}).launch(set_to(1), on_gpu); },
              ThrowsMessage<ValueError>(HasSubstr("x is on cuda:0")));
}

TEST(Queue, FillsBytesAndWords) {
  const Queue queue(Target::cpu, Device::cpu(), Context{});
  const Tensor words = queue.scratch({5}, DType::int32);
  queue.fill(words, 0x01020304);
  EXPECT_THAT(contents(words), Each(0x01020304));
  queue.fill(Tensor(words.data(), DType::uint8, {20}), 0x01020304);
  EXPECT_THAT(contents(words), Each(0x04040404));
  EXPECT_THROW(queue.fill(words.slice(0, 0, 5, 2), 0), ValueError);
  EXPECT_THROW(queue.fill(queue.scratch({2}, DType::float16), 0), TypeError);
}

TEST(Queue, ExplainsKernelsNotesAndThePeakOfScratch) {
  Explanation explanation;
  const Queue queue(Target::cpu, Device::cpu(), explanation);
  const Tensor kept = queue.scratch({10}, DType::int32);
  for (int i = 0; i < 3; ++i) {
    queue.fill(queue.scratch({100}, DType::uint8), 0);
    queue.note("rows are short");
  }
  queue.launch(set_to(5), {{"x", queue.output({1000}, DType::int32)}});
  EXPECT_EQ(kept.data(), nullptr);
  EXPECT_EQ(explanation.notes.size(), 1);
  EXPECT_THAT(to_string(explanation), AllOf(HasSubstr("cpu: 1 kernel, 140 bytes of scratch"),
                                            HasSubstr("(value=5)"), HasSubstr("note: rows are short")));
}

TEST(Memory, RefusesImpossibleShapesAndWrongAllocators) {
  EXPECT_THROW(Tensor::empty({2, -1}, DType::uint8), ValueError);
  EXPECT_THROW(Tensor::empty({1LL << 31, 1LL << 31}, DType::float32), ValueError);
  const Context context{
      .allocate = [](const Shape&, DType dtype, Device) { return Tensor::empty({1}, dtype); }};
  EXPECT_THAT([&] { Tensor::empty({2}, DType::uint8, Device::cpu(), context); },
              ThrowsMessage<ValueError>(HasSubstr("the allocator must return a contiguous uint8 [2]")));
}

TEST(Cuda, AMissingDriverIsNamed) {
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "a CUDA driver is installed";
  EXPECT_THAT([] { Queue(Target::sm90, Device::cuda(), Context{}); },
              ThrowsMessage<DeviceError>(HasSubstr("needs an NVIDIA GPU and its driver")));
}

TEST(Cuda, NvrtcGivesACubinOrItsLog) {
  try {
    cuda::toolchain_sm90();
  } catch (const DeviceError& missing) {
    GTEST_SKIP() << missing.what();
  }
  const Compilation built = cuda::compile_sm90(
      "k", R"(extern "C" __global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); })");
  EXPECT_THAT(built.binary, testing::StartsWith("\177ELF"));
  EXPECT_THAT(built.log, AllOf(HasSubstr("sm_90a"), HasSubstr("0 bytes spill stores")));
  KernelReport report;
  cuda::read_resources(built.log, report);
  EXPECT_THAT(built.log, HasSubstr("Used " + std::to_string(report.registers.value_or(-1)) + " registers"));
  EXPECT_EQ(report.spill_bytes, 0);
  EXPECT_THAT([] { cuda::compile_sm90("k", "int f() { return undeclared; }"); },
              ThrowsMessage<CompileError>(HasSubstr("undeclared")));
}

}  // namespace
}  // namespace microtile
