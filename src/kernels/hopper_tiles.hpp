#pragma once

#include <optional>
#include <vector>

#include "kernels/hopper_setting.hpp"

namespace microtile::kernels {

/// All the tiles that are worth rating and that fit.
std::vector<GemmTiles> hopper_candidates(const HopperSetting& setting);

/// `shape` with the step along K and the stages that suit it, if it fits.
std::optional<GemmTiles> with_hopper_pipeline(const GemmProblem& problem, const GemmTiles& shape);

}  // namespace microtile::kernels
