// A thread's own accesses, and the instructions at which threads meet.
#include <cstring>

#include "sim/cuda/machine.hpp"

namespace microtile::sim::cuda {
namespace {

static_assert(kPoison == RegisterFile::kUnwritten && kPoison >> 1 == RegisterFile::kLent >> 1);

/// In the order of Use.
constexpr std::array<Operation, 3> kUses = {
    {{Effect::read, "reads it"}, {Effect::write, "writes it"}, {Effect::update, "updates it atomically"}}};
constexpr Operation kCopyFrom{Effect::read, "reads it by cp.async"};
constexpr Operation kCopyTo{Effect::write, "writes it by cp.async"};

void check_indices(const Thread& thread, std::optional<std::int64_t> offset) {
  if (!thread.stray_index) return;
  const auto& [place, index, extent] = *thread.stray_index;
  const TileMap::Tile* tile = offset ? thread.block.shared.map().find(*offset) : nullptr;
  fail(place, "out of range: index {} into {}, on an axis of {}", index,
       tile != nullptr ? tile->name : "a tile", extent);
}

void order_all(std::span<Actor* const> actors) {
  Handoff handoff;
  for (Actor* actor : actors) handoff.release(*actor);
  for (Actor* actor : actors) handoff.acquire(*actor);
}

}  // namespace

Thread::Thread(Cluster& cluster, Block& block, std::uint32_t group, int index)
    : Actor(group, static_cast<int>(block.rank) * cluster.launch.module.report.threads + index),
      cluster(cluster),
      block(block),
      index(index),
      registers(cluster.launch.listing) {}

AsyncQueue& Thread::queue(std::optional<AsyncQueue>& which) const {
  if (!which) which.emplace(scheduler().new_track());
  return *which;
}

std::pair<Block&, std::int64_t> resolve(Thread& thread, std::uint32_t address) {
  const std::uint32_t rank = address >> kRankShift;
  if (rank >= thread.cluster.blocks.size())
    fail(thread.place, "out of range: shared address {:#x} is in no block of the cluster", address);
  return {thread.cluster.blocks[rank], std::int64_t{address - (rank << kRankShift)} - kSharedStart};
}

std::int64_t own_offset(Thread& thread, std::uint32_t address) {
  if (address >> kRankShift != thread.block.rank)
    fail(thread.place, "out of range: shared address {:#x} is not in the thread's own block", address);
  return resolve(thread, address).second;
}

std::uint8_t* reach_global(Thread& thread, const Operation& operation, Stamp stamp, std::uint64_t address,
                           int bytes, int alignment) {
  GlobalMemory& global = thread.cluster.launch.global;
  if (!thread.has_waited_for_previous_kernel) {
    throw Fault{fmt::format("race on {}: the thread has not waited for the previous kernel",
                            global.name_at(thread.place, address)),
                {{thread.place, std::string(operation.phrase)}}};
  }
  return global.access({operation, thread, stamp}, address, bytes, alignment);
}

void check_nothing_is_pending(Thread& thread) {
  check_indices(thread, std::nullopt);
  for (const auto& [queue, name] :
       {std::pair(&thread.copies, "cp.async"), std::pair(&thread.stores, "TMA store"),
        std::pair(&thread.wgmmas, "wgmma")}) {
    if (!*queue || (*queue)->is_idle()) continue;
    fail({thread.place.group, thread.place.actor, (*queue)->last_line()},
         "missing wait: the thread ends while its {} is unfinished", name);
  }
}

unsigned thread_index(Thread& thread) { return thread.index; }
unsigned block_index(Thread& thread) { return thread.block.index; }
unsigned shared_start(Thread& thread) { return thread.block.rank << kRankShift | kSharedStart; }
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
  return thread.block.shared.access({kUses[static_cast<int>(use)], thread, thread.now}, offset, bytes, bytes);
}

void* access_global(Thread& thread, Use use, unsigned long long address, int bytes) {
  thread.registers.settle();
  return reach_global(thread, kUses[static_cast<int>(use)], thread.now, address, bytes, bytes);
}

void copy_async(Thread& thread, long long offset, unsigned long long from, int bytes, bool inside) {
  check_indices(thread, offset);
  const Stamp stamp = thread.queue(thread.copies).issue(thread.place.line);
  std::uint8_t* to = thread.block.shared.access({kCopyTo, thread, stamp}, offset, bytes, bytes);
  if (inside) {
    std::memcpy(to, reach_global(thread, kCopyFrom, stamp, from, bytes, bytes), bytes);
  } else {
    std::memset(to, 0, bytes);
  }
}

void wait_for_copies(Thread& thread) {
  if (!thread.copies) return;
  thread.copies->commit();
  thread.copies->wait(thread, 0);
}

void wait_for_previous_kernel(Thread& thread) { thread.has_waited_for_previous_kernel = true; }

const unsigned long long* exchange(Thread& thread, unsigned lanes, unsigned long long value) {
  if (lanes != ~0U) fail(thread.place, "not modelled: a shuffle or vote among lanes {:#x} only", lanes);
  Warp& warp = thread.warp();
  auto& values = warp.values[warp.exchanges % 2];
  values[thread.index % kWarpSize] = value;
  warp.meeting.join_in_step(thread.scheduler(), kWarpSize, "shuffle or vote",
                            [&](auto) { ++warp.exchanges; });
  return values.data();
}

bool elect(Thread& thread) {
  thread.warp().meeting.join_in_step(thread.scheduler(), kWarpSize, "elect.sync", [](auto) {});
  return thread.index % kWarpSize == thread.cluster.launch.elected_lane;
}

void synchronize_warp(Thread& thread) {
  thread.warp().meeting.join(thread.scheduler(), kWarpSize, "__syncwarp", order_all);
}

void synchronize(Thread& thread, int barrier, int threads) {
  thread.block.named_barriers.at(barrier).join_in_step(
      thread.scheduler(), threads != 0 ? threads : thread.cluster.launch.module.report.threads, "bar.sync",
      order_all);
}

void set_registers(Thread& thread, int count, bool more) {
  Block& block = thread.block;
  Warpgroup& warpgroup = thread.warpgroup();
  if (count < 24 || count > 256 || count % 8 != 0 ||
      (more ? count < warpgroup.registers : count > warpgroup.registers)) {
    fail(thread.place,
         "out of range: setmaxnreg.{} from {} registers to {}; it takes a multiple of 8 from 24 to 256",
         more ? "inc" : "dec", warpgroup.registers, count);
  }
  if (thread.index % kWarpgroupSize == 0) {
    while (block.spare_registers < count - warpgroup.registers) {
      thread.scheduler().wait(block.wanting_registers, [&] {
        return fmt::format("{} registers a thread, of which other warpgroups have given up {}",
                           count - warpgroup.registers, block.spare_registers);
      });
    }
    block.spare_registers -= count - std::exchange(warpgroup.registers, count);
    thread.scheduler().wake(block.wanting_registers);
  }
  warpgroup.meeting.join_in_step(thread.scheduler(), kWarpgroupSize, "setmaxnreg", [](auto) {});
}

void fence_async(Thread& thread) { thread.fence(); }

}  // namespace microtile::sim::cuda
