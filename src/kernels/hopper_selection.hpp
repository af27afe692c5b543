#pragma once

#include <vector>

#include "kernels/hopper_costs.hpp"

namespace microtile::kernels {

/// The few kernels that one shape of weights may use: all of `streaming`, and those of `tall` that serve a
/// sweep of larger M best, alone or in pairs.
std::vector<RatedTiles> select_kernels(const HopperSetting& setting, const std::vector<RatedTiles>& streaming,
                                       const std::vector<RatedTiles>& tall);

}  // namespace microtile::kernels
