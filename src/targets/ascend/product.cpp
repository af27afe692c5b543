// A product takes K in steps that fit L0A and L0B. An operand that does not lie in L1 as the unit takes it is
// brought there a step at a time, by the vector core.
#include <fmt/format.h>

#include "ir/diagnostic.hpp"
#include "ir/trace.hpp"
#include "targets/ascend/cube/operands.hpp"
#include "targets/ascend/tiles.hpp"

namespace microtile::ascend {
namespace {

/// Of one instruction. Only FP4 in 16 lines would fit more in L0A.
constexpr int kMostDepth = 4095;

int rounded(int size, int unit) { return static_cast<int>(round_up(size, unit)); }

class Feeder {
 public:
  Feeder(const Side& side, Tiles& tiles, ir::Location where, Sequence& out)
      : side_(side),
        tiles_(tiles),
        where_(where),
        out_(out),
        dst_{{.dtype = side.dtype},
             rounded(side.lines(), kFractalRows),
             rounded(side.depth(), side.depth_unit())} {}

  LoadOperand load() {
    LoadOperand load = elements();
    if (side_.keeps_scales) load.scales = scales();
    return load;
  }

 private:
  LoadOperand elements() {
    const ir::Region region = side_.elements();
    const InL1* home = tiles_.placement().in_l1(region.buffer);
    if (home != nullptr && side_.lies_in_fractals(home->is_padded)) {
      return {home->stack.matrix(first_matrix(region)), region.origin.end()[-2], region.origin.back(),
              side_.is_transposed(), dst_};
    }
    if (side_.lies_in_fractals(false)) {
      tiles_.fetch(region.buffer, where_, out_);
      return {to_l1(region), 0, 0, side_.is_transposed(), dst_};
    }
    const Buffer converted = ir::make_tile(region.buffer->name + "_operand", side_.dtype, ir::Space::shared,
                                           {side_.lines(), dst_.columns});
    if (dst_.columns > side_.depth()) on_vector([&] { language::clear(converted, where_); });
    out_.add(tiles_.on_vector({ir::Copy{region, {converted, {0, 0}, region.shape}}, where_}));
    return {to_l1({converted, {0, 0}, ir::tile_shape(converted)}), 0, 0, false, dst_};
  }

  /// A window of whole blocks of a tile in UB.
  Fractals to_l1(const ir::Region& window) {
    const int bits = info(side_.dtype).bits;
    const std::vector<int> extents = ir::buffer_extents(window);
    const int rows = extents.end()[-2];
    Fractals matrix{{.dtype = side_.dtype}, rounded(rows, kFractalRows), extents.back()};
    matrix.at.area = make_area(window.buffer->name, Memory::l1, matrix.bytes());

    const Rows& all = tiles_.lowering().in_ub(window.buffer);
    const Expr row = first_matrix(window) * ir::tile_shape(window.buffer).end()[-2] + window.origin.end()[-2];
    const Rows src{all.at + (row * all.pitch + window.origin.back() * bits / 8), all.pitch};
    out_.add(move_to_l1(src, matrix, rows, matrix.row_bytes(), where_));
    return matrix;
  }

  LoadOperand::Scales scales() {
    const ir::Region region = ir::scales_region(side_.region);
    const InL1* home = tiles_.placement().in_l1(region.buffer);
    if (home != nullptr && home->stack.holds_scales)
      return {home->stack.matrix(first_matrix(region)), region.origin.end()[-2], region.origin.back() / 2};

    // A row for every 16 lines, which holds their first pairs, then their second.
    Fractals pairs{{.dtype = DType::uint16}, dst_.columns / side_.depth_unit(), dst_.rows};
    const std::vector<int> shape = {dst_.rows / kFractalRows, pairs.rows * kBlockBytes};
    const Buffer grouped =
        ir::make_tile(region.buffer->name + "_pairs", DType::uint8, ir::Space::shared, shape);
    const std::vector<Expr> axes = ir::make_axes(shape);
    // Padding repeats a scale, which meets only zeros and is NaN only where the sum is.
    const Expr line = min(axes[0] * kFractalRows + axes[1] % kBlockBytes / 2, region.shape[0] - 1);
    const Expr block = min(axes[1] / kBlockBytes * 2 + axes[1] % 2, region.shape[1] - 1);
    const Expr byte =
        reinterpret(DType::uint8, ir::load(region.buffer, ir::indices_at(region, {line, block})));
    out_.add(tiles_.on_vector({ir::Map{axes, shape, grouped, axes, byte}, where_}));

    pairs.at.area = make_area(grouped->name, Memory::l1, pairs.bytes());
    out_.add(MoveBursts{tiles_.lowering().in_ub(grouped).at, pairs.at.as(DType::uint8), 1,
                        pairs.bytes() / kBlockBytes, 0, 0});
    return {pairs, 0, 0};
  }

  void on_vector(const std::function<void()>& program) {
    for (const ir::Stmt& stmt : ir::build(program)) out_.add(tiles_.on_vector(stmt));
  }

  Side side_;
  Tiles& tiles_;
  ir::Location where_;
  Sequence& out_;
  Fractals dst_;
};

int step_depth(const std::array<Side, 2>& sides, ir::Location where) {
  int unit = sides[0].depth_unit();
  for (const Side& side : sides) {
    if (const Type type = side.region.buffer->type; type.is_scaled())
      unit = std::max(unit, type.format().block);
  }
  const Side& longer = sides[sides[0].lines() < sides[1].lines() ? 1 : 0];
  const int most_lines = Tiles::operand_bytes() * 8 / (unit * info(longer.dtype).bits);
  if (longer.lines() > most_lines) {
    ir::refuse(where, "a product in {} takes up to {} rows of {} on Ascend 950, got {}: use a smaller tile",
               name(longer.dtype), most_lines, longer.region.buffer->name, longer.lines());
  }
  return std::min(most_lines / rounded(longer.lines(), kFractalRows), kMostDepth / unit) * unit;
}

void note_conversion(const Side& side, Lowering& lowering) {
  const Buffer& tile = side.region.buffer;
  if (side.elements().buffer->type == side.dtype) return;
  lowering.note(
      fmt::format("the vector core {} {} from {} to {}, since the cube core multiplies no such pair",
                  tile->type.is_scaled() && !side.keeps_scales ? "decodes" : "widens", tile->name,
                  tile->type.name(), name(side.dtype)));
}

}  // namespace

Steps lower_product(const ir::Mma& mma, Tiles& tiles, ir::Location where) {
  const std::array<Side, 2> sides = sides_of(mma);
  for (const Side& side : sides) note_conversion(side, tiles.lowering());
  const int depth = sides[0].depth();
  const int step = step_depth(sides, where);
  const auto matrix = static_cast<std::size_t>(first_matrix(mma.acc)->integer);
  Sequence out(where);
  for (int k = 0; k < depth; k += step) {
    const auto load = [&](const Side& side) {
      return Feeder(side.part(k, std::min(step, depth - k)), tiles, where, out).load();
    };
    LoadOperand a = load(sides[0]);
    tiles.multiply(std::move(a), load(sides[1]), *tiles.sums_of(mma.acc.buffer), matrix, out);
  }
  return out.take();
}

}  // namespace microtile::ascend
