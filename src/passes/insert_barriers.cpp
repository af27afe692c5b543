#include <algorithm>

#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

void merge(Accesses& into, const Accesses& more) {
  into.reads.insert(into.reads.end(), more.reads.begin(), more.reads.end());
  into.writes.insert(into.writes.end(), more.writes.begin(), more.writes.end());
}

class BarrierInserter {
 public:
  explicit BarrierInserter(const Kernel& kernel) : kernel_(kernel) {}

  /// `unordered` holds the accesses since the last barrier.
  Block insert(Block block, Accesses& unordered) const {
    Block result;
    for (Stmt& stmt : block) {
      const Accesses own = contended(stmt);
      if (Block* body = body_of(stmt)) {
        Accesses inside = unordered;
        if (stmt.as<For>() != nullptr) merge(inside, carried(own));
        *body = insert(std::move(*body), inside);
        merge(unordered, inside);  // The body may not run at all.
      } else {
        const auto is_written = [&](const Buffer& buffer) { return contains(unordered.writes, buffer); };
        const auto is_touched = [&](const Buffer& buffer) { return unordered.touches(buffer); };
        if (std::any_of(own.reads.begin(), own.reads.end(), is_written) ||
            std::any_of(own.writes.begin(), own.writes.end(), is_touched)) {
          result.push_back({Barrier{}, stmt.where});
          unordered = {};
        }
        merge(unordered, own);
      }
      result.push_back(std::move(stmt));
    }
    return result;
  }

 private:
  /// Registers are private, and channels have their own signals.
  Accesses contended(const Stmt& stmt) const {
    Accesses found = accesses(stmt);
    for (auto* list : {&found.reads, &found.writes}) {
      std::erase_if(*list, [&](const Buffer& buffer) {
        return buffer->space == Space::fragment || channel_of(kernel_, buffer) != nullptr;
      });
    }
    return found;
  }

  /// What one iteration leaves for the next. Iterations, like blocks, write different parts of an output.
  static Accesses carried(Accesses body) {
    std::erase_if(body.writes, [&](const Buffer& buffer) {
      return buffer->space == Space::global && !contains(body.reads, buffer);
    });
    return body;
  }

  const Kernel& kernel_;
};

}  // namespace

Kernel insert_barriers(Kernel kernel) {
  for (Stmt& stmt : kernel.body) {
    RoleBody& role = *stmt.as<RoleBody>();
    Accesses unordered;
    role.body = BarrierInserter(kernel).insert(std::move(role.body), unordered);
  }
  return kernel;
}

}  // namespace microtile::passes
