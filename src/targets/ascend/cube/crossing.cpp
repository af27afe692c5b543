#include "targets/ascend/cube/crossing.hpp"

namespace microtile::ascend {
namespace {

Expr clamped(const Expr& index, int extent) { return cast(DType::int32, min(max(index, 0), extent)); }

std::optional<Overlay> overlay(const ir::Region& tile, const ir::Region& array, int tile_axis) {
  for (int along = 0; along < std::ssize(tile.shape); ++along) {
    if (ir::buffer_axis(tile, along) != tile_axis) continue;
    const int axis = ir::buffer_axis(array, along);
    const Expr& origin = array.origin[axis];
    Expr stop = array.buffer->shape[axis] - origin;
    for (const ir::Region* side : {&tile, &array}) {
      if (!side->lengths.empty() && side->lengths[along].defined()) stop = min(stop, side->lengths[along]);
    }
    const int extent = tile.shape[along];
    return Overlay{axis, origin, origin->range.low < 0 ? clamped(-origin, extent) : 0, clamped(stop, extent)};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Crossing> Crossing::of(const ir::Region& tile, const ir::Region& array) {
  const int rank = tile.buffer.rank();
  const auto rows = overlay(tile, array, rank - 2);
  const auto columns = overlay(tile, array, rank - 1);
  if (!rows || !columns) return std::nullopt;
  Crossing crossing{
      array.buffer, *rows, *columns, overlay(tile, array, rank - 3), ir::constant(DType::boolean, 1),
      array.origin};
  for (int axis = 0; axis < array.buffer.rank(); ++axis) {
    if (axis == rows->axis || axis == columns->axis || (crossing.batch && axis == crossing.batch->axis))
      continue;
    const Expr& index = array.origin[axis];
    if (index->range.low < 0) crossing.is_present = crossing.is_present && index >= 0;
    crossing.is_present = crossing.is_present && index < array.buffer->shape[axis];
  }
  return crossing;
}

Global Crossing::at(const Expr& matrix, const Expr& row, const Expr& column) const {
  std::vector<Expr> indices = origin;
  if (batch) indices[batch->axis] = batch->origin + matrix;
  indices[rows.axis] = rows.origin + row;
  indices[columns.axis] = columns.origin + column;
  return element_of(array, indices);
}

Expr Crossing::pitch(const Overlay& along) const {
  const Expr bytes = pitch_of(array, along.axis);
  return if_then_else(bytes == 0, std::int64_t{kBlockBytes}, bytes);
}

}  // namespace microtile::ascend
