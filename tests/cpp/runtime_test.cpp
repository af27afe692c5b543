#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <numeric>
#include <thread>

#include "microtile/microtile.hpp"
#include "runtime/queue.hpp"
#include "targets/cuda/nvrtc.hpp"

namespace microtile {
namespace {

namespace T = language;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Sets a vector to `value`, calling `on_trace` when it is traced. It is named after the running test.
runtime::Definition definition(
    int value, const std::function<void()>& on_trace = [] {}) {
  return {testing::UnitTest::GetInstance()->current_test_info()->name(), "value=" + std::to_string(value),
          [=](std::span<const T::Buffer> buffers) {
            on_trace();
            const T::Buffer& x = buffers[0];
            const T::Kernel block({T::ceildiv(x.shape(0), 32)});
            for (auto [i] : T::Parallel({32})) x(block[0] * 32 + i) = T::cast(x.dtype().dtype(), value);
          }};
}

Program set_to(
    int value, const std::function<void()>& on_trace = [] {}) {
  return {"set_to", definition(value, on_trace).body};
}

std::vector<Argument> vector_of(std::int64_t size, DType dtype = DType::int32) {
  return {{"x", Tensor::empty({size}, dtype)}};
}

std::vector<int> contents(const Tensor& tensor) {
  const auto* first = static_cast<const int*>(tensor.data());
  return {first, first + tensor.size()};
}

std::vector<int> contents(const std::vector<Argument>& arguments) {
  return contents(std::get<Tensor>(arguments[0].value));
}

TEST(Compile, TracesAProgramOnceForEachSignature) {
  int traces = 0;
  const Program program = set_to(7, [&] { ++traces; });
  for (const std::int64_t size : {0, 1, 33, 64}) {
    const std::vector<Argument> arguments = vector_of(size);
    Program(program).launch(arguments);
    EXPECT_THAT(contents(arguments), Each(7));
  }
  EXPECT_EQ(traces, 1);
  compile(program, vector_of(4, DType::float32), Target::cpu);
  EXPECT_EQ(traces, 2);
}

TEST(Compile, ProgramsOfOneNameShareNothing) {
  const Tensor x = Tensor::empty({4}, DType::int32);
  for (const int value : {1, 2}) {
    // The kernel outlives its program.
    const CompiledKernel kernel = compile(set_to(value), {x}, Target::cpu);
    kernel(x);
    EXPECT_THAT(contents(x), Each(value));
  }
}

TEST(Compile, DoesNotRememberAFailure) {
  const Tensor x = Tensor::empty({4}, DType::int32);
  int traces = 0;
  const Program program = set_to(1, [&] {
    if (++traces == 1) throw CompileError("interrupted");
  });
  EXPECT_THROW(program(x), CompileError);
  program(x);
  EXPECT_THAT(contents(x), Each(1));
}

TEST(Program, TakesBuffersOneByOneAndKnowsWhichItWrites) {
  const Program add("add", [](const T::Buffer& x, const T::Buffer& extra, const T::Buffer& y) {
    const T::Kernel block({1});
    for (auto [i] : T::Parallel({2})) y(i) = extra ? x(i) + extra(i) : x(i) + 1;
  });
  std::array<int, 2> values = {3, 4};
  const Tensor x(values.data(), DType::int32, {2});
  const Tensor y = Tensor::empty({2}, DType::int32);
  add(x, x, y);
  EXPECT_THAT(contents(y), testing::ElementsAre(6, 8));
  const CompiledKernel kernel = compile(add, {x, std::nullopt, {"y", y}}, Target::cpu);
  kernel(x, std::optional<Tensor>(), y);
  EXPECT_THAT(contents(y), testing::ElementsAre(4, 5));

  EXPECT_FALSE(kernel.writes(0));
  EXPECT_FALSE(kernel.writes(1));
  EXPECT_TRUE(kernel.writes(2));
  EXPECT_THROW(kernel.writes(3), ValueError);
  EXPECT_THAT([&] { add(x, y); }, ThrowsMessage<TypeError>(HasSubstr("add takes 3 arguments, got 2")));
  EXPECT_THAT([&] { kernel(x, x, y); }, ThrowsMessage<TypeError>(HasSubstr("arg1 was compiled as nothing")));
}

TEST(Program, ReadsAndWritesFractalsButNotTheirPadding) {
  const Program copy("copy", [](const T::Buffer& from, const T::Buffer& to) {
    const T::Kernel block({1});
    T::copy(from.slice({0, 0}, {32, 32}), to.at({0, 0}));
  });
  std::vector<int> plain(20 * 11);
  std::iota(plain.begin(), plain.end(), 1);
  std::vector<int> expected(32 * 16, -1);
  for (int i = 0; i < 20 * 11; ++i) expected[i % 11 / 8 * 32 * 8 + i / 11 * 8 + i % 11 % 8] = plain[i];

  std::vector<int> memory(expected.size(), -1);
  const Fractal fractal(Tensor(memory.data(), DType::int32, {32, 16}), {20, 11});
  copy(Tensor(plain.data(), DType::int32, {20, 11}), fractal);
  EXPECT_EQ(memory, expected);

  const Tensor back = Tensor::empty({21, 12}, DType::int32);
  copy(fractal, back);
  const std::vector<int> values = contents(back);
  for (int i = 0; i < 21 * 12; ++i) {
    ASSERT_EQ(values[i], i / 12 < 20 && i % 12 < 11 ? plain[i / 12 * 11 + i % 12] : 0);
  }
}

TEST(Queue, TracesOnceForEachNameAndConstants) {
  int traces = 0;
  const Queue queue(Target::cpu, Device::cpu(), Context{});
  for (const int value : {7, 7, 8}) queue.launch(definition(value, [&] { ++traces; }), vector_of(4));
  EXPECT_EQ(traces, 2);
}

TEST(Compile, OneKernelDoesNotHoldUpAnother) {
  std::promise<void> begun;
  std::promise<void> other_done;
  const runtime::Definition slow = definition(1, [&] {
    begun.set_value();
    other_done.get_future().wait();
  });
  const Queue queue(Target::cpu, Device::cpu(), Context{});
  std::thread compiler([&] { queue.launch(slow, vector_of(4)); });
  begun.get_future().wait();
  const std::vector<Argument> arguments = vector_of(4);
  queue.launch(definition(2), arguments);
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
  EXPECT_THAT([&] { Queue(Target::cpu, Device::cpu(), Context{}).launch(definition(1), on_gpu); },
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
  queue.launch(definition(5), {{"x", queue.output({1000}, DType::int32)}});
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
    cuda::toolchain(cuda::kSm90);
  } catch (const DeviceError& missing) {
    GTEST_SKIP() << missing.what();
  }
  const Compilation built = cuda::compile(
      cuda::kSm90, "k", R"(extern "C" __global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); })");
  EXPECT_THAT(built.binary, testing::StartsWith("\177ELF"));
  EXPECT_THAT(built.log, AllOf(HasSubstr("sm_90a"), HasSubstr("0 bytes spill stores")));
  KernelReport report;
  cuda::read_resources(built.log, report);
  EXPECT_THAT(built.log, HasSubstr("Used " + std::to_string(report.registers.value_or(-1)) + " registers"));
  EXPECT_EQ(report.spill_bytes, 0);
  EXPECT_THAT([] { cuda::compile(cuda::kSm90, "k", "int f() { return undeclared; }"); },
              ThrowsMessage<CompileError>(HasSubstr("undeclared")));
}

}  // namespace
}  // namespace microtile
