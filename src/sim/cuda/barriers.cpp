// Barriers in shared memory, and clusters.
#include "targets/cuda/codegen/barriers.hpp"

#include <cstring>

#include "sim/cuda/machine.hpp"

namespace microtile::sim::cuda {
namespace {

constexpr int kBarrierBytes = 8;
/// The counts of arrivals and of bytes each have 20 bits.
constexpr std::int64_t kLargestCount = (1 << 20) - 1;
constexpr Operation kSend{Effect::write, "writes it by st.async"};

std::string name_of(const Thread& thread, const Block& block, std::int64_t offset) {
  const std::string name = microtile::cuda::describe_barrier(thread.cluster.launch.module.kernel, offset);
  return &block == &thread.block ? name : fmt::format("{} in block {}", name, block.index);
}

/// `needs_fence` if the access does not go through the block's own threads' path to shared memory.
Barrier& find(Thread& thread, Block& block, std::int64_t offset, bool needs_fence) {
  const auto found = block.barriers.find(offset);
  if (found == block.barriers.end())
    fail(thread.place, "uninitialised use of {}: no initialisation is ordered before it",
         name_of(thread, block, offset));
  Barrier& barrier = found->second;
  const bool is_ordered = thread.seen.covers(barrier.initialised) ||
                          (barrier.announced && thread.seen.covers(*barrier.announced));
  if (!is_ordered || (needs_fence && !barrier.is_published)) {
    throw Fault{fmt::format("race on {}: no {} lies between its initialisation and its use",
                            name_of(thread, block, offset),
                            barrier.is_published || !needs_fence ? "barrier" : "fence"),
                {{thread.place, "uses it"}, {barrier.initialiser, "initialises it"}}};
  }
  return barrier;
}

/// Unless the phase before is known to be over, luck would decide which phase a signal counts in.
Barrier& find_to_signal(Thread& thread, Block& block, std::int64_t offset, bool needs_fence) {
  Barrier& barrier = find(thread, block, offset, needs_fence);
  if (barrier.phase > 0 && !thread.seen.covers({barrier.track, barrier.phase})) {
    fail(thread.place, "race on {}: no wait orders this signal after the end of phase {}",
         name_of(thread, block, offset), barrier.phase - 1);
  }
  if (needs_fence) barrier.visited = {barrier.completion(), thread.place};
  return barrier;
}

void count(Thread& thread, Block& block, std::int64_t offset, std::uint32_t arrivals, std::int64_t bytes) {
  Barrier& barrier = block.barriers.at(offset);
  barrier.missing_bytes += bytes;
  if (barrier.missing < arrivals) {
    fail(thread.place, "out of range: more than {} arrivals in one phase of {}", barrier.expected,
         name_of(thread, block, offset));
  }
  if (std::abs(barrier.missing_bytes) > kLargestCount) {
    fail(thread.place, "out of range: {} counts {} bytes, and the limit is {}",
         name_of(thread, block, offset), std::abs(barrier.missing_bytes), kLargestCount);
  }
  barrier.missing -= arrivals;
  if (barrier.missing != 0 || barrier.missing_bytes != 0) return;
  barrier.gathering.release(barrier.completion());
  barrier.completed = std::exchange(barrier.gathering, {});
  barrier.missing = barrier.expected;
  ++barrier.phase;
  thread.scheduler().wake(barrier.waiters);
}

void finish_cluster_phase_if_full(Cluster& cluster) {
  if (cluster.arrived == 0 || cluster.arrived < cluster.running) return;
  cluster.arrived = 0;
  ++cluster.phase;
  cluster.launch.scheduler.wake(cluster.waiters);
}

}  // namespace

void barrier_init(Thread& thread, unsigned address, unsigned arrivals) {
  const std::int64_t offset = own_offset(thread, address);
  const TileMap& map = thread.block.shared.map();
  if (offset < 0 || offset + kBarrierBytes > map.bytes() || offset % kBarrierBytes != 0 ||
      map.find(offset) != nullptr)
    fail(thread.place, "out of range: a barrier needs 8 aligned bytes of its own, and is given {}",
         map.describe(offset));
  if (arrivals < 1 || arrivals > kLargestCount)
    fail(thread.place, "out of range: a barrier counts from 1 to {} arrivals, got {}", kLargestCount,
         arrivals);
  const auto [found, is_new] =
      thread.block.barriers.try_emplace(offset, Barrier{.track = thread.scheduler().new_track(),
                                                        .expected = arrivals,
                                                        .missing = arrivals,
                                                        .initialiser = thread.place,
                                                        .initialised = thread.now});
  if (!is_new) {
    throw Fault{fmt::format("race on {}: it is initialised twice", name_of(thread, thread.block, offset)),
                {{thread.place, "initialises it"}, {found->second.initialiser, "initialises it"}}};
  }
}

void publish_barriers(Thread& thread) {
  for (auto& [offset, barrier] : thread.block.barriers)
    barrier.is_published |= barrier.initialiser.actor == thread.place.actor;
}

void wait(Thread& thread, unsigned address, unsigned parity) {
  const std::int64_t offset = own_offset(thread, address);
  Barrier& barrier = find(thread, thread.block, offset, false);
  if (parity > 1) fail(thread.place, "out of range: a parity is 0 or 1, got {}", parity);
  while (barrier.phase % 2 == parity) {
    thread.scheduler().wait(barrier.waiters, [&] {
      return fmt::format("phase {} of {}, which lacks {} of {} arrivals{}", barrier.phase,
                         name_of(thread, thread.block, offset), barrier.missing, barrier.expected,
                         barrier.missing_bytes == 0
                             ? ""
                             : fmt::format(" and has {} bytes too {}", std::abs(barrier.missing_bytes),
                                           barrier.missing_bytes > 0 ? "few" : "many"));
    });
  }
  barrier.completed.acquire(thread);
}

void arrive(Thread& thread, unsigned address, unsigned expected_bytes) {
  const std::int64_t offset = own_offset(thread, address);
  find_to_signal(thread, thread.block, offset, false).gathering.release(thread);
  count(thread, thread.block, offset, 1, expected_bytes);
}

void arrive_in_cluster(Thread& thread, unsigned address) {
  const auto [block, offset] = resolve(thread, address);
  find_to_signal(thread, block, offset, &block != &thread.block).gathering.release(thread);
  count(thread, block, offset, 1, 0);
}

/// It vouches for the thread's copies, and not for its stores.
void arrive_after_copies(Thread& thread, unsigned address) {
  const std::int64_t offset = own_offset(thread, address);
  Barrier& barrier = find_to_signal(thread, thread.block, offset, false);
  if (thread.copies) barrier.gathering.release(thread.copies->commit());
  count(thread, thread.block, offset, 1, 0);
}

Barrier& barrier_for_transfer(Thread& thread, Block& block, std::int64_t offset) {
  return find_to_signal(thread, block, offset, true);
}

void complete_bytes(Thread& thread, Block& block, std::int64_t offset, int bytes) {
  block.barriers.at(offset).gathering.release(thread);
  count(thread, block, offset, 0, -bytes);
}

void check_visits_are_over(Cluster& cluster, Block& block) {
  Knowledge at_end;
  block.ending.pass_to(at_end);
  for (const auto& [offset, barrier] : block.barriers) {
    if (!barrier.visited || at_end.covers(barrier.visited->first)) continue;
    fail(barrier.visited->second, "missing wait: block {} may end before this reaches {}", block.index,
         microtile::cuda::describe_barrier(cluster.launch.module.kernel, offset));
  }
}

unsigned in_block(Thread& thread, unsigned address, unsigned rank) {
  if (rank >= thread.cluster.blocks.size())
    fail(thread.place, "out of range: block {} of a cluster of {}", rank, thread.cluster.blocks.size());
  return rank << kRankShift | (address & ((1U << kRankShift) - 1));
}

/// Being relaxed, it passes on only the barriers that the thread has published.
void cluster_arrive(Thread& thread) {
  Cluster& cluster = thread.cluster;
  if (thread.cluster_phase) fail(thread.place, "missing wait: a second arrival on the cluster's barrier");
  if (cluster.track == 0) cluster.track = thread.scheduler().new_track();
  for (auto& [offset, barrier] : thread.block.barriers) {
    if (barrier.is_published && !barrier.announced && barrier.initialiser.actor == thread.place.actor)
      barrier.announced = {cluster.track, cluster.phase + 1};
  }
  thread.cluster_phase = cluster.phase;
  ++cluster.arrived;
  finish_cluster_phase_if_full(cluster);
}

void cluster_wait(Thread& thread) {
  Cluster& cluster = thread.cluster;
  const std::uint32_t phase = std::exchange(thread.cluster_phase, std::nullopt).value_or(cluster.phase);
  while (cluster.phase == phase) {
    thread.scheduler().wait(cluster.waiters, [&] {
      return fmt::format("the cluster's barrier, which lacks {} arrivals", cluster.running - cluster.arrived);
    });
  }
  thread.seen.learn({cluster.track, phase + 1});
}

void leave_cluster(Thread& thread) {
  Cluster& cluster = thread.cluster;
  --cluster.running;
  if (thread.cluster_phase == cluster.phase) --cluster.arrived;
  if (!thread.block.barriers.empty()) thread.block.ending.add(thread.seen);
  finish_cluster_phase_if_full(cluster);
}

void send(Thread& thread, unsigned to, const unsigned* words, unsigned barrier) {
  constexpr int kBytes = 16;
  const auto [block, offset] = resolve(thread, to);
  const auto [barrier_block, barrier_offset] = resolve(thread, barrier);
  if (&block != &barrier_block)
    fail(thread.place, "out of range: st.async needs its barrier in the block that it writes to");
  const Stamp stamp = barrier_for_transfer(thread, block, barrier_offset).completion();
  std::memcpy(block.shared.access({kSend, thread, stamp}, offset, kBytes, kBytes), words, kBytes);
  complete_bytes(thread, block, barrier_offset, kBytes);
}

}  // namespace microtile::sim::cuda
