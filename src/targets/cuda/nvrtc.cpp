#include "targets/cuda/nvrtc.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <vector>

#include "microtile/error.hpp"
#include "targets/shared_library.hpp"

namespace microtile::cuda {
namespace {

using Program = void*;

struct Nvrtc {
  int (*version)(int* major, int* minor);
  const char* (*error_string)(int status);
  int (*create)(Program* program, const char* source, const char* name, int num_headers,
                const char* const* headers, const char* const* header_names);
  int (*destroy)(Program* program);
  int (*compile)(Program program, int num_flags, const char* const* flags);
  int (*log_size)(Program program, std::size_t* bytes);
  int (*log)(Program program, char* text);
  int (*cubin_size)(Program program, std::size_t* bytes);
  int (*cubin)(Program program, char* image);

  int release;
  std::vector<const char*> flags;
  std::string toolchain;
};

[[noreturn]] void refuse_nvrtc(std::string_view problem) {
  throw DeviceError(fmt::format(
      "a CUDA target needs NVRTC 12 or 13: install the CUDA toolkit or PyPI's nvidia-cuda-nvrtc, or "
      "set MICROTILE_NVRTC to the path of libnvrtc.so ({})",
      problem));
}

void* open_library() {
  if (const char* path = std::getenv("MICROTILE_NVRTC"); path != nullptr && *path != '\0') {
    void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) refuse_nvrtc(dlerror());
    return library;
  }
  // One that the process has loaded already comes first, since it is known to suit the driver.
  for (const int mode : {RTLD_NOLOAD, RTLD_LOCAL}) {
    for (const char* soname : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
      if (void* library = dlopen(soname, RTLD_NOW | mode)) return library;
    }
  }
  refuse_nvrtc("neither libnvrtc.so.13 nor libnvrtc.so.12 is on the library path");
}

Nvrtc load_nvrtc() {
  void* library = open_library();
  Nvrtc api{};
  const auto need = [&](const char* name, auto& function) {
    if (!find_symbol(library, name, function)) refuse_nvrtc(dlerror());
  };
  need("nvrtcVersion", api.version);
  need("nvrtcGetErrorString", api.error_string);
  need("nvrtcCreateProgram", api.create);
  need("nvrtcDestroyProgram", api.destroy);
  need("nvrtcCompileProgram", api.compile);
  need("nvrtcGetProgramLogSize", api.log_size);
  need("nvrtcGetProgramLog", api.log);
  need("nvrtcGetCUBINSize", api.cubin_size);
  need("nvrtcGetCUBIN", api.cubin);

  int major = 0;
  int minor = 0;
  api.version(&major, &minor);
  if (major < 12) refuse_nvrtc(fmt::format("found NVRTC {}.{}", major, minor));

  // NVRTC opens its builtins by bare name, which finds a wheel's copy only if that is loaded already.
  Dl_info symbol{};
  dladdr(reinterpret_cast<void*>(api.version), &symbol);
  const std::filesystem::path file = symbol.dli_fname;
  const auto builtins = file.parent_path() / fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
  dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);

  api.release = 10 * major + minor;
  api.flags = {"--std=c++17", "--fmad=false", "-default-device", "--ptxas-options=-v"};
  // From 12.9 NVRTC keeps a cache of its own, and starts the driver to reach it.
  if (major > 12 || minor >= 9) api.flags.push_back("--no-cache");
  // The library's size tells apart the patch releases, which report one version.
  std::error_code ignored;
  api.toolchain = fmt::format("NVRTC {}.{} ({} bytes) {}", major, minor,
                              std::filesystem::file_size(file, ignored), fmt::join(api.flags, " "));
  return api;
}

const Nvrtc& nvrtc() {
  static const Nvrtc api = load_nvrtc();
  return api;
}

std::string machine_flag(const Architecture& architecture) {
  if (const int found = nvrtc().release; found < architecture.least_nvrtc) {
    throw DeviceError(
        fmt::format("target {} needs NVRTC {:.1f} or later, and found {:.1f}: install PyPI's "
                    "nvidia-cuda-nvrtc, or set MICROTILE_NVRTC",
                    architecture.name, architecture.least_nvrtc / 10.0, found / 10.0));
  }
  return fmt::format("--gpu-architecture={}", architecture.machine);
}

std::string fetch(Program program, int (*get_size)(Program, std::size_t*), int (*get)(Program, char*)) {
  std::size_t bytes = 0;
  int status = get_size(program, &bytes);
  std::string result(bytes, '\0');
  if (status == 0) status = get(program, result.data());
  if (status != 0) throw DeviceError(fmt::format("NVRTC failed: {}", nvrtc().error_string(status)));
  return result;
}

/// The last such number, since warnings come first.
std::optional<int> number_before(const std::string& log, std::string_view unit) {
  const std::size_t end = log.rfind(unit);
  if (end == std::string::npos) return std::nullopt;
  int number = 0;
  const auto read = std::from_chars(&log[log.rfind(' ', end - 1) + 1], &log[end], number);
  return read.ec == std::errc() ? std::optional(number) : std::nullopt;
}

}  // namespace

std::string toolchain(const Architecture& architecture) {
  return nvrtc().toolchain + " " + machine_flag(architecture);
}

Compilation compile(const Architecture& architecture, const std::string& name, const std::string& source) {
  const Nvrtc& api = nvrtc();
  const std::string machine = machine_flag(architecture);
  std::vector<const char*> flags = api.flags;
  flags.push_back(machine.c_str());
  Program program = nullptr;
  if (const int status = api.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr)) {
    throw DeviceError(fmt::format("NVRTC failed: {}", api.error_string(status)));
  }
  const std::unique_ptr<Program, int (*)(Program*)> cleanup(&program, api.destroy);

  const int status = api.compile(program, static_cast<int>(flags.size()), flags.data());
  std::string log = fetch(program, api.log_size, api.log);
  std::erase(log, '\0');
  if (status != 0) {
    throw CompileError(fmt::format("NVRTC cannot compile {}: {}\n{}", name, api.error_string(status), log));
  }
  return {fetch(program, api.cubin_size, api.cubin), std::move(log)};
}

void read_resources(const std::string& log, KernelReport& report) {
  report.registers = number_before(log, " registers");
  report.spill_bytes = number_before(log, " bytes spill stores");
}

}  // namespace microtile::cuda
