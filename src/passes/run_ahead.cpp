#include "passes/run_ahead.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

int count_statements(const Block& block, const std::function<bool(const Accesses&)>& counts) {
  int count = 0;
  walk(block, [&](const Stmt& stmt) { count += body_of(stmt) == nullptr && counts(accesses(stmt)) ? 1 : 0; });
  return count;
}

}  // namespace

Buffer filled_tile(const Stmt& stmt) {
  Buffer tile;
  if (const auto* copy = stmt.as<Copy>();
      copy != nullptr && covers_tile(copy->dst) && !copy->skips_missing_layers && copy->src.lengths.empty())
    tile = copy->dst.buffer;
  if (const auto* map = stmt.as<Map>();
      map != nullptr && !map->condition.defined() && is_pointwise(*map, map->dst, map->indices))
    tile = map->dst;
  return tile && tile->space == Space::shared && !tile->type.is_scaled() ? tile : Buffer();
}

bool may_run_ahead(const Kernel& kernel, const For& loop, std::size_t index,
                   const std::vector<Buffer>& streamed) {
  const Buffer tile = filled_tile(loop.body[index]);
  if (!tile) return false;
  const std::vector<Buffer> written = accesses(kernel.body).writes;
  for (const Buffer& source : accesses(loop.body[index]).reads) {
    if (source->space == Space::global ? contains(written, source) : !contains(streamed, source))
      return false;
  }
  const auto writes = [&](const Accesses& of) { return contains(of.writes, tile); };
  const auto reads = [&](const Accesses& of) { return contains(of.reads, tile); };
  const int later =
      count_statements({loop.body.begin() + static_cast<std::ptrdiff_t>(index) + 1, loop.body.end()}, reads);
  return count_statements(kernel.body, writes) == 1 && later > 0 &&
         later == count_statements(kernel.body, reads);
}

Block without_dead_lets(Block block) {
  for (auto stmt = block.end(); stmt != block.begin();) {
    const auto* let = (--stmt)->as<Let>();
    if (let == nullptr) continue;
    bool used = false;
    walk(block, [&](const Stmt& user) {
      for (const Expr& expr : expressions_of(user)) used = used || uses(expr, let->variable);
    });
    if (!used) stmt = block.erase(stmt);
  }
  return block;
}

}  // namespace microtile::passes
