// Hopper's plans. Every product runs on the one GEMM program; a plan chooses its tiles, and which operands
// are converted beforehand and not in the kernel.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>

#include "kernels/convert.hpp"
#include "kernels/fold.hpp"

namespace microtile::kernels {
namespace {

/// Up to this many rows the weights are streamed once and never copied.
constexpr int kStreamingRows = 64;
/// A pre-pass over the weights pays from this many rows.
constexpr int kFoldingRows = 512;
constexpr int kWideningRows = 2048;
constexpr int kChannels = 128;
constexpr int kSharedBytes = 224 * 1024;
constexpr int kLeastStages = 3;

std::int64_t channels(const GemmProblem& problem) { return shape_of(problem.b)[1]; }
std::int64_t depth(const GemmProblem& problem) {
  return std::min(shape_of(problem.a)[2], shape_of(problem.b)[2]);
}

/// How many bfloat16 tiles the compiler makes of an operand in shared memory.
int staged_terms(const GemmProblem& problem, Type type) {
  if (type_of(problem.a) == type_of(problem.b) && !type.is_scaled() && type != DType::float32) return 0;
  if (type == DType::float32) return problem.precision == Precision::fast ? 1 : 3;
  return type == DType::bfloat16 ? 0 : type == DType::float16 ? 2 : 1;
}

/// An upper bound on the shared memory for `kLeastStages`.
int shared_bytes(const GemmProblem& problem, const GemmTiles& tiles) {
  const auto bits = [](Type type) { return type.bits() + (type.is_scaled() ? 1 : 0); };
  const Type a = type_of(problem.a);
  const Type b = type_of(problem.b);
  // The smaller tile is the one that goes through shared memory a second time, if either must.
  const int terms = staged_terms(problem, tiles.m <= tiles.n ? a : b);
  const int staged =
      tiles.m >= 64 && std::min(staged_terms(problem, a), staged_terms(problem, b)) == 0 ? 0 : terms;
  const int stage =
      (tiles.m * bits(a) + tiles.n * bits(b) + std::min(tiles.m, tiles.n) * 16 * staged) * tiles.k / 8;
  const int sums = tiles.splits - 1 + (type_of(problem.out).is_scaled() ? 1 : 0);
  return kLeastStages * stage + sums * tiles.m * tiles.n * 4;
}

std::int64_t count_tiles(const GemmProblem& problem, int rows, int columns) {
  return problem.total_matrices * ceildiv(problem.total_rows, rows) * ceildiv(channels(problem), columns);
}

GemmTiles choose_tiles(const GemmProblem& problem, int cores) {
  const Type a = type_of(problem.a);
  const Type b = type_of(problem.b);
  const bool is_fp8 = a == DType::e4m3;
  GemmTiles tiles{.m = 128, .n = kChannels, .k = is_fp8 ? 128 : 64};
  if (problem.total_rows <= kStreamingRows) {
    tiles.m = std::max(8, static_cast<int>(std::bit_ceil(static_cast<unsigned>(problem.total_rows))));
    tiles.k = b.bits() <= 8 ? 256 : 128;
  } else if (b.is_scaled()) {
    tiles.k = 128;
  }
  // Sums that are promoted to float32 need a second set of registers, and a quantized result a copy in shared
  // memory.
  const bool has_room = (is_fp8 || problem.precision != Precision::highest) &&
                        !type_of(problem.out).is_scaled() && staged_terms(problem, a) == 0 &&
                        staged_terms(problem, b) <= 1;
  // A double tile takes about 1.75 times as long as a single one.
  const auto waves = [&](int rows, int columns) {
    return ceildiv(count_tiles(problem, rows, columns), cores);
  };
  const bool along_rows = staged_terms(problem, b) > 0;
  const int rows = along_rows ? 256 : 128;
  const int columns = along_rows ? 128 : 256;
  if (tiles.m == 128 && has_room && 7 * waves(rows, columns) < 4 * waves(128, 128)) {
    tiles = {.m = rows, .n = columns, .k = is_fp8 ? 128 : 64};
  }

  const std::int64_t count = count_tiles(problem, tiles.m, tiles.n);
  // Clusters of more than two cannot use every core.
  const int most_splits = tiles.m <= 16 ? 8 : tiles.m <= 64 ? 4 : tiles.m + tiles.n <= 256 ? 2 : 1;
  const auto fits = [&](int splits) { return count * splits <= (splits > 2 ? cores * 9 / 10 : cores); };
  while (tiles.splits < most_splits && fits(2 * tiles.splits) && depth(problem) >= 1024 * tiles.splits)
    tiles.splits *= 2;
  while (shared_bytes(problem, tiles) > kSharedBytes && (tiles.k > 32 || tiles.splits > 1)) {
    (tiles.k > 64 || tiles.splits == 1 ? tiles.k : tiles.splits) /= 2;
  }
  tiles.persistent = tiles.splits == 1;
  if (const char* text = std::getenv("MT_TILES")) {  // TUNING
    int axis = 2;
    std::sscanf(text, "%d,%d,%d,%d,%d,%d,%d,%d", &tiles.m, &tiles.n, &tiles.k, &tiles.splits, &tiles.stages,
                &tiles.threads, &axis, &tiles.sum_k);
    tiles.split_axis = static_cast<GemmTiles::Axis>(axis);
    tiles.persistent = tiles.splits == 1 || axis != 2;
  }  // END TUNING
  return tiles;
}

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
  if (std::min(problem.total_rows, channels(problem)) < kFoldingRows || depth(problem) < 16) {
    return fmt::format("folding into E4M3 pays only from M = N = {}", kFoldingRows);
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
  GemmTiles tiles = choose_tiles(narrow, queue.num_cores());
  // The filter would put a sum over splits under a condition.
  if (tiles.split_axis == GemmTiles::Axis::k) tiles.splits = 1;
  tiles.persistent = true;
  // Products with more significant bits lose them sooner.
  if (std::max(type_of(problem.a).bits(), type_of(problem.b).bits()) > 4) tiles.sum_k = 64;
  launch_gemm(queue, narrow, tiles, filter);

  queue.note(
      "tiles that hold a row whose scales span too many exponents for E4M3, or a NaN, run in bfloat16");
  filter.takes_unfit = true;
  tiles.k = 64;
  tiles.sum_k = 0;
  launch_gemm(queue, problem, tiles, filter);
}

/// Decodes a scaled operand to bfloat16, which is exact. Rows are padded to what TMA needs.
void widen(const Queue& queue, Operand& operand) {
  const auto* scaled = std::get_if<ScaledTensor>(&operand);
  if (scaled == nullptr) return;
  const Shape& shape = scaled->shape();
  const Tensor wide = queue.scratch({shape[0], shape[1], round_up(shape[2], 8)}, DType::bfloat16);
  dequantize(queue, *scaled, wide);
  operand = wide;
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
  widen(queue, planned.a);
  if (std::getenv("MT_WIDEN") != nullptr) widen(queue, planned.b);  // TUNING
  launch_gemm(queue, planned, choose_tiles(planned, queue.num_cores()));
}

}  // namespace microtile::kernels
