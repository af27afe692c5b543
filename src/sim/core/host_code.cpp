#include "sim/core/host_code.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

#include "microtile/error.hpp"

namespace microtile::sim {
namespace {

namespace fs = std::filesystem;

/// Integers wrap and floats round once for each operation, as on a device.
constexpr auto kFlags = std::to_array<const char*>(
    {"-std=c++17", "-O1", "-w", "-pipe", "-shared", "-fPIC", "-nostdlib", "-fvisibility=hidden",
     "-fno-exceptions", "-fno-stack-protector", "-fno-strict-aliasing", "-fwrapv", "-ffp-contract=off",
     "-fsanitize=integer-divide-by-zero,signed-integer-overflow"});

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string pattern = fs::temp_directory_path() / "microtile-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr)
      throw DeviceError(fmt::format("the simulator cannot make {}: {}", pattern, std::strerror(errno)));
    path_ = pattern;
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string path(const char* file) const { return path_ / file; }

  std::string write(const char* file, const std::string& contents) const {
    if (!(std::ofstream(path(file), std::ios::binary) << contents << std::flush))
      throw DeviceError(fmt::format("the simulator cannot write {}", path(file)));
    return path(file);
  }

  std::string read(const char* file) const {
    std::ostringstream contents;
    contents << std::ifstream(path(file), std::ios::binary).rdbuf();
    return contents.str();
  }

 private:
  fs::path path_;
};

/// $CXX may have several words, as in "ccache g++".
const std::vector<std::string>& compiler() {
  static const auto command = [] {
    const char* chosen = std::getenv("CXX");
    std::istringstream text(chosen != nullptr ? chosen : "");
    const std::vector<std::string> words{std::istream_iterator<std::string>(text), {}};
    return words.empty() ? std::vector<std::string>{"c++"} : words;
  }();
  return command;
}

[[noreturn]] void refuse_compiler(std::string_view problem) {
  throw DeviceError(
      fmt::format("a simulator needs a C++ compiler: install GCC or Clang, or set CXX to one ('{}': {})",
                  fmt::join(compiler(), " "), problem));
}

/// Returns whether it succeeded. What it prints goes to the file `log`.
bool run_compiler(const std::vector<std::string>& arguments, const std::string& log) {
  std::vector<char*> words;
  for (const auto* list : {&compiler(), &arguments}) {
    for (const std::string& word : *list) words.push_back(const_cast<char*>(word.c_str()));
  }
  words.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) refuse_compiler(std::strerror(error));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

}  // namespace

const std::string& host_toolchain() {
  static const std::string toolchain = [] {
    const TemporaryFolder folder;
    if (!run_compiler({"-v"}, folder.path("log"))) refuse_compiler("it fails when asked for its version");
    return fmt::format("{}{} {}", folder.read("log"), fmt::join(compiler(), " "), fmt::join(kFlags, " "));
  }();
  return toolchain;
}

Compilation compile_for_host(const std::string& name, const std::string& source) {
  const TemporaryFolder folder;
  std::vector<std::string> arguments(kFlags.begin(), kFlags.end());
  arguments.insert(arguments.end(),
                   {folder.write("kernel.cpp", source), "-o", folder.path("kernel.so"), "-lm"});
  const bool succeeded = run_compiler(arguments, folder.path("log"));
  Compilation built{folder.read("kernel.so"), folder.read("log")};
  if (!succeeded || built.binary.empty()) {
    throw CompileError(fmt::format("{} cannot compile {} for the simulator:\n{}", fmt::join(compiler(), " "),
                                   name, built.log));
  }
  return built;
}

void* load_symbol(const std::string& binary, const char* symbol) {
  // A copy, since another process may replace the cache's file.
  const TemporaryFolder folder;
  void* library = dlopen(folder.write("kernel.so", binary).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* address = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (address == nullptr) {
    throw DeviceError(
        fmt::format("the simulator cannot load a kernel: {}. TMPDIR must allow code to run", dlerror()));
  }
  return address;
}

}  // namespace microtile::sim
