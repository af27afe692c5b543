// The state of one cluster of a Hopper GPU, and the instructions that act on it.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sim/core/products.hpp"
#include "sim/cuda/host/calls.hpp"
#include "sim/simt/thread.hpp"
#include "targets/cuda/launcher.hpp"

namespace microtile::sim::cuda {

using microtile::cuda::Module;
using microtile::cuda::TiledMap;

constexpr int kWarpSize = 32;
constexpr int kWarpgroupSize = 128;
/// The system keeps a block's first kilobyte. Above kRankShift, a shared address holds the block's rank.
constexpr std::uint32_t kSharedStart = 1024;
constexpr int kRankShift = 24;

struct Thread;

/// What all clusters of a launch have in common.
struct Launch : simt::Launch {
  std::vector<TiledMap> tensor_maps;
  /// Any lane may win an election.
  int elected_lane;
  // Room for the operands of one wgmma.
  std::vector<Factor> factors;
};

/// An mbarrier. The completion of phase p is time p + 1 on its track.
struct Barrier {
  std::uint32_t track;
  std::uint32_t expected;
  std::uint32_t missing;
  std::int64_t missing_bytes = 0;
  std::uint32_t phase = 0;
  Handoff gathering;
  Handoff completed;
  Waiters waiters;

  Place initialiser;
  Stamp initialised;
  /// Whether its initialiser has fenced, and the cluster's barrier that it then reached.
  bool is_published = false;
  std::optional<Stamp> announced;
  /// The latest phase that the copy engine or another block takes part in.
  std::optional<std::pair<Stamp, Place>> visited;

  Stamp completion() const { return {track, phase + 1}; }
};

struct Warp {
  Meeting meeting;
  /// Lanes that are through one exchange may fill in the next before the others have read it.
  std::array<std::array<unsigned long long, kWarpSize>, 2> values;
  int exchanges = 0;
  std::uint32_t wgmma_track;
  /// The rows of an ldmatrix, which take turns like `values`.
  std::array<std::array<std::array<std::uint16_t, 8>, kWarpSize>, 2> matrix_rows;
  std::array<const WarpMma*, kWarpSize> multiplying;
};

struct Warpgroup {
  Meeting meeting;
  int registers;
  /// The sums of unfinished wgmmas, by the first thread's registers.
  std::map<const void*, std::vector<std::uint32_t>> sums;
};

struct Block {
  std::uint32_t index;
  std::uint32_t rank;
  LocalMemory& shared;
  /// By offset.
  std::map<std::int64_t, Barrier> barriers;
  std::array<Meeting, 2> named_barriers;
  std::vector<Warp> warps;
  std::vector<Warpgroup> warpgroups;
  int spare_registers = 0;
  Waiters wanting_registers;
  /// What its threads knew when they ended.
  Relay ending;
};

struct Cluster {
  Launch& launch;
  std::deque<Block> blocks;
  // The cluster's barrier.
  std::uint32_t track = 0;
  std::uint32_t phase = 0;
  int running = 0;
  int arrived = 0;
  Waiters waiters;
};

struct Thread : simt::Thread {
  Thread(Cluster& cluster, Block& block, int index);

  Warp& warp() const { return block.warps[index / kWarpSize]; }
  Warpgroup& warpgroup() const { return block.warpgroups[index / kWarpgroupSize]; }
  /// Makes the queue on first use, since every track lengthens every clock.
  AsyncQueue& queue(std::optional<AsyncQueue>& which) const;

  Cluster& cluster;
  Block& block;
  /// The phase of the cluster's barrier that it has arrived in and not yet waited for.
  std::optional<std::uint32_t> cluster_phase;

  std::optional<AsyncQueue> copies;
  std::optional<AsyncQueue> stores;
  std::optional<AsyncQueue> wgmmas;

  /// Registers that unfinished wgmmas will write, and those that they read. Both hold poison meanwhile.
  struct LentSums {
    void* registers;
    int n;
    const std::uint32_t* matrix;
    Stamp last_use;
  };
  struct LentOperand {
    std::uint32_t* registers;
    std::array<std::uint32_t, 4> values;
    Stamp last_use;
    int line;
  };
  std::vector<LentSums> lent_sums;
  std::vector<LentOperand> lent_operands;
  const Wgmma* issuing = nullptr;
  bool has_fenced_registers = false;
};

// What the models share.

/// The block of the cluster that a shared address lies in, and the offset there.
std::pair<Block&, std::int64_t> resolve(Thread& thread, std::uint32_t address);
/// The offset of an address that must be in the thread's own block.
std::int64_t own_offset(Thread& thread, std::uint32_t address);
/// The barrier at an offset, for a transfer to complete on.
Barrier& barrier_for_transfer(Thread& thread, Block& block, std::int64_t offset);
void complete_bytes(Thread& thread, Block& block, std::int64_t offset, int bytes);
/// The cluster's barrier does not wait for a thread that has ended.
void leave_cluster(Thread& thread);
void check_nothing_is_pending(Thread& thread);
/// A block's memory must outlast what is sent to it.
void check_visits_are_over(Cluster& cluster, Block& block);
/// Throws a Fault for a map that the driver would refuse.
void check_tensor_map(const TiledMap& map, const std::string& array);

// The models of `Calls`.

// threads.cpp
unsigned shared_start(Thread& thread);
void copy_async(Thread& thread, long long offset, unsigned long long from, int bytes, bool inside);
void wait_for_copies(Thread& thread);
void wait_for_previous_kernel(Thread& thread);
const unsigned long long* exchange(Thread& thread, unsigned lanes, unsigned long long value);
bool elect(Thread& thread);
void synchronize_warp(Thread& thread);
void synchronize(Thread& thread, int barrier, int threads);
void set_registers(Thread& thread, int count, bool more);
void fence_async(Thread& thread);

// barriers.cpp
void barrier_init(Thread& thread, unsigned address, unsigned arrivals);
void publish_barriers(Thread& thread);
void wait(Thread& thread, unsigned address, unsigned parity);
void arrive(Thread& thread, unsigned address, unsigned expected_bytes);
void arrive_in_cluster(Thread& thread, unsigned address);
void arrive_after_copies(Thread& thread, unsigned address);
unsigned in_block(Thread& thread, unsigned address, unsigned rank);
void cluster_arrive(Thread& thread);
void cluster_wait(Thread& thread);
void send(Thread& thread, unsigned to, const unsigned* words, unsigned barrier);

// tma.cpp
void tma_load(Thread& thread, unsigned to, const Box* box, unsigned barrier, unsigned blocks);
void tma_store(Thread& thread, unsigned from, const Box* box);
void commit_stores(Thread& thread);
void wait_for_stores(Thread& thread, int pending);

// wgmma.cpp
void pin_registers(Thread& thread);
void wgmma_fence(Thread& thread);
void wgmma(Thread& thread, const Wgmma* operands);
void wgmma_commit(Thread& thread);
void wgmma_wait(Thread& thread, int pending);

// warp.cpp
void load_matrices(Thread& thread, unsigned* words, unsigned row, bool turned);
void warp_mma(Thread& thread, const WarpMma* operands);

/// In a swizzle of `width` bytes, the bits of an address that count 128-byte lines flip those that count
/// 16-byte chunks. A width of 16 changes nothing.
constexpr std::int64_t swizzle(std::int64_t address, int width) {
  return address ^ (address >> 3 & (width - 16));
}

}  // namespace microtile::sim::cuda
