#pragma once

#include <cstdint>
#include <vector>

#include "microtile/types.hpp"

namespace microtile {

/// One digit of an index written in mixed radix, and how far in memory a step of it moves.
struct MemoryDigit {
  int extent;
  int stride;
};

/// The digits of an index within one tile of a tiled axis, least significant first. What is left of the index
/// after them counts tiles. No digits: the axis is plainly strided.
using AxisTiling = std::vector<MemoryDigit>;

/// How many indices one tile spans.
int period(const AxisTiling& tiling);

/// The offset of `index` along an axis whose tiles lie `stride` apart.
inline std::int64_t axis_offset(const AxisTiling& tiling, std::int64_t stride, std::int64_t index) {
  std::int64_t offset = 0;
  for (const MemoryDigit& digit : tiling) {
    offset += index % digit.extent * digit.stride;
    index /= digit.extent;
  }
  return offset + index * stride;
}

/// Where a layout puts a matrix of scale bytes: whole tiles, in row-major order.
struct ScalePlacement {
  AxisTiling row_tiling;
  AxisTiling column_tiling;
  std::int64_t row_stride;
  std::int64_t column_stride;
  /// Padding included.
  std::int64_t bytes;
};

ScalePlacement place_scales(ScaleLayout layout, std::int64_t rows, std::int64_t columns);

}  // namespace microtile
