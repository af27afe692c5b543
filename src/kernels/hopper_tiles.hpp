#pragma once

#include "kernels/gemm_program.hpp"

namespace microtile::kernels {

/// The tiles that a model of Hopper expects to be fastest, among those that fit. K is split only if
/// `may_split_k`.
GemmTiles choose_hopper_tiles(const GemmProblem& problem, int cores, bool may_split_k = true);

/// `shape` with the step along K and the stages that suit it, if it fits.
std::optional<GemmTiles> with_hopper_pipeline(const GemmProblem& problem, const GemmTiles& shape);

}  // namespace microtile::kernels
