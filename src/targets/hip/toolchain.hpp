// Building code objects with Clang and LLD, which need neither ROCm nor a GPU. The compiler is
// $MICROTILE_CLANG, else clang++-22.
#pragma once

#include <string>

#include "microtile/report.hpp"
#include "targets/compilation.hpp"

namespace microtile::hip {

/// The compiler's version and flags: all that a code object depends on besides its source. Throws a
/// DeviceError that says what is needed if there is no compiler.
const std::string& toolchain_gfx950();

/// The log has warnings, and the compiler's account of registers, scratch and LDS. Throws a CompileError that
/// holds it.
Compilation compile_gfx950(const std::string& name, const std::string& source);

/// Fills in the registers, spills and LDS that the log of a compilation gives.
void read_resources(const std::string& log, KernelReport& report);

}  // namespace microtile::hip
