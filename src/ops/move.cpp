// The operations that move bytes without changing a value.
#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "kernels/convert.hpp"
#include "microtile/ops.hpp"
#include "ops/batching.hpp"
#include "ops/support.hpp"
#include "runtime/memory.hpp"
#include "runtime/shapes.hpp"

namespace microtile {
namespace ops {
namespace {

/// `src` has the last axis of `dst`, and broadcasts against the others.
void copy(const Queue& queue, const Tensor& src, const Tensor& dst) {
  if (dst.size() == 0) return;
  Batching batching(dst.shape());
  batching.add(src);
  batching.add(dst);
  batching.for_each(queue, [&](const Piece& piece) { kernels::copy(queue, piece.of(src), piece.of(dst)); });
}

void copy_scales(const Queue& queue, const ScaledTensor& src, const ScaledTensor& dst) {
  if (dst.data().size() == 0) return;
  Batching batching(dst.shape());
  batching.add(src);
  batching.add(dst);
  batching.for_each(queue,
                    [&](const Piece& piece) { kernels::copy_scales(queue, piece.of(src), piece.of(dst)); });
}

/// Gives each row of `dst` the factor that it has in `src`.
void copy_factors(const Queue& queue, const Tensor& src, const Tensor& dst) {
  if (src.rank() > 0 && src.shape().back() != 1) return copy(queue, src, dst);
  Shape shape = src.rank() > 0 ? src.shape() : Shape{1};
  Shape strides = src.rank() > 0 ? src.strides() : Shape{0};
  shape.back() = dst.shape().back();
  strides.back() = 0;
  copy(queue, src.view(std::move(shape), std::move(strides)), dst);
}

/// The shape of the joined tensor, whose N is `axis`.
Shape joined_shape(std::span<const ScaledTensor> parts, int axis) {
  const ScaledTensor& first = parts.front();
  Shape shape = first.shape();
  std::int64_t total = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const ScaledTensor& part = parts[i];
    if (&part.format() != &first.format()) {
      reject("parts[{}] is {} but parts[0] is {}: they must share a format", i, part.format().name,
             first.format().name);
    }
    if (part.device() != first.device()) {
      reject("parts[{}] is on {} but parts[0] is on {}: they must share a device", i,
             to_string(part.device()), to_string(first.device()));
    }
    if (part.rank() == first.rank()) shape[axis] = part.shape()[axis];
    if (part.axis() != first.axis()) {
      reject("parts[{}] has its blocks along axis {} but parts[0] along axis {}: they must match", i,
             part.axis(), first.axis());
    }
    if (part.shape() != shape) {
      reject("parts[{}] has shape {} but parts[0] has {}: they may differ only in N, axis {}", i,
             part.shape(), first.shape(), axis);
    }
    total += shape[axis];
  }
  shape[axis] = total;
  return shape;
}

/// One factor for each row, all ones to begin with, if any part has a factor.
std::optional<Tensor> joined_factors(const Queue& queue, std::span<const ScaledTensor> parts, Shape shape,
                                     int block_axis) {
  const auto has_factor = [](const ScaledTensor& part) { return part.global_scale().has_value(); };
  if (std::none_of(parts.begin(), parts.end(), has_factor)) return std::nullopt;
  shape.erase(shape.begin() + block_axis);
  Tensor factors = queue.output(shape, DType::float32);
  queue.fill(factors, std::bit_cast<std::uint32_t>(1.0F));
  return factors;
}

}  // namespace
}  // namespace ops

Tensor Tensor::to(Device device, const Context& context) const {
  if (device == device_) return *this;
  if (!is_contiguous()) {
    const Queue queue = ops::make_queue(std::nullopt, device_, context);
    const Tensor staged = queue.scratch(shape_, dtype_);
    ops::copy(queue, *this, staged);
    return staged.to(device, context);
  }
  Tensor moved = empty(shape_, dtype_, device, context);
  if (size() > 0) copy_bytes(moved.data(), device, data_, device_, size() * (info(dtype_).bits / 8), context);
  return moved;
}

ScaledTensor ScaledTensor::to(Device device, const Context& context) const {
  ScaledTensorOptions options = options_;
  if (global_scale()) options.global_scale = global_scale()->to(device, context);
  return {data_.to(device, context), scales_.to(device, context), *format_, shape_, std::move(options)};
}

ScaledTensor ScaledTensor::with_scale_layout(ScaleLayout layout, const Context& context) const {
  if (layout == scale_layout()) return *this;
  const Queue queue = ops::make_queue(std::nullopt, device(), context);
  const Tensor scales =
      queue.output(scales_shape(*format_, shape_, resolve_axis(axis(), shape_), layout), DType::uint8);
  if (layout != ScaleLayout::row_major) queue.fill(scales, 0);
  ScaledTensor converted(data_, scales, *format_, shape_, {global_scale(), layout, axis()});
  ops::copy_scales(queue, ops::blocks_last(*this), ops::blocks_last(converted));
  return converted;
}

ScaledTensor concatenate(std::span<const ScaledTensor> parts, const Context& context) {
  if (parts.empty()) reject("parts must hold at least one tensor");
  const ScaledTensor& first = parts.front();
  if (first.rank() < 2) reject("parts must be [..., N, K], but parts[0] has shape {}", first.shape());
  const int block_axis = resolve_axis(first.axis(), first.shape());
  const Shape shape = ops::joined_shape(parts, first.rank() - (first.axis() == -1 ? 2 : 1));

  const Queue queue = ops::make_queue(std::nullopt, first.device(), context);
  const ScaledTensor joined = ops::scaled_output(queue, first.format(), shape, block_axis,
                                                 ops::joined_factors(queue, parts, shape, block_axis));
  std::int64_t row = 0;
  for (const ScaledTensor& part : parts) {
    const ScaledTensor src = ops::blocks_last(part);
    const std::int64_t end = row + src.shape()[src.rank() - 2];
    const ScaledTensor dst = ops::blocks_last(joined).slice(-2, row, end);
    ops::copy(queue, src.data(), dst.data());
    ops::copy_scales(queue, src, dst);
    if (src.global_scale()) {
      ops::copy_factors(queue, *src.global_scale(), joined.global_scale()->slice(-1, row, end));
    }
    row = end;
  }
  const bool one_layout = std::all_of(parts.begin(), parts.end(), [&](const ScaledTensor& part) {
    return part.scale_layout() == first.scale_layout();
  });
  return one_layout ? joined.with_scale_layout(first.scale_layout(), context) : joined;
}

}  // namespace microtile
