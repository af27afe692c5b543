#include "ir/trace.hpp"
#include "targets/ascend/passes.hpp"

namespace microtile::ascend {
namespace {

using namespace ir;

bool is_one(const Expr& value) {
  if (value->op == Op::mul) return is_one(value->args[0]) && is_one(value->args[1]);
  return value->op == Op::constant && value->real == 1;
}

/// As a tensor factor that is absent does. Such a map would take an accumulator out of L0C.
bool changes_nothing(const Map& map) {
  Expr value = map.value;
  while (value->op == Op::mul && is_one(value->args[1])) value = Expr(value->args[0]);
  return map.update == Update::assign && same(value, load(map.dst, map.indices));
}

}  // namespace

Kernel simplify(Kernel kernel) {
  // The scalar unit lacks most functions of reals, and the vector unit has them.
  Substitution reals;
  walk(kernel.body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>(); let != nullptr && is_real(let->value.dtype()))
      reals[let->variable.get()] = substitute(let->value, reals);
  });
  kernel.body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    if (const auto* let = stmt.as<Let>(); let != nullptr && reals.contains(let->variable.get())) return {};
    if (const auto* map = stmt.as<Map>(); map != nullptr && changes_nothing(*map)) return {};
    if (!reals.empty()) edit_expressions(stmt, [&](Expr& expr) { expr = substitute(expr, reals); });
    Block block;
    if (auto* mma = stmt.as<Mma>(); mma != nullptr && std::exchange(mma->clear, false))
      block = build([&] { language::clear(mma->acc, stmt.where); });
    block.push_back(std::move(stmt));
    return block;
  });
  return kernel;
}

}  // namespace microtile::ascend
