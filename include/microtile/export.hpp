// Kernels as C++ headers, for programs that have no Python.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "microtile/kernel.hpp"

namespace microtile {

/// A header that holds the traced program as calls of the tile language, and a function that runs it on any
/// target. `function` defaults to the kernel's name. A kernel for a GPU also brings its machine code.
std::string to_cpp(const CompiledKernel& kernel, std::string_view function = {});

/// What those headers call.
namespace exported {

/// What a traced program took for granted of an argument.
struct Expected {
  std::string_view type;
  int rank;
  /// Counted from the end.
  int block_axis = -1;
  bool has_global_scale = false;
};

/// Throws a TypeError unless `argument` is as expected.
void expect(std::string_view kernel, std::string_view name, const language::Buffer& argument,
            const Expected& expected);

/// From now on, a kernel whose generated source has this hash takes `binary` and needs no compiler. The texts
/// must last as long as the process.
void offer_binary(std::uint64_t source_hash, std::string_view binary, std::string_view compiler_log);

}  // namespace exported
}  // namespace microtile
