// The scale operands of the scaled MFMA. Lane 16 h + i needs the scale of row i in block h of a step. Its
// word holds that for two sets of 16 rows and two steps, and each instruction picks a byte with op_sel.
//
// amd_32x8 stores exactly these words. In a row-major word the four blocks of one step lie side by side, so a
// lane takes byte h out of four of them.
#include <fmt/ranges.h>

#include "targets/hip/codegen/emitter.hpp"

namespace microtile::hip {
namespace {

using namespace ir;

constexpr int kWordBytes = 4;

bool is_scale_operand(const Kernel& kernel, const Buffer& fragment) {
  bool found = false;
  walk(kernel.body, [&](const Stmt& stmt) {
    const auto* mma = stmt.as<Mma>();
    found |= mma != nullptr && mma->a_scales &&
             (mma->a_scales->buffer == fragment || mma->b_scales->buffer == fragment);
  });
  return found;
}

/// The row of its tile, layers included, and the column that a map reads at a point.
std::pair<Expr, Expr> source_at(const Map& map, const Expr& row, const Expr& column) {
  const Expr load = substitute(map.value, {{map.axes[0].get(), row}, {map.axes[1].get(), column}});
  Expr rows = 0;
  for (int axis = 0; axis + 1 < load->buffer.rank(); ++axis)
    rows = rows * load->buffer->shape[axis] + load->args[axis];
  return {rows, load->args.back()};
}

}  // namespace

bool loads_scale_words(const Kernel& kernel, const Map& map) {
  const Expr& load = map.value;
  if (load->op != Op::load || load->buffer->space != Space::shared || !is_scale_operand(kernel, map.dst) ||
      !is_run(map, load->args) || map.shape[1] % kWordBytes != 0) {
    return false;
  }
  const SharedLayout& layout = kernel.shared_layouts.at(load->buffer.get());
  const ScalePlacement tiles = place_scales(layout.order, layout.rows, layout.row_bytes);
  const auto [row, column] = source_at(map, 0, 0);
  if (layout.order == ScaleLayout::amd_32x8) {
    return constant_difference(source_at(map, 1, 0).first, row) == 1 &&
           known_divisor(row) % period(tiles.row_tiling) == 0 &&
           known_divisor(column) % period(tiles.column_tiling) == 0;
  }
  const int adjacent = tiles.column_tiling.empty() ? layout.row_bytes : tiles.column_tiling.front().extent;
  return adjacent % kWordBytes == 0 && known_divisor(column) % kWordBytes == 0;
}

void emit_scale_words(Emitter& emitter, const Map& map) {
  Source& out = emitter.out;
  const Buffer& tile = map.value->buffer;
  const SharedLayout& shared = emitter.shared_layout(tile);
  const RegisterLayout& held = emitter.register_layout(map.dst);
  const bool is_ready = shared.order == ScaleLayout::amd_32x8;
  out.open("");
  const std::vector<Expr> start = held.coordinates(emitter.thread, 0);
  const Expr first_row = out.define("row", start[0]);
  const Expr block = out.define("column", start[1]);
  // The word that has the scale for a register. The fragment's padding is zero.
  const auto word = [&](int reg) -> std::string {
    const std::vector<int> step = held.coordinates(0, reg);
    if (step[1] >= map.shape[1]) return "0u";
    const auto [row, column] = source_at(map, first_row + step[0], (is_ready ? block : 0) + step[1]);
    const Expr value = out.verbatim(fmt::format("mt::read_shared<mt::u32>(shared + ({}))",
                                                out.text(shared.address(emitter.slot_of(tile), row, column))),
                                    DType::uint32);
    return out.text(
        held.shape()[0] > map.shape[0] ? if_then_else(first_row + step[0] < map.shape[0], value, 0U) : value);
  };
  for (int reg = 0; reg < held.num_registers(); reg += kWordBytes) {
    out.line("{}.words[{}] = {};", out.name(map.dst), reg / kWordBytes,
             is_ready
                 ? word(reg)
                 : fmt::format("mt::pick_bytes({}, {})", out.text(block),
                               fmt::join({word(reg), word(reg + 1), word(reg + 2), word(reg + 3)}, ", ")));
  }
  out.close();
  emitter.describe(fmt::format("{} -> {}: 32-bit loads{}, and op_sel picks a byte", tile->name, map.dst->name,
                               is_ready ? "" : ", transposed in registers"));
}

}  // namespace microtile::hip
