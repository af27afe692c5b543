// The tiles of the FP8 plans, and how long these take.
#pragma once

#include "kernels/fold.hpp"

namespace microtile::kernels {

struct FoldedPlan {
  Weights weights;
  /// For folded weights, these lack their pipeline.
  GemmTiles tiles;
  /// For what is marked, if `a` is the operand that is widened. It lacks its pipeline.
  GemmTiles exact_shape;
  /// In nanoseconds, with all its launches, if nothing is marked.
  double time;
};

/// Whether the product can decode `b` to E4M3 in registers.
bool can_stay_packed(const GemmProblem& problem);

/// Chooses among very few kernels for each shape of weights, since a sweep of M compiles those of both plans
/// and of the 16-bit one.
FoldedPlan plan_folding(const GemmProblem& problem, Weights weights, int cores);

}  // namespace microtile::kernels
