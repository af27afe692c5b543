#pragma once

#include <cstdint>

#include "kernels/hopper_setting.hpp"
#include "microtile/small_vector.hpp"

namespace microtile::kernels {

/// The share of the result that one kernel computes.
struct HopperPart {
  GemmTiles tiles;
  std::int64_t first_row;
  std::int64_t end_row;
  std::int64_t first_column;
  std::int64_t end_column;
};

/// One part, or up to three where tiles of one size would leave cores idle or rows empty.
using HopperPlan = SmallVector<HopperPart, 3>;

/// The plan that a model of Hopper expects to be fastest, with the few kernels that are kept for these
/// weights.
HopperPlan plan_for_hopper(const GemmProblem& problem, int cores);

/// How many nanoseconds the model expects of that plan.
double hopper_time(const HopperSetting& setting, std::int64_t rows);

/// The tiles for one launch that does not split K.
GemmTiles choose_hopper_tiles(const GemmProblem& problem, int cores);

}  // namespace microtile::kernels
