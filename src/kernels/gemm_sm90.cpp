// Hopper's plans. Every product runs on the one GEMM program; a plan chooses its tiles, and which operands
// are converted beforehand and not in the kernel.
#include <fmt/format.h>

#include <algorithm>

#include "kernels/convert.hpp"
#include "kernels/fold.hpp"
#include "kernels/hopper_tiles.hpp"

namespace microtile::kernels {
namespace {

/// A pre-pass over both operands pays from this many rows of each.
constexpr int kFoldingRows = 512;
/// With less, the rows' factors and padding would outweigh a 16-bit copy of the operands.
constexpr int kFoldingDepth = 32;
constexpr std::int64_t kSmallScratch = 1 << 20;

/// Why the product cannot run on the FP8 tensor cores, for operands of which a user might expect it.
std::string fold_obstacle(const GemmProblem& problem) {
  for (const Operand* operand : {&problem.a, &problem.b}) {
    const Format& format = type_of(*operand).format();
    if (!can_fold(format)) return fmt::format("E4M3 cannot hold the values of {}", format.name);
    if (!folds_exactly(format) && problem.precision != Precision::fast) {
      return fmt::format(R"({} folds into E4M3 only at precision="fast")", format.name);
    }
  }
  if (problem.precision == Precision::highest) return R"(precision is "highest")";
  const Shape& b = shape_of(problem.b);
  if (std::min(problem.total_rows, b[1]) < kFoldingRows || b[2] < kFoldingDepth) {
    return fmt::format("folding into E4M3 pays only from M = N = {} and K = {}", kFoldingRows, kFoldingDepth);
  }
  return {};
}

void gemm_folded(const Queue& queue, const GemmProblem& problem) {
  const Shape& a = shape_of(problem.a);
  const Shape& b = shape_of(problem.b);
  const Shape a_flags = {a[0], ceildiv(a[1], TileFilter::kRows)};
  const Shape b_flags = {b[0], ceildiv(b[1], TileFilter::kRows)};
  const Tensor flags = queue.scratch({a_flags[0] * a_flags[1] + b_flags[0] * b_flags[1]}, DType::int32);
  queue.fill(flags, 0);
  TileFilter filter{flags.view(a_flags), flags.view(b_flags, {}, a_flags[0] * a_flags[1]), false};

  const Folded b_folded = fold(queue, std::get<ScaledTensor>(problem.b), problem.b_factor, filter.b_marks);
  const Folded a_folded = fold(queue, std::get<ScaledTensor>(problem.a), problem.a_factor, filter.a_marks);
  GemmProblem narrow = problem;
  narrow.a = a_folded.codes;
  narrow.b = b_folded.codes;
  narrow.a_factor = a_folded.factors;
  narrow.b_factor = b_folded.factors;
  // The filter would put a sum over splits under a condition.
  GemmTiles tiles = choose_hopper_tiles(narrow, queue.num_cores(), false);
  // Products with more significant bits lose them sooner.
  if (std::max(type_of(problem.a).bits(), type_of(problem.b).bits()) > 4) tiles.sum_k = 64;
  launch_gemm(queue, narrow, tiles, filter);

  queue.note(
      "tiles that hold a row whose scales span too many exponents for E4M3, or a NaN, run in bfloat16");
  // Both launches must cut the output alike.
  filter.takes_unfit = true;
  tiles.k = 64;
  tiles.sum_k = tiles.store_n = 0;
  launch_gemm(queue, problem, tiles, filter);
}

/// Decodes `a` to bfloat16, which is exact.
Tensor widened(const Queue& queue, const ScaledTensor& a, const Shape& b_shape) {
  Shape shape = a.shape();
  // Rows are padded for TMA, as long as that takes no more than a copy of `b` would.
  const std::int64_t padding = round_up(shape[2], 8) - shape[2];
  if (shape[0] * shape[1] * padding <= std::max(b_shape[1] * b_shape[2], kSmallScratch)) shape[2] += padding;
  Tensor wide = queue.scratch(shape, DType::bfloat16);
  dequantize(queue, a, wide);
  return wide;
}

}  // namespace

void gemm_sm90(const Queue& queue, const GemmProblem& problem) {
  GemmProblem planned = problem;
  if (type_of(problem.a).is_scaled() && type_of(problem.b).is_scaled()) {
    const std::string obstacle = fold_obstacle(problem);
    if (obstacle.empty()) return gemm_folded(queue, problem);
    queue.note("runs on the 16-bit tensor cores: " + obstacle);
  }
  // Only one operand can be decoded in registers.
  if (const auto* a = std::get_if<ScaledTensor>(&problem.a))
    planned.a = widened(queue, *a, shape_of(problem.b));
  launch_gemm(queue, planned, choose_hopper_tiles(planned, queue.num_cores()));
}

}  // namespace microtile::kernels
