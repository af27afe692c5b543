// A thread's asynchronous copies, and the instructions at which threads meet.
#include <cstring>

#include "sim/cuda/machine.hpp"

namespace microtile::sim::cuda {
namespace {

constexpr Operation kCopyFrom{Effect::read, "reads it by cp.async"};
constexpr Operation kCopyTo{Effect::write, "writes it by cp.async"};

}  // namespace

Thread::Thread(Cluster& cluster, Block& block, int index)
    : simt::Thread(cluster.launch, block.shared, block.index, index), cluster(cluster), block(block) {
  overlaps_previous_kernel = true;
}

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

void check_nothing_is_pending(Thread& thread) {
  for (const auto& [queue, name] :
       {std::pair(&thread.copies, "cp.async"), std::pair(&thread.stores, "TMA store"),
        std::pair(&thread.wgmmas, "wgmma")}) {
    if (!*queue || (*queue)->is_idle()) continue;
    fail({thread.place.group, thread.place.actor, (*queue)->last_line()},
         "missing wait: the thread ends while its {} is unfinished", name);
  }
}

unsigned shared_start(Thread& thread) { return thread.block.rank << kRankShift | kSharedStart; }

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

void wait_for_previous_kernel(Thread& thread) { thread.overlaps_previous_kernel = false; }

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
  thread.warp().meeting.join(thread.scheduler(), kWarpSize, "__syncwarp", simt::order_all);
}

void synchronize(Thread& thread, int barrier, int threads) {
  thread.block.named_barriers.at(barrier).join_in_step(
      thread.scheduler(), threads != 0 ? threads : thread.cluster.launch.module.report.threads, "bar.sync",
      simt::order_all);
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
