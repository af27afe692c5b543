#include "ir/verifier.hpp"
#include "passes/passes.hpp"
#include "targets/cuda/codegen/emitter.hpp"

namespace microtile::cuda {
namespace {

void add_tma_notes(ir::Kernel& kernel) {
  for (const ir::Stmt& top : kernel.body) {
    if (top.as<ir::RoleBody>()->role != ir::Role::stage) continue;
    ir::walk(*ir::body_of(top), [&](const ir::Stmt& stmt) {
      const auto* copy = stmt.as<ir::Copy>();
      if (const std::string obstacle = copy != nullptr ? tma_obstacle(*copy) : ""; !obstacle.empty()) {
        kernel.notes.push_back(
            fmt::format("{} is copied by threads and not by TMA: {}", copy->src.buffer->name, obstacle));
      }
    });
  }
}

}  // namespace

Module generate(const Architecture& architecture, ir::Kernel kernel, const PassObserver& observer) {
  const auto run = [&](std::string_view name, auto pass, const auto&... options) {
    kernel = pass(std::move(kernel), options...);
    ir::verify(kernel);
    if (observer) observer(name, kernel);
  };
  run("select_instructions", passes::select_instructions, architecture.matrix_unit());
  if (!architecture.multiplies_by_warps()) run("postpone_sums", passes::postpone_sums);
  run("band_blocks", passes::band_blocks);
  run("fill_missing_layers", passes::fill_missing_layers);
  run("split_scaled_copies", passes::split_scaled_copies);
  if (!architecture.multiplies_by_warps()) run("widen_loads", passes::widen_loads, fits_tma, kTmaAlignment);
  run("split_roles", passes::split_roles, fits_tma);
  add_tma_notes(kernel);
  if (architecture.multicasts) run("multicast_loads", passes::multicast_loads);
  run("expand_copies", passes::expand_copies, fits_tma);
  run("infer_layouts", passes::infer_layouts);
  run("gather_sums", passes::gather_sums);
  run("stage_vectors", passes::stage_vectors);
  run("exchange_fragments", passes::exchange_fragments, kWarpSize);
  run("tabulate_products", passes::tabulate_products);
  run("guard_indices", passes::guard_indices);
  run("allocate_shared", passes::allocate_shared, architecture.shared_bytes);
  if (!architecture.multiplies_by_warps()) run("insert_mma_waits", passes::insert_mma_waits);
  run("insert_barriers", passes::insert_barriers);

  Emitter emitter(kernel, architecture);
  std::string entry = emitter.out.fresh_name("microtile_" + kernel.name);
  std::string source = emit_kernel(emitter, entry);
  KernelReport report = std::move(emitter.report);
  report.name = kernel.name;
  report.notes = kernel.notes;
  report.shared_bytes = kernel.shared_bytes;
  for (const ir::Ring& ring : kernel.rings) report.stages = std::max(report.stages, ring.stages);
  return {{std::move(entry), std::move(source), emitter.out.str(), emitter.out.locations(), std::move(kernel),
           std::move(report)},
          std::move(emitter.tensor_maps),
          &architecture};
}

}  // namespace microtile::cuda
