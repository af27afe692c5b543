#include <algorithm>

#include "passes/passes.hpp"
#include "passes/stores.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

/// What may still be under way at some point of the program.
struct Hazards {
  /// The accesses since the last barrier.
  Accesses unordered;
  /// The tiles that bulk stores are reading, oldest first if `in_order`.
  std::vector<Buffer> storing;
  bool in_order = true;
  /// What each unfinished Mma reads, oldest first. A barrier does not end these reads.
  std::vector<Accesses> multiplying;

  void add(const Accesses& more) {
    unordered.reads.insert(unordered.reads.end(), more.reads.begin(), more.reads.end());
    unordered.writes.insert(unordered.writes.end(), more.writes.begin(), more.writes.end());
  }

  /// Control may also have come from where `other` holds.
  void join(const Hazards& other) {
    add(other.unordered);
    storing.insert(storing.end(), other.storing.begin(), other.storing.end());
    in_order = storing.empty();
  }

  bool conflicts_with(const Accesses& next) const {
    const auto is_written = [&](const Buffer& buffer) { return contains(unordered.writes, buffer); };
    const auto is_busy = [&](const Buffer& buffer) {
      return unordered.touches(buffer) || contains(storing, buffer);
    };
    return std::any_of(next.reads.begin(), next.reads.end(), is_written) ||
           std::any_of(next.writes.begin(), next.writes.end(), is_busy);
  }

  Barrier clear_for(const Accesses& next) {
    unordered = {};
    for (const Accesses& operands : multiplying) add(operands);
    const auto newest = std::find_if(storing.rbegin(), storing.rend(),
                                     [&](const Buffer& tile) { return contains(next.writes, tile); });
    if (newest == storing.rend()) return {};
    storing.erase(storing.begin(), in_order ? newest.base() : storing.end());
    in_order = true;
    return {static_cast<int>(storing.size())};
  }
};

/// The copies that are left at this point, and write an array, are the copy engine's.
const Copy* as_bulk_store(const Stmt& stmt) {
  const auto* copy = stmt.as<Copy>();
  return copy != nullptr && copy->dst.buffer->space == Space::global ? copy : nullptr;
}

class BarrierInserter {
 public:
  explicit BarrierInserter(const Kernel& kernel) : kernel_(kernel) {}

  Block insert(Block block, Hazards& hazards) const {
    Block result;
    for (Stmt& stmt : block) {
      if (Block* body = body_of(stmt)) {
        Hazards inside = hazards;
        if (stmt.as<For>() != nullptr) {
          inside.join(carried(stmt));
          inside.multiplying = left_multiplying(*body);
        }
        *body = insert(std::move(*body), inside);
        hazards.join(inside);
        hazards.multiplying = std::move(inside.multiplying);
      } else {
        const Accesses own = contended(stmt);
        if (hazards.conflicts_with(own)) result.push_back({hazards.clear_for(own), stmt.where});
        if (const Copy* store = as_bulk_store(stmt)) {
          hazards.storing.push_back(store->src.buffer);
        } else {
          hazards.add(own);
        }
        follow_mmas(stmt, hazards.multiplying);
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

  void follow_mmas(const Stmt& stmt, std::vector<Accesses>& multiplying) const {
    if (stmt.as<Mma>() != nullptr) multiplying.push_back(contended(stmt));
    if (const auto* wait = stmt.as<MmaWait>(); wait != nullptr && wait->pending < std::ssize(multiplying))
      multiplying.erase(multiplying.begin(), multiplying.end() - wait->pending);
  }

  std::vector<Accesses> left_multiplying(const Block& body) const {
    std::vector<Accesses> multiplying;
    walk(body, [&](const Stmt& stmt) { follow_mmas(stmt, multiplying); });
    return multiplying;
  }

  /// What one iteration leaves for the next. Stores that move with the loop write different elements.
  Hazards carried(const Stmt& loop) const {
    Hazards left{contended(loop)};
    const std::vector<Buffer> overwritten = overwritten_arrays(*loop.as<For>());
    std::erase_if(left.unordered.writes, [&](const Buffer& buffer) {
      return buffer->space == Space::global && !contains(left.unordered.reads, buffer) &&
             !contains(overwritten, buffer);
    });
    walk(*body_of(loop), [&](const Stmt& stmt) {
      if (const Copy* store = as_bulk_store(stmt)) left.storing.push_back(store->src.buffer);
    });
    return left;
  }

  const Kernel& kernel_;
};

}  // namespace

Kernel insert_barriers(Kernel kernel) {
  for (Stmt& stmt : kernel.body) {
    RoleBody& role = *stmt.as<RoleBody>();
    Hazards hazards;
    role.body = BarrierInserter(kernel).insert(std::move(role.body), hazards);
  }
  return kernel;
}

}  // namespace microtile::passes
