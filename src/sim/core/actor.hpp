#pragma once

#include <algorithm>
#include <cstdint>

#include "sim/core/order.hpp"

namespace microtile::sim {

/// Someone at a line of the generated source. A group is the actors that can synchronise with each other,
/// such as a cluster's threads; groups run one after another.
struct Place {
  std::uint32_t group = 0;
  int actor = 0;
  int line = 0;
};

/// What runs a kernel's instructions in order: a thread, or a pipe. Its track has its number.
struct Actor {
  Actor(std::uint32_t group, int number) : place{group, number}, now{static_cast<std::uint32_t>(number), 0} {
    tick();
  }

  /// What others have been told of so far does not cover what follows.
  void tick() {
    ++now.time;
    seen.learn(now);
  }
  /// Shows engines the writes that this actor knows of.
  void fence() {
    fenced = seen;
    tick();
  }

  Place place;
  Stamp now;
  Knowledge seen;
  /// The part of `seen` that lies before some fence.
  Knowledge fenced;
};

/// One use of a barrier or a flag: all that precedes a release is ordered before all that follows an acquire.
class Handoff {
 public:
  void release(Actor& actor) {
    seen_.add(actor.seen);
    fenced_.add(actor.fenced);
    actor.tick();
  }
  void release(Stamp event) { seen_.add(event); }
  void acquire(Actor& actor) {
    seen_.pass_to(actor.seen);
    fenced_.pass_to(actor.fenced);
  }

 private:
  Relay seen_;
  Relay fenced_;
};

/// An actor's asynchronous operations of one kind, which finish in batches, oldest first. An operation takes
/// effect when it is issued, under a stamp that nobody knows of before a wait for its batch. Until then, what
/// it touches is as good as poisoned.
class AsyncQueue {
 public:
  explicit AsyncQueue(std::uint32_t track) : track_(track) {}

  Stamp issue(int line) {
    issued_ = committed_ + 1;
    last_line_ = line;
    return {track_, issued_};
  }
  /// Closes a batch.
  Stamp commit() { return {track_, ++committed_}; }
  /// Finishes all closed batches but the latest `pending`.
  void wait(Actor& actor, std::uint32_t pending) {
    finished_ = std::max(finished_, committed_ - std::min(pending, committed_));
    actor.seen.learn({track_, finished_});
  }

  bool has_finished(Stamp operation) const { return operation.time <= finished_; }
  bool is_idle() const { return issued_ <= finished_; }
  bool has_open_batch() const { return issued_ > committed_; }
  /// Where the latest operation was issued.
  int last_line() const { return last_line_; }

 private:
  std::uint32_t track_;
  std::uint32_t issued_ = 0;
  std::uint32_t committed_ = 0;
  std::uint32_t finished_ = 0;
  int last_line_ = 0;
};

}  // namespace microtile::sim
