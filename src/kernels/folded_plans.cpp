// Times are in nanoseconds, fitted to an H100.
#include "kernels/folded_plans.hpp"

#include <algorithm>

#include "kernels/hopper_setting.hpp"
#include "kernels/scratch.hpp"
#include "microtile/small_vector.hpp"

namespace microtile::kernels {
namespace {

using Axis = GemmTiles::Axis;

/// Products with more significant bits lose them sooner. One 4-bit operand keeps that within what "fast"
/// allows.
bool needs_short_sums(const GemmProblem& problem) {
  const int a = type_of(problem.a).bits();
  const int b = type_of(problem.b).bits();
  return (problem.precision == Precision::fast ? std::min(a, b) : std::max(a, b)) > 4;
}

class Planner : HopperSetting {
 public:
  Planner(const GemmProblem& problem, int cores)
      : HopperSetting(problem, cores, true), problem_(problem), rows_(problem.total_rows) {}

  FoldedPlan with_packed_weights() const {
    // Three kernels serve every M: the best for the first of these sizes that need different ones.
    constexpr std::size_t kMostKernels = 3;
    SmallVector<GemmTiles, kMostKernels> kept;
    for (const int rows : {256, 512, 128, 1024}) {
      const GemmTiles best = fastest_packed(rows);
      const auto is_same = [&](const GemmTiles& other) {
        return other.m == best.m && other.splits == best.splits;
      };
      if (kept.size() < kMostKernels && std::none_of(kept.begin(), kept.end(), is_same)) kept.push_back(best);
    }
    const GemmTiles shape =
        *std::min_element(kept.begin(), kept.end(), [&](const auto& one, const auto& other) {
          return packed_time(one, rows_) < packed_time(other, rows_);
        });
    GemmTiles tiles = shape;
    // A short tile has the registers to decode one span while it multiplies another.
    tiles.k = tiles.m == 128 && has_aligned_scales() ? 256 : 128;
    tiles.persistent = tiles.splits == 1;
    // As many as fit would be as many as the bfloat16 loop gets.
    tiles.stages = out.is_scaled() ? 3 : tiles.k == 256 ? 4 : 5;
    const double folding = 5000 + 0.0006 * elements(rows_) + 0.000028 * elements(channels);
    return {Weights::packed, tiles, shape, folding + packed_time(tiles, rows_)};
  }

  FoldedPlan with_folded_weights() const {
    // Neighbours fetch the larger operand once for both. A quantized result leaves no room for that tile.
    const GemmTiles wide{.m = 128, .n = 256, .splits = 2, .split_axis = Axis::m};
    const GemmTiles square{128, 128};
    // Where weights can stay packed, that plan has the small tiles.
    const bool is_square =
        out.is_scaled() || (!can_stay_packed(problem_) && folded_time(square) < folded_time(wide));
    GemmTiles tiles = is_square ? square : wide;
    if (needs_short_sums(problem_)) tiles.sum_k = 64;
    const double bytes = elements(rows_) * (1 + a.bits() / 8.0) + elements(channels) * (1 + b.bits() / 8.0);
    return {Weights::folded, tiles, usual_exact_shape(), 5000 + bytes / 2850 + folded_time(tiles)};
  }

 private:
  double elements(std::int64_t rows) const { return static_cast<double>(matrices * rows * depth); }
  GemmTiles usual_exact_shape() const { return {out.is_scaled() ? 128 : 256, 128}; }

  double waves(const GemmTiles& tiles, std::int64_t rows) const {
    // Clusters of more than two cannot use every core.
    const int usable = tiles.splits > 2 ? cores * 10 / 11 : cores;
    const std::int64_t blocks =
        matrices * ceildiv(rows, tiles.block_rows()) * ceildiv(channels, tiles.block_columns());
    return static_cast<double>(ceildiv(blocks, std::max(usable / tiles.splits, 1)));
  }

  double packed_time(const GemmTiles& tiles, std::int64_t rows) const {
    const bool is_tall = tiles.m == 256;
    // Threads that copy scales take as long for either height.
    const double per_k = !has_aligned_scales() ? 7.1 : is_tall ? 6.3 : 3.65;
    const double tile = per_k * static_cast<double>(ceildiv(depth, tiles.splits)) + (is_tall ? 2100 : 400);
    const double count = waves(tiles, rows);
    if (tiles.splits == 1) return count * tile;
    // Each wave sums over its splits, and each but the first starts with an empty pipeline.
    return count * (tile + 900 + 600 * tiles.splits) + (count - 1) * 2800;
  }

  GemmTiles fastest_packed(std::int64_t rows) const {
    GemmTiles best{128, 128};
    for (const int height : {128, out.is_scaled() ? 128 : 256}) {
      for (const int splits : {1, 2, 4}) {
        const GemmTiles tiles{.m = height, .n = 128, .splits = splits};
        if (packed_time(tiles, rows) < packed_time(best, rows)) best = tiles;
      }
    }
    return best;
  }

  double folded_time(const GemmTiles& tiles) const {
    const double per_k = (tiles.n == 256 ? 5.3 : 3.3) * (needs_short_sums(problem_) ? 1.2 : 1);
    return waves(tiles, rows_) * (per_k * static_cast<double>(depth) + 1500);
  }

  const GemmProblem& problem_;
  std::int64_t rows_;
};

}  // namespace

bool can_stay_packed(const GemmProblem& problem) {
  return type_of(problem.b).format().element == DType::e2m1 && !needs_short_sums(problem);
}

FoldedPlan plan_folding(const GemmProblem& problem, Weights weights, int cores) {
  const Planner planner(problem, cores);
  return weights == Weights::packed ? planner.with_packed_weights() : planner.with_folded_weights();
}

}  // namespace microtile::kernels
