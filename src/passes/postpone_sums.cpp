// A map that adds up a product has to wait for it. Later on, it finds other work under way instead of leaving
// the matrix unit idle.
#include <algorithm>

#include "ir/instruction.hpp"
#include "ir/trace.hpp"
#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

bool is_mma(const Stmt& stmt) { return stmt.as<Mma>() != nullptr; }

/// Whether a statement adds a product's partial sums to their total, as select_instructions wrote it.
bool promotes(const Stmt& stmt, const Mma& product) {
  const auto* map = stmt.as<Map>();
  return product.instruction->promote_every > 0 && map != nullptr && map->value->op == Op::add &&
         contains(accesses(stmt).reads, product.acc.buffer);
}

bool can_pass(const Stmt& sum, const Stmt& other) {
  const auto changes = [](const Accesses& writer, const Accesses& user) {
    return std::any_of(writer.writes.begin(), writer.writes.end(),
                       [&](const Buffer& to) { return user.touches(to); });
  };
  return body_of(other) == nullptr && !changes(accesses(sum), accesses(other)) &&
         !changes(accesses(other), accesses(sum));
}

/// Moves each sum down to the next Mma, and past it if it can.
void postpone(Block& block) {
  // From the end, each still finds the Mma before it and the one after it in their places.
  for (auto next = std::find_if(block.rbegin(), block.rend(), is_mma); next != block.rend();) {
    const auto previous = std::find_if(next + 1, block.rend(), is_mma);
    if (previous == block.rend()) return;
    if (const auto sum = previous.base(); promotes(*sum, *previous->as<Mma>())) {
      const auto passes = [&](const Stmt& other) { return can_pass(*sum, other); };
      std::rotate(sum, sum + 1, std::find_if_not(sum + 1, next.base(), passes));
    }
    next = previous;
  }
}

/// Whether a loop gives a fragment values that do not depend on those it had, if it had any.
bool overwrites(const Block& body, const Buffer& fragment) {
  bool found = false;
  walk(body, [&](const Stmt& stmt) {
    const Accesses own = own_accesses(stmt);
    found |= contains(own.writes, fragment) && !contains(own.reads, fragment);
  });
  return found;
}

/// An iteration that begins by converting an operand has loads to wait for. The last sum of the one before
/// fills those gaps, and adds zeros the first time round.
Block carry_last_sum(Stmt loop) {
  Block& body = *body_of(loop);
  const auto first = std::find_if(body.begin(), body.end(), is_mma);
  if (first == body.end()) return {std::move(loop)};
  const Mma last = *std::find_if(body.rbegin(), body.rend(), is_mma)->as<Mma>();
  const Stmt sum = body.back();
  if (!promotes(sum, last) || (last.swapped ? last.b : last.a).buffer->space != Space::fragment ||
      overwrites(body, sum.as<Map>()->dst) ||
      !std::all_of(body.begin(), first, [&](const Stmt& other) { return can_pass(sum, other); })) {
    return {std::move(loop)};
  }
  std::rotate(first, body.end() - 1, body.end());
  Block block = build([&] { language::clear(last.acc, sum.where); });
  append(block, {std::move(loop), sum});
  return block;
}

}  // namespace

Kernel postpone_sums(Kernel kernel) {
  kernel.body = rewrite(std::move(kernel.body), [](Stmt stmt) -> Block {
    if (stmt.as<For>() == nullptr) return {std::move(stmt)};
    postpone(*body_of(stmt));
    return carry_last_sum(std::move(stmt));
  });
  return kernel;
}

}  // namespace microtile::passes
