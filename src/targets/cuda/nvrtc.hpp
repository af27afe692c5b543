// NVIDIA's run-time compiler, loaded on first use. It needs no GPU.
#pragma once

#include <string>

namespace microtile::cuda {

struct Compilation {
  std::string cubin;
  /// Warnings, and ptxas's account of registers, spills and serialised instructions.
  std::string log;
};

/// The compiler's version and flags: all that a cubin depends on besides its source. Throws a DeviceError
/// that says what is needed if there is no compiler.
const std::string& toolchain_sm90();

/// Throws a CompileError that holds the log.
Compilation compile_sm90(const std::string& name, const std::string& source);

}  // namespace microtile::cuda
