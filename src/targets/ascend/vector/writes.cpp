// How the values of one strip reach a tile or an array.
#include <algorithm>
#include <numeric>

#include "targets/ascend/vector/lanes.hpp"
#include "targets/ascend/vector/statements.hpp"
#include "targets/ascend/vector/transfers.hpp"

namespace microtile::ascend {
namespace {

using ir::Op;

/// The rows, or the columns, at which the conditions hold.
struct Bounds {
  Expr first;
  Expr end;
};

Strip with_columns(Strip strip, const Box& box, const Expr& column) {
  const ir::Substitution point = {{strip.box.row().get(), box.row_offset()},
                                  {strip.box.column().get(), column}};
  strip.value = ir::substitute(strip.value, point);
  for (Expr& condition : strip.conditions) condition = ir::substitute(condition, point);
  strip.box = box;
  return strip;
}

/// A pitch at which the rows of the result, and those that it reads, are whole blocks.
int pitch_for(const Box& box, const Expr& value) {
  int run = std::max(block_run(value.dtype()), block_run(DType::float32));
  ir::visit(value, [&](const Expr& node) {
    // Six-bit codes are gathered in any case.
    if (node->op == Op::load && !node->args.empty() && info(node.dtype()).bits != 6 &&
        box.follows_columns(node->args.back()))
      run = std::max(run, block_run(node.dtype()));
  });
  return static_cast<int>(round_up(box.columns(), box.rows() == 1 ? block_run(DType::float32) : run));
}

/// The values of a box, in rows that a transfer or a move can take.
Rows compute(Workspace& workspace, const Box& box, const Expr& value) {
  if (const auto rows = rows_at(workspace, box, value); rows && are_movable(*rows, box)) return *rows;
  if (value.dtype() == DType::int64 && !box.varies(value) && box.rows() * box.columns() == 1) {
    const Local dst = workspace.scratch(DType::int64, 1);
    workspace.emit(WriteScalar{dst, to_scalar(workspace, value)});
    return {dst, kBlockBytes};
  }
  const int pitch = pitch_for(box, value);
  return {Lanes(workspace, box, pitch).stored(value), whole_blocks(bytes_of(pitch, value.dtype()))};
}

/// Where a condition fails, an index that is read from a tile may be undefined, and no gather takes that.
Strip with_defined_indices(Strip strip) {
  Expr holds;
  const auto guarded = [&](const Expr& expr) {
    ir::Substitution safe;
    ir::visit(expr, [&](const Expr& node) {
      if (node->op != Op::load) return;
      std::vector<Expr> indices = node->args;
      for (Expr& index : indices) {
        if (strip.box.varies(index) && strip.box.variation(index).reads_tile)
          index = if_then_else(holds, ir::substitute(index, safe), 0);
      }
      if (!std::equal(indices.begin(), indices.end(), node->args.begin(), ir::same))
        safe[node.get()] = ir::load(node->buffer, std::move(indices));
    });
    return ir::substitute(expr, std::move(safe));
  };
  for (Expr& condition : strip.conditions) {
    if (holds.defined()) condition = guarded(condition);
    holds = holds.defined() ? holds && condition : condition;
  }
  if (holds.defined()) strip.value = guarded(strip.value);
  return strip;
}

class StripWriter {
 public:
  StripWriter(Workspace& workspace, const Strip& strip)
      : workspace_(workspace),
        strip_(strip),
        box_(strip.box),
        stager_(workspace, box_, !strip.conditions.empty()),
        rows_{0, box_.rows()},
        columns_{0, box_.columns()} {
    for (const Expr& index : strip.indices) {
      const Split parts = box_.split(index);
      const auto slope = box_.slope(parts.varying);
      if (!slope) throw Misfit();
      if (slope->per_row != 0) row_axis_ = static_cast<int>(origin_.size());
      if (slope->per_column != 0) column_axis_ = static_cast<int>(origin_.size());
      origin_.push_back(stager_.scalar(parts.shared));
    }
  }

  void write_array() {
    if (!find_bounds()) throw Misfit();
    Strip strip = strip_;
    if (column_axis_ >= 0) {
      // A line must leave from the start of a block, so the lanes begin at the first column that is stored.
      Expr& origin = origin_[column_axis_];
      Expr skipped = clamped(-origin, 0, box_.columns());
      const bool is_bounded = !ir::is_constant(columns_.first, 0);
      if (is_bounded) skipped = max(skipped, columns_.first);
      skipped = workspace_.define("skipped", skipped);
      if (!ir::is_constant(skipped, 0)) {
        strip = with_columns(strip, box_, box_.column() + skipped);
        columns_ = {0, columns_.end - skipped};
        origin = max(is_bounded ? origin + skipped : origin, 0);
      }
      if (!is_multiple(origin, line_of(strip.dst).alignment)) throw Misfit();
    }
    const Rows values = compute(workspace_, box_, stager_.staged(strip.value));
    store_window(workspace_, window_of(strip.dst, origin_, row_axis_, column_axis_, values), strip.update);
  }

  void write_tile() {
    const std::vector<int> shape = ir::tile_shape(strip_.dst);
    // The points that do nothing may lie outside the tile.
    Expr is_inside = ir::constant(DType::boolean, 1);
    for (int axis = 0; axis + 1 < strip_.dst.rank() && !strip_.conditions.empty(); ++axis) {
      if (is_below(strip_.indices[axis], shape[axis])) continue;
      if (axis == row_axis_) throw Misfit();
      is_inside = is_inside && origin_[axis] >= 0 && origin_[axis] < shape[axis];
    }
    workspace_.branch(is_inside, [&] { write_rows(shape.back()); });
  }

 private:
  /// Returns false unless every condition bounds the rows or the columns.
  bool find_bounds() {
    for (const Expr& condition : strip_.conditions) {
      if (condition->op != Op::less && condition->op != Op::less_equal) return false;
      const DType dtype = condition->args[0].dtype();
      if (dtype != DType::int32 && dtype != DType::int64) return false;
      const Split low = box_.split(condition->args[0]);
      const Split high = box_.split(condition->args[1]);
      const auto slope = box_.slope(low.varying - high.varying);
      if (!slope || std::abs(slope->per_row) + std::abs(slope->per_column) != 1) return false;
      const int extent = slope->per_row != 0 ? box_.rows() : box_.columns();
      Bounds& bounds = slope->per_row != 0 ? rows_ : columns_;
      const int slack = condition->op == Op::less ? 0 : 1;
      if (slope->per_row + slope->per_column > 0) {
        const Expr end = clamped(stager_.scalar(high.shared - low.shared) + slack, 0, extent);
        bounds.end = ir::is_constant(bounds.end, extent) ? end : min(bounds.end, end);
      } else {
        const Expr first = clamped(stager_.scalar(low.shared - high.shared) + (1 - slack), 0, extent);
        bounds.first = ir::is_constant(bounds.first, 0) ? first : max(bounds.first, first);
      }
    }
    return true;
  }

  Window window_of(const Buffer& array, const std::vector<Expr>& origin, int row_axis, int column_axis,
                   const Rows& rows) {
    Window window{array, {}, column_axis, rows.at};
    for (const Expr& start : origin) window.axes.push_back({workspace_.define("origin", start)});
    const auto span = [&](int axis, int extent, int pitch, const Bounds& bounds) {
      if (axis >= 0) window.axes[axis] = {window.axes[axis].origin, extent, pitch, bounds.first, bounds.end};
    };
    span(row_axis, box_.rows(), rows.pitch, rows_);
    span(column_axis, box_.columns(), bytes_of(1, rows.at.dtype), columns_);
    return window;
  }

  /// Loads straight into the tile, if the value is a box of an array that lies the same way.
  bool load_directly(const Rows& dst) {
    const Expr& load = strip_.value;
    if (load->op != Op::load || load->buffer->space != ir::Space::global || info(load.dtype()).bits < 8)
      return false;
    const Line line = line_of(load->buffer);
    int row_axis = -1;
    int column_axis = -1;
    std::vector<Expr> origin;
    for (int axis = 0; axis < load->buffer.rank(); ++axis) {
      const Split index = box_.split(load->args[axis]);
      const auto slope = box_.slope(index.varying);
      const bool starts_line =
          axis == line.axis && index.shared->range.low >= 0 && is_multiple(index.shared, line.alignment);
      if (slope == Slope{1, 0} && row_axis < 0) {
        row_axis = axis;
      } else if (slope == Slope{0, 1} && starts_line) {
        column_axis = axis;
      } else if (slope != Slope{0, 0}) {
        return false;
      }
      origin.push_back(index.shared);
    }
    if ((box_.rows() > 1 && row_axis < 0) || (box_.columns() > 1 && column_axis < 0) || !find_bounds() ||
        !ir::is_constant(columns_.first, 0) || !ir::is_constant(columns_.end, box_.columns()))
      return false;
    for (Expr& start : origin) start = stager_.scalar(start);
    load_window(workspace_, window_of(load->buffer, origin, row_axis, column_axis, dst));
    return true;
  }

  Rows destination(const Expr& column, int columns) {
    std::vector<Expr> origin = origin_;
    origin.back() = column;
    const Local at = workspace_.place_of(strip_.dst, origin);
    return {at, row_axis_ < 0 ? whole_blocks(bytes_of(columns, at.dtype))
                              : workspace_.pitch_along(strip_.dst, row_axis_)};
  }

  void deliver(const Rows& src, const Rows& dst, const Box& box) {
    const int bytes = whole_blocks(bytes_of(box.columns(), dst.at.dtype));
    const bool is_in_step = src.pitch == bytes && dst.pitch == bytes;
    if (!is_in_step || !workspace_.redirect(src.at, dst.at))
      workspace_.emit(MoveRows{dst.at, src.at, box.rows(), bytes, dst.pitch, src.pitch});
  }

  void write_rows(int length) {
    const DType dtype = strip_.value.dtype();
    const int run = block_run(dtype);
    const Expr start = cast(DType::int32, origin_.back());
    const bool is_masked = !strip_.conditions.empty();
    const bool starts_block =
        is_multiple(start, run) && (!is_masked || is_below(strip_.indices.back(), length));
    const bool is_whole =
        starts_block && (box_.columns() % run == 0 || ir::is_constant(start, length - box_.columns()));
    if (is_whole && load_directly(destination(start, box_.columns()))) return;

    Strip strip = strip_;
    strip.value = stager_.staged(strip.value);
    if (dtype == DType::int64 && box_.rows() * box_.columns() == 1)
      return workspace_.emit(WriteScalar{destination(start, 1).at, to_scalar(workspace_, strip.value)});
    if (is_whole && !is_masked)
      return deliver(compute(workspace_, box_, strip.value), destination(start, box_.columns()), box_);
    for (Expr& condition : strip.conditions) condition = stager_.staged(condition);
    if (starts_block && info(dtype).bits >= 8) return merge(strip, start, !is_whole);

    // The lanes cover the blocks around the strip. Where rows of six bits end inside a run of blocks, that is
    // all.
    const int room = info(dtype).bits == 6 ? length : static_cast<int>(round_up(length, run));
    const auto known = ir::as_constant(start);
    const int lead = known ? static_cast<int>(*known & (run - 1))
                           : run - static_cast<int>(std::gcd(ir::known_divisor(start), run));
    const int width =
        room % run != 0 ? room : std::min(static_cast<int>(round_up(lead + box_.columns(), run)), room);
    const Expr base = workspace_.define("base", clamped(floordiv(start, run), 0, (room - width) / run) * run);
    const Box wider(box_.rows(), width);
    const Expr column = wider.column() - workspace_.define("lead", start - base);
    strip = with_columns(strip, wider, column);
    strip.conditions.insert(strip.conditions.end(), {column >= 0, column < box_.columns()});
    merge(strip, base, false);
  }

  /// Writes whole blocks, with their old contents wherever a condition fails or a row has ended.
  void merge(const Strip& strip, const Expr& start, bool keeps_rest) {
    const Box& box = strip.box;
    const Rows dst = destination(start, box.columns());
    const Expr old = ir::load(workspace_.view(dst, {box.rows(), box.columns()}), {box.row(), box.column()});
    const int pitch = static_cast<int>(round_up(pitch_for(box, strip.value), block_run(old.dtype())));
    Lanes lanes(workspace_, box, pitch);
    Expr is_written = keeps_rest ? lanes.is_in_box() : ir::constant(DType::boolean, 1);
    for (const Expr& condition : strip.conditions) is_written = is_written && condition;
    deliver({lanes.stored(if_then_else(is_written, strip.value, old)), bytes_of(pitch, old.dtype())}, dst,
            box);
  }

  Workspace& workspace_;
  const Strip& strip_;
  const Box& box_;
  Stager stager_;
  std::vector<Expr> origin_;
  int row_axis_ = -1;
  int column_axis_ = -1;
  Bounds rows_;
  Bounds columns_;
};

}  // namespace

void lower_strip(Workspace& workspace, const Strip& strip) {
  const auto shared = std::find_if(strip.conditions.begin(), strip.conditions.end(),
                                   [&](const Expr& condition) { return !strip.box.varies(condition); });
  if (shared == strip.conditions.end()) {
    const Strip defined = with_defined_indices(strip);
    StripWriter writer(workspace, defined);
    return strip.dst->space == ir::Space::global ? writer.write_array() : writer.write_tile();
  }
  Strip rest = strip;
  rest.conditions.erase(rest.conditions.begin() + (shared - strip.conditions.begin()));
  workspace.branch(Stager(workspace, strip.box, false).scalar(*shared),
                   [&] { lower_strip(workspace, rest); });
}

}  // namespace microtile::ascend
