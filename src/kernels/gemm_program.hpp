#pragma once

#include <optional>

#include "kernels/gemm.hpp"

namespace microtile::kernels {

struct GemmTiles {
  int m;
  int n;
  int k;
  /// How many blocks share a tile's K.
  int splits = 1;
  /// Zero takes as many as fit.
  int stages = 0;
  int threads = 0;
  /// One block for each core walks over the tiles.
  bool persistent = false;
};

/// Restricts a launch to the tiles that hold a marked row of either operand, or to all the others.
struct TileFilter {
  /// One int32 flag stands for this many rows.
  static constexpr int kRows = 128;
  /// [B, ceil(M / kRows)] and [B or 1, ceil(N / kRows)].
  Tensor a_marks;
  Tensor b_marks;
  bool marked;
};

/// Launches the one tile program that serves every product on every target.
void launch_gemm(const Queue& queue, const GemmProblem& problem, const GemmTiles& tiles,
                 const std::optional<TileFilter>& filter = std::nullopt);

// Each target's choice of tiles and pre-passes.
void gemm_cpu(const Queue& queue, const GemmProblem& problem);
void gemm_sm90(const Queue& queue, const GemmProblem& problem);

}  // namespace microtile::kernels
