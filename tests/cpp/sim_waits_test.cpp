// Every wait, barrier, signal and fence of a generated GEMM is needed, and the simulator knows it.
#include <fmt/format.h>

#include <array>
#include <map>

#include "edited_kernel.hpp"
#include "kernels/gemm_program.hpp"
#include "operands.hpp"

namespace microtile {
namespace {

namespace T = language;
using kernels::GemmTiles;
using Arguments = std::vector<Argument>;

bool synchronises(const std::string& line) {
  constexpr std::array kWords = {"mt::wait",    "_wait",         "fence",      "commit_stores", "arrive",
                                 "synchronize", "__syncthreads", "_barriers(", "barrier_init"};
  return std::any_of(kWords.begin(), kWords.end(),
                     [&](const char* word) { return line.find(word) != std::string::npos; });
}

/// Each deletion must be reported for one of the launches. They differ in K, since a ring that wraps around
/// orders accesses that a short one leaves to a barrier. One cluster takes all tiles.
void expect_each_line_is_needed(const CompiledKernel& kernel, const std::vector<Arguments>& launches,
                                const std::function<void()>& check_result) {
  // One compilation serves all deletions.
  volatile int deleted = -1;
  std::map<int, std::string> candidates;
  const EditedKernel edited(kernel, [&](std::string& line, int index) {
    if (!synchronises(line)) return;
    candidates[index] = line;
    line = fmt::format("if (*(volatile int*){} != {}) {}", reinterpret_cast<std::uintptr_t>(&deleted), index,
                       line);
  });
  for (const Arguments& arguments : launches) ASSERT_EQ(edited.fault(arguments), "");
  check_result();

  ASSERT_GE(candidates.size(), 8);
  for (const auto& [index, line] : candidates) {
    deleted = index;
    EXPECT_TRUE(std::any_of(launches.begin(), launches.end(),
                            [&](const Arguments& arguments) { return !edited.fault(arguments).empty(); }))
        << "nothing is reported without line " << index + 1 << ":" << line;
  }
  deleted = -1;
  EXPECT_EQ(edited.fault(launches.front()), "");
}

TEST(SimulatedWaits, DoubleBufferedGemm) {
  constexpr int kTile = 64;
  constexpr int kSteps = 5;
  const Program program("matmul", [](const T::Buffer& a, const T::Buffer& b, const T::Buffer& c) {
    const T::Kernel block({1});
    const T::Buffer a_tile = T::alloc_shared({kTile, kTile}, a.dtype());
    const T::Buffer b_tile = T::alloc_shared({kTile, kTile}, b.dtype());
    const T::Buffer acc = T::alloc_fragment({kTile, kTile}, DType::float32);
    T::clear(acc);
    for (const T::Expr& k : T::Pipelined(T::ceildiv(a.shape(1), kTile), {.num_stages = 2})) {
      T::copy(a.at({0, k * kTile}), a_tile);
      T::copy(b.at({0, k * kTile}), b_tile);
      T::gemm(a_tile, b_tile, acc, {.transpose_B = true});
    }
    T::copy(acc, c.at({0, 0}));
  });
  // Tile j of a is all j + 1, and b is all ones.
  constexpr std::array<std::uint16_t, kSteps> kOneToFive = {0x3F80, 0x4000, 0x4040, 0x4080, 0x40A0};
  const Tensor a = Tensor::empty({kTile, kSteps * kTile}, DType::bfloat16);
  const Tensor b = Tensor::empty(a.shape(), DType::bfloat16);
  for (int at = 0; at < a.size(); ++at) {
    static_cast<std::uint16_t*>(a.data())[at] = kOneToFive[at / kTile % kSteps];
    static_cast<std::uint16_t*>(b.data())[at] = kOneToFive[0];
  }
  const Tensor c = operands::floats({kTile, kTile}, {0});
  // Operands that are shorter than their tiles leave rows for the threads to zero.
  const std::vector<Arguments> launches = {{a.slice(0, 0, 9), b, c}, {a, b.slice(0, 0, 9), c}, {a, b, c}};
  expect_each_line_is_needed(compile(program, {a, b, c}, Target::sim_sm90), launches,
                             [&] { EXPECT_THAT(operands::values_of(c), testing::Each(960)); });
}

struct Case {
  const char* name;
  const char* a;
  const char* b;
  GemmTiles tiles;
  /// What the source must hold for the case to be what it says.
  const char* mark;
  /// Takes the rows off TMA's alignment.
  int extra_k = 0;
  bool has_bias = false;
  Precision precision = Precision::high;
};

class LibraryGemm : public testing::TestWithParam<Case> {};

TEST_P(LibraryGemm, NeedsEachLine) {
  const Case& test = GetParam();
  const GemmTiles& tiles = test.tiles;
  const int m = tiles.block_rows();
  const int n = tiles.block_columns() * (tiles.persistent ? 2 : 1);
  std::vector<Arguments> launches;
  kernels::GemmProblem problem{operands::floats({1}, {0}), operands::floats({1}, {0}),
                               operands::floats({1, m, n}, {0})};
  problem.precision = test.precision;
  if (test.has_bias) problem.bias = operands::floats({n}, {0});
  for (const int steps : {1, 2 * tiles.stages * tiles.splits_along(GemmTiles::Axis::k)}) {
    const int k = steps * tiles.k - test.extra_k;
    problem.a = operands::random_operand({1, steps == 1 ? m - 1 : m, k}, test.a, 1);
    problem.b = operands::random_operand({1, n, k}, test.b, 2);
    launches.push_back({problem.a, problem.b, problem.out, std::nullopt, std::nullopt, problem.bias,
                        std::nullopt, std::nullopt, std::nullopt});
  }
  Explanation plan;
  launch_gemm(Queue(Target::sim_sm90, Device::cpu(), plan), problem, tiles);
  ASSERT_THAT(module_of(*plan.compiled.at(0)).body, testing::HasSubstr(test.mark));
  expect_each_line_is_needed(*plan.compiled[0], launches, [&] {
    EXPECT_LT(operands::worst_row_error(operands::values_of(problem.out),
                                        operands::product(problem.a, problem.b), n),
              1e-6);
  });
}

constexpr const char* kBf16 = "bfloat16";
using enum GemmTiles::Axis;

INSTANTIATE_TEST_SUITE_P(
    SimulatedWaits, LibraryGemm,
    testing::Values(
        Case{"multicast_and_tma_stores",
             kBf16,
             kBf16,
             {.m = 64,
              .n = 96,
              .k = 32,
              .splits = 2,
              .split_axis = m,
              .store_n = 32,
              .stages = 2,
              .persistent = true},
             "tma_load<2>",
             0,
             true},
        Case{"cp_async", kBf16, kBf16, {.m = 64, .n = 16, .k = 32, .stages = 2}, "copy_async", 2},
        Case{"loads_and_stores",
             kBf16,
             kBf16,
             {.m = 64, .n = 16, .k = 32, .stages = 3, .persistent = true},
             "store_shared",
             1,
             true},
        Case{"decoded", kBf16, "mxfp6_e2m3", {.m = 48, .n = 64, .k = 64, .stages = 2}, "mt::widen("},
        Case{"reordered_and_split",
             kBf16,
             "mxfp4",
             {.m = 8, .n = 64, .k = 512, .splits = 2, .stages = 2},
             "mt::send"},
        Case{"terms",
             "float32",
             "float16",
             {.m = 16, .n = 64, .k = 64, .stages = 2},
             "_partial",
             0,
             false,
             Precision::highest}),
    [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace microtile
