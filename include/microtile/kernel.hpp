// Compiling and launching tile programs.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "microtile/language.hpp"
#include "microtile/report.hpp"
#include "microtile/tensor.hpp"

namespace microtile {

/// A tensor of rank 4 or less, or nothing for an optional operand. A scaled tensor's blocks run along its
/// last axis.
struct Argument {
  std::string_view name;
  std::optional<Operand> value;
};

/// A tile program with its compile-time constants bound.
struct Program {
  std::string name;
  /// Spells out every constant that `body` depends on: with `name` and the arguments' signature it keys the
  /// cache.
  std::string constants;
  /// Receives a buffer for each argument.
  std::function<void(std::span<const language::Buffer>)> body;
  /// Tells apart programs whose names and constants read alike, such as two closures. It keys the cache too.
  std::uint64_t identity = 0;
};

/// A program compiled for one target and one signature: each argument's type, rank, unit-stride axis and
/// alignment. Sizes and strides are run-time values. It may be launched from several threads.
class CompiledKernel {
 public:
  struct State;
  explicit CompiledKernel(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  const std::string& name() const;
  Target target() const;

  /// The program as traced.
  std::string ir() const;
  /// The passes that lowered it, in order; none on the CPU.
  const std::vector<std::string>& passes() const;
  /// The program after one of `passes()`.
  std::string ir(std::string_view after_pass) const;
  /// The generated source; empty on the CPU, which executes tile operations directly.
  const std::string& source() const;
  /// The machine code, built on first use. It needs the target's compiler but no device. A simulator's is
  /// that of the target it stands in for.
  const std::string& binary() const;
  /// Builds the machine code to count its registers, or has a note that the target's compiler is missing.
  const KernelReport& report() const;

  /// Refuses arguments of another signature, or on a device that the target does not run on.
  void launch(std::span<const Argument> arguments, const Context& context = {}) const;

 private:
  std::shared_ptr<const State> state_;
};

/// Traces and lowers `program`, or finds it in the process's cache. Needs no device.
CompiledKernel compile(const Program& program, std::span<const Argument> arguments, Target target);

/// Where an operation sends its kernels: to a device in order, or into an explanation.
class Queue {
 public:
  /// Throws if `target` does not run on `device`, or the device is missing or unsupported.
  Queue(Target target, Device device, const Context& context);
  /// Records instead of running. Tensors that it makes have no memory.
  Queue(Target target, Device device, Explanation& explanation);

  /// What to plan for. It is never a simulator, which runs the plans of its hardware.
  Target target() const { return hardware(target_); }
  /// An explanation without the device assumes the target's usual size.
  int num_cores() const;

  Tensor output(const Shape& shape, DType dtype) const;
  /// May be dropped as soon as the last kernel that uses it has been queued, and must be before the stream
  /// or its capture ends.
  Tensor scratch(const Shape& shape, DType dtype) const;
  /// Sets each element of a contiguous tensor of 8-bit or 32-bit elements to the low bits of `bits`.
  void fill(const Tensor& tensor, std::uint32_t bits) const;
  void launch(const Program& program, const std::vector<Argument>& arguments) const;
  /// Gives the reason for a slower plan.
  void note(std::string_view reason) const;

 private:
  Target target_;
  Device device_;
  Context context_;
  Explanation* explanation_ = nullptr;
  std::shared_ptr<std::int64_t> live_scratch_bytes_;
};

/// The target that runs on a device.
Target default_target(Device device);

}  // namespace microtile
