#include "ir/placement.hpp"
#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

/// A thread that needs no more elements of a vector than this can have all their loads in flight.
constexpr int kMostDirectLoads = 8;

}  // namespace

Kernel stage_vectors(Kernel kernel) {
  const std::vector<Buffer> written = accesses(kernel.body).writes;
  std::vector<Buffer> accumulators;
  walk(kernel.body, [&](const Stmt& stmt) {
    if (const auto* mma = stmt.as<Mma>()) accumulators.push_back(mma->acc.buffer);
  });
  kernel.body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    auto* map = stmt.as<Map>();
    if (map == nullptr || !map->layout || map->axes.size() < 2) return {std::move(stmt)};
    const std::vector<Expr> fragments = fragment_accesses(*map);
    if (std::none_of(fragments.begin(), fragments.end(),
                     [&](const Expr& access) { return contains(accumulators, access->buffer); }))
      return {std::move(stmt)};
    Block block;
    Substitution staged;
    visit(map->value, [&](const Expr& node) {
      if (node->op != Op::load || node->buffer->space != Space::global || contains(written, node->buffer) ||
          count_loads(node) > 1 || node->buffer->type.bits() < 8) {
        return;
      }
      const auto is_used = [&](const Expr& axis) { return uses(node, axis); };
      if (std::count_if(map->axes.begin(), map->axes.end(), is_used) != 1) return;
      const auto axis =
          static_cast<int>(std::find_if(map->axes.begin(), map->axes.end(), is_used) - map->axes.begin());
      if (map->layout->select({axis}).num_registers() <= kMostDirectLoads) return;
      const Buffer vector =
          make_tile(node->buffer->name + "_staged", node.dtype(), Space::shared, {map->shape[axis]});
      const std::vector<Expr> index = {map->axes[axis]};
      block.push_back({Map{index, {map->shape[axis]}, vector, index, node}, stmt.where});
      staged[node.get()] = load(vector, index);
    });
    map->value = substitute(map->value, std::move(staged));
    block.push_back(std::move(stmt));
    return block;
  });
  return kernel;
}

}  // namespace microtile::passes
