#include "targets/ascend/tiles.hpp"

#include "targets/ascend/cube/operands.hpp"

namespace microtile::ascend {
namespace {

int count_matrices(const std::vector<int>& shape) { return shape.size() == 3 ? shape[0] : 1; }

/// tile[matrix] = what `value` makes of it, and of the point.
ir::Stmt update(const Buffer& tile, int matrix, ir::Location where,
                const std::function<Expr(const Expr& old, const std::vector<Expr>& point)>& value) {
  const std::vector<int> shape = {ir::tile_shape(tile).end()[-2], ir::tile_shape(tile).back()};
  const std::vector<Expr> axes = ir::make_axes(shape);
  std::vector<Expr> indices = axes;
  if (tile.rank() == 3) indices.insert(indices.begin(), matrix);
  return {ir::Map{axes, shape, tile, indices, value(ir::load(tile, indices), axes)}, where};
}

}  // namespace

void Sums::set_blank(std::size_t matrix, bool value, Sequence& out) {
  if (ir::is_constant(is_blank[matrix], value ? 1 : 0)) return;
  is_blank[matrix] = ir::constant(DType::boolean, value ? 1 : 0);
  out.add(Assign{flags[matrix], is_blank[matrix]});
}

Tiles::Tiles(Program& program, Lowering& lowering)
    : program_(program), lowering_(lowering), placement_(place_tiles(lowering)) {
  for (const Buffer& tile : ir::tiles_of(program.kernel)) {
    if (placement_.in_l1(tile) == nullptr && !ir::contains(placement_.l0c, tile))
      lowering.in_ub(tile).at.area->carries = is_carried(program.kernel.body, tile);
  }
}

void Tiles::open_sums(const Buffer& tile, Sequence& out) {
  const std::vector<int> shape = ir::tile_shape(tile);
  Fractals first{{.dtype = tile->type.dtype()},
                 static_cast<int>(round_up(shape.end()[-2], kFractalRows)),
                 static_cast<int>(round_up(shape.back(), kFractalRows))};
  first.at.area = make_area(tile, Memory::l0c, first.rows, first.row_bytes());
  first.at.area->carries = ir::contains(placement_.l0c, tile);
  Sums& sums = sums_.emplace_back(Sums{tile, {first}});
  for (int matrix = 0; matrix < count_matrices(shape); ++matrix) {
    sums.flags.push_back(ir::variable(tile->name + "_is_blank", DType::boolean));
    sums.is_blank.push_back(ir::constant(DType::boolean, 1));
    out.add(Define{sums.flags.back(), sums.is_blank.back(), true});
  }
}

void Tiles::drop_sums(const Buffer& tile) {
  sums_.remove_if([&](const Sums& sums) { return sums.tile == tile; });
}

Sums* Tiles::sums_of(const Buffer& tile) {
  const auto found =
      std::find_if(sums_.begin(), sums_.end(), [&](const Sums& sums) { return sums.tile == tile; });
  return found == sums_.end() ? nullptr : &*found;
}

void Tiles::forget_blanks(const ir::Stmt& stmt) {
  const ir::Accesses touched = ir::accesses(stmt);
  for (Sums& sums : sums_) {
    if (touched.touches(sums.tile)) sums.is_blank = sums.flags;
  }
}

void Tiles::for_each_matrix(const Buffer& tile, Sequence& out,
                            const std::function<Steps(const Fractals&, const Rows&, int, int)>& move) {
  const std::vector<int> shape = ir::tile_shape(tile);
  const Rows& all = lowering_.in_ub(tile);
  const int rows = shape.end()[-2];
  out.repeat("matrix", 0, count_matrices(shape), [&](const Expr& matrix) {
    out.add(move(placement_.in_l1(tile)->stack.matrix(matrix),
                 {all.at + matrix * (rows * all.pitch), all.pitch}, rows, all.pitch));
  });
}

Steps Tiles::on_vector(const ir::Stmt& stmt) {
  Sequence out(stmt.where);
  const ir::Accesses touched = ir::accesses(stmt);
  for (const Buffer& tile : touched.reads) fetch(tile, stmt.where, out);
  for (const Buffer& tile : touched.writes) {
    if (!ir::contains(touched.reads, tile) && is_carried({stmt}, tile)) fetch(tile, stmt.where, out);
  }
  out.add(lower_to_vector(stmt, lowering_));
  for (const Buffer& tile : touched.writes) {
    if (placement_.in_l1(tile) == nullptr) continue;
    for_each_matrix(tile, out, [&](const Fractals& dst, const Rows& src, int rows, int row_bytes) {
      return move_to_l1(src, dst, rows, row_bytes, stmt.where);
    });
  }
  return out.take();
}

void Tiles::fetch(const Buffer& tile, ir::Location where, Sequence& out) {
  if (ir::contains(placement_.l0c, tile)) return deliver(*sums_of(tile), false, where, out);
  if (placement_.in_l1(tile) == nullptr) return;
  for_each_matrix(tile, out, [&](const Fractals& src, const Rows& dst, int rows, int row_bytes) {
    return move_from_l1(src, dst, rows, row_bytes, where);
  });
}

void Tiles::deliver(const Sums& sums, bool adds, ir::Location where, Sequence& out) {
  const std::vector<int> shape = ir::tile_shape(sums.tile);
  const int rows = shape.end()[-2];
  const Buffer landing = adds ? ir::make_tile(sums.tile->name + "_part", sums.tile->type, ir::Space::fragment,
                                              {rows, shape.back()})
                              : sums.tile;
  const Rows& dst = lowering_.in_ub(landing);
  for (int matrix = 0; matrix < count_matrices(shape); ++matrix) {
    const auto apply = [&](const auto& value) {
      out.add(lower_to_vector(update(sums.tile, matrix, where, value), lowering_));
    };
    out.when(!sums.is_blank[matrix], [&] {
      out.add(StoreSums{sums.stack.matrix(matrix), dst.at + (adds ? 0 : matrix * rows * dst.pitch),
                        StoreSums::Order::nd, rows, shape.back(), dst.pitch});
      if (adds)
        apply(
            [&](const Expr& old, const std::vector<Expr>& point) { return old + ir::load(landing, point); });
    });
    if (adds) continue;
    out.when(sums.is_blank[matrix], [&] {
      apply([](const Expr& old, const std::vector<Expr>& /*point*/) { return ir::cast(old.dtype(), 0); });
    });
  }
}

void Tiles::settle(Sums& sums, Sequence& out) {
  const DType dtype = sums.tile->type == DType::int32 ? DType::int8 : DType::bfloat16;
  const Fractals& acc = sums.stack.first;
  Fractals zeros{{.dtype = dtype}, std::max(acc.rows, acc.columns), fractal_width(dtype)};
  zeros.at.area = make_area("zeros", Memory::l1, zeros.bytes());
  const auto operand = [&](int lines) {
    return LoadOperand{zeros, 0, 0, false, {{.dtype = dtype}, lines, zeros.columns}};
  };
  for (std::size_t matrix = 0; matrix < sums.flags.size(); ++matrix) {
    const Expr is_blank = sums.is_blank[matrix];
    out.when(is_blank, [&] {
      out.add(ZeroTails{zeros, false, 0, 0});
      sums.is_blank[matrix] = ir::constant(DType::boolean, 1);
      multiply(operand(acc.rows), operand(acc.columns), sums, matrix, out, true);
    });
  }
}

void Tiles::multiply(LoadOperand a, LoadOperand b, Sums& sums, std::size_t matrix, Sequence& out,
                     bool only_zeroes) {
  if (!operand_ring_) {
    operand_ring_ = static_cast<int>(program_.rings.size());
    program_.rings.push_back(
        {{Core::cube, Pipe::mte1}, {Core::cube, Pipe::m}, ir::variable("operand_slot", {0, 1})});
    operand_areas_ = {make_area("left", Memory::l0a, operand_bytes()),
                      make_area("right", Memory::l0b, operand_bytes())};
    for (const AreaPtr& area : operand_areas_) area->slot = program_.rings.back().slot;
  }
  a.dst.at.area = operand_areas_[0];
  b.dst.at.area = operand_areas_[1];
  out.add(Handover{Handover::Kind::acquire, *operand_ring_});
  out.add(a);
  out.add(b);
  out.add(Handover{Handover::Kind::commit, *operand_ring_});
  out.add(Multiply{sums.stack.matrix(static_cast<int>(matrix)), a.dst, b.dst, a.scales.has_value(),
                   sums.is_blank[matrix], only_zeroes});
  out.add(Handover{Handover::Kind::release, *operand_ring_});
  sums.set_blank(matrix, false, out);
}

}  // namespace microtile::ascend
