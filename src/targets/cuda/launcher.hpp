#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>

#include "targets/cuda/driver.hpp"
#include "targets/cuda/module.hpp"
#include "targets/parameters.hpp"

namespace microtile::cuda {

/// What the driver is told of a tensor map. Axes run from the last, which counts bytes and has no stride.
struct TiledMap {
  void* address;
  int rank;
  std::array<std::uint64_t, ir::kMaxRank> shape{};
  std::array<std::uint64_t, ir::kMaxRank - 1> strides{};
  std::array<std::uint32_t, ir::kMaxRank> box;
  /// Zero for none.
  int swizzle_bytes;
  Promotion promotion;
};

/// Queues one generated kernel, from any thread and on any device. Loaded code stays for the life of the
/// process, as graphs may refer to it.
class Launcher {
 public:
  explicit Launcher(Module module);

  const Module& module() const { return module_; }
  const Parameters& parameters() const { return parameters_; }

  TiledMap tiled_map(std::size_t number, std::span<const ir::ArrayRef> arrays) const;
  /// `cubin` is the module's source, compiled. `num_blocks` is not zero.
  void launch(const std::string& cubin, unsigned num_blocks, std::span<const ir::ArrayRef> arrays,
              const Gpu& gpu, Handle stream) const;

 private:
  Handle function_on(const Gpu& gpu, const std::string& cubin) const;

  Module module_;
  Parameters parameters_;
  mutable std::array<std::atomic<Handle>, Gpu::kMaxCount> functions_{};
  mutable std::mutex loading_;
};

}  // namespace microtile::cuda
