#include "passes/stores.hpp"

#include <algorithm>
#include <cmath>

namespace microtile::passes {
namespace {

using namespace ir;

/// The indices `base + stride * i + [low, high]` that a store takes along one axis in iteration `i` of a
/// loop.
struct Sweep {
  Expr base;
  std::int64_t stride;
  Interval spread;
};

/// `inner` lists the variables that move within an iteration.
std::optional<Sweep> sweep_of(const Expr& index, int extent, const For& loop,
                              const std::vector<Expr>& inner) {
  Substitution fixed;
  Substitution moving;
  bool is_arithmetic = true;
  visit(index, [&](const Expr& node) {
    is_arithmetic &= node->op != Op::load &&
                     !((node->op == Op::div || node->op == Op::mod) && !as_constant(node->args[1]));
    if (node->op != Op::variable) return;
    const bool is_inner =
        std::any_of(inner.begin(), inner.end(), [&](const Expr& of) { return same(of, node); });
    if (is_inner || same(node, loop.variable)) moving[node.get()] = constant(node.dtype(), 0);
    if (!is_inner) fixed[node.get()] = constant(node.dtype(), 0);
  });
  if (!is_arithmetic) return std::nullopt;
  const Expr base = substitute(index, moving);
  const Expr spread = substitute(index, fixed) - substitute(base, fixed);
  const auto stride =
      constant_difference(substitute(index, {{loop.variable.get(), loop.variable + 1}}), index);
  if (!stride || constant_difference(index, base + loop.variable * *stride + spread) != 0)
    return std::nullopt;
  return Sweep{base, *stride, {spread->range.low, spread->range.high + extent - 1}};
}

/// Whether the stores of one iteration, taken together, stay clear of the next one's along an axis.
bool moves_clear(const std::vector<Region>& stores, std::size_t axis, const For& loop,
                 const std::vector<Expr>& inner) {
  std::optional<Sweep> all;
  for (const Region& store : stores) {
    const auto sweep = sweep_of(store.origin[axis], buffer_extents(store)[axis], loop, inner);
    if (!sweep) return false;
    if (!all) all = sweep;
    const auto offset = constant_difference(sweep->base, all->base);
    if (!offset || sweep->stride != all->stride) return false;
    all->spread = {std::min(all->spread.low, sweep->spread.low + static_cast<double>(*offset)),
                   std::max(all->spread.high, sweep->spread.high + static_cast<double>(*offset))};
  }
  return all->spread.high - all->spread.low <
         std::abs(static_cast<double>(all->stride)) * std::max(loop.step->range.low, 1.0);
}

}  // namespace

std::vector<Buffer> overwritten_arrays(const For& loop) {
  if (loop.stores_apart) return {};
  std::vector<Region> stores;
  std::vector<Expr> inner;
  Substitution lets;
  const auto add = [&](Region store) {
    if (store.buffer->space != Space::global) return;
    for (Expr& index : store.origin) index = substitute(index, lets);
    stores.push_back(std::move(store));
  };
  walk(loop.body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) lets[let->variable.get()] = substitute(let->value, lets);
    if (const auto* nested = stmt.as<For>()) inner.push_back(nested->variable);
    if (const auto* copy = stmt.as<Copy>(); copy != nullptr && !copy->adds) add(copy->dst);
    if (const auto* map = stmt.as<Map>(); map != nullptr && map->update == Update::assign) {
      inner.insert(inner.end(), map->axes.begin(), map->axes.end());
      add({map->dst, map->indices, {}});
    }
  });
  std::vector<Buffer> arrays;
  for (const Region& store : stores) {
    std::vector<Region> together = stores;
    std::erase_if(together, [&](const Region& other) { return other.buffer != store.buffer; });
    bool is_apart = false;
    for (std::size_t axis = 0; axis < store.origin.size(); ++axis)
      is_apart = is_apart || moves_clear(together, axis, loop, inner);
    if (!is_apart) arrays.push_back(store.buffer);
  }
  return arrays;
}

std::vector<Buffer> arrays_for_bulk_stores(const Kernel& kernel, const CopyPredicate& is_bulk) {
  std::vector<Buffer> barred = accesses(kernel.body).reads;
  const auto bar = [&](const std::vector<Buffer>& more) {
    barred.insert(barred.end(), more.begin(), more.end());
  };
  std::vector<Region> stores;
  const auto may_be_negative = [](const Expr& index) { return index->range.low < 0; };
  const auto is_safe = [&](const Copy& copy) {
    const auto meets = [&](const Region& other) {
      return other.buffer == copy.dst.buffer && !are_disjoint(other, copy.dst);
    };
    return copy.dst.buffer->space == Space::global && is_bulk(copy) &&
           channel_of(kernel, copy.src.buffer) == nullptr &&
           std::none_of(stores.begin(), stores.end(), meets) &&
           std::none_of(copy.dst.origin.begin(), copy.dst.origin.end(), may_be_negative);
  };
  walk(kernel.body, [&](const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>()) bar(overwritten_arrays(*loop));
    if (const auto* copy = stmt.as<Copy>(); copy != nullptr && is_safe(*copy)) {
      stores.push_back(copy->dst);
    } else {
      bar(own_accesses(stmt).writes);
    }
  });
  std::vector<Buffer> arrays;
  for (const Region& store : stores) {
    if (!contains(barred, store.buffer)) arrays.push_back(store.buffer);
  }
  return arrays;
}

}  // namespace microtile::passes
