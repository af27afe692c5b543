#include "sim/simt/thread.hpp"

namespace microtile::sim::simt {
namespace {

static_assert(kPoison == RegisterFile::kUnwritten && kPoison >> 1 == RegisterFile::kLent >> 1);

/// In the order of Use.
constexpr std::array<Operation, 3> kUses = {
    {{Effect::read, "reads it"}, {Effect::write, "writes it"}, {Effect::update, "updates it atomically"}}};

unsigned thread_index(Thread& thread) { return thread.index; }
unsigned block_index(Thread& thread) { return thread.block_index; }
void trap(Thread& thread, const char* cause) { fail(thread.place, "{}", cause); }

void index_outside(Thread& thread, long long index, int extent) {
  if (!thread.stray_index) thread.stray_index = {thread.place, index, extent};
}

void declare_registers(Thread& thread, void* registers, int bytes) {
  thread.registers.declare(thread.place, registers, bytes);
}
void touch_register(Thread& thread, const void* reg) { thread.registers.touch(thread.place, reg); }
void drop_registers(Thread& thread) { thread.registers.settle(); }

void* access_shared(Thread& thread, Use use, long long offset, int bytes) {
  check_indices(thread, offset);
  return thread.shared.access({kUses[static_cast<int>(use)], thread, thread.now}, offset, bytes, bytes);
}

void* access_global(Thread& thread, Use use, unsigned long long address, int bytes) {
  thread.registers.settle();
  return reach_global(thread, kUses[static_cast<int>(use)], thread.now, address, bytes, bytes);
}

}  // namespace

#define MODEL(name) .name = Entry<name>::call
const ThreadCalls kThreadCalls = {MODEL(thread_index),   MODEL(block_index),       MODEL(trap),
                                  MODEL(index_outside),  MODEL(declare_registers), MODEL(touch_register),
                                  MODEL(drop_registers), MODEL(access_shared),     MODEL(access_global)};
#undef MODEL

Thread::Thread(Launch& launch, LocalMemory& shared, std::uint32_t block_index, int index)
    : Actor(
          block_index / launch.module.kernel.splits,
          static_cast<int>(block_index % launch.module.kernel.splits) * launch.module.report.threads + index),
      launch(launch),
      shared(shared),
      block_index(block_index),
      index(index),
      registers(launch.listing) {}

void check_indices(const Thread& thread, std::optional<std::int64_t> offset) {
  if (!thread.stray_index) return;
  const auto& [place, index, extent] = *thread.stray_index;
  const TileMap::Tile* tile = offset ? thread.shared.map().find(*offset) : nullptr;
  fail(place, "out of range: index {} into {}, on an axis of {}", index,
       tile != nullptr ? tile->name : "a tile", extent);
}

std::uint8_t* reach_global(Thread& thread, const Operation& operation, Stamp stamp, std::uint64_t address,
                           int bytes, int alignment) {
  GlobalMemory& global = thread.launch.global;
  if (thread.overlaps_previous_kernel) {
    throw Fault{fmt::format("race on {}: the thread has not waited for the previous kernel",
                            global.name_at(thread.place, address)),
                {{thread.place, std::string(operation.phrase)}}};
  }
  return global.access({operation, thread, stamp}, address, bytes, alignment);
}

void order_all(std::span<Actor* const> actors) {
  Handoff handoff;
  for (Actor* actor : actors) handoff.release(*actor);
  for (Actor* actor : actors) handoff.acquire(*actor);
}

void run_kernel(Thread& thread) {
  thread.launch.exports.run(thread.launch.parameters.data());
  thread.scheduler().guard([&] { check_indices(thread, std::nullopt); });
}

}  // namespace microtile::sim::simt
