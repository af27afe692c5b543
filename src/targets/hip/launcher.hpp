#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <span>
#include <string>

#include "targets/hip/runtime.hpp"
#include "targets/module.hpp"
#include "targets/parameters.hpp"

namespace microtile::hip {

/// Queues one generated kernel, from any thread and on any device. Loaded code stays for the life of the
/// process, as graphs may refer to it.
class Launcher {
 public:
  explicit Launcher(Module module) : module_(std::move(module)), parameters_(module_.kernel) {}

  const Module& module() const { return module_; }
  const Parameters& parameters() const { return parameters_; }

  /// `code_object` is the module's source, compiled. `num_blocks` is not zero. Throws a ValueError for a grid
  /// of 2^32 threads or more.
  void launch(const std::string& code_object, unsigned num_blocks, std::span<const ir::ArrayRef> arrays,
              const Gpu& gpu, Handle stream) const;

 private:
  Handle function_on(const Gpu& gpu, const std::string& code_object) const;

  Module module_;
  Parameters parameters_;
  mutable std::array<std::atomic<Handle>, Gpu::kMaxCount> functions_{};
  mutable std::mutex loading_;
};

}  // namespace microtile::hip
