#include "kernels/folded_gemm.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/fold.hpp"
#include "kernels/hopper_plans.hpp"
#include "kernels/scratch.hpp"

namespace microtile::kernels {
namespace {

/// From how many rows the pre-pass over the weights pays.
constexpr int kFoldingRows = 800;

}  // namespace

std::string fold_obstacle(const GemmProblem& problem) {
  for (const Operand* operand : {&problem.a, &problem.b}) {
    const Format& format = type_of(*operand).format();
    if (!can_fold(format)) return fmt::format("E4M3 cannot hold the values of {}", format.name);
    if (!folds_exactly(format) && problem.precision != Precision::fast) {
      return fmt::format(R"({} folds into E4M3 only at precision="fast")", format.name);
    }
  }
  if (problem.precision == Precision::highest) return R"(precision is "highest")";
  if (std::min(problem.total_rows, shape_of(problem.b)[1]) < kFoldingRows || depth(problem) == 0) {
    return fmt::format("folding into E4M3 pays only from M = N = {}", kFoldingRows);
  }
  const std::int64_t padded = round_up(depth(problem), Folded::kPadding);
  const std::int64_t folded = (a_rows(problem) + b_rows(problem)) * (padded + 5);
  if (!is_affordable(problem, folded + 2 * std::min(a_rows(problem), b_rows(problem)) * padded)) {
    return "folding into E4M3 would take more memory than a 16-bit copy of the operands";
  }
  return {};
}

void gemm_folded(const Queue& queue, const GemmProblem& problem) {
  const auto& a = std::get<ScaledTensor>(problem.a);
  const auto& b = std::get<ScaledTensor>(problem.b);
  const Shape a_groups = {a.shape()[0], ceildiv(a.shape()[1], TileFilter::kRows)};
  const Shape b_groups = {b.shape()[0], ceildiv(b.shape()[1], TileFilter::kRows)};
  const std::int64_t b_start = 1 + a_groups[0] * a_groups[1];
  const Tensor flags = queue.scratch({b_start + b_groups[0] * b_groups[1]}, DType::int32);
  queue.fill(flags, 0);
  const Tensor any_mark = flags.view({1});
  TileFilter filter{flags.view(a_groups, {}, 1), flags.view(b_groups, {}, b_start), any_mark, false};

  const Folded b_folded = fold(queue, b, problem.b_factor, problem.precision, filter.b_marks, any_mark);
  const Folded a_folded = fold(queue, a, problem.a_factor, problem.precision, filter.a_marks, any_mark);
  GemmProblem narrow = problem;
  narrow.a = a_folded.codes;
  narrow.b = b_folded.codes;
  narrow.a_factor = a_folded.factors;
  narrow.b_factor = b_folded.factors;
  // The filter would put a sum over splits under a condition.
  GemmTiles tiles = choose_hopper_tiles(narrow, queue.num_cores());
  // Products with more significant bits lose them sooner. One 4-bit operand keeps that within what "fast"
  // allows.
  const int a_bits = type_of(a).bits();
  const int b_bits = type_of(b).bits();
  if ((problem.precision == Precision::fast ? std::min(a_bits, b_bits) : std::max(a_bits, b_bits)) > 4)
    tiles.sum_k = 64;
  launch_gemm(queue, narrow, tiles, filter);

  queue.note(
      "tiles that hold a row with a NaN, or with scales too far apart for FP8, are left to the bfloat16 "
      "kernel");
  GemmProblem exact = problem;
  const bool widens_a = a_rows(problem) <= b_rows(problem);
  Operand& smaller = widens_a ? exact.a : exact.b;
  const Tensor wide = wide_scratch(queue, problem, smaller);
  dequantize_if_marked(queue, widens_a ? a : b, wide, any_mark);
  smaller = wide;
  // The packed operand takes the tile's short side. A quantized result leaves no room for a long one.
  tiles = {.m = 128, .n = 128, .k = 64, .persistent = true};
  if (!type_of(problem.out).is_scaled()) (widens_a ? tiles.m : tiles.n) = 256;
  filter.takes_marked = true;
  launch_gemm(queue, exact, tiles, filter);
}

}  // namespace microtile::kernels
