#include "passes/stores.hpp"

#include <algorithm>
#include <unordered_set>

namespace microtile::passes {
namespace {

using namespace ir;
using Variables = std::unordered_set<const ExprNode*>;

bool uses_any(const std::vector<Expr>& exprs, const Variables& variables) {
  bool found = false;
  for (const Expr& expr : exprs)
    visit(expr, [&](const Expr& node) { found |= variables.contains(node.get()); });
  return found;
}

/// `doubtful` lists the variables that may be negative; sizes and block indices never are.
bool may_be_negative(const Expr& expr, const Variables& doubtful) {
  const auto of = [&](int arg) { return may_be_negative(expr->args[arg], doubtful); };
  if (expr.dtype() == DType::boolean) return false;
  if (info(expr.dtype()).encoding != Encoding::signed_integer) return true;
  switch (expr->op) {
    case Op::constant: return expr->integer < 0;
    case Op::variable: return doubtful.contains(expr.get());
    case Op::cast: return info(expr.dtype()).bits < info(expr->args[0].dtype()).bits || of(0);
    case Op::mod:
    case Op::shift_left:
    case Op::shift_right: return of(0);
    case Op::add:
    case Op::mul:
    case Op::div:
    case Op::min: return of(0) || of(1);
    case Op::max:
    case Op::bit_and: return of(0) && of(1);
    case Op::select: return of(1) || of(2);
    default: return true;
  }
}

std::pair<Expr, std::int64_t> base_and_offset(const Expr& index) {
  if (const auto value = as_constant(index)) return {0, *value};
  if (index->op == Op::add && as_constant(index->args[1])) return {index->args[0], index->args[1]->integer};
  return {index, 0};
}

/// Whether two regions of one array lie a constant distance apart that keeps them from meeting.
bool are_disjoint(const Region& a, const Region& b) {
  const auto extent = [](const Region& region, std::size_t axis) {
    const std::size_t leading = region.origin.size() - region.shape.size();
    return axis < leading ? 1 : region.shape[axis - leading];
  };
  for (std::size_t axis = 0; axis < a.origin.size(); ++axis) {
    const auto [a_base, a_start] = base_and_offset(a.origin[axis]);
    const auto [b_base, b_start] = base_and_offset(b.origin[axis]);
    if (same(a_base, b_base) &&
        (a_start + extent(a, axis) <= b_start || b_start + extent(b, axis) <= a_start))
      return true;
  }
  return false;
}

}  // namespace

std::vector<Buffer> overwritten_arrays(const For& loop) {
  std::vector<Buffer> arrays;
  Variables moving = {loop.variable.get()};
  const auto check = [&](const Buffer& buffer, const std::vector<Expr>& indices) {
    if (buffer->space == Space::global && !uses_any(indices, moving)) arrays.push_back(buffer);
  };
  walk(loop.body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>(); let != nullptr && uses_any({let->value}, moving))
      moving.insert(let->variable.get());
    if (const auto* inner = stmt.as<For>(); inner != nullptr && uses_any({inner->start}, moving))
      moving.insert(inner->variable.get());
    if (const auto* copy = stmt.as<Copy>()) check(copy->dst.buffer, copy->dst.origin);
    if (const auto* map = stmt.as<Map>(); map != nullptr && map->update == Update::assign)
      check(map->dst, map->indices);
  });
  return arrays;
}

std::vector<Buffer> arrays_for_bulk_stores(const Kernel& kernel, const CopyPredicate& is_bulk) {
  std::vector<Buffer> barred = accesses(kernel.body).reads;
  const auto bar = [&](const std::vector<Buffer>& more) {
    barred.insert(barred.end(), more.begin(), more.end());
  };
  std::vector<Region> stores;
  Variables doubtful;
  const auto is_doubtful = [&](const Expr& expr) { return may_be_negative(expr, doubtful); };
  const auto is_safe = [&](const Copy& copy) {
    const auto meets = [&](const Region& other) {
      return other.buffer == copy.dst.buffer && !are_disjoint(other, copy.dst);
    };
    return copy.dst.buffer->space == Space::global && is_bulk(copy) &&
           channel_of(kernel, copy.src.buffer) == nullptr &&
           std::none_of(stores.begin(), stores.end(), meets) &&
           std::none_of(copy.dst.origin.begin(), copy.dst.origin.end(), is_doubtful);
  };
  walk(kernel.body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>(); let != nullptr && is_doubtful(let->value))
      doubtful.insert(let->variable.get());
    if (const auto* loop = stmt.as<For>()) {
      if (is_doubtful(loop->start)) doubtful.insert(loop->variable.get());
      bar(overwritten_arrays(*loop));
    }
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
