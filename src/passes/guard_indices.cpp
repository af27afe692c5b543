#include <unordered_set>

#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

bool is_inside(const Expr& index, int extent) { return index->range.low >= 0 && index->range.high < extent; }

/// Collects the nodes whose values are used whatever the conditions within `expr` say.
void find_certain(const Expr& expr, std::unordered_set<const ExprNode*>& certain) {
  if (!certain.insert(expr.get()).second) return;
  const bool chooses = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
  for (std::size_t arg = 0; arg < (chooses ? 1 : expr->args.size()); ++arg)
    find_certain(expr->args[arg], certain);
}

class MapGuard {
 public:
  explicit MapGuard(const Map& map) : map_(map) {}

  std::vector<Expr> checked(const Buffer& tile, std::vector<Expr> indices) const {
    if (tile->space != Space::shared) return indices;
    const std::vector<int> shape = tile_shape(tile);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      indices[axis] = checked(indices[axis], shape[axis]);
    return indices;
  }

  /// What may go unused is computed anyway, so reads must stay inside their tiles, and divisors must not be
  /// zero.
  Expr guarded(const Expr& expr) const {
    std::unordered_set<const ExprNode*> certain;
    find_certain(expr, certain);
    Substitution safe;
    visit(expr, [&](const Expr& node) {
      if ((node->op == Op::div || node->op == Op::mod) && is_integer(node.dtype()) &&
          !certain.contains(node.get()) && node->args[1]->range.low <= 0 && node->args[1]->range.high >= 0) {
        const Expr divisor = substitute(node->args[1], safe);
        safe[node.get()] =
            with_args(node, {substitute(node->args[0], safe), if_then_else(divisor == 0, 1, divisor)});
      }
      if (node->op != Op::load || node->buffer->space != Space::shared) return;
      std::vector<Expr> indices = node->args;
      for (int axis = 0; axis < node->buffer.rank(); ++axis) {
        const int extent = tile_shape(node->buffer)[axis];
        indices[axis] = substitute(indices[axis], safe);
        if (!certain.contains(node.get()) && !is_inside(indices[axis], extent))
          indices[axis] = min(max(indices[axis], 0), extent - 1);
      }
      indices = checked(node->buffer, std::move(indices));
      if (!std::equal(indices.begin(), indices.end(), node->args.begin(), same))
        safe[node.get()] = load(node->buffer, std::move(indices));
    });
    return substitute(expr, std::move(safe));
  }

 private:
  /// Where a row of points is used whole, one check of its start serves, and it can still be moved as a
  /// vector.
  Expr checked(const Expr& index, int extent) const {
    if (is_inside(index, extent)) return index;
    const Expr& column = map_.axes.back();
    const int starts = extent - map_.shape.back() + 1;
    const Expr start = substitute(index, {{column.get(), 0}});
    const bool is_masked = map_.condition.defined() && uses(map_.condition, column);
    if (starts < 1 || is_masked || constant_difference(index, start + column) != 0)
      return within(index, extent);
    return within(start, starts) + column;
  }

  const Map& map_;
};

}  // namespace

Kernel guard_indices(Kernel kernel) {
  kernel.body = rewrite(std::move(kernel.body), [](Stmt stmt) -> Block {
    if (auto* map = stmt.as<Map>()) {
      const MapGuard guard(*map);
      edit_expressions(stmt, [&](Expr& expr) { expr = guard.guarded(expr); });
      map->indices = guard.checked(map->dst, std::move(map->indices));
    }
    if (auto* mma = stmt.as<Mma>()) {
      for (Region* operand : {&mma->a, &mma->b}) {
        const std::vector<int> shape = tile_shape(operand->buffer);
        const std::vector<int> extents = buffer_extents(*operand);
        for (std::size_t axis = 0; axis < shape.size(); ++axis)
          operand->origin[axis] = within(operand->origin[axis], shape[axis] - extents[axis] + 1);
      }
    }
    return {std::move(stmt)};
  });
  return kernel;
}

}  // namespace microtile::passes
