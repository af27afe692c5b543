// NVIDIA's run-time compiler, loaded on first use. It needs no GPU.
#pragma once

#include <string>

#include "microtile/report.hpp"
#include "targets/compilation.hpp"
#include "targets/cuda/architecture.hpp"

namespace microtile::cuda {

/// The compiler's version and flags: all that a cubin depends on besides its source. Throws a DeviceError
/// that says what is needed if there is no compiler.
std::string toolchain(const Architecture& architecture);

/// The log has warnings, and ptxas's account of registers, spills and serialised instructions. Throws a
/// CompileError that holds it.
Compilation compile(const Architecture& architecture, const std::string& name, const std::string& source);

/// Fills in the registers and spills that the log of a compilation gives.
void read_resources(const std::string& log, KernelReport& report);

}  // namespace microtile::cuda
