// A thread of any GPU, and the instructions that they all have.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sim/core/memory.hpp"
#include "sim/core/registers.hpp"
#include "sim/core/scheduler.hpp"
#include "sim/simt/host/thread_calls.hpp"
#include "targets/module.hpp"

namespace microtile::sim::simt {

/// What all blocks of a launch have in common.
struct Launch {
  const Module& module;
  const Listing& listing;
  const Exports& exports;
  std::uint64_t seed;
  GlobalMemory global;
  Scheduler scheduler;
  std::vector<const void*> parameters;
};

struct Thread : Actor {
  /// A group is the `splits` blocks of one point of the grid.
  Thread(Launch& launch, LocalMemory& shared, std::uint32_t block_index, int index);

  Scheduler& scheduler() const { return launch.scheduler; }

  Launch& launch;
  LocalMemory& shared;
  std::uint32_t block_index;
  int index;
  RegisterFile registers;
  /// Whether the kernel before this one may still be running.
  bool overlaps_previous_kernel = false;
  /// Reported at the next access, which shows the tile.
  struct StrayIndex {
    Place place;
    std::int64_t index;
    int extent;
  };
  std::optional<StrayIndex> stray_index;
};

extern const ThreadCalls kThreadCalls;

/// Reports an index that was out of range. `offset` is the access to shared memory that it was for.
void check_indices(const Thread& thread, std::optional<std::int64_t> offset);
std::uint8_t* reach_global(Thread& thread, const Operation& operation, Stamp stamp, std::uint64_t address,
                           int bytes, int alignment);
/// What a barrier does.
void order_all(std::span<Actor* const> actors);
/// Runs the kernel as the running thread.
void run_kernel(Thread& thread);

/// Makes an entry of a table of calls from a model, whose first parameter is the running thread.
template <auto Model>
struct Entry;
template <class Result, class Running, class... Args, Result (*Model)(Running&, Args...)>
struct Entry<Model> {
  /// A call from within a header belongs to the kernel's line that made the one before.
  static Result call(int line, Args... args) {
    auto& thread = *static_cast<Running*>(Scheduler::running());
    if (line > kLinesBeforeBody) thread.place.line = line - kLinesBeforeBody;
    return thread.scheduler().guard([&] { return Model(thread, args...); });
  }
};

}  // namespace microtile::sim::simt
