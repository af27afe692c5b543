#include "targets/ascend/placement.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "targets/ascend/cube/operands.hpp"

namespace microtile::ascend {
namespace {

using namespace ir;

bool is_zero(const Expr& value) {
  if (value->op == Op::cast || value->op == Op::reinterpret) return is_zero(value->args[0]);
  return value->op == Op::constant && value->integer == 0 && value->real == 0 && !std::signbit(value->real);
}

bool overwrites(const Stmt& stmt, const Buffer& tile) {
  if (contains(accesses(stmt).reads, tile)) return false;
  if (const auto* copy = stmt.as<Copy>())
    return covers_tile(copy->dst) && !copy->skips_missing_layers && copy->src.lengths.empty();
  if (const auto* map = stmt.as<Map>())
    return !map->condition.defined() && is_pointwise(*map, tile, map->indices);
  return stmt.as<Reduce>() != nullptr;
}

/// All that a kernel does with one plain tile.
class Uses {
 public:
  Uses(const Kernel& kernel, Buffer tile) : tile_(std::move(tile)) {
    walk(kernel.body, [&](const Stmt& stmt) {
      const Accesses own = own_accesses(stmt);
      if (contains(own.writes, tile_)) writers_.push_back(&stmt);
      const auto* mma = stmt.as<Mma>();
      if (mma == nullptr) {
        has_other_readers_ = has_other_readers_ || contains(own.reads, tile_);
        return;
      }
      for (Side& side : sides_of(*mma)) {
        if (contains(parts(side.region.buffer), tile_)) operands_.push_back(std::move(side));
      }
    });
  }

  bool stays_in_l0c() const {
    const auto multiplies = [](const Stmt* stmt) { return stmt->as<Mma>() != nullptr; };
    return std::any_of(writers_.begin(), writers_.end(), multiplies) &&
           std::all_of(writers_.begin(), writers_.end(), [&](const Stmt* stmt) {
             const auto cleared = cleared_matrices(*stmt);
             return multiplies(stmt) || (cleared && as_constant(cleared->first));
           });
  }

  std::optional<InL1> place_in_l1(Lowering& lowering) const {
    const std::vector<int> shape = tile_shape(tile_);
    if (shape.size() < 2) return std::nullopt;
    const bool is_pinned = tile_->tile_layout == TileLayout::nz;
    const bool holds_scales = !operands_.empty() && operands_[0].region.buffer->scales == tile_;
    const auto fits = [&](const Side& side) {
      return holds_scales ? side.scales_lie_in_fractals() : side.lies_in_fractals(true);
    };
    const bool only_multiplied =
        !has_other_readers_ && !operands_.empty() && std::all_of(operands_.begin(), operands_.end(), fits);
    if (!is_pinned && !only_multiplied) return std::nullopt;
    const bool only_loaded = is_only_loaded(holds_scales, lowering);
    if (!is_pinned && !only_loaded) return std::nullopt;

    Fractals first = holds_scales ? pairs(shape) : padded(shape);
    first.at.area = make_area(tile_, Memory::l1, first.rows, first.row_bytes());
    first.at.area->carries = is_carried(lowering.kernel().body, tile_);
    return InL1{{first, holds_scales}, only_loaded};
  }

 private:
  bool is_only_loaded(bool holds_scales, Lowering& lowering) const {
    return std::all_of(writers_.begin(), writers_.end(), [&](const Stmt* stmt) {
      const auto* copy = stmt->as<Copy>();
      if (copy == nullptr) return cleared_matrices(*stmt).has_value();
      const std::string obstacle = load_obstacle(*copy, holds_scales);
      if (!obstacle.empty() && copy->src.buffer->space == Space::global)
        lowering.note(
            fmt::format("{} reaches L1 through the vector core: {}", copy->src.buffer->name, obstacle));
      return obstacle.empty();
    });
  }

  static Fractals pairs(const std::vector<int>& shape) {
    return {{.dtype = DType::uint16},
            static_cast<int>(ceildiv(shape.back(), 2)),
            static_cast<int>(round_up(shape.end()[-2], kFractalRows))};
  }

  Fractals padded(const std::vector<int>& shape) const {
    const int bits = tile_->type.bits();
    int row_unit = kFractalRows;
    int column_unit = 8 * kBlockBytes / std::gcd(bits, 8 * kBlockBytes);
    for (const Side& side : operands_) {
      int& unit = side.is_transposed() ? row_unit : column_unit;
      unit = std::max(unit, side.depth_unit());
    }
    return {{.dtype = tile_->type.dtype()},
            static_cast<int>(round_up(shape.end()[-2], row_unit)),
            static_cast<int>(round_up(shape.back(), column_unit))};
  }

  Buffer tile_;
  std::vector<const Stmt*> writers_;
  std::vector<Side> operands_;
  bool has_other_readers_ = false;
};

}  // namespace

Placement place_tiles(Lowering& lowering) {
  Placement placement;
  for (const Buffer& tile : tiles_of(lowering.kernel())) {
    const Uses uses(lowering.kernel(), tile);
    if (uses.stays_in_l0c()) {
      placement.l0c.push_back(tile);
    } else if (auto place = uses.place_in_l1(lowering)) {
      placement.l1.emplace(tile.get(), std::move(*place));
    }
  }
  return placement;
}

std::optional<Matrices> cleared_matrices(const Stmt& stmt) {
  const auto* map = stmt.as<Map>();
  if (map == nullptr || map->dst->space == Space::global || map->shape.size() < 2 || map->dst.rank() < 2 ||
      map->condition.defined() || !is_zero(map->value))
    return std::nullopt;
  const std::vector<int> shape = tile_shape(map->dst);
  for (const int axis : {-2, -1}) {
    if (map->shape.end()[axis] != shape.end()[axis] || !same(map->indices.end()[axis], map->axes.end()[axis]))
      return std::nullopt;
  }
  if (shape.size() == 2) return Matrices{0, 1};
  const Expr& batch = map->indices[0];
  if (map->shape.size() == 2) {
    const bool moves = uses(batch, map->axes[0]) || uses(batch, map->axes[1]);
    return moves ? std::nullopt : std::optional(Matrices{batch, 1});
  }
  const auto first = constant_difference(batch, map->axes[0]);
  if (!first) return std::nullopt;
  return Matrices{static_cast<int>(*first), map->shape[0]};
}

bool is_carried(const Block& body, const Buffer& tile) {
  const auto touches = [&](const Stmt& stmt) { return accesses(stmt).touches(tile); };
  const auto first = std::find_if(body.begin(), body.end(), touches);
  if (first == body.end()) return false;
  const Block* inner = body_of(*first);
  if (inner == nullptr) return !overwrites(*first, tile);
  return std::any_of(first + 1, body.end(), touches) || is_carried(*inner, tile);
}

}  // namespace microtile::ascend
