#include "sim/simt/host_kernel.hpp"

#include <fmt/ranges.h>

#include "microtile/error.hpp"
#include "sim/core/host_code.hpp"

namespace microtile::sim::simt {
namespace {

// Each needs those before it.
constexpr std::string_view kSharedHeaders =
#include "types.cuh.inc"

#include "thread_calls.hpp.inc"

#include "host_threads.cuh.inc"

#include "host_floats.cuh.inc"
    ;

constexpr const char* kExportsSymbol = "simulated_kernel";

/// Names the element at a byte of one copy of a shared tile.
std::string element_at(const ir::Buffer& tile, const ir::SharedLayout& layout, int distance) {
  const auto [row_of, byte_of] = layout.position(distance);
  std::vector<int> indices = ir::tile_shape(tile);
  indices.back() = static_cast<int>(ir::evaluate(byte_of, {})) * 8 / tile->type.bits();
  auto row = static_cast<int>(ir::evaluate(row_of, {}));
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

}  // namespace

std::string host_source(const Module& module, std::string_view headers) {
  return fmt::format(R"({}{}
#line {}
{}
extern "C" __attribute__((visibility("default"))) const mt::host::Exports {} = {{
    &mt::host::thread_calls, &mt::host::calls,
    [](const void* const* parameters) {{ mt::host::call({}, parameters); }}}};
)",
                     kSharedHeaders, headers, kLinesBeforeBody + 1, module.body, kExportsSymbol,
                     module.entry);
}

HostKernel::HostKernel(const Module& module, const Parameters& parameters, const std::string& binary)
    : module_(module),
      parameters_(parameters),
      exports_(*static_cast<const Exports*>(load_symbol(binary, kExportsSymbol))),
      listing_(module.source, module.body, module.locations),
      tiles_(map_tiles(module)) {
  *exports_.thread_calls = &kThreadCalls;
}

Launch HostKernel::prepare(std::span<const ir::ArrayRef> arrays, const int& num_cores) const {
  const std::uint64_t seed = seed_from_environment();
  Launch launch{module_, listing_, exports_, seed, {module_.kernel, arrays}, Scheduler(seed)};
  parameters_.bind(launch.global.mapped(), num_cores, launch.parameters);
  return launch;
}

void HostKernel::run(Launch& launch, std::string_view target, std::uint32_t num_groups,
                     const std::function<void(std::uint32_t)>& run_group) {
  const DefaultArithmetic arithmetic;
  const Scheduler::Tour tour = launch.scheduler.plan_tour(num_groups);
  try {
    for (std::uint32_t visit = 0; visit < num_groups; ++visit)
      run_group((tour.first + visit * tour.step) % num_groups);
  } catch (const Fault& fault) {
    const auto name = [&](const Party& party) { return name_threads(launch.module, party); };
    throw SimulationError(fmt::format("{}\nin {} on sim:{}, with MICROTILE_SIM_SEED={}",
                                      launch.listing.describe(fault, name), launch.module.kernel.name, target,
                                      launch.seed));
  }
}

void require_at_most(int value, int most, std::string_view what) {
  if (value > most) fail({}, "out of range: a launch takes at most {} {}, got {}", most, what, value);
}

}  // namespace microtile::sim::simt
