#pragma once

#include <vector>

#include "kernels/gemm_program.hpp"

namespace microtile::kernels {

/// `a` and `out` are one matrix each, whose rows are sorted by expert, and `b` has a matrix for each expert.
/// The totals are not set.
struct GroupedProblem : GemmProblem {
  /// [E], int32 or int64: each expert's end row.
  Tensor offsets;
};

/// Chooses tiles for the queue's target and launches one kernel.
void grouped_gemm(const Queue& queue, const GroupedProblem& problem);

/// `heights` holds tiles of one width, the tallest last, which do not split K. An expert's rows are cut into
/// the tallest, and what remains takes the first that covers it. Each height takes memory of its own.
void launch_grouped_gemm(const Queue& queue, const GroupedProblem& problem,
                         const std::vector<GemmTiles>& heights);

}  // namespace microtile::kernels
