// An entry is a folder that holds the source, the binary, compile.log and a manifest. It is believed only if
// its source is the request's and its manifest names the toolchain and the others' checksums, so neither
// damage nor a collision of folder names can yield the wrong code.
#include "runtime/disk_cache.hpp"

#include <fmt/format.h>

#include <cctype>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <random>
#include <sstream>

namespace microtile::runtime {
namespace {

namespace fs = std::filesystem;

std::uint64_t fnv1a(std::string_view bytes, std::uint64_t hash = 0xCBF29CE484222325) {
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return hash;
}

std::string folder_name(const BuildRequest& request) {
  constexpr std::size_t kMaxLabel = 64;
  std::string label(request.name.substr(0, kMaxLabel));
  for (char& c : label) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0) c = '_';
  }
  return fmt::format("{}-{:016x}", label, fnv1a(request.source, fnv1a(request.toolchain)));
}

std::string manifest(const BuildRequest& request, const Compilation& built) {
  return fmt::format("{}\n{}: {} bytes, FNV-1a {:016x}\ncompile.log: FNV-1a {:016x}\n", request.toolchain,
                     request.binary_file, built.binary.size(), fnv1a(built.binary), fnv1a(built.log));
}

/// Empty if the file cannot be read.
std::string read_file(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

bool write_file(const fs::path& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  file << contents;
  file.close();
  return file.good();
}

std::optional<Compilation> read_entry(const fs::path& entry, const BuildRequest& request) {
  Compilation found{read_file(entry / request.binary_file), read_file(entry / "compile.log")};
  if (read_file(entry / "manifest") != manifest(request, found)) return std::nullopt;
  if (read_file(entry / request.source_file) != request.source) return std::nullopt;
  return found;
}

void publish(const fs::path& entry, const BuildRequest& request, const Compilation& built) {
  std::random_device random;
  const fs::path draft = entry.parent_path() / fmt::format(".draft-{:08x}{:08x}", random(), random());
  std::error_code error;
  if (!fs::create_directories(draft, error)) return;
  if (write_file(draft / request.source_file, request.source) &&
      write_file(draft / request.binary_file, built.binary) && write_file(draft / "compile.log", built.log) &&
      write_file(draft / "manifest", manifest(request, built))) {
    fs::rename(draft, entry, error);
    // What stands in the way is either another process's entry, which is as good, or a damaged one.
    if (error && !read_entry(entry, request)) {
      fs::remove_all(entry, error);
      fs::rename(draft, entry, error);
    }
  }
  fs::remove_all(draft, error);
}

fs::path path_from_environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

}  // namespace

fs::path cache_directory() {
  if (fs::path chosen = path_from_environment("MICROTILE_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path cache = path_from_environment("XDG_CACHE_HOME"); !cache.empty())
    return cache / "microtile";
  if (const fs::path home = path_from_environment("HOME"); !home.empty())
    return home / ".cache" / "microtile";
  return {};
}

Compilation cached_compilation(const fs::path& directory, const BuildRequest& request,
                               const std::function<Compilation()>& build) {
  if (directory.empty()) return build();
  const fs::path entry = directory / folder_name(request);
  if (std::optional<Compilation> found = read_entry(entry, request)) return std::move(*found);
  Compilation built = build();
  publish(entry, request, built);
  return built;
}

}  // namespace microtile::runtime
