// How the elements of tiles reach their lanes: in place, by rows, by a broadcast or by a gather.
#include <algorithm>
#include <numeric>

#include "targets/ascend/vector/expansions.hpp"
#include "targets/ascend/vector/lanes.hpp"

namespace microtile::ascend {
namespace {

using ir::Op;

/// How many elements lie from the first of a tile to its last.
int span_of(Workspace& workspace, const Buffer& tile) {
  std::vector<Expr> last;
  for (const int extent : ir::tile_shape(tile)) last.emplace_back(extent - 1);
  const auto bytes =
      ir::constant_difference(workspace.place_of(tile, last).offset, workspace.rows_of(tile).at.offset);
  return static_cast<int>(bytes.value_or(0)) / bytes_of(1, tile->type.dtype()) + 1;
}

Expr read_scalar(Workspace& workspace, const Local& src) {
  Expr variable = ir::variable("element", src.dtype);
  workspace.emit(ReadScalar{variable, src});
  return variable;
}

Expr to_scalar(Workspace& workspace, const Expr& expr, ir::Substitution& done) {
  if (workspace.is_computable(expr)) return expr;
  if (const auto found = done.find(expr.get()); found != done.end()) return found->second;
  const DType dtype = expr.dtype();
  const bool reads_tile =
      expr->op == Op::load && expr->buffer->space != ir::Space::global && info(dtype).bits >= 32;
  if (!workspace.has_scalar_form(expr) && !reads_tile && dtype != DType::int64)
    return done[expr.get()] = cast(dtype, read_scalar(workspace, Lanes(workspace, {1, 1}, 1).words(expr)));
  std::vector<Expr> args;
  for (const Expr& arg : expr->args) args.push_back(to_scalar(workspace, arg, done));
  if (reads_tile) {
    // It may be a value that goes unused.
    for (std::size_t axis = 0; axis < args.size(); ++axis)
      args[axis] = clamped(args[axis], 0, ir::tile_shape(expr->buffer)[axis] - 1);
    return done[expr.get()] = read_scalar(workspace, workspace.place_of(expr->buffer, args));
  }
  if (!workspace.has_scalar_form(expr))
    return done[expr.get()] =
               workspace.define("whole", expanded(cast(dtype, workspace.define("real", args[0]))));
  const Expr value = ir::with_args(expr, std::move(args));
  return done[expr.get()] = value->size > kLongestScalar ? workspace.define("part", value) : value;
}

}  // namespace

Expr to_scalar(Workspace& workspace, const Expr& expr) {
  ir::Substitution done;
  return to_scalar(workspace, expr, done);
}

std::optional<Rows> rows_at(Workspace& workspace, const Box& box, const Expr& load) {
  if (load->op != Op::load || load->buffer->space == ir::Space::global) return std::nullopt;
  const Buffer& tile = load->buffer;
  const int bits = info(load.dtype()).bits;
  std::vector<Expr> origin;
  Slope in_bits{0, 0};
  for (int axis = 0; axis < tile.rank(); ++axis) {
    const Split index = box.split(load->args[axis]);
    const auto slope = box.slope(index.varying);
    if (!slope || !is_below(load->args[axis], tile->shape[axis]->integer) ||
        !workspace.is_computable(index.shared))
      return std::nullopt;
    const std::int64_t step =
        axis + 1 == tile.rank() ? bits : std::int64_t{8} * workspace.pitch_along(tile, axis);
    in_bits.per_row += slope->per_row * step;
    in_bits.per_column += slope->per_column * step;
    origin.push_back(index.shared);
  }
  if ((box.columns() > 1 && in_bits.per_column != bits) || in_bits.per_row % 8 != 0 ||
      !is_multiple(origin.back(), byte_run(load.dtype())))
    return std::nullopt;
  const Local at = workspace.place_of(tile, origin);
  if (!is_multiple(at.offset, kBlockBytes)) return std::nullopt;
  const int one_row = whole_blocks(bytes_of(box.columns(), load.dtype()));
  return Rows{at, box.rows() == 1 ? one_row : static_cast<int>(in_bits.per_row / 8)};
}

bool are_movable(const Rows& rows, const Box& box) {
  return rows.pitch % kBlockBytes == 0 && rows.pitch >= bytes_of(box.columns(), rows.at.dtype);
}

std::optional<Local> Lanes::read_rows(const Expr& load) {
  const auto rows = rows_at(workspace_, box_, load);
  if (!rows) return std::nullopt;
  const DType dtype = load.dtype();
  const int used = whole_blocks(bytes_of(box_.columns(), dtype));
  const bool is_one_row = box_.rows() == 1;
  const int pitch = bytes_of(pitch_, dtype);
  // The lanes after the last row must not leave the tile.
  const bool stays_inside =
      pitch <= used || rows->at.offset->range.high + bytes_of(count_, dtype) <= rows->at.area->bytes;
  if ((is_one_row || rows->pitch == pitch) && stays_inside) return rows->at;
  if (!are_movable(*rows, box_) || (!is_one_row && pitch % kBlockBytes != 0)) return std::nullopt;
  Local dst = fresh(dtype);
  workspace_.emit(MoveRows{dst, rows->at, box_.rows(), used, whole_blocks(pitch), rows->pitch});
  return dst;
}

Local Lanes::gather(const Expr& load) {
  const Buffer& tile = load->buffer;
  const int size = bytes_of(1, load.dtype());
  Split index{0, 0};
  for (int axis = 0; axis < tile.rank(); ++axis) {
    const int step = axis + 1 == tile.rank() ? 1 : workspace_.pitch_along(tile, axis) / size;
    const Split part = box_.split(load->args[axis]);
    index = {index.shared + cast(DType::int32, part.shared) * step,
             index.varying + cast(DType::int32, part.varying) * step};
  }
  Local table = workspace_.rows_of(tile).at;
  int length = span_of(workspace_, tile);
  // What goes unused may lie anywhere, and what follows a row is undefined.
  if (!is_below(index.shared + index.varying, length))
    index = {0, clamped(index.varying + index.shared, 0, length - 1)};
  if (box_.variation(index.varying + index.shared).reads_tile)
    index = {0, if_then_else(is_in_box(), index.varying + index.shared, 0)};
  // Where the table can move instead, every strip takes the same indices.
  if (const Split moved = from_zero(index);
      is_scalar(moved.shared) && is_multiple(moved.shared * size, kBlockBytes)) {
    table = table + moved.shared * size;
    index = {0, moved.varying};
    length = static_cast<int>(index.varying->range.high) + 1;
  }
  if (size < 4 && length > kLongestNarrowTable) {
    constexpr int kHead = kLongestNarrowTable;
    const Expr at = index.varying + index.shared;
    const Buffer head = workspace_.view({table, 0}, {kHead});
    const Buffer rest = workspace_.view({table + kHead * size, 0}, {length - kHead});
    return stored(if_then_else(at < kHead, ir::load(head, {at}), ir::load(rest, {at - kHead})));
  }
  const bool is_pto = workspace_.dialect() == Dialect::pto;
  const int scale = is_pto ? 1 : size;
  Local indices = words(index.varying * scale + index.shared * scale);
  indices = is_pto && size == 1 ? convert(DType::uint16, indices) : indices.as(DType::uint32);
  Local dst = fresh(size == 4 ? DType::int32 : size == 2 ? DType::uint16 : DType::uint8);
  workspace_.emit(Gather{dst, table.as(dst.dtype), length, indices, count_});
  return dst;
}

Local Lanes::read(const Expr& load) {
  const auto rows = read_rows(load);
  return rows ? *rows : gather(load);
}

std::optional<Local> Lanes::spread(const Expr& expr) {
  const Box::Variation variation = box_.variation(expr);
  if (!variation.reads_tile) return std::nullopt;
  // Each element of the smaller result serves a run of lanes, or else a column of them.
  const int run = !box_.varies(expr) ? count_ : std::gcd(variation.grain, pitch_);
  const bool serves_columns = box_.varies(expr) && !variation.along_rows && box_.rows() > 1;
  if (run == 1 && !serves_columns) return std::nullopt;
  const int grain = serves_columns ? 1 : run;
  const Box fewer(variation.along_rows ? box_.rows() : 1, static_cast<int>(ceildiv(box_.columns(), grain)));
  const int pitch = std::max(pitch_ / grain, 1);
  const Local src = Lanes(workspace_, fewer, pitch)
                        .words(ir::substitute(expr, {{box_.row().get(), fewer.row_offset()},
                                                     {box_.column().get(), fewer.column_offset() * grain}}));
  const int columns = serves_columns ? pitch_ : run;
  if (columns < kLeastBroadcastColumns || columns % block_run(src.dtype) != 0) {
    const Buffer values = workspace_.view({src, 0}, {fewer.rows() * pitch});
    return gather(ir::load(values, {serves_columns ? lane_ % pitch_ : lane_ / run}));
  }
  Local dst = fresh(src.dtype);
  workspace_.emit(Broadcast{dst, src, serves_columns ? Per::column : Per::row, count_ / columns, columns});
  return dst;
}

}  // namespace microtile::ascend
