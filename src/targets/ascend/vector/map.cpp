// A map becomes strips of up to two of its axes, which its destination chooses. It loops over the others.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "ir/diagnostic.hpp"
#include "targets/ascend/vector/statements.hpp"
#include "targets/ascend/vector/transfers.hpp"

namespace microtile::ascend {
namespace {

using ir::Map;
using ir::Op;

void edit(Map& map, const std::function<Expr(const Expr&)>& change) {
  for (Expr& index : map.indices) index = change(index);
  map.value = change(map.value);
  if (map.condition.defined()) map.condition = change(map.condition);
}

Map substituted(Map map, const ir::Substitution& replacements) {
  edit(map, [&](const Expr& expr) { return ir::substitute(expr, replacements); });
  return map;
}

Expr start_of(const Expr& index, const Expr& axis) { return ir::substitute(index, {{axis.get(), 0}}); }

/// Whether an axis moves one of the indices by `step`, and no other.
bool steps_along(const std::vector<Expr>& indices, int along, const Expr& axis, int step) {
  for (int other = 0; other < std::ssize(indices); ++other) {
    if (other != along && ir::uses(indices[other], axis)) return false;
  }
  bool is_divided = false;
  ir::visit(indices[along], [&](const Expr& node) {
    is_divided |= (node->op == Op::div || node->op == Op::mod) && ir::uses(node, axis);
  });
  return !is_divided &&
         ir::constant_difference(indices[along], start_of(indices[along], axis) + axis * step) == 0;
}

void add_conjuncts(const Expr& condition, std::vector<Expr>& conjuncts) {
  if (condition->op != Op::logical_and) return conjuncts.push_back(condition);
  for (const Expr& side : condition->args) add_conjuncts(side, conjuncts);
}

/// What goes unused is computed anyway, and the scalar unit must not divide by zero.
void guard_divisions(Map& map) {
  bool chooses = map.condition.defined();
  ir::visit(map.value, [&](const Expr& node) {
    chooses |= node->op == Op::select || node->op == Op::logical_and || node->op == Op::logical_or;
  });
  if (!chooses) return;
  edit(map, [](const Expr& expr) {
    ir::Substitution safe;
    ir::visit(expr, [&](const Expr& node) {
      if ((node->op != Op::div && node->op != Op::mod) || is_real(node.dtype())) return;
      const Expr by = ir::substitute(node->args[1], safe);
      if (by->range.low > 0 || by->range.high < 0) return;
      safe[node.get()] =
          ir::with_args(node, {ir::substitute(node->args[0], safe),
                               by->range.low == 0 ? max(by, 1) : if_then_else(by == 0, 1, by)});
    });
    return ir::substitute(expr, std::move(safe));
  });
}

void lower_in_strips(Workspace& workspace, Map map) {
  const bool is_array = map.dst->space == ir::Space::global;
  const Line line = is_array ? line_of(map.dst) : Line{map.dst.rank() - 1};
  int row_axis = -1;
  int column_axis = -1;
  for (int axis = 0; axis < std::ssize(map.axes); ++axis) {
    const Expr variable = map.axes[axis];
    const auto is_longest = [&](int other) { return map.shape[axis] >= (other < 0 ? 2 : map.shape[other]); };
    for (int along = 0; along < map.dst.rank(); ++along) {
      if (steps_along(map.indices, along, variable, -1))
        map = substituted(map, {{variable.get(), map.shape[axis] - 1 - variable}});
      if (!steps_along(map.indices, along, variable, 1)) continue;
      const bool is_line =
          along == line.axis && is_multiple(start_of(map.indices[along], variable), line.alignment);
      if (is_line && is_longest(column_axis)) column_axis = axis;
      if (!is_line && (along != line.axis || is_array) && is_longest(row_axis)) row_axis = axis;
    }
  }

  std::vector<int> order;
  std::vector<Cut> cuts;
  for (int axis = 0; axis < std::ssize(map.axes); ++axis) {
    if (axis == row_axis || axis == column_axis) continue;
    order.push_back(axis);
    cuts.push_back({map.shape[axis], 1});
  }
  for (const int axis : {row_axis, column_axis}) {
    const int extent = axis < 0 ? 1 : map.shape[axis];
    order.push_back(axis);
    cuts.push_back({extent, axis == row_axis ? kMostRows : extent});
  }
  const auto lower = [&](const std::vector<Expr>& origins, const std::vector<int>& extents) {
    const Box box(extents.end()[-2], extents.back());
    ir::Substitution point;
    for (std::size_t at = 0; at < order.size(); ++at) {
      const int axis = order[at];
      if (axis < 0) continue;
      point[map.axes[axis].get()] = origins[at] + (axis == row_axis      ? box.row_offset()
                                                   : axis == column_axis ? box.column_offset()
                                                                         : 0);
    }
    const Map part = substituted(map, point);
    Strip strip{box, map.dst, part.indices, part.value, map.update};
    if (part.condition.defined()) add_conjuncts(part.condition, strip.conditions);
    lower_strip(workspace, strip);
  };
  std::vector<int> shape;
  const auto lower_all = [&] { shape = workspace.in_strips(cuts, lower); };
  map.update == ir::Update::assign ? workspace.together(lower_all) : lower_all();
  const auto is_one = [](int extent) { return extent == 1; };
  if (std::all_of(shape.begin(), shape.end(), is_one) &&
      !std::all_of(map.shape.begin(), map.shape.end(), is_one))
    workspace.note(fmt::format("{} is computed an element at a time", map.dst->name));
}

/// Whether the last axis of a map runs over whole bytes of a packed buffer.
bool runs_over_bytes(const Map& map, const Buffer& buffer, const std::vector<Expr>& indices) {
  const int run = byte_run(buffer->type.dtype());
  const Expr& column = map.axes.back();
  return steps_along(indices, buffer.rank() - 1, column, 1) && map.shape.back() % run == 0 &&
         is_multiple(start_of(indices.back(), column), run) &&
         !(map.condition.defined() && ir::uses(map.condition, column));
}

/// A map that moves packed elements, as one that moves their bytes.
Map in_bytes(Workspace& workspace, Map map) {
  const DType dtype = map.value.dtype();
  map.shape.back() = bytes_of(map.shape.back(), dtype);
  const Expr column = std::exchange(map.axes.back(), ir::make_axes(map.shape).back());
  std::vector<Expr> source = map.value->args;
  for (Expr* index : {&map.indices.back(), &source.back()})
    *index = bytes_of(start_of(*index, column), dtype) + map.axes.back();
  map.dst = workspace.as_bytes(map.dst);
  map.value = ir::load(workspace.as_bytes(map.value->buffer), std::move(source));
  return map;
}

/// Packs each strip in a tile, and stores the bytes of that.
void store_packed(Workspace& workspace, const Map& map) {
  std::vector<Cut> cuts;
  cuts.reserve(map.shape.size());
  for (const int extent : map.shape) cuts.push_back({extent, extent});
  cuts.back().least = byte_run(map.value.dtype());
  workspace.in_strips(cuts, [&](const std::vector<Expr>& origins, const std::vector<int>& extents) {
    const std::vector<Expr> axes = ir::make_axes(extents);
    ir::Substitution point;
    for (std::size_t axis = 0; axis < axes.size(); ++axis)
      point[map.axes[axis].get()] = origins[axis] + axes[axis];
    Map store = substituted(map, point);
    store.axes = axes;
    store.shape = extents;
    const Buffer tile = ir::make_tile(map.dst->name + "_part", map.dst->type, ir::Space::shared, extents);
    lower_map(workspace, {axes, extents, tile, axes, store.value, ir::Update::assign, store.condition});
    store.value = ir::load(tile, axes);
    lower_in_strips(workspace, in_bytes(workspace, std::move(store)));
  });
}

}  // namespace

void lower_map(Workspace& workspace, Map map) {
  guard_divisions(map);
  if (map.dst->type.bits() >= 8) return lower_in_strips(workspace, std::move(map));
  const bool writes_bytes = runs_over_bytes(map, map.dst, map.indices);
  const Expr value = map.value;
  if (writes_bytes && value->op == Op::load && value->buffer->signature.whole_bytes &&
      runs_over_bytes(map, value->buffer, value->args))
    return lower_in_strips(workspace, in_bytes(workspace, std::move(map)));
  if (map.dst->space != ir::Space::global) return lower_in_strips(workspace, std::move(map));
  if (!writes_bytes) {
    ir::refuse(
        workspace.where(),
        "{} is {}, so Parallel must write whole bytes of it: runs of a multiple of {} along the last axis "
        "of both",
        map.dst->name, map.dst->type.name(), byte_run(value.dtype()));
  }
  store_packed(workspace, map);
}

}  // namespace microtile::ascend
