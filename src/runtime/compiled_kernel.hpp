#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "microtile/kernel.hpp"
#include "runtime/arguments.hpp"
#include "runtime/backend.hpp"
#include "runtime/lazy.hpp"
#include "runtime/queue.hpp"
#include "targets/compilation.hpp"
#include "targets/cpu/executable.hpp"

namespace microtile {

struct CompiledKernel::State {
  State(const runtime::Definition& program, const runtime::ArgumentViews& arguments,
        std::vector<runtime::ArgumentSignature> signature, Target target);

  static CompiledKernel wrap(std::shared_ptr<const State> state) { return CompiledKernel(std::move(state)); }
  static const State& of(const CompiledKernel& kernel) { return *kernel.state_; }

  const Compilation& compilation() const;
  /// With what only the assembler knows.
  const KernelReport& full_report() const;
  /// The arrays have this kernel's signature and lie on `device`, which its target runs on.
  void run(std::span<const ir::ArrayRef> arrays, Device device, const Context& context) const;

  Target target;
  std::vector<runtime::ArgumentSignature> signature;
  std::vector<std::string> argument_names;
  /// For each argument.
  std::vector<bool> writes;
  ir::Kernel traced;
  KernelReport report;
  std::vector<std::string> passes;

  // One of the two, by target.
  std::optional<cpu::Executable> executable;
  std::unique_ptr<const runtime::DeviceKernel> generated;

 private:
  const runtime::DeviceKernel::Simulation& simulation() const;

  runtime::Lazy<Compilation> compilation_;
  runtime::Lazy<KernelReport> full_report_;
  runtime::Lazy<runtime::DeviceKernel::Simulation> simulation_;
};

namespace runtime {

void check_target_runs_on(Target target, Device device);

}  // namespace runtime
}  // namespace microtile
