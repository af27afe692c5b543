#include "sim/hip/simulation.hpp"

#include <deque>

#include "sim/hip/waves.hpp"

namespace microtile::sim::hip {
namespace {

// Each needs those before it.
constexpr std::string_view kHostHeaders =
#include "wave_calls.hpp.inc"

#include "host_gfx950_instructions.cuh.inc"

#include "gfx950_math.cuh.inc"

#include "numbers.cuh.inc"

#include "memory.cuh.inc"
    ;

constexpr int kMostThreads = 1024;
constexpr int kMostSharedBytes = 160 * 1024;

void run_block(simt::Launch& launch, std::uint32_t number, LocalMemory& shared) {
  const int threads = launch.module.report.threads;
  simt::require_at_most(threads, kMostThreads, "threads in a block");
  simt::require_at_most(launch.module.report.shared_bytes, kMostSharedBytes, "bytes of LDS");
  simt::require_at_most(launch.module.kernel.splits, 1, "block for each point of its grid");
  shared.reset();
  std::vector<Wave> waves(ceildiv(threads, kWaveSize));
  Meeting barrier;
  std::deque<Thread> all;
  std::vector<Actor*> actors;
  actors.reserve(threads);
  for (int index = 0; index < threads; ++index)
    actors.push_back(&all.emplace_back(launch, shared, number, index, waves[index / kWaveSize], barrier));
  launch.scheduler.run(actors, kWaveSize, run_thread);
}

}  // namespace

std::string host_source(const Module& module) { return simt::host_source(module, kHostHeaders); }

Simulation::Simulation(const microtile::hip::Launcher& launcher, const std::string& binary)
    : launcher_(launcher), kernel_(launcher.module(), launcher.parameters(), binary, kCalls) {}

void Simulation::run(std::span<const ir::ArrayRef> arrays, int num_cores) const {
  const unsigned num_blocks = launcher_.parameters().count_blocks(arrays, num_cores);
  if (num_blocks == 0) return;
  simt::Launch launch = kernel_.prepare(arrays, num_cores);
  LocalMemory shared(kernel_.tiles());
  simt::HostKernel::run(launch, "gfx950", num_blocks,
                        [&](std::uint32_t number) { run_block(launch, number, shared); });
}

}  // namespace microtile::sim::hip
