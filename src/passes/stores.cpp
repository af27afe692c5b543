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

/// Whether two regions of one array lie a constant distance apart that keeps them from meeting.
bool are_disjoint(const Region& a, const Region& b) {
  const std::vector<int> a_extents = buffer_extents(a);
  const std::vector<int> b_extents = buffer_extents(b);
  for (std::size_t axis = 0; axis < a.origin.size(); ++axis) {
    const auto distance = constant_difference(b.origin[axis], a.origin[axis]);
    if (distance && (*distance >= a_extents[axis] || *distance <= -b_extents[axis])) return true;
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
