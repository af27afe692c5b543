#include "targets/hip/toolchain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "microtile/error.hpp"
#include "targets/process.hpp"

namespace microtile::hip {
namespace {

/// Earlier ones pass a constant scale in a scalar register, from which the hardware takes other bits.
constexpr int kOldestClang = 22;

/// Without a compilation-unit ID, which is a hash of a temporary path, equal sources give equal bytes.
constexpr auto kFlags = std::to_array<const char*>(
    {"-x", "hip", "--offload-arch=gfx950", "--cuda-device-only", "--no-gpu-bundle-output", "-nogpuinc",
     "-nogpulib", "-fuse-cuid=none", "-O3", "-std=c++17", "-ffp-contract=off", "-fno-strict-aliasing",
     "-Rpass-analysis=kernel-resource-usage", "-fno-caret-diagnostics"});

std::string compiler() {
  const char* chosen = std::getenv("MICROTILE_CLANG");
  return chosen != nullptr && *chosen != '\0' ? chosen : "clang++-22";
}

[[noreturn]] void refuse_compiler(std::string_view problem) {
  throw DeviceError(fmt::format(
      "target gfx950 needs Clang and LLD {} or later: install the packages clang-22 and lld-22, or "
      "set MICROTILE_CLANG to the path of clang++ ('{}': {})",
      kOldestClang, compiler(), problem));
}

bool run_compiler(std::vector<std::string> arguments, const std::string& log) {
  arguments.insert(arguments.begin(), compiler());
  const Exit exit = run_program(arguments, log);
  if (exit.start_error != 0) refuse_compiler(std::strerror(exit.start_error));
  return exit.succeeded;
}

/// The last such number, since warnings come first.
std::optional<int> number_after(const std::string& log, std::string_view label) {
  const std::size_t start = log.rfind(label);
  if (start == std::string::npos) return std::nullopt;
  int number = 0;
  const auto read = std::from_chars(&log[start + label.size()], log.data() + log.size(), number);
  return read.ec == std::errc() ? std::optional(number) : std::nullopt;
}

std::string identify_compiler() {
  const TemporaryFolder folder;
  // The first line is the version. The last is the linker's path, or its bare name if it was not found.
  const bool succeeded = run_compiler({"-v", "-print-prog-name=lld"}, folder.path("log"));
  const std::string log = folder.read("log");
  const std::string version = log.substr(0, log.find('\n'));
  if (!succeeded || number_after(version, "clang version ").value_or(0) < kOldestClang)
    refuse_compiler("it says " + version);
  if (!log.ends_with("/lld\n")) refuse_compiler("it finds no lld");
  return fmt::format("{}\n{}", version, fmt::join(kFlags, " "));
}

}  // namespace

const std::string& toolchain_gfx950() {
  static const std::string toolchain = identify_compiler();
  return toolchain;
}

Compilation compile_gfx950(const std::string& name, const std::string& source) {
  toolchain_gfx950();
  const TemporaryFolder folder;
  std::vector<std::string> arguments(kFlags.begin(), kFlags.end());
  arguments.insert(arguments.end(), {folder.write("kernel.hip", source), "-o", folder.path("kernel.hsaco")});
  const bool succeeded = run_compiler(arguments, folder.path("log"));
  Compilation built{folder.read("kernel.hsaco"), folder.read("log")};
  if (!succeeded || built.binary.empty())
    throw CompileError(fmt::format("{} cannot compile {}:\n{}", compiler(), name, built.log));
  return built;
}

void read_resources(const std::string& log, KernelReport& report) {
  const std::optional<int> vector = number_after(log, " VGPRs: ");
  const std::optional<int> accumulating = number_after(log, " AGPRs: ");
  // Both kinds come from one file, in which the second starts on a multiple of four.
  if (vector && accumulating)
    report.registers = *accumulating == 0 ? *vector : static_cast<int>(round_up(*vector, 4)) + *accumulating;
  report.spill_bytes = number_after(log, " ScratchSize [bytes/lane]: ");
  report.shared_bytes = number_after(log, " LDS Size [bytes/block]: ").value_or(report.shared_bytes);
}

}  // namespace microtile::hip
