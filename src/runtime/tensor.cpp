#include "microtile/tensor.hpp"

#include <fmt/compile.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <utility>

#include "runtime/shapes.hpp"

namespace microtile {
namespace {

// Leaves room to count bits and padding in an int64.
constexpr int kMaxSizeBits = 48;

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace

std::string to_string(Device device) {
  if (device.kind == Device::Kind::cpu) return "cpu";
  return fmt::format(FMT_COMPILE("{}:{}"), device.kind == Device::Kind::cuda ? "cuda" : "hip", device.index);
}

void check_shape(const Shape& shape) {
  std::int64_t size = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0) reject("shape {} has a negative size", shape);
    if (__builtin_mul_overflow(size, std::max<std::int64_t>(extent, 1), &size) ||
        size > std::int64_t{1} << kMaxSizeBits) {
      reject("shape {} is too large: a tensor holds at most 2^{} elements", shape, kMaxSizeBits);
    }
  }
}

int resolve_axis(int axis, const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  if (axis < -rank || axis >= rank) reject("axis {} is out of range for shape {}", axis, shape);
  return axis < 0 ? axis + rank : axis;
}

std::int64_t slice_length(std::int64_t extent, std::int64_t start, std::int64_t stop, std::int64_t step) {
  if (step == 0) reject("a slice's step must not be 0");
  const std::int64_t lowest = step > 0 ? 0 : -1;
  if (std::min(start, stop) < lowest || std::max(start, stop) > extent + lowest) {
    reject("slice {}:{}:{} is out of range for an axis of {}: its bounds must lie in [{}, {}]", start, stop,
           step, extent, lowest, extent + lowest);
  }
  if (step > 0) return stop > start ? (stop - start - 1) / step + 1 : 0;
  return stop < start ? (stop - start + 1) / step + 1 : 0;
}

Tensor::Tensor(void* data, DType dtype, Shape shape, Shape strides, Device device,
               std::shared_ptr<void> owner)
    : data_(data),
      dtype_(dtype),
      shape_(std::move(shape)),
      strides_(std::move(strides)),
      device_(device),
      owner_(std::move(owner)) {
  if (info(dtype).bits < 8) {
    reject<TypeError>("a Tensor's dtype must have 8 bits or more, got {}: pack it in a ScaledTensor",
                      name(dtype));
  }
  check_shape(shape_);
  if (strides_.empty()) strides_ = row_major_strides(shape_);
  if (strides_.size() != shape_.size()) {
    reject("strides {} must have one entry for each axis of shape {}", strides_, shape_);
  }
}

std::int64_t Tensor::size() const {
  return std::accumulate(shape_.begin(), shape_.end(), std::int64_t{1}, std::multiplies<>());
}

bool Tensor::is_contiguous() const {
  std::int64_t stride = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape_[axis] != 1 && strides_[axis] != stride) return size() == 0;
    stride *= shape_[axis];
  }
  return true;
}

void* Tensor::address(std::int64_t offset) const {
  // Added as integers, because the tensors of an explanation have no memory to point into.
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(data_) + offset * (info(dtype_).bits / 8);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(address);
}

Tensor Tensor::view(Shape shape, Shape strides, std::int64_t offset) const {
  return {address(offset), dtype_, std::move(shape), std::move(strides), device_, owner_};
}

Tensor Tensor::T() const {
  if (rank() < 2) reject("T swaps the last two axes, but the tensor has shape {}", shape_);
  Tensor swapped = *this;
  std::swap(swapped.shape_[rank() - 2], swapped.shape_.back());
  std::swap(swapped.strides_[rank() - 2], swapped.strides_.back());
  return swapped;
}

Tensor Tensor::slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) const {
  axis = resolve_axis(axis, shape_);
  Shape shape = shape_;
  Shape strides = strides_;
  shape[axis] = slice_length(shape_[axis], start, stop, step);
  if (shape[axis] > 1) strides[axis] *= step;
  const std::int64_t offset = shape[axis] > 0 ? start * strides_[axis] : 0;
  return view(std::move(shape), std::move(strides), offset);
}

Type type_of(const Operand& operand) {
  if (const auto* scaled = std::get_if<ScaledTensor>(&operand)) return scaled->format();
  return std::get<Tensor>(operand).dtype();
}

const Shape& shape_of(const Operand& operand) {
  return std::visit([](const auto& tensor) -> const Shape& { return tensor.shape(); }, operand);
}

Device device_of(const Operand& operand) {
  return std::visit([](const auto& tensor) { return tensor.device(); }, operand);
}

}  // namespace microtile
