// Each Mma is followed by a wait for the one before it, so at most one is ever unfinished. That one stays in
// flight until something needs its buffers, if possible into the next iteration of a pipelined loop.
#include <algorithm>
#include <utility>

#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

bool must_wait_for(const Stmt& mma, const Stmt& stmt) {
  if (body_of(stmt) != nullptr) return true;
  const Accesses in_flight = accesses(mma);
  const Accesses next = accesses(stmt);
  return next.touches(mma.as<Mma>()->acc.buffer) ||
         std::any_of(next.writes.begin(), next.writes.end(),
                     [&](const Buffer& to) { return in_flight.touches(to); });
}

class Scheduler {
 public:
  explicit Scheduler(const Kernel& kernel) : kernel_(kernel) {}

  void add(Stmt stmt) {
    if (const auto* mma = stmt.as<Mma>()) {
      MmaWait wait{1};
      if (pending_ && pending_->as<Mma>()->acc.buffer != mma->acc.buffer)
        wait.accumulators = {pending_->as<Mma>()->acc.buffer};
      result_.push_back(stmt);
      result_.push_back({std::move(wait), stmt.where});
      append(result_, std::exchange(held_, {}));
      pending_ = std::move(stmt);
    } else if (releases_pending_operand(stmt)) {
      held_.push_back(std::move(stmt));
    } else {
      if (pending_ && must_wait_for(*pending_, stmt)) drain();
      result_.push_back(std::move(stmt));
    }
  }

  Block finish() {
    if (pending_) drain();
    return std::move(result_);
  }

  /// Finishes the body of `loop`, and returns what must follow the loop.
  Block finish_loop(For& loop) {
    const auto first =
        std::find_if(result_.begin(), result_.end(), [](const Stmt& stmt) { return stmt.as<Mma>(); });
    // With one stage, the next slot cannot fill until this one is released.
    if (!pending_ || !loop.ring || kernel_.rings[*loop.ring].stages < 2 ||
        first->as<Mma>()->acc.buffer != pending_->as<Mma>()->acc.buffer ||
        std::any_of(result_.begin(), first,
                    [&](const Stmt& stmt) { return must_wait_for(*pending_, stmt); })) {
      loop.body = finish();
      return {};
    }
    const Block inside = late_releases(loop.variable != loop.start);
    result_.insert(first + 2, inside.begin(), inside.end());
    loop.body = std::exchange(result_, {});
    held_ = late_releases(constant(DType::boolean, 1));
    return finish();
  }

 private:
  bool releases_pending_operand(const Stmt& stmt) const {
    const auto* signal = stmt.as<Signal>();
    if (!pending_ || signal == nullptr || signal->kind != Signal::Kind::release) return false;
    const Accesses in_flight = accesses(*pending_);
    const auto& tiles = kernel_.channels[signal->channel].tiles;
    return std::any_of(tiles.begin(), tiles.end(),
                       [&](const Buffer& tile) { return in_flight.touches(tile); });
  }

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
  Block result_;
  std::optional<Stmt> pending_;
  /// Releases of slots that the pending Mma still reads.
  Block held_;
};

}  // namespace

Kernel insert_mma_waits(Kernel kernel) {
  kernel.body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    Block after;
    if (Block* body = body_of(stmt)) {
      Scheduler scheduler(kernel);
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
  return kernel;
}

}  // namespace microtile::passes
