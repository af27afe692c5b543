#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "microtile/kernel.hpp"
#include "runtime/arguments.hpp"
#include "runtime/lazy.hpp"
#include "targets/compilation.hpp"
#include "targets/cpu/executable.hpp"
#include "targets/cuda/launcher.hpp"

namespace microtile {

struct CompiledKernel::State {
  State(const Program& program, std::span<const Argument> arguments,
        std::vector<runtime::ArgumentSignature> signature, Target target);

  const Compilation& compilation() const;
  /// With what only the assembler knows.
  const KernelReport& full_report() const;
  /// The arrays have this kernel's signature and lie on `device`, which its target runs on.
  void run(std::span<const ir::ArrayRef> arrays, Device device, const Context& context) const;

  Target target;
  std::vector<runtime::ArgumentSignature> signature;
  ir::Kernel traced;
  KernelReport report;
  std::vector<std::string> passes;

  // One of the two, by target.
  std::optional<cpu::Executable> executable;
  std::optional<cuda::Launcher> launcher;

 private:
  runtime::Lazy<Compilation> compilation_;
  runtime::Lazy<KernelReport> full_report_;
};

namespace runtime {

/// Finds a kernel in the process's cache, which keeps it for good, or compiles it.
const std::shared_ptr<const CompiledKernel::State>& find_kernel(const Program& program,
                                                                std::span<const Argument> arguments,
                                                                const BoundArguments& bound, Target target);

void check_target_runs_on(Target target, Device device);
void check_arguments_are_on(Device device, std::string_view kernel, std::span<const Argument> arguments);

}  // namespace runtime
}  // namespace microtile
