#pragma once

#include "ir/kernel.hpp"

namespace microtile::ir {

/// Refuses a kernel that breaks a rule common to all targets. It holds before and after every pass.
void verify(const Kernel& kernel);

}  // namespace microtile::ir
