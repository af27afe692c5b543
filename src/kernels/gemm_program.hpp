#pragma once

#include <optional>

#include "kernels/gemm.hpp"

namespace microtile::kernels {

struct GemmTiles {
  enum class Axis : std::uint8_t { m, n, k };

  int m;
  int n;
  int k;
  /// How many blocks work together: on neighbouring tiles, which have one operand in common, or on one tile's
  /// K.
  int splits = 1;
  Axis split_axis = Axis::k;
  /// How much of K one tile product takes, which bounds what FP8 units add up alone. Zero is all of `k`.
  int sum_k = 0;
  /// A dense result leaves through shared memory, this many columns at a time. Zero stores it from registers.
  int store_n = 0;
  /// Zero takes as many as fit.
  int stages = 0;
  int threads = 0;
  /// One block for each core walks over the tiles.
  bool persistent = false;
  /// The last tile of rows moves up to end at the edge, and stores only its own. Only for dense results from
  /// registers.
  bool backs_up = false;

  int splits_along(Axis axis) const { return split_axis == axis ? splits : 1; }
  // What the splits of a block cover together.
  int block_rows() const { return m * splits_along(Axis::m); }
  int block_columns() const { return n * splits_along(Axis::n); }
};

/// Restricts a launch to the blocks that meet a marked group of rows of either operand, or to all the others.
struct TileFilter {
  /// One int32 flag stands for this many rows, which the sides of a block divide.
  static constexpr int kRows = 256;
  /// [B, ceil(M / kRows)] and [B or 1, ceil(N / kRows)].
  Tensor a_marks;
  Tensor b_marks;
  /// One flag that is set if any other is.
  Tensor any_mark;
  bool takes_marked;
};

/// Launches the one tile program that serves every product on every target.
void launch_gemm(const Queue& queue, const GemmProblem& problem, const GemmTiles& tiles,
                 const std::optional<TileFilter>& filter = std::nullopt);

/// Launches one kernel that computes `second` if the int32 `flag` is set, and else `first`. They differ only
/// in their operands, of which those of `second` have no factors. Their tiles must cover the result in the
/// same way.
void launch_either_gemm(const Queue& queue, const Tensor& flag, const GemmProblem& first,
                        const GemmTiles& first_tiles, const GemmProblem& second,
                        const GemmTiles& second_tiles);

/// Says which dense operands a GPU multiplies as several bfloat16 terms.
void note_terms(const Queue& queue, const GemmProblem& problem);

// The tiles of the targets whose plan is one kernel. Those for GPUs note any slower path.
GemmTiles choose_cpu_tiles(const GemmProblem& problem, int num_cores);
GemmTiles choose_ascend950_tiles(const GemmProblem& problem, int num_cores);
GemmTiles choose_sm120_tiles(const Queue& queue, const GemmProblem& problem);
GemmTiles choose_gfx950_tiles(const Queue& queue, const GemmProblem& problem);

/// Chooses pre-passes as well as tiles.
void gemm_sm90(const Queue& queue, const GemmProblem& problem);

}  // namespace microtile::kernels
