// Shape arithmetic that the tensors and the operations share.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdint>
#include <utility>

#include "microtile/error.hpp"
#include "microtile/tensor.hpp"

namespace microtile {

/// Refuses an argument.
template <class Error = ValueError, class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

/// Refuses a negative size, and more elements than a tensor can hold.
void check_shape(const Shape& shape);

/// The axis counted from the front; a negative one counts from the end.
int resolve_axis(int axis, const Shape& shape);

/// How many indices a slice of an axis of `extent` takes. Its bounds are checked, not clamped.
std::int64_t slice_length(std::int64_t extent, std::int64_t start, std::int64_t stop, std::int64_t step);

/// The axis that blocks run along, counted from the front, if `format` allows it.
int resolve_block_axis(const Format& format, const Shape& shape, int axis);

/// The bytes that `elements` of a format fill.
std::int64_t packed_bytes(const Format& format, std::int64_t elements);

// The shapes of a scaled tensor's parts.
Shape data_shape(const Format& format, const Shape& shape, int block_axis);
Shape scales_shape(const Format& format, const Shape& shape, int block_axis, ScaleLayout layout);

/// The scales of a flat layout as [..., row tiles, column tiles, bytes of a tile]. Blocks run along the last
/// axis of `q`.
Tensor scale_tiles(const ScaledTensor& q);

/// How much of a fractal matrix's row lies together, unless its array declares otherwise.
constexpr int kFractalGroupBits = 256;
/// `shape` with its last two axes padded to whole fractals.
Shape padded_fractal_shape(Shape shape, int c0);

/// Refuses a tensor factor that cannot go with a scaled tensor of this kind.
void check_global_scale(const Tensor& factor, const Format& format, const Shape& shape, int block_axis,
                        Device device);

}  // namespace microtile
