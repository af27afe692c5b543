#include "targets/hip/launcher.hpp"

#include <fmt/format.h>

#include <limits>

#include "microtile/error.hpp"

namespace microtile::hip {
namespace {

Handle load_function(const std::string& entry, const std::string& code_object) {
  const RelaxedCapture relaxed;
  // The runtime may keep pointing into the image, and the module is never unloaded.
  static auto* const images = new std::vector<std::unique_ptr<const std::string>>;
  static std::mutex keeping;
  const char* image = [&] {
    const std::lock_guard lock(keeping);
    return images->emplace_back(std::make_unique<const std::string>(code_object))->data();
  }();
  Handle module = nullptr;
  Handle function = nullptr;
  check(runtime().hipModuleLoadData(&module, image), "load " + entry);
  check(runtime().hipModuleGetFunction(&function, module, entry.c_str()), "load " + entry);
  return function;
}

}  // namespace

Handle Launcher::function_on(const Gpu& gpu, const std::string& code_object) const {
  std::atomic<Handle>& function = functions_[gpu.index];
  if (function == nullptr) {
    const std::lock_guard lock(loading_);
    if (function == nullptr) function = load_function(module_.entry, code_object);
  }
  return function;
}

void Launcher::launch(const std::string& code_object, unsigned num_blocks,
                      std::span<const ir::ArrayRef> arrays, const Gpu& gpu, Handle stream) const {
  const auto threads = static_cast<unsigned>(module_.report.threads);
  if (const unsigned most = std::numeric_limits<std::uint32_t>::max() / threads; num_blocks > most) {
    throw ValueError(fmt::format("{}: the grid has {} blocks of {} threads, but a launch takes at most {}",
                                 module_.kernel.name, num_blocks, threads, most));
  }
  const DeviceScope scope(gpu);
  Handle function = function_on(gpu, code_object);
  // Reused, so that a warm launch does not allocate them. The runtime packs them as the code object says.
  thread_local std::vector<const void*> values;
  parameters_.bind(arrays, gpu.num_cores, values);
  const Status status = runtime().hipModuleLaunchKernel(function, num_blocks, 1, 1, threads, 1, 1, 0, stream,
                                                        const_cast<void**>(values.data()), nullptr);
  if (status != 0) check(status, "launch " + module_.entry);
}

}  // namespace microtile::hip
