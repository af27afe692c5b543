#pragma once

#include <functional>
#include <sstream>
#include <string>
#include <vector>

#include "microtile/error.hpp"
#include "runtime/compiled_kernel.hpp"
#include "sim/core/host_code.hpp"
#include "sim/cuda/simulation.hpp"

namespace microtile {

inline const cuda::Module& module_of(const CompiledKernel& kernel) {
  return static_cast<const cuda::Module&>(CompiledKernel::State::of(kernel).generated->module());
}

/// Simulates a kernel whose generated lines have been tampered with.
class EditedKernel {
 public:
  /// Receives each line and its index.
  using Edit = std::function<void(std::string&, int)>;

  EditedKernel(const CompiledKernel& kernel, const Edit& edit)
      : launcher_(edited(module_of(kernel), edit)),
        simulation_(launcher_,
                    sim::compile_for_host(kernel.name(), sim::cuda::host_source(launcher_.module())).binary) {
  }

  /// Empty if there is none.
  std::string fault(const std::vector<Argument>& arguments, int num_cores = 1) const {
    try {
      simulation_.run(runtime::bind_arguments(arguments, Target::sim_sm90).arrays, num_cores);
    } catch (const SimulationError& error) {
      return error.what();
    }
    return "";
  }

 private:
  static cuda::Module edited(cuda::Module module, const Edit& edit) {
    std::istringstream lines(std::exchange(module.body, {}));
    int index = 0;
    for (std::string line; std::getline(lines, line); module.body += line + '\n') edit(line, index++);
    return module;
  }

  cuda::Launcher launcher_;
  sim::cuda::Simulation simulation_;
};

}  // namespace microtile
