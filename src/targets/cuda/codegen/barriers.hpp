#pragma once

#include <cstdint>
#include <string>

#include "ir/kernel.hpp"

namespace microtile::cuda {

/// Says what the barrier at a byte of a lowered kernel's shared memory is for.
std::string describe_barrier(const ir::Kernel& kernel, std::int64_t offset);

}  // namespace microtile::cuda
