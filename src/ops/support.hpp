// Steps that several operations take.
#pragma once

#include <optional>
#include <string_view>

#include "runtime/queue.hpp"

namespace microtile::ops {

/// Records into `explanation` if there is one, and runs otherwise.
Queue make_queue(std::optional<Target> target, Device device, const Context& context,
                 Explanation* explanation = nullptr);

/// Refuses anything but float32, float16 and bfloat16.
void check_float(std::string_view argument, DType dtype);

/// A result with row-major scales, whose elements and scales are yet to be written.
ScaledTensor scaled_output(const Queue& queue, const Format& format, const Shape& shape, int axis = -1,
                           std::optional<Tensor> global_scale = {});

/// `q`, transposed if its blocks do not run along its last axis.
ScaledTensor blocks_last(const ScaledTensor& q);

}  // namespace microtile::ops
