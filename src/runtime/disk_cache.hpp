#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "targets/compilation.hpp"

namespace microtile::runtime {

struct BuildRequest {
  /// Only labels the entry.
  std::string_view name;
  std::string_view source;
  /// The compiler's version and flags.
  std::string_view toolchain;
  std::string_view source_file = "kernel.cu";
  std::string_view binary_file = "kernel.cubin";
};

/// MICROTILE_CACHE_DIR, else microtile under XDG_CACHE_HOME or ~/.cache. Empty if none is set.
std::filesystem::path cache_directory();

/// Returns what `directory` holds for the request, or builds and stores it. Any number of
/// processes may share the directory. A damaged entry is replaced, and one that cannot be written is done
/// without.
Compilation cached_compilation(const std::filesystem::path& directory, const BuildRequest& request,
                               const std::function<Compilation()>& build);

}  // namespace microtile::runtime
