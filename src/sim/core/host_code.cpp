#include "sim/core/host_code.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <sstream>
#include <vector>

#include "microtile/error.hpp"
#include "targets/process.hpp"

namespace microtile::sim {
namespace {

/// Integers wrap and floats round once for each operation, as on a device.
constexpr auto kFlags = std::to_array<const char*>(
    {"-std=c++17", "-O1", "-w", "-pipe", "-shared", "-fPIC", "-nostdlib", "-fvisibility=hidden",
     "-fno-exceptions", "-fno-stack-protector", "-fno-strict-aliasing", "-fwrapv", "-ffp-contract=off",
     "-fsanitize=integer-divide-by-zero,signed-integer-overflow"});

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
  std::vector<std::string> command = compiler();
  command.insert(command.end(), arguments.begin(), arguments.end());
  const Exit exit = run_program(command, log);
  if (exit.start_error != 0) refuse_compiler(std::strerror(exit.start_error));
  return exit.succeeded;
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
