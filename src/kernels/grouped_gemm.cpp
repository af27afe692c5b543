// Each target's tiles for a grouped product. The host cannot see how the rows are shared out, so it asks for
// the tiles of a dense product the size of a busy expert's.
#include "kernels/grouped_gemm.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/hopper_plans.hpp"
#include "kernels/hopper_tiles.hpp"

namespace microtile::kernels {
namespace {

GemmProblem busy_experts(const GroupedProblem& problem) {
  const std::int64_t rows = shape_of(problem.a)[1];
  GemmProblem typical = static_cast<const GemmProblem&>(problem);
  typical.total_matrices = std::clamp<std::int64_t>(shape_of(problem.b)[0], 1, rows);
  // Two standard deviations above the mean, if rows choose their experts at random. An expert with more rows
  // than a tile decodes its weights twice.
  const double mean = static_cast<double>(rows) / static_cast<double>(typical.total_matrices);
  typical.total_rows = std::min<std::int64_t>(std::llround(mean + 2 * std::sqrt(mean)), rows);
  return typical;
}

/// The CPU pays for every row of a tile, and next to nothing for another height.
std::vector<GemmTiles> cpu_heights(GemmProblem problem, int num_cores) {
  const int width = choose_cpu_tiles(problem, num_cores).n;
  std::vector<GemmTiles> heights;
  for (const int height :
       {1, 2, 3, 4, 6, 8, 12, 16, 24, 30, 36, 48, 60, 72, 90, 108, 132, 156, 186, 222, 256}) {
    problem.total_rows = height;
    heights.push_back({.m = height, .n = width, .k = choose_cpu_tiles(problem, num_cores).k});
  }
  return heights;
}

/// For bfloat16 rows and packed weights, if these tiles reach every core. On an H100, a tile takes as long to
/// decode as to multiply by about 108 rows. Wider tiles, and clusters, were seldom faster.
std::optional<GemmTiles> hopper_decoding_tiles(const GemmProblem& problem, int cores) {
  constexpr int kWidth = 128;
  constexpr int kDecodingRows = 108;
  constexpr std::array kHeights = {8, 16, 32, 48, 64, 96, 128, 160, 192, 256};
  if (type_of(problem.a) != DType::bfloat16 || !type_of(problem.b).is_scaled() ||
      type_of(problem.out).is_scaled() || problem.precision == Precision::highest) {
    return std::nullopt;
  }
  const auto time = [&](int height) {
    return ceildiv(problem.total_rows, height) * (height + kDecodingRows);
  };
  const int height =
      *std::min_element(kHeights.begin(), kHeights.end(), [&](int a, int b) { return time(a) < time(b); });
  const std::int64_t strips = problem.total_matrices * ceildiv(problem.total_rows, height);
  if (strips * ceildiv(shape_of(problem.b)[1], kWidth) < cores) return std::nullopt;
  return with_hopper_pipeline(problem, {.m = height, .n = kWidth, .persistent = true});
}

GemmTiles hopper_tiles(const Queue& queue, const GemmProblem& problem) {
  note_terms(queue, problem);
  if (type_of(problem.a).is_scaled())
    queue.note("a is decoded to bfloat16 again for every tile: a dense bfloat16 a is faster");
  const std::optional<GemmTiles> decoding = hopper_decoding_tiles(problem, queue.num_cores());
  GemmTiles tiles = decoding ? *decoding : choose_hopper_tiles(problem, queue.num_cores());
  // These serve tiles that end where the result does.
  tiles.backs_up = false;
  tiles.store_n = 0;
  return tiles;
}

std::vector<GemmTiles> choose_heights(const Queue& queue, const GemmProblem& problem) {
  switch (queue.target()) {
    case Target::cpu: return cpu_heights(problem, queue.num_cores());
    case Target::sm120: return {choose_sm120_tiles(queue, problem)};
    case Target::gfx950: return {choose_gfx950_tiles(queue, problem)};
    case Target::ascend950:
    case Target::ascend950_pto: return {choose_ascend950_tiles(problem, queue.num_cores())};
    default: return {hopper_tiles(queue, problem)};
  }
}

}  // namespace

void grouped_gemm(const Queue& queue, const GroupedProblem& problem) {
  launch_grouped_gemm(queue, problem, choose_heights(queue, busy_experts(problem)));
}

}  // namespace microtile::kernels
