#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "runtime/queue.hpp"

namespace microtile::kernels {

/// Where a product's rows lie among those of the whole operation: row `i` of matrix `m` has the number
/// `first + m * steps[0] + i * steps[1]`. One axis steps over all the indices of the other.
struct RowNumbering {
  std::int64_t first = 0;
  std::array<std::int64_t, 2> steps = {1, 1};
};

/// A checked product. Scaled operands have their blocks along the last axis and carry no tensor factor.
struct GemmProblem {
  /// [B, M, K]
  Operand a;
  /// [B, N, K], or [1, N, K] for all batches.
  Operand b;
  /// [B, M, N], not empty, and overlapping no input.
  Operand out;
  /// float32, one for each row of `a` and of `b`: [B, M] and [B or 1, N].
  std::optional<Tensor> a_factor;
  std::optional<Tensor> b_factor;
  /// [N], or [B, N] with a row for each matrix of `b`.
  std::optional<Tensor> bias;
  Activation activation = Activation::none;
  bool accumulate = false;
  Precision precision = Precision::high;
  /// How many rows of the whole operation meet each matrix of `b`, and how many such matrices it has. Plans
  /// depend on these and not on B and M, so that a view gives the bits of its contiguous copy however it was
  /// cut up.
  std::int64_t total_rows = 0;
  std::int64_t total_matrices = 1;
  /// For the same reason, a plan that gives rows to different kernels goes by these numbers.
  RowNumbering numbering;
};

/// Plans the product for the queue's target and launches it.
void gemm(const Queue& queue, const GemmProblem& problem);

}  // namespace microtile::kernels
