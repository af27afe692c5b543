#pragma once

#include "targets/cpu/planner.hpp"

namespace microtile::cpu {

/// The work of one block of the grid: each of its splits in turn.
Step plan_block(Planner& planner, const ir::Kernel& kernel);

}  // namespace microtile::cpu
