// Every flag, semaphore, barrier and tail fill of a GEMM generated for Ascend is needed, in both dialects,
// and the simulator says where one is missing.
#include <fmt/format.h>

#include <map>
#include <sstream>

#include "operands.hpp"
#include "runtime/compiled_kernel.hpp"
#include "sim/ascend/simulation.hpp"
#include "sim/core/host_code.hpp"
#include "targets/ascend/passes.hpp"

namespace microtile {
namespace {

namespace T = language;
using ascend::Dialect;
using Arguments = std::vector<Argument>;
using testing::ContainsRegex;

enum class Form : std::uint8_t { cube_only, doubled_sums, doubled_operand };
constexpr int kTileM = 32;
constexpr int kTileN = 64;
constexpr int kTileK = 128;

constexpr int kFirstLine = __LINE__;
void matmul(const T::Buffer& a, const T::Buffer& b, const T::Buffer& c, Form form) {
  const T::Kernel block({T::ceildiv(c.shape(0), kTileM), T::ceildiv(c.shape(1), kTileN)});
  const T::Buffer a_tile = T::alloc_shared({kTileM, kTileK}, a.dtype(), "a_tile");
  const T::Buffer b_tile = T::alloc_shared({kTileN, kTileK}, b.dtype(), "b_tile");
  const T::Buffer acc = T::alloc_fragment({kTileM, kTileN}, DType::float32, "acc");
  T::CopyOptions options;
  if (form == Form::doubled_operand) options.scale = 2.0F;
  T::clear(acc);
  for (const T::Expr& k : T::Pipelined(T::ceildiv(a.shape(1), kTileK))) {
    T::copy(a.at({block[0] * kTileM, k * kTileK}), a_tile, options);
    T::copy(b.at({block[1] * kTileN, k * kTileK}), b_tile);
    T::gemm(a_tile, b_tile, acc, {.transpose_B = true});
  }
  if (form == Form::doubled_sums) {
    for (const auto& [i, j] : T::Parallel({kTileM, kTileN})) acc(i, j) = acc(i, j) * 2.0F;
  }
  T::copy(acc, c.at({block[0] * kTileM, block[1] * kTileN}));
}

/// The output is always four whole tiles, so the rows that the operands lack must be zeros.
struct Sizes {
  int m;
  int n;
  int k;
};

/// A generated GEMM in which each line that matches a pattern can be left out, with no new compilation.
class Gemm {
 public:
  Gemm(Dialect dialect, const char* type, Form form, const char* pattern)
      : type_(type), form_(form), generated_(generate(dialect)) {
    Module& module = generated_.module;
    const auto is_removable = testing::Matches(ContainsRegex(pattern));
    std::istringstream text(module.body);
    std::string edited;
    int index = 0;
    for (std::string line; std::getline(text, line); ++index) {
      if (is_removable(line)) {
        lines_[index] = line;
        edited += fmt::format("if (!((volatile char*){})[{}])",
                              reinterpret_cast<std::uintptr_t>(is_deleted_.data()), index);
      }
      edited += line + '\n';
    }
    const std::string source = sim::ascend::host_source({.entry = module.entry, .body = edited}, dialect);
    simulation_.emplace(module, sim::compile_for_host("matmul", source).binary, generated_.areas);
  }

  /// By their indices.
  const std::map<int, std::string>& lines() const { return lines_; }
  const std::string& source() const { return generated_.module.source; }

  /// The fault, "wrong sums" or nothing. One block takes all the tiles.
  std::string outcome(const std::vector<int>& deleted, Sizes sizes) {
    const auto [m, n, k] = sizes;
    for (const int index : deleted) is_deleted_.at(index) = 1;
    const Operand a = operands::random_operand({m, k}, type_, 1);
    const Operand b = operands::random_operand({n, k}, type_, 2);
    const Tensor c = operands::floats({2 * kTileM, 2 * kTileN}, {-1});
    std::string fault;
    try {
      simulation_->run(runtime::bind_arguments(Arguments{a, b, c}, Target::sim_ascend950).arrays, 1);
    } catch (const SimulationError& error) {
      fault = error.what();
    }
    is_deleted_.fill(0);

    operands::Values expected(c.size());
    const operands::Values sums = k > 0 ? operands::product(a, b) : operands::Values();
    for (std::size_t at = 0; at < sums.size(); ++at)
      expected[at / n * 2 * kTileN + at % n] = sums[at] * (form_ == Form::cube_only ? 1 : 2);
    return !fault.empty() || operands::values_of(c) == expected ? fault : "wrong sums";
  }

 private:
  ascend::Generated generate(Dialect dialect) const {
    const Program program("matmul", [&](const T::Buffer& a, const T::Buffer& b, const T::Buffer& c) {
      matmul(a, b, c, form_);
    });
    const Arguments arguments = {operands::random_operand({kTileM, 32}, type_, 1),
                                 operands::random_operand({kTileN, 32}, type_, 2),
                                 operands::floats({kTileM, kTileN}, {0})};
    return ascend::generate(
        dialect, CompiledKernel::State::of(compile(program, arguments, Target::sim_ascend950)).traced, {});
  }

  const char* type_;
  Form form_;
  ascend::Generated generated_;
  std::map<int, std::string> lines_;
  std::array<char, 4096> is_deleted_{};
  std::optional<sim::ascend::Simulation> simulation_;
};

constexpr const char* kFill = "Fill|TFILLPAD";
constexpr const char* kSemaphore = "CrossCore|intra_block";
constexpr const char* kProductBarrier = "arrier.PIPE_M[>)]";
constexpr const char* kFlags = "^ *(SetFlag|WaitFlag|set_flag|wait_flag)";
/// Not the barrier on all pipes that ends a kernel: the next launch waits anyway.
constexpr const char* kAllRemovable =
    R"(^ *([A-Za-z]*Flag<|[a-z]+_flag\(|[a-z]+_intra_block|PipeBarrier<PIPE_[^A]|pipe_barrier\(PIPE_[^A]|Fill\(|TFILLPAD|create_cbuf_matrix|Duplicate|TEXPANDS))";

class EditedAscendGemm : public testing::TestWithParam<Dialect> {
 protected:
  /// A ragged first step finds memory undefined, and a ragged later one finds it stale.
  static void expect_each_line_is_needed(const char* type, Form form, const std::vector<const char*>& marks) {
    constexpr auto kLaunches =
        std::to_array<Sizes>({{5, 3, 32}, {kTileM + 5, kTileN + 3, 2 * kTileK + 32}, {5, 3, 0}});
    Gemm gemm(GetParam(), type, form, kAllRemovable);
    for (const Sizes& sizes : kLaunches)
      ASSERT_EQ(gemm.outcome({}, sizes), "") << "K = " << sizes.k << "\n" << gemm.source();
    for (const char* mark : marks)
      EXPECT_THAT(gemm.lines(), testing::Contains(testing::Pair(testing::_, ContainsRegex(mark))));
    std::vector<std::string> needless;
    for (const auto& entry : gemm.lines()) {
      const auto passes = [&](const Sizes& sizes) { return gemm.outcome({entry.first}, sizes).empty(); };
      if (std::all_of(kLaunches.begin(), kLaunches.end(), passes))
        needless.push_back(fmt::format("{} | {}", entry.first + 1, entry.second));
    }
    // The compiler does not know that its product of zeros, for K = 0, never follows another.
    EXPECT_THAT(needless,
                testing::AnyOf(testing::IsEmpty(), testing::ElementsAre(ContainsRegex(kProductBarrier))))
        << gemm.source();
  }
};

TEST_P(EditedAscendGemm, OnTheCubeAloneNeedsEachLine) {
  for (const char* type : {"mxfp4", "bfloat16"})
    expect_each_line_is_needed(type, Form::cube_only, {"[Ff]lag", kFill, kProductBarrier});
}

TEST_P(EditedAscendGemm, WithAnEpilogueNeedsEachLine) {
  expect_each_line_is_needed("mxfp4", Form::doubled_sums, {kFill, kSemaphore});
}

TEST_P(EditedAscendGemm, WithAnOperandFromTheVectorCoreNeedsEachLine) {
  expect_each_line_is_needed("float16", Form::doubled_operand, {kFill, kSemaphore});
}

/// One flag less leaves the others unbalanced. Without both of its ends, only the race can tell.
TEST_P(EditedAscendGemm, RacesWithoutTheFlagsBetweenTwoPipes) {
  Gemm gemm(GetParam(), "mxfp4", Form::cube_only, kFlags);
  const auto fault_without = [&](const char* from, const char* to) {
    const auto links_them =
        testing::Matches(ContainsRegex(fmt::format("::{0}_{1}>|PIPE_{0}, PIPE_{1},", from, to)));
    std::vector<int> deleted;
    for (const auto& [index, line] : gemm.lines()) {
      if (links_them(line)) deleted.push_back(index);
    }
    return gemm.outcome(deleted, {kTileM, kTileN, 4 * kTileK});
  };
  const auto party = [](int line, const char* pipe, const char* part) {
    return fmt::format("sim_ascend_edits_test.cpp:{}: pipe {} of the cube core of block 0 {} it",
                       kFirstLine + line, pipe, part);
  };
  constexpr int kCopyOfA = 10;
  constexpr int kGemm = 12;
  constexpr int kStore = 17;
  const std::string early_read = fault_without("MTE2", "MTE1");
  EXPECT_THAT(early_read, ContainsRegex("race on a_tile.*" + party(kGemm, "MTE1", "reads") + ".*" +
                                        party(kCopyOfA, "MTE2", "writes")));
  EXPECT_THAT(fault_without("MTE1", "MTE2"),
              ContainsRegex("race on a_tile.*" + party(kCopyOfA, "MTE2", "writes")));
  EXPECT_THAT(fault_without("MTE1", "M"),
              ContainsRegex("of L0A.*" + party(kGemm, "M", "reads") + ".*" + party(kGemm, "MTE1", "writes")));
  EXPECT_THAT(fault_without("M", "MTE1"), ContainsRegex("of L0A.*" + party(kGemm, "MTE1", "writes")));
  EXPECT_THAT(fault_without("M", "FIX"), ContainsRegex("race on acc.*" + party(kStore, "FIX", "reads") +
                                                       ".*" + party(kGemm, "M", "writes")));
  EXPECT_THAT(fault_without("FIX", "M"), ContainsRegex("race on acc.*" + party(kGemm, "M", "writes") + ".*" +
                                                       party(kStore, "FIX", "reads")));

  // A report also quotes the generated line, under its number.
  const std::string& source = gemm.source();
  const std::size_t call = source.find(GetParam() == Dialect::pto ? "TEXTRACT(" : "LoadData(");
  const auto number = 1 + std::count(source.data(), source.data() + call, '\n');
  EXPECT_THAT(early_read, testing::HasSubstr(fmt::format(" {} | {}", number, source.substr(call, 20))));
  EXPECT_THAT(early_read, ContainsRegex(GetParam() == Dialect::pto ? "in matmul on sim:ascend950-pto,"
                                                                   : "in matmul on sim:ascend950,"));
}

INSTANTIATE_TEST_SUITE_P(SimulatedAscend, EditedAscendGemm, testing::Values(Dialect::ascendc, Dialect::pto),
                         [](const auto& info) { return info.param == Dialect::pto ? "pto" : "ascendc"; });

}  // namespace
}  // namespace microtile
