#include "runtime/queue.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "microtile/error.hpp"
#include "runtime/kernel_cache.hpp"
#include "runtime/memory.hpp"

namespace microtile {
namespace {

/// What a simulated kernel fails to write is NaN in every float type.
Tensor poisoned_if_simulated(Tensor tensor, Target target) {
  if (is_simulator(target))
    std::fill_n(static_cast<std::uint8_t*>(tensor.data()), count_bytes(tensor.shape(), tensor.dtype()), 0xFF);
  return tensor;
}

}  // namespace

Queue::Queue(Target target, Device device, const Context& context)
    : target_(target), device_(device), context_(context) {
  runtime::check_target_runs_on(target, device);
  if (device.kind != Device::Kind::cpu) runtime::backend(target).check_device(device.index);
}

Queue::Queue(Target target, Device device, Explanation& explanation)
    : target_(target),
      device_(device),
      explanation_(&explanation),
      live_scratch_bytes_(std::make_shared<std::int64_t>(0)) {
  explanation.target = target;
}

int Queue::num_cores() const {
  if (target_ == Target::cpu) return cpu::num_threads();
  if (device_.kind == Device::Kind::cpu) return runtime::backend(target_).usual_cores;
  return runtime::platform(device_.kind).num_cores(device_.index);
}

Tensor Queue::output(const Shape& shape, DType dtype) const {
  if (explanation_ == nullptr)
    return poisoned_if_simulated(Tensor::empty(shape, dtype, device_, context_), target_);
  return {nullptr, dtype, shape, {}, device_};
}

Tensor Queue::scratch(const Shape& shape, DType dtype) const {
  if (explanation_ == nullptr)
    return poisoned_if_simulated(empty_scratch(shape, dtype, device_, context_), target_);
  const std::int64_t bytes = count_bytes(shape, dtype);
  *live_scratch_bytes_ += bytes;
  explanation_->scratch_bytes = std::max(explanation_->scratch_bytes, *live_scratch_bytes_);
  std::shared_ptr<void> owner(nullptr, [live = live_scratch_bytes_, bytes](void*) { *live -= bytes; });
  return {nullptr, dtype, shape, {}, device_, std::move(owner)};
}

void Queue::fill(const Tensor& tensor, std::uint32_t bits) const {
  const int width = info(tensor.dtype()).bits;
  if (width != 8 && width != 32) {
    throw TypeError(fmt::format("fill: elements must have 8 or 32 bits, got {}", name(tensor.dtype())));
  }
  if (!tensor.is_contiguous()) {
    throw ValueError(fmt::format("fill: the tensor must be contiguous, got shape [{}] with strides [{}]",
                                 fmt::join(tensor.shape(), ", "), fmt::join(tensor.strides(), ", ")));
  }
  if (explanation_ != nullptr) return;
  if (tensor.device() != device_) {
    throw ValueError(fmt::format("fill: the tensor must be on {}, got {}", to_string(device_),
                                 to_string(tensor.device())));
  }
  fill_bits(tensor, bits, context_);
}

void Queue::launch(const runtime::Definition& program, const runtime::ArgumentViews& arguments) const {
  // Never destroyed: other threads may still be launching as the process exits.
  static auto* const cache = new runtime::KernelCache;
  const runtime::BoundArguments bound = runtime::bind_arguments(arguments, target_);
  const auto& kernel = cache->find(program, arguments, bound, target_);
  if (explanation_ != nullptr) {
    explanation_->kernels.push_back(kernel->report);
    explanation_->compiled.push_back(
        std::make_shared<const CompiledKernel>(CompiledKernel::State::wrap(kernel)));
    return;
  }
  runtime::check_arguments_are_on(device_, program.name, arguments);
  kernel->run(bound.arrays, device_, context_);
}

void Queue::note(std::string_view reason) const {
  if (explanation_ != nullptr && !ir::contains(explanation_->notes, reason)) {
    explanation_->notes.emplace_back(reason);
  }
}

}  // namespace microtile
