#pragma once

#include <span>

#include "sim/ascend/machine.hpp"

namespace microtile::sim::ascend {

/// What a compiled source calls.
extern const Calls kCalls;

/// Runs a launcher and its kernels, and returns its error code. Throws the first Fault.
int run_launcher(Machine& machine, const Exports& exports, std::span<const void* const> parameters);

}  // namespace microtile::sim::ascend
