#pragma once

#include <cstddef>
#include <memory>

#include "targets/cuda/driver.hpp"

namespace microtile::cuda {

/// Memory that is taken and returned in the order of `stream`. It must be dropped while the stream exists,
/// and within the graph capture that made it, if one did.
std::shared_ptr<void> allocate_scratch(const Gpu& gpu, std::size_t bytes, Handle stream);

/// Memory that may outlive `stream`. If that is being captured, the graph shares its ownership.
std::shared_ptr<void> allocate_result(const Gpu& gpu, std::size_t bytes, Handle stream);

}  // namespace microtile::cuda
