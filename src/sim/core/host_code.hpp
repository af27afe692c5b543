// Building and loading generated source with the host's C++ compiler: $CXX, else c++.
#pragma once

#include <cfenv>
#include <string>

#include "targets/compilation.hpp"

namespace microtile::sim {

/// The compiler's version and flags: all that a binary depends on besides its source. Throws a DeviceError
/// that says what is needed if there is no compiler.
const std::string& host_toolchain();

/// Makes a shared object of C++17 that includes nothing. Throws a CompileError that holds the log.
///
/// A division that would trap calls the source's own `__ubsan_handle_divrem_overflow` first.
Compilation compile_for_host(const std::string& name, const std::string& source);

/// Loads a shared object for the life of the process, and finds a symbol in it.
void* load_symbol(const std::string& binary, const char* symbol);

/// A device rounds to nearest and keeps subnormals, whatever the caller does.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultArithmetic() { std::fesetenv(&callers_); }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;

 private:
  std::fenv_t callers_{};
};

}  // namespace microtile::sim
