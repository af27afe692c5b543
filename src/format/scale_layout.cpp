#include "format/scale_layout.hpp"

#include <utility>

namespace microtile {
namespace {

std::pair<AxisTiling, AxisTiling> tile_of(ScaleLayout layout) {
  switch (layout) {
    case ScaleLayout::nvidia_128x4: return {{{32, 16}, {4, 4}}, {{4, 1}}};
    case ScaleLayout::amd_32x8: return {{{16, 4}, {2, 1}}, {{4, 64}, {2, 2}}};
    case ScaleLayout::ascend_zz: return {{{16, 2}}, {{2, 1}}};
    case ScaleLayout::row_major: break;
  }
  return {};
}

}  // namespace

int period(const AxisTiling& tiling) {
  int extent = 1;
  for (const MemoryDigit& digit : tiling) extent *= digit.extent;
  return extent;
}

ScalePlacement place_scales(ScaleLayout layout, std::int64_t rows, std::int64_t columns) {
  auto [row_tiling, column_tiling] = tile_of(layout);
  const std::int64_t tile_bytes = std::int64_t{period(row_tiling)} * period(column_tiling);
  const std::int64_t row_stride = ceildiv(columns, period(column_tiling)) * tile_bytes;
  const std::int64_t bytes = ceildiv(rows, period(row_tiling)) * row_stride;
  return {std::move(row_tiling), std::move(column_tiling), row_stride, tile_bytes, bytes};
}

}  // namespace microtile
