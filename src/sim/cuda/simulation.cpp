#include "sim/cuda/simulation.hpp"

#include <numeric>

#include "sim/cuda/machine.hpp"

namespace microtile::sim::cuda {
namespace {

// Each needs those before it.
constexpr std::string_view kHostHeaders =
#include "calls.hpp.inc"

#include "host_builtins.cuh.inc"

#include "host_instructions.cuh.inc"

#include "host_hopper_instructions.cuh.inc"

#include "numbers.cuh.inc"

#include "widening.cuh.inc"

#include "memory.cuh.inc"

#include "hopper.cuh.inc"

#include "host_warp_instructions.cuh.inc"

#include "containers.cuh.inc"
    ;

constexpr int kRegistersPerCore = 65536;
constexpr int kMostThreads = 1024;
constexpr int kMostBlocksInCluster = 8;

#define MODEL(name) .name = simt::Entry<name>::call
constexpr Calls kCalls = {MODEL(shared_start),
                          MODEL(copy_async),
                          MODEL(wait_for_copies),
                          MODEL(wait_for_previous_kernel),
                          MODEL(exchange),
                          MODEL(elect),
                          MODEL(synchronize_warp),
                          MODEL(synchronize),
                          MODEL(set_registers),
                          MODEL(fence_async),
                          MODEL(barrier_init),
                          MODEL(publish_barriers),
                          MODEL(wait),
                          MODEL(arrive),
                          MODEL(arrive_in_cluster),
                          MODEL(arrive_after_copies),
                          MODEL(in_block),
                          MODEL(cluster_arrive),
                          MODEL(cluster_wait),
                          MODEL(send),
                          MODEL(tma_load),
                          MODEL(tma_store),
                          MODEL(commit_stores),
                          MODEL(wait_for_stores),
                          MODEL(pin_registers),
                          MODEL(wgmma_fence),
                          MODEL(wgmma),
                          MODEL(wgmma_commit),
                          MODEL(wgmma_wait),
                          MODEL(load_matrices),
                          MODEL(warp_mma)};
#undef MODEL

void run_thread() {
  auto& thread = *static_cast<Thread*>(Scheduler::running());
  simt::run_kernel(thread);
  thread.scheduler().guard([&] {
    check_nothing_is_pending(thread);
    leave_cluster(thread);
  });
}

void check_launch(const Module& module, const Launch& launch) {
  simt::require_at_most(module.report.threads, kMostThreads, "threads in a block");
  simt::require_at_most(module.report.shared_bytes, module.architecture->shared_bytes,
                        "bytes of shared memory");
  simt::require_at_most(module.kernel.splits, kMostBlocksInCluster, "blocks in a cluster");
  for (std::size_t map = 0; map < launch.tensor_maps.size(); ++map)
    check_tensor_map(launch.tensor_maps[map], module.kernel.arrays[module.tensor_maps[map].array]->name);
}

void run_cluster(Launch& launch, std::uint32_t number, std::span<LocalMemory> memories) {
  const int threads = launch.module.report.threads;
  const int granted = std::min(kRegistersPerCore / threads / 8 * 8, 256);
  Cluster cluster{.launch = launch, .running = threads * static_cast<int>(memories.size())};
  std::deque<Thread> all;
  std::vector<Actor*> actors;
  for (std::uint32_t rank = 0; rank < memories.size(); ++rank) {
    memories[rank].reset();
    Block& block = cluster.blocks.emplace_back(Block{
        .index = number * launch.module.kernel.splits + rank,
        .rank = rank,
        .shared = memories[rank],
        .warps = std::vector<Warp>(ceildiv(threads, kWarpSize)),
        .warpgroups = std::vector<Warpgroup>(ceildiv(threads, kWarpgroupSize), {.registers = granted})});
    for (int index = 0; index < threads; ++index) actors.push_back(&all.emplace_back(cluster, block, index));
  }
  launch.scheduler.run(actors, kWarpSize, run_thread);
  for (Block& block : cluster.blocks) check_visits_are_over(cluster, block);
}

}  // namespace

std::string host_source(const Module& module) { return simt::host_source(module, kHostHeaders); }

Simulation::Simulation(const microtile::cuda::Launcher& launcher, const std::string& binary)
    : launcher_(launcher), kernel_(launcher.module(), launcher.parameters(), binary, kCalls) {}

void Simulation::run(std::span<const ir::ArrayRef> arrays, int num_cores) const {
  const unsigned num_blocks = launcher_.parameters().count_blocks(arrays, num_cores);
  if (num_blocks == 0) return;
  const Module& module = launcher_.module();
  Launch launch{kernel_.prepare(arrays, num_cores)};
  launch.elected_lane = static_cast<int>(launch.seed % kWarpSize);
  std::vector<int> map_numbers(module.tensor_maps.size());
  std::iota(map_numbers.begin(), map_numbers.end(), 0);
  for (const int& number : map_numbers) {
    launch.tensor_maps.push_back(launcher_.tiled_map(number, launch.global.mapped()));
    launch.parameters.push_back(&number);
  }

  std::vector<LocalMemory> memories(module.kernel.splits, LocalMemory(kernel_.tiles()));
  simt::HostKernel::run(launch, module.architecture->name, num_blocks / module.kernel.splits,
                        [&](std::uint32_t number) {
                          check_launch(module, launch);
                          run_cluster(launch, number, memories);
                        });
}

}  // namespace microtile::sim::cuda
