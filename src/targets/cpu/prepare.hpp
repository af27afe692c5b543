#pragma once

#include "ir/kernel.hpp"

namespace microtile::cpu {

/// Rewrites what no micro-kernel takes: copies become maps, and operands of products go through a plain tile.
ir::Kernel prepare(ir::Kernel kernel);

}  // namespace microtile::cpu
