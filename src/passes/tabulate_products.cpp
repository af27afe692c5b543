// Rounding the eight magnitudes of a block takes a third as many instructions as looking up its 32 codes.
#include "ir/lookup.hpp"
#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

/// Each magnitude of `codes` times each scale byte.
Map filling(const Buffer& table, DType codes, DType scale) {
  const std::vector<int> shape = tile_shape(table);
  const std::vector<Expr> axes = make_axes(shape);
  const auto number = [](DType dtype, const Expr& bits) {
    return reinterpret(dtype, cast(DType::uint8, bits));
  };
  return {axes, shape, table, axes,
          cast(table->type.dtype(), number(codes, axes[1]) * number(scale, axes[0]))};
}

}  // namespace

Kernel tabulate_products(Kernel kernel) {
  constexpr int kScaleBytes = 256;
  constexpr int kMagnitudes = 8;
  std::vector<Buffer> operands;
  walk(kernel.body, [&](const Stmt& stmt) {
    if (stmt.as<Mma>() != nullptr)
      operands.insert(operands.end(), {stmt.as<Mma>()->a.buffer, stmt.as<Mma>()->b.buffer});
  });
  Block& body = *body_of(kernel.body.back());
  Block fillings;
  body = rewrite(std::move(body), [&](Stmt stmt) -> Block {
    auto* map = stmt.as<Map>();
    if (map == nullptr || map->dst->space != Space::fragment || !contains(operands, map->dst))
      return {std::move(stmt)};
    const auto lookup = find_lookup(map->value);
    if (!lookup || !lookup->scale.defined()) return {std::move(stmt)};
    for (const Stmt& earlier : fillings) {
      if (earlier.as<Map>()->dst->type == map->dst->type) map->products = earlier.as<Map>()->dst;
    }
    if (!map->products) {
      map->products = make_tile("products", map->dst->type, Space::shared, {kScaleBytes, kMagnitudes});
      fillings.push_back({filling(map->products, lookup->codes.dtype(), lookup->scale.dtype()), stmt.where});
    }
    return {std::move(stmt)};
  });
  // Left to insert_barriers, this one would stand in the loop.
  if (!fillings.empty()) fillings.push_back({Barrier{}, kernel.where});
  body.insert(body.begin(), fillings.begin(), fillings.end());
  return kernel;
}

}  // namespace microtile::passes
