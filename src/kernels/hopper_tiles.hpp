#pragma once

#include "kernels/gemm_program.hpp"

namespace microtile::kernels {

/// The tiles that a model of Hopper expects to be fastest, among those that fit. K is split only if
/// `may_split_k`.
GemmTiles choose_hopper_tiles(const GemmProblem& problem, int cores, bool may_split_k = true);

}  // namespace microtile::kernels
