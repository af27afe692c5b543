#include "sim/ascend/machine.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace microtile::sim::ascend {
namespace {

struct MemoryFacts {
  std::string_view name;
  Size kib;
  std::optional<microtile::ascend::Memory> holds;
};

using enum microtile::ascend::Memory;
/// By Space. The rest of UB's 256 KiB is the compiler's and AscendC's.
constexpr auto kMemories = std::to_array<MemoryFacts>({{"L1", 512, l1},
                                                       {"L0A", 64, l0a},
                                                       {"L0B", 64, l0b},
                                                       {"L0A's scale buffer", 4},
                                                       {"L0B's scale buffer", 4},
                                                       {"L0C", 256, l0c},
                                                       {"the fixpipe buffer", 4, fb},
                                                       {"UB", 248, ub},
                                                       {"global memory"},
                                                       {"a constant"}});

std::string name_core(int number) {
  return number == kCubeCore ? "the cube core" : fmt::format("vector core {}", number - kFirstVectorCore);
}

bool has_pipe(const Core& core, Pipe pipe) {
  if (pipe == Pipe::scalar || pipe == Pipe::mte2) return true;
  return pipe != Pipe::all && core.is_cube() != (pipe == Pipe::v || pipe == Pipe::mte3);
}

/// Calls `visit` with each flag and semaphore of a core, and its name.
template <class Visit>
void for_each_channel(Core& core, const Visit& visit) {
  for (auto& [key, flag] : core.flags) {
    const auto [from, to, id] = key;
    visit(flag, fmt::format("flag {} from {} to {}", id, name(from), name(to)));
  }
  for (auto& [id, semaphore] : core.semaphores)
    visit(semaphore, fmt::format("semaphore {} of {}", id, name_core(core.number)));
}

}  // namespace

std::string_view name(Pipe pipe) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"S", "MTE2", "MTE1", "M", "FIX", "V", "MTE3", "ALL"});
  return kNames.at(static_cast<int>(pipe));
}

std::string_view name(Space space) { return kMemories.at(static_cast<int>(space)).name; }

std::string name_actor(const Place& place) {
  if (place.actor == kHostActor) return "the launcher";
  return fmt::format("pipe {} of {} of block {}", name(static_cast<Pipe>(place.actor / kNumCores)),
                     name_core(place.actor % kNumCores), place.group);
}

void check_field(const Place& place, std::string_view name, Size value, Size least, Size most) {
  if (value < least || value > most)
    fail(place, "descriptor out of range: {} must be from {} to {}, got {}", name, least, most, value);
}

Machine::Machine(const ir::Kernel& kernel, std::span<const ir::ArrayRef> arrays,
                 std::span<const microtile::ascend::AreaPtr> areas, std::uint64_t seed)
    : global(kernel, arrays), areas(areas), scheduler(seed) {
  constexpr int kUb = static_cast<int>(Space::ub);
  memories.reserve(kUb + 2);
  for (int index = 0; index < kUb + 2; ++index)
    memories.emplace_back(kMemories[std::min(index, kUb)].kib << 10);
}

ChipMemory& Machine::memory(Space space, int core) {
  return memories.at(static_cast<int>(space) + (space == Space::ub && core > kFirstVectorCore ? 1 : 0));
}

std::string Machine::name_at(Space space, Size address) const {
  if (space == Space::a_scales || space == Space::b_scales)
    return "the scales of " + name_at(space == Space::a_scales ? Space::l0a : Space::l0b, 16 * address);
  // Tiles that are never alive together may share their bytes.
  constexpr std::size_t kMostNames = 3;
  std::vector<std::string_view> names;
  for (const microtile::ascend::AreaPtr& area : areas) {
    const Size offset = address - area->address;
    if (area->memory == kMemories[static_cast<int>(space)].holds && offset >= 0 &&
        offset < area->bytes * (area->slot.defined() ? 2 : 1) && !ir::contains(names, area->name) &&
        names.size() < kMostNames) {
      names.push_back(area->name);
    }
  }
  return names.empty() ? std::string(name(space)) : fmt::format("{}", fmt::join(names, " or "));
}

std::string Machine::describe(Space space, Size address) const {
  const std::string tile = name_at(space, address);
  const std::string byte = fmt::format("byte {} of {}", address, name(space));
  return tile == name(space) ? byte : fmt::format("{}, at {}", tile, byte);
}

Core::Core(Block& block, int number) : block(block), number(number) {
  pipes.reserve(kNumPipes);
  for (int pipe = 0; pipe < kNumPipes; ++pipe) pipes.emplace_back(block.index, pipe * kNumCores + number);
}

PipeState& Core::pipe(Pipe which) {
  if (!has_pipe(*this, which))
    fail({block.index, number, line}, "illegal instruction: {} has no pipe {}", name_core(number),
         name(which));
  return pipes[static_cast<int>(which)];
}

void Core::issue(Pipe which, std::function<void()> run, Channel* awaited) {
  PipeState& state = pipe(which);
  if (!state.queue.empty() || (awaited != nullptr && awaited->raises.empty()))
    return state.queue.push_back({line, awaited, std::move(run)});
  state.place.line = line;
  run();
}

void Core::stall() {
  PipeState& scalar = pipe(Pipe::scalar);
  while (!scalar.queue.empty()) {
    block.check_progress();
    block.machine.scheduler.wait(stalled, [] { return "a flag"; });
  }
  // What the scalar unit itself has written still needs a flag.
  Relay learnt;
  learnt.add(scalar.seen);
  for (int other = 1; other < kNumPipes; ++other) {
    if (has_pipe(*this, static_cast<Pipe>(other)))
      issue(static_cast<Pipe>(other), [this, other, learnt]() mutable { learnt.pass_to(pipes[other].seen); });
  }
}

Block::Block(Machine& machine, KernelKind kind, std::uint32_t index, Size count)
    : machine(machine), kind(kind), index(index), count(count) {
  for (ChipMemory& memory : machine.memories) memory.reset();
  machine.first_reads.resize(1);
  machine.origins.clear();
  for (int number = 0; number < kNumCores; ++number) {
    cores.emplace_back(*this, number).has_finished =
        kind != KernelKind::mixed && number != (kind == KernelKind::cube ? kCubeCore : kFirstVectorCore);
  }
}

void Block::advance() {
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (Core& core : cores) {
      for (PipeState& pipe : core.pipes) {
        while (!pipe.queue.empty()) {
          const PipeState::Task& task = pipe.queue.front();
          if (task.awaited != nullptr && task.awaited->raises.empty()) break;
          pipe.place.line = task.line;
          task.run();
          pipe.queue.pop_front();
          has_moved = true;
        }
      }
      if (core.pipes.front().queue.empty()) machine.scheduler.wake(core.stalled);
    }
  }
}

void Block::check_progress() {
  const auto can_go_on = [](const Core& core) {
    return !core.has_finished && core.pipes.front().queue.empty();
  };
  if (std::any_of(cores.begin(), cores.end(), can_go_on)) return;
  std::vector<Party> stuck;
  for (Core& core : cores) {
    for (const PipeState& pipe : core.pipes) {
      if (pipe.queue.empty()) continue;
      const PipeState::Task& task = pipe.queue.front();
      for_each_channel(core, [&](const Channel& channel, const std::string& name) {
        if (&channel == task.awaited)
          stuck.push_back({{index, pipe.place.actor, task.line}, "is waiting for " + name});
      });
    }
  }
  if (!stuck.empty()) throw Fault{"deadlock: all who have not finished are waiting", std::move(stuck)};
}

void Block::check_leftovers() {
  for (Core& core : cores) {
    for_each_channel(core, [](const Channel& channel, const std::string& name) {
      if (channel.raises.empty()) return;
      throw Fault{fmt::format("missing wait: the kernel ends with {} raised", name),
                  {{channel.raises.back().place, "raises it"}}};
    });
    if ((core.registers.control >> ctrl::kAtomicType & 7) != 0)
      fail({index, core.number, core.line},
           "illegal instruction: the kernel ends with atomic stores switched on");
  }
}

}  // namespace microtile::sim::ascend
