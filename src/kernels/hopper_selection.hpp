#pragma once

#include <vector>

#include "kernels/hopper_costs.hpp"

namespace microtile::kernels {

/// The few kernels with which one shape of weights serves a sweep of M best, alone or in pairs. The shortest
/// come first.
std::vector<RatedTiles> select_kernels(const HopperSetting& setting);

}  // namespace microtile::kernels
