#pragma once

#include <span>
#include <string>

#include "sim/simt/host_kernel.hpp"
#include "targets/cuda/launcher.hpp"

namespace microtile::sim::cuda {

/// A module's own body and the portable device headers, between the host's twins of the others.
std::string host_source(const microtile::cuda::Module& module);

/// One Hopper kernel, ready to run on the host from any thread.
class Simulation {
 public:
  /// `binary` is the host source of the launcher's module, compiled. The launcher must outlive this.
  Simulation(const microtile::cuda::Launcher& launcher, const std::string& binary);

  /// The arrays are in host memory. Throws a SimulationError at the first fault.
  void run(std::span<const ir::ArrayRef> arrays, int num_cores) const;

 private:
  const microtile::cuda::Launcher& launcher_;
  simt::HostKernel kernel_;
};

}  // namespace microtile::sim::cuda
