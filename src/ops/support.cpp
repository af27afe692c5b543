#include "ops/support.hpp"

#include <utility>

#include "runtime/shapes.hpp"

namespace microtile::ops {

Queue make_queue(std::optional<Target> target, Device device, const Context& context,
                 Explanation* explanation) {
  const Target chosen = target ? *target : default_target(device);
  if (explanation == nullptr) return {chosen, device, context};
  return {chosen, device, *explanation};
}

void check_float(std::string_view argument, DType dtype) {
  if (dtype != DType::float32 && dtype != DType::float16 && dtype != DType::bfloat16) {
    reject<TypeError>("{} must be float32, float16 or bfloat16, got {}", argument, name(dtype));
  }
}

ScaledTensor scaled_output(const Queue& queue, const Format& format, const Shape& shape, int axis,
                           std::optional<Tensor> global_scale) {
  const int block_axis = resolve_axis(axis, shape);
  return {queue.output(data_shape(format, shape, block_axis), DType::uint8),
          queue.output(scales_shape(format, shape, block_axis, ScaleLayout::row_major), DType::uint8),
          format,
          shape,
          {std::move(global_scale), ScaleLayout::row_major, axis}};
}

ScaledTensor blocks_last(const ScaledTensor& q) { return q.axis() == -1 ? q : q.T(); }

}  // namespace microtile::ops
