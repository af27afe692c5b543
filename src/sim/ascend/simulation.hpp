#pragma once

#include <span>
#include <string>
#include <vector>

#include "targets/ascend/memory.hpp"
#include "targets/module.hpp"

namespace microtile::sim::ascend {

struct Exports;

/// A module's kernel and launcher, after the host's twins of the vendor's headers.
std::string host_source(const Module& module, microtile::ascend::Dialect dialect);

/// One Ascend kernel and its launcher, ready to run on the host from any thread.
class Simulation {
 public:
  /// `binary` is the module's host source, compiled. The module must outlive this. Reports call bytes on the
  /// chip by the names of the allocated `areas`.
  Simulation(const Module& module, const std::string& binary,
             std::vector<microtile::ascend::AreaPtr> areas = {});

  /// The arrays are in host memory. Throws a SimulationError at the first fault.
  void run(std::span<const ir::ArrayRef> arrays, int num_cores) const;

 private:
  const Module& module_;
  const Exports& exports_;
  std::vector<microtile::ascend::AreaPtr> areas_;
};

}  // namespace microtile::sim::ascend
