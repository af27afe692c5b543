// Cuts a product whose `a` is dense into parts, for different kernels.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/gemm.hpp"

namespace microtile::kernels {

/// The tiles of every scale layout end at multiples of this many rows of `b`.
inline constexpr int kColumnCutUnit = 128;

/// A part of a batch of scaled matrices, or of a scaled result, could scatter the tiles of its scale layout.
inline bool can_cut(std::int64_t total_matrices, Type out) { return total_matrices == 1 && !out.is_scaled(); }

/// The columns from `start`, a multiple of `kColumnCutUnit`, up to `stop`.
GemmProblem columns_of(const GemmProblem& problem, std::int64_t start, std::int64_t stop);

/// The rows whose numbers in the whole operation go from `start` up to `stop`. They may be none, and take
/// several parts where the range ends inside a matrix of the batch.
std::vector<GemmProblem> rows_of(const GemmProblem& problem, std::int64_t start, std::int64_t stop);

}  // namespace microtile::kernels
