#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

constexpr int kLongestCondition = 100;

bool is_inside(const Expr& index, int extent) { return index->range.low >= 0 && index->range.high < extent; }

/// For each node of `expr`, the condition under which its value is used.
Substitution find_uses(const Expr& expr) {
  std::vector<Expr> nodes;
  visit(expr, [&](const Expr& node) { nodes.push_back(node); });
  Substitution used = {{expr.get(), constant(DType::boolean, 1)}};
  std::reverse(nodes.begin(), nodes.end());
  for (const Expr& node : nodes) {
    const Op op = node->op;
    const std::vector<Expr>& args = node->args;
    for (std::size_t arg = 0; arg < args.size(); ++arg) {
      Expr when = used.at(node.get());
      if (arg == 1 && (op == Op::select || op == Op::logical_and)) when = when && args[0];
      if (arg == 2 ? op == Op::select : arg == 1 && op == Op::logical_or) when = when && !args[0];
      Expr& known = used[args[arg].get()];
      known = !known.defined() || known.get() == when.get() ? when : known || when;
      // Too long a condition is given up.
      if (known->size > kLongestCondition) known = constant(DType::boolean, 0);
    }
  }
  return used;
}

/// Whether an expression needs no guard of its own.
bool is_safe(const Expr& expr) {
  bool safe = true;
  visit(expr, [&](const Expr& node) {
    const bool divides = (node->op == Op::div || node->op == Op::mod) && node->args[1]->op != Op::constant;
    safe &= !divides && (node->op != Op::load || node->buffer->space == Space::global);
  });
  return safe;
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
    const Substitution used = find_uses(expr);
    Substitution safe;
    visit(expr, [&](const Expr& node) {
      if ((node->op == Op::div || node->op == Op::mod) && is_integer(node.dtype()) &&
          !is_constant(used.at(node.get()), 1) && node->args[1]->range.low <= 0 &&
          node->args[1]->range.high >= 0) {
        const Expr divisor = substitute(node->args[1], safe);
        safe[node.get()] =
            with_args(node, {substitute(node->args[0], safe), if_then_else(divisor == 0, 1, divisor)});
      }
      if (node->op != Op::load || node->buffer->space != Space::shared) return;
      std::vector<Expr> indices = node->args;
      for (int axis = 0; axis < node->buffer.rank(); ++axis) {
        const int extent = tile_shape(node->buffer)[axis];
        indices[axis] = substitute(indices[axis], safe);
        const Expr& when = used.at(node.get());
        if (is_constant(when, 1) || is_inside(indices[axis], extent)) continue;
        const Expr clamped = min(max(indices[axis], 0), extent - 1);
        indices[axis] = is_safe(when) ? if_then_else(when, indices[axis], clamped) : clamped;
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
