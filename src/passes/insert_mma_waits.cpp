// An Mma stays in flight until something needs its buffers, if possible into the next iteration of a
// pipelined loop. Each is first given a wait for those before it, and the waits that nothing needs are then
// dropped.
//
// Operands that are converted into registers take turns in as few fragments as that allows. The waits between
// them are thereby needed, and keep down the registers in use.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "passes/passes.hpp"
#include "passes/shared_memory.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

bool must_wait_for(const Overlaps& overlaps, const Stmt& mma, const Stmt& stmt) {
  if (body_of(stmt) != nullptr) return true;
  const Accesses in_flight = accesses(mma);
  Accesses next = accesses(stmt);
  next.writes = overlaps.with_overwritten(std::move(next.writes));
  const auto is_lent = [&](const Buffer& from) {
    return from->space == Space::fragment && in_flight.touches(from);
  };
  return std::any_of(next.reads.begin(), next.reads.end(), is_lent) ||
         std::any_of(next.writes.begin(), next.writes.end(),
                     [&](const Buffer& to) { return in_flight.touches(to); });
}

bool releases_operand_of(const Kernel& kernel, const Stmt& mma, const Stmt& stmt) {
  const auto* signal = stmt.as<Signal>();
  if (signal == nullptr ||
      (signal->kind != Signal::Kind::release && signal->kind != Signal::Kind::release_previous))
    return false;
  const Accesses in_flight = accesses(mma);
  const auto& tiles = kernel.channels[signal->channel].tiles;
  return std::any_of(tiles.begin(), tiles.end(), [&](const Buffer& tile) { return in_flight.touches(tile); });
}

bool is_mma(const Stmt& stmt) { return stmt.as<Mma>() != nullptr; }

/// Where a statement names the fragment that it overwrites whole; null if it does no such thing.
Buffer* filled_fragment(Stmt& stmt) {
  Buffer* dst = nullptr;
  if (auto* copy = stmt.as<Copy>(); copy != nullptr && is_whole_tile(copy->dst)) dst = &copy->dst.buffer;
  if (auto* map = stmt.as<Map>();
      map != nullptr && !map->condition.defined() && is_pointwise(*map, map->dst, map->indices))
    dst = &map->dst;
  return dst != nullptr && (*dst)->space == Space::fragment && !contains(accesses(stmt).reads, *dst)
             ? dst
             : nullptr;
}

/// `uses` counts the statements of the whole kernel that read each buffer, and those that write it.
void share_operand_fragments(Kernel& kernel, const std::unordered_map<const BufferNode*, int>& uses,
                             Block& block) {
  struct Held {
    Buffer fragment;
    Block::iterator filled;
    Block::iterator last_use;
  };
  std::vector<Held> held;
  const auto first_mma = std::find_if(block.begin(), block.end(), is_mma);
  auto latest_mma = block.begin();
  for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
    if (is_mma(*stmt)) latest_mma = stmt;
    Buffer* const dst = filled_fragment(*stmt);
    if (dst == nullptr) continue;
    const Buffer fragment = *dst;
    std::vector<Buffer*> names = {dst};
    auto last_use = stmt;
    for (auto user = stmt; user != block.end(); ++user) {
      auto* mma = user->as<Mma>();
      if (mma == nullptr || (mma->swapped ? mma->b : mma->a).buffer != fragment) continue;
      names.push_back(&(mma->swapped ? mma->b : mma->a).buffer);
      last_use = user;
    }
    if (last_use == stmt || std::ssize(names) != uses.at(fragment.get())) continue;

    // The last Mma may still run while the next iteration begins.
    const bool is_last = std::none_of(last_use + 1, block.end(), is_mma);
    Held* best = nullptr;
    for (Held& other : held) {
      if (other.last_use < latest_mma && (!is_last || other.filled > first_mma) &&
          other.fragment->type == fragment->type && tile_shape(other.fragment) == tile_shape(fragment) &&
          kernel.register_layouts.at(other.fragment.get()) == kernel.register_layouts.at(fragment.get()) &&
          (best == nullptr || other.last_use > best->last_use)) {
        best = &other;
      }
    }
    if (best == nullptr) {
      held.push_back({fragment, stmt, last_use});
      continue;
    }
    best->last_use = last_use;
    for (Buffer* name : names) *name = best->fragment;
    kernel.register_layouts.erase(fragment.get());
  }
}

/// Keeps a wait for earlier Mmas only if a statement before the next wait needs one of them. If `wraps`, the
/// block is a loop's body that ends with an Mma in flight.
Block without_idle_waits(const Kernel& kernel, const Overlaps& overlaps, const Block& block, bool wraps) {
  std::vector<const Stmt*> unfinished;
  for (const Stmt& stmt : block) {
    if (wraps && is_mma(stmt)) unfinished.push_back(&stmt);
  }
  const auto is_needed = [&](std::size_t wait) {
    for (std::size_t index = wait + 1; index < (wraps ? wait + block.size() : block.size()); ++index) {
      const Stmt& next = block[index % block.size()];
      if (is_mma(next) || next.as<MmaWait>() != nullptr) break;
      const auto needs = [&](const Stmt* mma) {
        return must_wait_for(overlaps, *mma, next) || releases_operand_of(kernel, *mma, next);
      };
      if (std::any_of(unfinished.begin(), unfinished.end() - 1, needs)) return true;
    }
    return false;
  };

  Block result;
  std::vector<Buffer> accumulators;
  for (std::size_t index = 0; index < block.size(); ++index) {
    Stmt stmt = block[index];
    if (is_mma(stmt)) unfinished.push_back(&block[index]);
    if (auto* wait = stmt.as<MmaWait>()) {
      accumulators.insert(accumulators.end(), wait->accumulators.begin(), wait->accumulators.end());
      const bool is_last =
          std::none_of(block.begin() + static_cast<std::ptrdiff_t>(index), block.end(), is_mma);
      // Only a wait can tell the assembler that an accumulator is ready.
      if (wait->pending > 0 && !is_needed(index) && !(wraps && is_last && !accumulators.empty())) continue;
      wait->accumulators = std::exchange(accumulators, {});
      unfinished.erase(unfinished.begin(), unfinished.end() - wait->pending);
    }
    result.push_back(std::move(stmt));
  }
  return result;
}

class Scheduler {
 public:
  Scheduler(const Kernel& kernel, const Overlaps& overlaps) : kernel_(kernel), overlaps_(overlaps) {}

  void add(Stmt stmt) {
    if (const auto* mma = stmt.as<Mma>()) {
      MmaWait wait{1};
      if (pending_ && pending_->as<Mma>()->acc.buffer != mma->acc.buffer)
        wait.accumulators = {pending_->as<Mma>()->acc.buffer};
      result_.push_back(stmt);
      result_.push_back({std::move(wait), stmt.where});
      append(result_, std::exchange(held_, {}));
      pending_ = std::move(stmt);
    } else if (pending_ && releases_operand_of(kernel_, *pending_, stmt)) {
      held_.push_back(std::move(stmt));
    } else {
      if (pending_ && must_wait_for(overlaps_, *pending_, stmt)) drain();
      result_.push_back(std::move(stmt));
    }
  }

  Block finish() {
    if (pending_) drain();
    return without_idle_waits(kernel_, overlaps_, result_, false);
  }

  /// Finishes the body of `loop`, and returns what must follow the loop.
  Block finish_loop(For& loop) {
    const auto first = std::find_if(result_.begin(), result_.end(), is_mma);
    // ptxas takes sums that the next iteration overwrites for dead, and reuses their registers while in
    // flight.
    const auto clears = [](const Stmt& stmt) { return is_mma(stmt) && stmt.as<Mma>()->clear; };
    // With one stage, the next slot cannot fill until this one is released.
    if (!pending_ || !loop.ring || kernel_.rings[*loop.ring].stages < 2 ||
        std::any_of(first, result_.end(), clears) ||
        first->as<Mma>()->acc.buffer != pending_->as<Mma>()->acc.buffer ||
        std::any_of(result_.begin(), first,
                    [&](const Stmt& stmt) { return must_wait_for(overlaps_, *pending_, stmt); })) {
      loop.body = finish();
      return {};
    }
    const Block inside = late_releases(loop.variable != loop.start);
    result_.insert(first + 2, inside.begin(), inside.end());
    loop.body = without_idle_waits(kernel_, overlaps_, std::exchange(result_, {}), true);
    held_ = late_releases(constant(DType::boolean, 1));
    return finish();
  }

 private:
  Block late_releases(const Expr& condition) const {
    Block releases = held_;
    for (Stmt& stmt : releases)
      stmt.node = Signal{Signal::Kind::release_previous, stmt.as<Signal>()->channel, condition};
    return releases;
  }

  void drain() {
    if (result_.empty() || result_.back().as<MmaWait>() == nullptr)
      result_.push_back({MmaWait{}, pending_->where});
    MmaWait& wait = *result_.back().as<MmaWait>();
    wait.pending = 0;
    wait.accumulators.push_back(pending_->as<Mma>()->acc.buffer);
    append(result_, std::exchange(held_, {}));
    pending_.reset();
  }

  const Kernel& kernel_;
  const Overlaps& overlaps_;
  Block result_;
  std::optional<Stmt> pending_;
  /// Releases of slots that the pending Mma still reads.
  Block held_;
};

/// After a loop that runs only once, no writer waits for its last slot. Other splits' do, before they end.
void drop_final_releases(const Kernel& kernel, Block& block) {
  std::erase_if(block, [&](const Stmt& stmt) {
    const auto* signal = stmt.as<Signal>();
    return signal != nullptr && signal->kind == Signal::Kind::release_previous &&
           !kernel.channels[signal->channel].spans_splits;
  });
  for (Stmt& stmt : block) {
    if (body_of(stmt) != nullptr && stmt.as<For>() == nullptr) drop_final_releases(kernel, *body_of(stmt));
  }
}

}  // namespace

Kernel insert_mma_waits(Kernel kernel) {
  const Overlaps overlaps(kernel);
  std::unordered_map<const BufferNode*, int> uses;
  walk(kernel.body, [&](const Stmt& stmt) {
    const Accesses own = own_accesses(stmt);
    for (const Buffer& buffer : own.writes) ++uses[buffer.get()];
    for (const Buffer& buffer : own.reads) ++uses[buffer.get()];
  });
  kernel.body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    Block after;
    if (Block* body = body_of(stmt)) {
      share_operand_fragments(kernel, uses, *body);
      Scheduler scheduler(kernel, overlaps);
      for (Stmt& nested : *body) scheduler.add(std::move(nested));
      if (auto* loop = stmt.as<For>()) {
        after = scheduler.finish_loop(*loop);
      } else {
        *body = scheduler.finish();
      }
    }
    if (after.empty()) return {std::move(stmt)};
    // A path that skipped the loop must not join one with an Mma in flight: assemblers then serialise them
    // all.
    const Expr runs = stmt.as<For>()->start < stmt.as<For>()->stop;
    after.insert(after.begin(), stmt);
    return {{If{runs, std::move(after)}, stmt.where}};
  });
  drop_final_releases(kernel, kernel.body);
  return kernel;
}

}  // namespace microtile::passes
