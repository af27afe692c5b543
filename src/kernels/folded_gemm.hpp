// Hopper's plan for two scaled operands on the FP8 tensor cores.
#pragma once

#include <string>

#include "kernels/gemm.hpp"

namespace microtile::kernels {

/// Why a product of two scaled operands cannot run on the FP8 tensor cores; empty if it can.
std::string fold_obstacle(const GemmProblem& problem);

void gemm_folded(const Queue& queue, const GemmProblem& problem);

}  // namespace microtile::kernels
