#pragma once

#include <string_view>

#include "ir/layout.hpp"

namespace microtile::ir {

/// One row of a target's table of matrix instructions: acc[m, n] += first[m, k] * second[n, k], by a group of
/// `threads`. The first operand lies in registers or shared memory, the second in shared memory.
struct MmaInstruction {
  std::string_view name;
  DType operand;
  DType sum;
  int m;
  int k;
  /// `n` is any multiple of `n_step` up to `n_max`.
  int n_step;
  int n_max;
  int threads;
  /// [m, k] in registers.
  RegisterLayout first;
  /// [m, n_step]; wider accumulators repeat it.
  RegisterLayout accumulator;
  /// If not zero, the unit sums with too few bits: after this many k its result must move to a float32 sum.
  int promote_every = 0;
  /// Whether it can take an operand of its type, as [rows, k], from where that lies.
  bool (*reads)(const Region& operand) = nullptr;
};

}  // namespace microtile::ir
