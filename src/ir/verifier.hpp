#pragma once

#include "ir/kernel.hpp"

namespace microtile::ir {

/// Refuses a kernel that breaks a rule common to all targets. It holds before and after every pass.
void verify(const Kernel& kernel);

/// Refuses a kernel that reads a tile in `space` which nothing can have written yet.
void check_written_first(const Kernel& kernel, Space space);

}  // namespace microtile::ir
