#include "passes/passes.hpp"

namespace microtile::passes {

using namespace ir;

Kernel fill_missing_layers(Kernel kernel) {
  std::vector<Expr> moving;
  const auto moves = [&](const Expr& expr) {
    return std::any_of(moving.begin(), moving.end(),
                       [&](const Expr& variable) { return uses(expr, variable); });
  };
  std::unordered_map<const BufferNode*, int> writers;
  walk(kernel.body, [&](const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>()) moving.push_back(loop->variable);
    if (const auto* let = stmt.as<Let>(); let != nullptr && moves(let->value))
      moving.push_back(let->variable);
    for (const Buffer& buffer : own_accesses(stmt).writes) ++writers[buffer.get()];
  });
  kernel.body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    auto* copy = stmt.as<Copy>();
    if (copy != nullptr && copy->skips_missing_layers && covers_tile(copy->dst) &&
        copy->src.lengths.empty() && !moves(is_copied(*copy, {0, 0, 0}))) {
      const std::vector<Buffer> tiles = parts(copy->dst.buffer);
      copy->skips_missing_layers = std::any_of(tiles.begin(), tiles.end(),
                                               [&](const Buffer& tile) { return writers[tile.get()] > 1; });
    }
    return {std::move(stmt)};
  });
  return kernel;
}

}  // namespace microtile::passes
