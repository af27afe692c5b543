#include "ir/verifier.hpp"
#include "passes/passes.hpp"
#include "targets/hip/codegen/emitter.hpp"

namespace microtile::hip {
namespace {

using namespace ir;

constexpr int kSharedCapacity = 160 * 1024;

void add_load_notes(Kernel& kernel) {
  walk(kernel.body, [&](const Stmt& outer) {
    const auto* loop = outer.as<For>();
    if (loop == nullptr || !loop->stages) return;
    for (const Stmt& stmt : loop->body) {
      const auto* copy = stmt.as<Copy>();
      if (const std::string obstacle = copy != nullptr ? direct_load_obstacle(*copy) : ""; !obstacle.empty())
        kernel.notes.push_back(fmt::format("{} is copied through registers and not directly to LDS: {}",
                                           copy->src.buffer->name, obstacle));
    }
  });
}

Kernel choose_lds_layouts(Kernel kernel) {
  for (const Buffer& tile : tiles_of(kernel)) {
    if (tile->space == Space::shared) kernel.shared_layouts[tile.get()] = lds_layout(tile);
  }
  // The copies that are left are direct loads.
  walk(kernel.body, [&](const Stmt& stmt) {
    if (const auto* copy = stmt.as<Copy>())
      kernel.shared_layouts.at(copy->dst.buffer.get()).order = copy->src.buffer->signature.layout;
  });
  return kernel;
}

}  // namespace

Module generate_gfx950(Kernel kernel, const PassObserver& observer) {
  const auto run = [&](std::string_view name, auto pass, const auto&... options) {
    kernel = pass(std::move(kernel), options...);
    verify(kernel);
    if (observer) observer(name, kernel);
  };
  run("serialize_splits", passes::serialize_splits);
  run("select_instructions", passes::select_instructions, gfx950_matrix_unit());
  // No band_blocks: blocks are dealt in turn to eight dies with an L2 each, so that a band of eight rows
  // would leave each die a single row of tiles, which share only one operand.
  run("fill_missing_layers", passes::fill_missing_layers);
  run("split_scaled_copies", passes::split_scaled_copies);
  run("stream_tiles", passes::stream_tiles, fits_direct_load);
  add_load_notes(kernel);
  run("expand_copies", passes::expand_copies, fits_direct_load);
  run("infer_layouts", passes::infer_layouts);
  run("stage_vectors", passes::stage_vectors);
  run("exchange_fragments", passes::exchange_fragments, kWaveSize);
  run("guard_indices", passes::guard_indices);
  run("choose_lds_layouts", choose_lds_layouts);
  run("allocate_shared", passes::allocate_shared, kSharedCapacity);
  run("pipeline_loops", passes::pipeline_loops);
  run("insert_barriers", passes::insert_barriers);

  Emitter emitter(kernel, kWaveSize);
  emitter.shuffle_xor = "mt::shuffle_xor({}, {})";
  std::string entry = emitter.out.fresh_name("microtile_" + kernel.name);
  std::string source = emit_kernel(emitter, entry);
  KernelReport report = std::move(emitter.report);
  report.name = kernel.name;
  report.notes = kernel.notes;
  report.shared_bytes = kernel.shared_bytes;
  for (const Ring& ring : kernel.rings) report.stages = std::max(report.stages, ring.stages);
  return {std::move(entry),        std::move(source), emitter.out.str(),
          emitter.out.locations(), std::move(kernel), std::move(report)};
}

}  // namespace microtile::hip
