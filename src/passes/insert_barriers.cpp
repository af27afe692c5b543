#include <algorithm>
#include <optional>
#include <utility>

#include "passes/passes.hpp"
#include "passes/shared_memory.hpp"
#include "passes/stores.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

/// Returns whether that added anything.
bool add_to(std::vector<Buffer>& set, const std::vector<Buffer>& more) {
  const std::size_t before = set.size();
  for (const Buffer& buffer : more) {
    if (!contains(set, buffer)) set.push_back(buffer);
  }
  return set.size() > before;
}

bool overlap(const std::vector<Buffer>& a, const std::vector<Buffer>& b) {
  return std::find_first_of(a.begin(), a.end(), b.begin(), b.end()) != a.end();
}

/// What may still be under way at some point of the program.
struct Hazards {
  /// The accesses since the last barrier.
  Accesses unordered;
  /// What threads have written since the last barrier with a fence.
  std::vector<Buffer> unfenced;
  /// The tiles that bulk stores are reading, oldest first if `in_order`.
  std::vector<Buffer> storing;
  bool in_order = true;
  /// What each unfinished Mma reads, oldest first. A barrier does not end these reads.
  std::vector<Accesses> multiplying;

  void add(const Accesses& more) {
    add_to(unordered.reads, more.reads);
    add_to(unordered.writes, more.writes);
    add_to(unfenced, more.writes);
  }

  /// Control may also have come from where `other` holds. Returns whether that makes a difference.
  bool join(const Hazards& other) {
    bool grew = add_to(unordered.reads, other.unordered.reads);
    grew |= add_to(unordered.writes, other.unordered.writes);
    grew |= add_to(unfenced, other.unfenced);
    grew |= add_to(storing, other.storing);
    return std::exchange(in_order, storing.empty()) != storing.empty() || grew;
  }

  /// The barrier that must come before `next`, if any, which is then taken as passed.
  std::optional<Barrier> clear_for(const Accesses& next, bool is_by_engine) {
    const bool fences = is_by_engine && overlap(next.reads, unfenced);
    if (!fences && !overlap(next.reads, unordered.writes) && !overlap(next.writes, unordered.writes) &&
        !overlap(next.writes, unordered.reads) && !overlap(next.writes, storing)) {
      return std::nullopt;
    }
    unordered = {};
    if (fences) unfenced.clear();
    for (const Accesses& operands : multiplying) add(operands);
    const auto newest = std::find_if(storing.rbegin(), storing.rend(),
                                     [&](const Buffer& tile) { return contains(next.writes, tile); });
    if (newest == storing.rend()) return Barrier{std::nullopt, fences};
    storing.erase(storing.begin(), in_order ? newest.base() : storing.end());
    in_order = true;
    return Barrier{static_cast<int>(storing.size()), fences};
  }
};

/// The copies that are left at this point, and write an array, are the copy engine's.
const Copy* as_bulk_store(const Stmt& stmt) {
  const auto* copy = stmt.as<Copy>();
  return copy != nullptr && copy->dst.buffer->space == Space::global ? copy : nullptr;
}

class BarrierInserter {
 public:
  explicit BarrierInserter(const Kernel& kernel) : kernel_(kernel), overlaps_(kernel) {}

  Block insert(Block block, Hazards& hazards) const {
    Block result;
    for (Stmt& stmt : block) {
      if (Block* body = body_of(stmt)) {
        Hazards inside = hazards;
        if (stmt.as<For>() != nullptr) add_carried(stmt, inside);
        *body = insert(std::move(*body), inside);
        hazards.join(inside);
        hazards.multiplying = std::move(inside.multiplying);
      } else {
        if (stmt.as<Barrier>() != nullptr) hazards.unordered = {};
        const Accesses own = contended(stmt);
        const Copy* store = as_bulk_store(stmt);
        if (const auto barrier = hazards.clear_for(own, store != nullptr || stmt.as<Mma>() != nullptr))
          result.push_back({*barrier, stmt.where});
        if (store != nullptr) {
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
  /// Registers are private. Channels have their own signals, so only a later tile in the same memory can
  /// race with what is done to theirs, all of which counts as reading.
  Accesses contended(const Stmt& stmt) const {
    Accesses found = accesses(stmt);
    if (const auto* signal = stmt.as<Signal>(); signal != nullptr && signal->kind == Signal::Kind::wait)
      found.reads = kernel_.channels[signal->channel].tiles;
    const auto is_streamed = [&](const Buffer& buffer) { return channel_of(kernel_, buffer) != nullptr; };
    std::copy_if(found.writes.begin(), found.writes.end(), std::back_inserter(found.reads), is_streamed);
    std::erase_if(found.writes, is_streamed);
    for (auto* list : {&found.reads, &found.writes})
      std::erase_if(*list, [](const Buffer& buffer) { return buffer->space == Space::fragment; });
    found.writes = overlaps_.with_overwritten(std::move(found.writes));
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

  /// Adds to `entry` what iterations leave for later ones, until that is nothing new.
  void add_carried(const Stmt& loop, Hazards& entry) const {
    const std::vector<Buffer> read = contended(loop).reads;
    const std::vector<Buffer> overwritten = overwritten_arrays(*loop.as<For>());
    entry.multiplying = left_multiplying(*body_of(loop));
    for (bool grew = true; grew;) {
      Hazards left = entry;
      insert(*body_of(loop), left);
      // Stores that move with the loop write different elements.
      std::erase_if(left.unordered.writes, [&](const Buffer& buffer) {
        return buffer->space == Space::global && !contains(read, buffer) && !contains(overwritten, buffer);
      });
      grew = entry.join(left);
    }
  }

  const Kernel& kernel_;
  Overlaps overlaps_;
};

}  // namespace

Kernel insert_barriers(Kernel kernel) {
  const BarrierInserter inserter(kernel);
  for (Stmt& stmt : kernel.body) {
    RoleBody& role = *stmt.as<RoleBody>();
    Hazards hazards;
    role.body = inserter.insert(std::move(role.body), hazards);
  }
  return kernel;
}

}  // namespace microtile::passes
