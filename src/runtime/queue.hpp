#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "microtile/kernel.hpp"
#include "runtime/argument_view.hpp"

namespace microtile {
namespace runtime {

/// A tile program with its compile-time constants bound.
struct Definition {
  std::string name;
  std::string constants;
  Program::Body body;
};

}  // namespace runtime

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
  /// The kernel is kept for the life of the process and found again by the program's name and constants,
  /// which must therefore spell out everything that its body depends on.
  void launch(const runtime::Definition& program, const runtime::ArgumentViews& arguments) const;
  /// Gives the reason for a slower plan.
  void note(std::string_view reason) const;

 private:
  Target target_;
  Device device_;
  Context context_;
  Explanation* explanation_ = nullptr;
  std::shared_ptr<std::int64_t> live_scratch_bytes_;
};

}  // namespace microtile
