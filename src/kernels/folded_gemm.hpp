// Hopper's plans for two scaled operands on the FP8 tensor cores.
#pragma once

#include "kernels/gemm.hpp"

namespace microtile::kernels {

/// Launches the product if the FP8 tensor cores can serve it and are expected to be faster. If not, notes
/// why.
bool try_gemm_folded(const Queue& queue, const GemmProblem& problem);

}  // namespace microtile::kernels
