// The faults that only a mistake of the compiler could bring about, each made by editing generated source.
#include "edited_kernel.hpp"
#include "operands.hpp"

namespace microtile {
namespace {

namespace T = language;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

constexpr int kFirstLine = __LINE__;
void matmul(const T::Buffer& a, const T::Buffer& b, const T::Buffer& c) {
  const T::Kernel block({1});
  const T::Buffer a_tile = T::alloc_shared({64, 64}, a.dtype(), "a_tile");
  const T::Buffer b_tile = T::alloc_shared({16, 64}, b.dtype(), "b_tile");
  const T::Buffer acc = T::alloc_fragment({64, 16}, DType::float32, "acc");
  T::clear(acc);
  for (const T::Expr& k : T::Pipelined(T::ceildiv(a.shape(1), 64), {.num_stages = 2})) {
    T::copy(a.at({0, k * 64}), a_tile);
    T::copy(b.at({0, k * 64}), b_tile);
    T::gemm(a_tile, b_tile, acc, {.transpose_B = true});
  }
  T::copy(acc, c.at({0, 0}));
}

std::string place(int line) { return "sim_faults_test.cpp:" + std::to_string(kFirstLine + line) + ": "; }
const std::string kCopyOfA = place(8);
const std::string kGemm = place(10);
const std::string kStore = place(12);

class SimulatedFaults : public testing::Test {
 protected:
  /// Puts `to` for `from` in the first line that has it.
  std::string fault_with(const std::string& from, const std::string& to,
                         Target target = Target::sim_sm90) const {
    bool found = false;
    const EditedKernel edited(compile(program_, arguments_, target), [&](std::string& line, int) {
      const std::size_t at = line.find(from);
      if (at != std::string::npos && !std::exchange(found, true)) line.replace(at, from.size(), to);
    });
    EXPECT_TRUE(found) << from;
    return edited.fault(arguments_);
  }

  /// Runs `code` in the threads that compute, before their own work.
  std::string fault_of(const std::string& code) const { return fault_with("mt::pin(c);", code); }

  const Program program_{"matmul", matmul};
  const Tensor c_ = operands::floats({64, 24}, {0}).slice(1, 0, 16);
  const Tensor a_ = operands::random_dense({64, 320}, 1, DType::bfloat16);
  const Tensor b_ = operands::random_dense({16, 320}, 2, DType::bfloat16);
  const std::vector<Argument> arguments_ = {{"a", a_}, {"b", b_}, {"c", c_}};
};

TEST_F(SimulatedFaults, ARaceNamesTheElementAndBothSidesUnderEverySeed) {
  // Byte 160 of a swizzled tile is the fourth chunk of its second row.
  const EditedKernel edited(compile(program_, arguments_, Target::sim_sm90), [](std::string& line, int) {
    if (line.find("mt::wgmma_fence") != std::string::npos)
      line += "if (thread == 5 && slot == 0) mt::store_shared<2>(mt::Run<mt::u16, 1>(), 0, shared + 160);";
  });
  for (const char* seed : {"0", "1", "2", "3"}) {
    setenv("MICROTILE_SIM_SEED", seed, 1);
    EXPECT_THAT(edited.fault(arguments_), AllOf(HasSubstr(kGemm + "race on a_tile[1, 24] of stage 0"),
                                                HasSubstr(kGemm + "thread 5 of block 0 writes it"),
                                                HasSubstr(kGemm + "thread 0 of block 0 reads it by wgmma")));
  }
  unsetenv("MICROTILE_SIM_SEED");

  program_.launch(arguments_, Target::sim_sm90);
  EXPECT_EQ(operands::values_of(c_), operands::product(a_, b_));
}

TEST_F(SimulatedFaults, ADeadlockSaysWhoWaitsForWhat) {
  EXPECT_THAT(
      fault_with("* 128 + 2048);", "* 128 + 2064);"),
      AllOf(
          HasSubstr("deadlock"),
          HasSubstr(kGemm +
                    "threads 0 to 127 of block 0 waiting for phase 0 of the full barrier of stage 0 of "
                    "a_tile and b_tile, which lacks 0 of 1 arrivals and has 16 bytes too few"),
          HasSubstr(kCopyOfA + "thread 128 of block 0 waiting for phase 0 of the empty barrier of stage 0")));
  EXPECT_THAT(fault_of("if (thread < 96) mt::synchronize<128>(); else return;"),
              HasSubstr("32 more of the 128 that bar.sync needs"));
}

TEST_F(SimulatedFaults, ACountOfRegistersMustBeInRange) {
  EXPECT_THAT(fault_of("mt::give_up_registers<24>(); mt::take_registers<16>();"),
              HasSubstr("setmaxnreg.inc from 24 registers to 16"));
}

TEST_F(SimulatedFaults, WarpsMustNotDiverge) {
  EXPECT_THAT(fault_with("mt::wgmma_fence();", "mt::wgmma_fence(); if (thread == 7) mt::elect();"),
              HasSubstr("31 more of the 32 that elect.sync needs"));
  EXPECT_THAT(fault_with("descriptor_start + ", "descriptor_start + warp % 2 * 2 + "),
              HasSubstr("must agree on the descriptors"));
}

TEST_F(SimulatedFaults, SumsAreOutOfBoundsUntilTheirWait) {
  EXPECT_THAT(fault_with("mt::wgmma_wait<0>();", ""),
              AllOf(HasSubstr(kStore + "race on acc"),
                    ContainsRegex(kGemm + "thread [0-9]+ of block 0 has yet to receive")));
  EXPECT_THAT(fault_with("mt::wgmma_commit();", "acc[1] = 0; mt::wgmma_commit();"),
              HasSubstr(kGemm + "race on acc"));
  EXPECT_THAT(fault_with("mt::wgmma_commit();", ""), HasSubstr("race on"));
}

TEST_F(SimulatedFaults, AccessesMustStayInsideTheirArraysAndBeAligned) {
  const EditedKernel edited(compile(program_, arguments_, Target::sim_sm90), [](std::string& line, int) {
    // The count of cores serves as an offset.
    if (line.find("mt::pin(c);") != std::string::npos)
      line = "mt::read_global<float, 4, false>(c + (num_cores - 100), true);";
  });
  const auto fault_at = [&](int byte) { return edited.fault(arguments_, 100 + byte); };
  EXPECT_THAT(fault_at(-4),
              HasSubstr("out of range: 4 bytes at byte -4 of c, before c[0, 0]; its shape is [64, 16]"));
  EXPECT_THAT(fault_at(96 + 64), HasSubstr("out of range: 4 bytes at byte 160 of c, beyond c[1, 15]"));
  EXPECT_THAT(fault_at(64 * 96), HasSubstr("beyond c[63, 15]"));
  EXPECT_THAT(fault_at(96 + 6),
              HasSubstr("misaligned access to c[1, 1]: it must start on a multiple of 4 bytes"));

  EXPECT_THAT(fault_of("mt::read_shared<float>(shared + 20480);"),
              HasSubstr("out of range: byte 20480 of shared memory, past the end of b_tile"));
  EXPECT_THAT(fault_of("mt::read_shared<float>(shared + 2);"),
              HasSubstr("misaligned access to a_tile[0, 1] of stage 0"));
  EXPECT_THAT(fault_of("mt::atomic_add(a + 4, 1.0f);"),
              HasSubstr("write to a[0, 2], which the kernel takes as constant"));
}

TEST_F(SimulatedFaults, DescriptorsMustBeInRange) {
  const std::string before_coordinates = "a_map, shared_start + slot * 8 + 20480, ";
  EXPECT_THAT(fault_with("descriptor_start + ", "descriptor_start + 0x4000 + "),
              AllOf(HasSubstr(kGemm + "descriptor out of range"), HasSubstr("more than 14 bits")));
  EXPECT_THAT(fault_with("descriptor_start + ", "descriptor_start + 8 + "),
              HasSubstr("first line of its swizzle's pattern"));
  EXPECT_THAT(fault_with(before_coordinates, before_coordinates + "8 + "),
              HasSubstr(kCopyOfA + "misaligned access to a: a box must start"));
}

TEST_F(SimulatedFaults, TensorMapsMustBeWithinTheDriversLimits) {
  const CompiledKernel kernel = compile(program_, arguments_, Target::sim_sm90);
  const EditedKernel unedited(kernel, [](std::string&, int) {});
  EXPECT_THAT(
      unedited.fault({a_.view({32, 320}, {324, 1}), b_, c_}),
      HasSubstr("in the tensor map of a, each stride must be a multiple of 16 bytes below 2^40, got 648"));
  EXPECT_THAT(unedited.fault({a_, b_.view({8, 320}, {320, 1}, 1), c_}),
              HasSubstr("of b, the address modulo 16 must be 0, got 2"));
}

TEST_F(SimulatedFaults, AWarpsMatrixInstructionsNeedAlignedRowsAndEveryLane) {
  EXPECT_THAT(
      fault_with("words[word], shared_start + ", "words[word], shared_start + 8 + ", Target::sim_sm120),
      AllOf(HasSubstr(kGemm + "misaligned"), HasSubstr("multiple of 16"), HasSubstr("on sim:sm120")));
  EXPECT_THAT(fault_with("mt::mma(", "if (thread != 3) mt::mma(", Target::sim_sm120),
              HasSubstr(kGemm + "divergence: all must reach the same mma.sync"));
}

}  // namespace
}  // namespace microtile
