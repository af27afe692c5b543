#pragma once

#include <cstdint>
#include <exception>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sim/core/actor.hpp"
#include "sim/core/fibre.hpp"

namespace microtile::sim {

/// MICROTILE_SIM_SEED, or zero.
std::uint64_t seed_from_environment();

using Waiters = std::vector<Actor*>;

/// Runs groups of actors on the calling thread. An actor runs until it has to wait, and the seed picks the
/// team, such as a warp, that goes next.
class Scheduler {
 public:
  explicit Scheduler(std::uint64_t seed) : random_(seed) {}

  /// An order in which to visit `count` groups: from `first`, in steps of `step`, wrapping around.
  struct Tour {
    std::uint64_t first;
    std::uint64_t step;
  };
  Tour plan_tour(std::uint32_t count);

  /// Calls `body` as each of `actors`, which are in the order of their numbers. Throws a Fault if they
  /// deadlock, or what one of them has stopped with.
  void run(std::span<Actor* const> actors, int team_size, void (*body)());

  /// Null outside `run`.
  static Actor* running() { return running_; }
  /// A track for something other than an actor, until the end of this run.
  std::uint32_t new_track() { return num_tracks_++; }

  /// Suspends the running actor until `waiters` are woken. `awaited` is asked for a noun if they never are.
  template <class Awaited>
  void wait(Waiters& waiters, const Awaited& awaited) {
    waiters.push_back(running_);
    reasons_[running_->place.actor] = {
        &awaited, [](const void* self) -> std::string { return (*static_cast<const Awaited*>(self))(); }};
    pause();
  }
  void wake(Waiters& waiters);

  /// Runs a model for the running actor. An exception cannot pass through the kernel's frames, so it ends the
  /// run from here.
  template <class Model>
  auto guard(const Model& model) {
    try {
      return model();
    } catch (...) {
      error_ = std::current_exception();
    }
    pause();
    std::terminate();
  }

 private:
  struct Reason {
    const void* awaited = nullptr;
    std::string (*describe)(const void*) = nullptr;
  };

  void pause();
  void make_ready(Actor* actor);
  void check_all_finished(std::span<Actor* const> actors) const;

  static inline thread_local Actor* running_ = nullptr;
  std::mt19937_64 random_;
  std::uint32_t num_tracks_ = 0;
  int team_size_ = 1;
  Fibre* fibre_ = nullptr;
  /// For each team its actors that can run, and the teams that have any.
  std::vector<Waiters> ready_;
  std::vector<int> ready_teams_;
  std::vector<Reason> reasons_;
  std::exception_ptr error_;
};

/// Where actors wait for each other. It orders no memory.
class Meeting {
 public:
  /// The last of `count` actors to come calls `conclude` with all of them, and they go on.
  template <class Conclude>
  void join(Scheduler& scheduler, int count, std::string_view instruction, const Conclude& conclude) {
    if (std::ssize(present_) + 1 < count) {
      return scheduler.wait(present_, [&] { return describe(count, instruction); });
    }
    present_.push_back(Scheduler::running());
    conclude(std::span<Actor* const>(present_));
    present_.pop_back();
    scheduler.wake(present_);
  }

  /// For an instruction that all must reach at the same line.
  template <class Conclude>
  void join_in_step(Scheduler& scheduler, int count, std::string_view instruction, const Conclude& conclude) {
    check_in_step(instruction);
    join(scheduler, count, instruction, conclude);
  }

 private:
  std::string describe(int count, std::string_view instruction) const;
  void check_in_step(std::string_view instruction) const;

  Waiters present_;
};

}  // namespace microtile::sim
