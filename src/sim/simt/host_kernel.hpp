#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "sim/simt/thread.hpp"
#include "targets/parameters.hpp"

namespace microtile::sim::simt {

/// A module's body after the twins that all GPUs share and a machine's own `headers`, which define
/// `mt::host::calls`.
std::string host_source(const Module& module, std::string_view headers);

/// A host source, compiled and loaded.
class HostKernel {
 public:
  /// The module and its parameters must outlive this.
  template <class Calls>
  HostKernel(const Module& module, const Parameters& parameters, const std::string& binary,
             const Calls& calls)
      : HostKernel(module, parameters, binary) {
    *static_cast<const Calls**>(exports_.calls) = &calls;
  }

  const TileMap& tiles() const { return tiles_; }

  /// The result refers to `num_cores`.
  Launch prepare(std::span<const ir::ArrayRef> arrays, const int& num_cores) const;
  /// Calls `run_group` with each of the groups' numbers, in the seed's order, and turns a Fault into a
  /// SimulationError.
  static void run(Launch& launch, std::string_view target, std::uint32_t num_groups,
                  const std::function<void(std::uint32_t)>& run_group);

 private:
  HostKernel(const Module& module, const Parameters& parameters, const std::string& binary);

  const Module& module_;
  const Parameters& parameters_;
  const Exports& exports_;
  Listing listing_;
  TileMap tiles_;
};

/// Throws a Fault if a launch asks for more than `most` of something.
void require_at_most(int value, int most, std::string_view what);

}  // namespace microtile::sim::simt
