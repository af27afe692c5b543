// SM120's mma.sync, as a function of the raw registers of a warp.
#pragma once

#include <array>

#include "sim/core/fault.hpp"
#include "sim/cuda/host/calls.hpp"

namespace microtile::sim::cuda {

/// Updates each lane's sums. Throws a Fault at `place` for operands that the hardware does not define.
void multiply_in_warp(const Place& place, const std::array<const WarpMma*, 32>& lanes);

}  // namespace microtile::sim::cuda
