// The cores of a block, and their pipes.
//
// A core's scalar unit runs the kernel, and hands each instruction to a pipe. A pipe runs it at once, or
// queues it behind a wait. Results therefore follow one possible schedule, and races are found from what the
// waits have ordered.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "sim/ascend/chip_memory.hpp"
#include "sim/core/memory.hpp"
#include "sim/core/scheduler.hpp"
#include "targets/ascend/memory.hpp"

namespace microtile::sim::ascend {

constexpr int kNumPipes = static_cast<int>(Pipe::all);
/// A block's cores are numbered from its cube core. A vector-only kernel has just the next one.
constexpr int kNumCores = 3;
constexpr int kCubeCore = 0;
constexpr int kFirstVectorCore = 1;
/// The launcher, in a Place.
constexpr int kHostActor = -1;

std::string_view name(Pipe pipe);
std::string_view name(Space space);

/// A flag or a semaphore. Its raises meet its waits in order.
struct Channel {
  struct Raise {
    Place place;
    Relay knowledge;
  };
  std::deque<Raise> raises;
  /// A flag's raises less its waits, as issued, and the latest raise.
  int balance = 0;
  Place last_raise;
  /// For a semaphore.
  std::size_t num_raised = 0;
  std::vector<Stamp> waits;
};

/// Its track has its number, and a time for each instruction. An instruction may overlap the ones before it,
/// so a pipe knows of its own only after a barrier.
struct PipeState : Actor {
  using Actor::Actor;

  struct Task {
    int line;
    /// It cannot run until this has a raise.
    Channel* awaited;
    std::function<void()> run;
  };
  std::deque<Task> queue;
};

struct Block;

struct Core {
  Core(Block& block, int number);

  bool is_cube() const { return number == kCubeCore; }
  PipeState& pipe(Pipe which);
  /// Runs a task on a pipe, when its turn comes.
  void issue(Pipe which, std::function<void()> run, Channel* awaited = nullptr);
  /// Stalls the scalar unit until its own queue is empty. What it has learnt holds for all that it then
  /// issues.
  void stall();

  Block& block;
  int number;
  /// The one that the scalar unit is at.
  int line = 0;
  bool has_finished = false;
  Registers registers;
  std::vector<PipeState> pipes;
  std::map<std::tuple<Pipe, Pipe, Size>, Channel> flags;
  /// The ones that it waits for, by its own ids.
  std::map<Size, Channel> semaphores;
  Channel barrier;
  Waiters stalled;
};

/// What lasts through one call of a launcher.
struct Machine {
  Machine(const ir::Kernel& kernel, std::span<const ir::ArrayRef> arrays,
          std::span<const microtile::ascend::AreaPtr> areas, std::uint64_t seed);

  /// A vector core's UB, or a memory of the cube core.
  ChipMemory& memory(Space space, int core);
  /// The tile that holds a byte, or else its memory.
  std::string name_at(Space space, Size address) const;
  std::string describe(Space space, Size address) const;

  GlobalMemory global;
  std::span<const microtile::ascend::AreaPtr> areas;
  Scheduler scheduler;
  std::vector<ChipMemory> memories;

  struct FirstRead {
    Place place;
    Space space;
    Size address;
  };
  /// By Origin, for the running block.
  std::vector<FirstRead> first_reads;
  std::map<std::tuple<int, int, Space, Size>, Origin> origins;
};

struct Block {
  Block(Machine& machine, KernelKind kind, std::uint32_t index, Size count);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  /// Runs every task that can run.
  void advance();
  /// Throws a Fault if tasks are queued and no scalar unit can go on.
  void check_progress();
  /// Throws a Fault for what a finished block leaves to the next kernel.
  void check_leftovers();

  Machine& machine;
  KernelKind kind;
  std::uint32_t index;
  Size count;
  std::deque<Core> cores;
};

/// As in "MTE2 of the cube core of block 3".
std::string name_actor(const Place& place);

// Synchronisation, as the scalar unit issues it.
void set_flag(Core& core, Pipe from, Pipe to, Size id);
void wait_flag(Core& core, Pipe from, Pipe to, Size id);
void set_semaphore(Core& core, Pipe pipe, Size id);
void wait_semaphore(Core& core, Pipe pipe, Size id);
void barrier(Core& core, Pipe pipe);

void check_field(const Place& place, std::string_view name, Size value, Size least, Size most);

}  // namespace microtile::sim::ascend
