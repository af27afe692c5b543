// A strip reads an array by loading the smallest box that holds all its elements, and reading that as a tile.
#include <algorithm>

#include "targets/ascend/vector/expansions.hpp"
#include "targets/ascend/vector/lanes.hpp"
#include "targets/ascend/vector/transfers.hpp"

namespace microtile::ascend {
namespace {

using ir::Op;

/// Moves the shared part down to a multiple.
Split aligned(const Split& index, int multiple) {
  if (is_multiple(index.shared, multiple)) return index;
  const Expr rest = clamped(floormod(index.shared, multiple), 0, multiple - 1);
  return {floordiv(index.shared, multiple) * multiple, index.varying + rest};
}

int extent_of(const Split& index) { return static_cast<int>(index.varying->range.high) + 1; }

}  // namespace

Expr Stager::scalar(const Expr& expr) { return to_scalar(workspace_, staged(expr)); }

Expr Stager::staged(const Expr& expr) {
  if (expr->args.empty() && expr->op != Op::load) return expr;
  if (const auto found = done_.find(expr.get()); found != done_.end()) return found->second.second;
  if (!box_.varies(expr) && workspace_.is_computable(expr)) return expr;
  std::vector<Expr> args;
  args.reserve(expr->args.size());
  for (const Expr& arg : expr->args) args.push_back(staged(arg));
  const bool takes_int64 = expr->op != Op::load && args[0].dtype() == DType::int64;
  Expr result = ir::with_args(expr, std::move(args));
  if (result->op == Op::load && result->buffer->space == ir::Space::global) {
    const auto earlier = std::find_if(loads_.begin(), loads_.end(),
                                      [&](const auto& load) { return ir::same(load.first, expr); });
    if (!box_.varies(result) && workspace_.has_scalar_form(result)) {
      result = to_scalar(workspace_, result);
    } else if (earlier != loads_.end()) {
      result = earlier->second;
    } else {
      result = stage_load(result);
      loads_.emplace_back(expr, result);
    }
  }
  if (!box_.varies(result) && (takes_int64 || result.dtype() == DType::int64))
    result = to_scalar(workspace_, result);
  done_.try_emplace(expr.get(), expr, result);
  return result;
}

Expr Stager::stage_load(const Expr& load) {
  const DType dtype = load.dtype();
  const bool is_packed = info(dtype).bits < 8;
  const Buffer array = is_packed ? workspace_.as_bytes(load->buffer) : load->buffer;
  const int last = array.rank() - 1;
  // What this block does not use of such an array, another may be writing.
  const bool is_contested = workspace_.is_written(array);
  if (is_contested && is_masked_) throw Misfit();

  std::vector<Split> indices;
  for (const Expr& arg : load->args) {
    Split index = from_zero(box_.split(arg));
    if (!is_below(index.varying, workspace_.scratch_bytes())) throw Misfit();
    const auto slope = box_.slope(box_.split(arg).varying);
    if (is_contested && (!slope || std::abs(slope->per_row) + std::abs(slope->per_column) > 1))
      throw Misfit();
    indices.push_back({workspace_.define("origin", to_scalar(workspace_, index.shared)),
                       cast(DType::int32, index.varying)});
  }
  if (is_packed) indices[last] = aligned(indices[last], byte_run(dtype));

  Line line = line_of(array);
  Expr is_inside = ir::constant(DType::boolean, 1);
  if (line.axis >= 0) {
    Split& index = indices[line.axis];
    const int multiple = line.alignment * (line.axis == last && line.alignment > 1 ? byte_run(dtype) : 1);
    const bool is_exact = is_multiple(index.shared, multiple) && index.shared->range.low >= 0;
    if (extent_of(index) == 1 || (is_contested && !is_exact)) {
      line = {};
    } else {
      index = aligned(index, multiple);
    }
  }
  std::vector<int> extents(indices.size());
  std::transform(indices.begin(), indices.end(), extents.begin(), extent_of);
  if (line.axis >= 0 && indices[line.axis].shared->range.low < 0) {
    // A line must land at the start of a block, so one that begins before the array is shifted by its
    // readers.
    Split& index = indices[line.axis];
    index = {max(index.shared, 0), index.varying + clamped(index.shared, -extents[line.axis], 0)};
    is_inside = index.varying >= 0;
    workspace_.note("a column of " + array->name + " may be negative, so its elements are gathered");
  }
  if (!load->buffer->signature.whole_bytes)
    is_inside = is_inside && load->args[last] < load->buffer->shape[last];

  Window window{array, {}, line.axis};
  std::vector<int> order;
  for (int axis = 0; axis <= last; ++axis) {
    const bool in_bytes = is_packed && axis == last;
    const int extent = in_bytes ? bytes_of(extents[axis], dtype) : extents[axis];
    window.axes.push_back(
        {in_bytes ? bytes_of(indices[axis].shared, dtype) : indices[axis].shared, extent, 0, 0, extent});
    if (axis != line.axis) order.push_back(axis);
  }
  order.push_back(line.axis);
  std::vector<int> shape;
  double bytes = 1;
  for (const int axis : order) {
    shape.push_back(axis < 0 ? 1 : window.axes[axis].extent);
    bytes *= axis == line.axis ? whole_blocks(bytes_of(shape.back(), array->type.dtype())) : shape.back();
  }
  if (bytes > workspace_.scratch_bytes()) throw Misfit();
  const Buffer tile = ir::make_tile(array->name + "_part", array->type, ir::Space::shared, shape);
  window.at = workspace_.rows_of(tile).at;
  for (int at = 0; at < tile.rank() && order[at] >= 0; ++at)
    window.axes[order[at]].pitch =
        order[at] == line.axis ? bytes_of(1, window.at.dtype) : workspace_.pitch_along(tile, at);
  load_window(workspace_, window);

  const auto element = [&](const Buffer& from, const Expr& along_last) {
    std::vector<Expr> point;
    point.reserve(order.size());
    for (const int axis : order)
      point.push_back(axis < 0 ? 0 : axis == last ? along_last : indices[axis].varying);
    return ir::load(from, std::move(point));
  };
  const Expr column = last < 0 ? 0 : indices[last].varying;
  Expr value;
  if (!is_packed) {
    value = element(tile, column);
  } else if (line.axis == last) {
    shape.back() = extents[last];
    value = element(workspace_.view({window.at.as(dtype), workspace_.rows_of(tile).pitch}, shape), column);
  } else {
    value = unpacked(dtype, column, [&](const Expr& byte) { return element(tile, byte); });
  }
  return if_then_else(is_inside, value, zero_of(dtype));
}

}  // namespace microtile::ascend
