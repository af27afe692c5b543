// The memory that a product's pre-passes may take.
#pragma once

#include "kernels/gemm.hpp"

namespace microtile::kernels {

// These count the whole operation, so that a view takes the plan of its contiguous copy.
inline std::int64_t a_rows(const GemmProblem& problem) { return problem.total_matrices * problem.total_rows; }
inline std::int64_t b_rows(const GemmProblem& problem) {
  return problem.total_matrices * shape_of(problem.b)[1];
}
inline std::int64_t depth(const GemmProblem& problem) { return shape_of(problem.b)[2]; }

/// A plan may take one 16-bit copy of both operands, and a little more.
inline bool is_affordable(const GemmProblem& problem, std::int64_t bytes) {
  constexpr std::int64_t kSpareBytes = 3 << 20;
  return bytes <= 2 * (a_rows(problem) + b_rows(problem)) * depth(problem) + kSpareBytes;
}

/// Room for an operand in bfloat16, which holds every scaled value exactly.
inline Tensor wide_scratch(const Queue& queue, const GemmProblem& problem, const Operand& operand) {
  // TMA wants rows of whole 16 bytes.
  constexpr int kWidePadding = 8;
  Shape shape = shape_of(operand);
  const std::int64_t padded = round_up(shape[2], kWidePadding);
  if (is_affordable(problem, 2 * shape[0] * shape[1] * padded)) shape[2] = padded;
  return queue.scratch(shape, DType::bfloat16);
}

}  // namespace microtile::kernels
