#include "sim/cuda/simulation.hpp"

#include <fmt/ranges.h>

#include <cfenv>
#include <numeric>

#include "microtile/error.hpp"
#include "sim/core/host_code.hpp"
#include "sim/cuda/machine.hpp"

namespace microtile::sim::cuda {
namespace {

// Each needs those before it.
constexpr std::string_view kHostHeaders =
#include "types.cuh.inc"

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

constexpr const char* kExportsSymbol = "simulated_kernel";
constexpr int kRegistersPerCore = 65536;
constexpr int kMostThreads = 1024;
constexpr int kMostBlocksInCluster = 8;

Thread& running_thread() { return *static_cast<Thread*>(Scheduler::running()); }

template <auto Model>
struct Entry;
template <class Result, class... Args, Result (*Model)(Thread&, Args...)>
struct Entry<Model> {
  /// A call from within a header belongs to the kernel's line that made the one before.
  static Result call(int line, Args... args) {
    Thread& thread = running_thread();
    if (line > kLinesBeforeBody) thread.place.line = line - kLinesBeforeBody;
    return thread.scheduler().guard([&] { return Model(thread, args...); });
  }
};

#define MODEL(name) .name = Entry<name>::call
constexpr Calls kCalls = {MODEL(thread_index),
                          MODEL(block_index),
                          MODEL(shared_start),
                          MODEL(trap),
                          MODEL(index_outside),
                          MODEL(declare_registers),
                          MODEL(touch_register),
                          MODEL(drop_registers),
                          MODEL(access_shared),
                          MODEL(access_global),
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
  Thread& thread = running_thread();
  const Launch& launch = thread.cluster.launch;
  launch.exports.run(launch.parameters.data());
  thread.scheduler().guard([&] {
    check_nothing_is_pending(thread);
    leave_cluster(thread);
  });
}

/// Names the element at a byte of one copy of a shared tile.
std::string element_at(const ir::Buffer& tile, const ir::SharedLayout& layout, int byte) {
  if (layout.swizzled) byte = static_cast<int>(swizzle(byte, layout.slab_bytes));
  const int slab = byte / (layout.rows * layout.slab_bytes);
  std::vector<int> indices = ir::tile_shape(tile);
  indices.back() = (slab * layout.slab_bytes + byte % layout.slab_bytes) * 8 / tile->type.bits();
  int row = byte / layout.slab_bytes % layout.rows;
  for (auto axis = indices.size() - 1; axis-- > 0;) row /= std::exchange(indices[axis], row % indices[axis]);
  return fmt::format("{}[{}]", tile->name, fmt::join(indices, ", "));
}

TileMap map_tiles(const Module& module) {
  const ir::Kernel& kernel = module.kernel;
  std::vector<TileMap::Tile> tiles;
  for (const ir::Buffer& tile : ir::tiles_of(kernel)) {
    if (tile->space != ir::Space::shared) continue;
    const ir::SharedLayout& layout = kernel.shared_layouts.at(tile.get());
    const ir::Channel* channel = ir::channel_of(kernel, tile);
    const int stages = channel != nullptr ? kernel.rings[channel->ring].stages : 1;
    for (int stage = 0; stage < stages; ++stage) {
      const std::string suffix = stages > 1 ? fmt::format(" of stage {}", stage) : "";
      tiles.push_back({tile->name, layout.offset + stage * layout.stage_bytes, layout.bytes(),
                       [tile, layout, suffix](int byte) { return element_at(tile, layout, byte) + suffix; }});
    }
  }
  return {"shared memory", module.report.shared_bytes, std::move(tiles)};
}

void check_launch(const Launch& launch) {
  const Module& module = launch.module;
  const auto require = [](int value, int most, const char* what) {
    if (value > most) fail({}, "out of range: a launch takes at most {} {}, got {}", most, what, value);
  };
  require(module.report.threads, kMostThreads, "threads in a block");
  require(module.report.shared_bytes, module.architecture->shared_bytes, "bytes of shared memory");
  require(module.kernel.splits, kMostBlocksInCluster, "blocks in a cluster");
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
    for (int index = 0; index < threads; ++index)
      actors.push_back(&all.emplace_back(cluster, block, number, index));
  }
  launch.scheduler.run(actors, kWarpSize, run_thread);
  for (Block& block : cluster.blocks) check_visits_are_over(cluster, block);
}

std::string name_threads(const Module& module, const Party& party) {
  if (party.place.line == 0) return "the launch";
  const int threads = module.report.threads;
  const auto block = [&](int actor) { return party.place.group * module.kernel.splits + actor / threads; };
  const int first = party.place.actor;
  const int last = first + party.count - 1;
  if (first == last) return fmt::format("thread {} of block {}", first % threads, block(first));
  if (block(first) == block(last))
    return fmt::format("threads {} to {} of block {}", first % threads, last % threads, block(first));
  return fmt::format("thread {} of block {} to thread {} of block {}", first % threads, block(first),
                     last % threads, block(last));
}

/// A device rounds to nearest and keeps subnormals, whatever the caller does.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultArithmetic() { std::fesetenv(&callers_); }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;

 private:
  std::fenv_t callers_{};
};

}  // namespace

std::string host_source(const Module& module) {
  return fmt::format(R"({}
#line {}
{}
extern "C" __attribute__((visibility("default"))) const mt::host::Exports {} = {{
    &mt::host::calls, [](const void* const* parameters) {{ mt::host::call({}, parameters); }}}};
)",
                     kHostHeaders, kLinesBeforeBody + 1, module.body, kExportsSymbol, module.entry);
}

Simulation::Simulation(const microtile::cuda::Launcher& launcher, const std::string& binary)
    : launcher_(launcher),
      exports_(*static_cast<const Exports*>(load_symbol(binary, kExportsSymbol))),
      listing_(launcher.module().source, launcher.module().body, launcher.module().locations),
      tiles_(map_tiles(launcher.module())) {
  *exports_.calls = &kCalls;
}

void Simulation::run(std::span<const ir::ArrayRef> arrays, int num_cores) const {
  const unsigned num_blocks = launcher_.parameters().count_blocks(arrays, num_cores);
  if (num_blocks == 0) return;
  const Module& module = launcher_.module();
  const std::uint64_t seed = seed_from_environment();
  Launch launch{.module = module,
                .listing = listing_,
                .exports = exports_,
                .global = {module.kernel, arrays},
                .scheduler = Scheduler(seed),
                .elected_lane = static_cast<int>(seed % kWarpSize)};
  std::vector<int> map_numbers(module.tensor_maps.size());
  std::iota(map_numbers.begin(), map_numbers.end(), 0);
  launcher_.parameters().bind(launch.global.mapped(), num_cores, launch.parameters);
  for (const int& number : map_numbers) {
    launch.tensor_maps.push_back(launcher_.tiled_map(number, launch.global.mapped()));
    launch.parameters.push_back(&number);
  }

  const DefaultArithmetic arithmetic;
  std::vector<LocalMemory> memories(module.kernel.splits, LocalMemory(tiles_));
  const std::uint32_t num_clusters = num_blocks / module.kernel.splits;
  const Scheduler::Tour tour = launch.scheduler.plan_tour(num_clusters);
  try {
    check_launch(launch);
    for (std::uint32_t visit = 0; visit < num_clusters; ++visit)
      run_cluster(launch, (tour.first + visit * tour.step) % num_clusters, memories);
  } catch (const Fault& fault) {
    throw SimulationError(
        fmt::format("{}\nin {} on sim:{}, with MICROTILE_SIM_SEED={}",
                    listing_.describe(fault, [&](const Party& party) { return name_threads(module, party); }),
                    module.kernel.name, module.architecture->name, seed));
  }
}

}  // namespace microtile::sim::cuda
