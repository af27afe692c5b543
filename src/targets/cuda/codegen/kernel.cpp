// The frame of a kernel: its parameters, its set-up, a branch for each role, and control flow.
#include <fmt/ranges.h>

#include "targets/cuda/codegen/emitter.hpp"
#include "targets/simt/frame.hpp"

namespace microtile::cuda {
namespace {

using namespace ir;

// Each needs those before it.
constexpr std::string_view kDeviceHeaders =
#include "types.cuh.inc"

#include "instructions.cuh.inc"

#include "hopper_instructions.cuh.inc"

#include "numbers.cuh.inc"

#include "widening.cuh.inc"

#include "memory.cuh.inc"

#include "hopper.cuh.inc"
    ;

constexpr std::string_view kWarpHeaders =
#include "warp_instructions.cuh.inc"

#include "containers.cuh.inc"
    ;
constexpr std::string_view kScaledMma =
#include "scaled_mma.cuh.inc"
    ;
constexpr std::string_view kScaledMmaStandIn =
#include "scaled_mma_stand_in.cuh.inc"
    ;

std::string device_headers(const Architecture& architecture) {
  if (!architecture.multiplies_by_warps()) return std::string(kDeviceHeaders);
  return fmt::format("{}{}{}", kDeviceHeaders, kWarpHeaders,
                     architecture.models_scaled_mma ? kScaledMmaStandIn : kScaledMma);
}

constexpr int kRegistersPerCore = 65536;

void emit_block(Emitter& emitter, std::span<const Stmt> block) {
  Source& out = emitter.out;
  for (const Stmt& stmt : block) {
    emitter.where = stmt.where;
    const auto emit_body = [&](const Block& body) {
      emit_block(emitter, body);
      if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->ring)
        emit_advance(emitter, *loop->ring);
    };
    std::visit(Overloaded{[&](const Copy& copy) {
                            copy.dst.buffer->space == Space::fragment ? emit_widening(emitter, copy)
                                                                      : emit_tma(emitter, copy);
                          },
                          [&](const Map& map) {
                            if (!emit_operand_load(emitter, map) && !emit_ring_read(emitter, map))
                              emit_map(emitter, map);
                          },
                          [&](const Mma& mma) {
                            mma.instruction->takes_only_registers() ? emit_warp_mma(emitter, mma)
                                                                    : emit_mma(emitter, mma);
                          },
                          [&](const MmaWait& wait) { emit_mma_wait(emitter, wait); },
                          [&](const SumSplits& sum) { emit_sum_splits(emitter, sum); },
                          [&](const Signal& signal) { emit_signal(emitter, signal); },
                          [&](const Barrier& barrier) {
                            if (barrier.pending_stores)
                              out.line("if (thread == 0) mt::wait_for_stores<{}>();",
                                       *barrier.pending_stores);
                            if (barrier.fences) out.line("mt::fence_async();");
                            out.line("mt::synchronize<{}>();", emitter.num_threads);
                          },
                          [&](const auto&) { simt::emit_statement(emitter, stmt, emit_body); }},
               stmt.node);
  }
}

/// Computes once the values with which every role begins, if they read an array: all would wait there for the
/// previous kernel anyway. Returns how many statements that covers.
std::size_t emit_common_lets(Emitter& emitter) {
  const auto& roles = emitter.kernel.body;
  Block common = *body_of(roles.front());
  for (const Stmt& role : roles) {
    const auto is_same_let = [](const Stmt& a, const Stmt& b) {
      return a.as<Let>() != nullptr && b.as<Let>() != nullptr &&
             same(a.as<Let>()->variable, b.as<Let>()->variable);
    };
    const Block& body = *body_of(role);
    common.erase(std::mismatch(common.begin(), common.end(), body.begin(), body.end(), is_same_let).first,
                 common.end());
  }
  const std::vector<Buffer> read = accesses(common).reads;
  if (read.empty()) return 0;
  emitter.out.line("mt::wait_for_previous_kernel();");
  for (const Buffer& array : read) emitter.out.line("mt::pin({});", emitter.out.name(array));
  emit_block(emitter, common);
  return common.size();
}

void emit_role(Emitter& emitter, Role role, int first_thread, std::size_t common_lets = 0) {
  Source& out = emitter.out;
  emitter.role = role;
  emitter.num_threads = emitter.threads_of(role);
  emitter.thread = out.verbatim("thread");
  if (role != Role::load) {
    out.line("const int thread = {};", out.text(out.verbatim("threadIdx.x") - first_thread));
    out.line("__builtin_assume(thread >= 0 && thread < {});", emitter.num_threads);
  }
  for (std::size_t ring = 0; ring < emitter.slots.size(); ++ring) {
    out.line("int {} = 0, {} = 0, {} = 0;", out.text(emitter.slots[ring]), out.text(emitter.phases[ring]),
             out.text(emitter.wrapped[ring]));
  }
  if (role == Role::compute) simt::declare_fragments(emitter);
  const auto& roles = emitter.kernel.body;
  const Block& body = *body_of(*std::find_if(
      roles.begin(), roles.end(), [&](const Stmt& top) { return top.as<RoleBody>()->role == role; }));
  declare_ring_reads(emitter, body);
  // What needs no array overlaps the previous kernel.
  const auto first_access = std::find_if(body.begin() + common_lets, body.end(), [&](const Stmt& stmt) {
    const Accesses touched = accesses(stmt);
    const auto& arrays = emitter.kernel.arrays;
    return std::any_of(arrays.begin(), arrays.end(),
                       [&](const Buffer& array) { return touched.touches(array); });
  });
  emit_block(emitter, {body.begin() + common_lets, first_access});
  // The next kernel counts on this one to end after the previous one, so the compute role always waits.
  if (first_access != body.end() || role == Role::compute) out.line("mt::wait_for_previous_kernel();");
  const Accesses touched = accesses(body);
  for (const Buffer& array : emitter.kernel.arrays) {
    if (touched.touches(array)) out.line("mt::pin({});", out.name(array));
  }
  emit_block(emitter, {first_access, body.end()});
  if (role == Role::load) emit_last_lap(emitter);
  if (role == Role::compute && emitter.has_bulk_stores)
    out.line("if (thread == 0) mt::wait_for_stores<0>();");
  if (role == Role::stage && !emitter.copied_async.empty()) out.line("mt::wait_for_copies();");
}

/// What the load and stage roles must keep to avoid spills. Stage warps keep more where there is more.
int least_helper_registers(const Emitter& emitter) {
  if (emitter.converts_tiles && emitter.kernel.threads > 2 * kWarpgroupSize) return 64;
  bool reads_arrays = emitter.has_role(Role::stage);
  for (const Stmt& top : *body_of(emitter.kernel.body.front())) {
    // An outermost condition is settled before anything else is held.
    walk(top.as<If>() != nullptr ? *body_of(top) : Block{top}, [&](const Stmt& stmt) {
      for (const Expr& expr : expressions_of(stmt)) reads_arrays |= count_loads(expr) > 0;
    });
  }
  return reads_arrays ? 40 : 24;
}

void emit_roles(Emitter& emitter) {
  Source& out = emitter.out;
  const int computing = emitter.kernel.threads;
  if (emitter.report.threads == computing) return emit_role(emitter, Role::compute, 0);

  // Registers are granted in eights, and equally at launch.
  const int granted = kRegistersPerCore / emitter.report.threads / 8 * 8;
  const int helping = emitter.helper_threads;
  const int wanted = emitter.wanted_registers();
  const int spare = emitter.has_role(Role::stage) ? granted - (wanted - granted) * computing / helping : 0;
  const int kept = std::max(spare / 8 * 8, least_helper_registers(emitter));
  const bool moves_registers = computing + helping > 2 * kWarpgroupSize && wanted > granted;
  const std::size_t common_lets = emit_common_lets(emitter);
  out.open(fmt::format("if (warp >= {})", computing / kWarpSize));
  if (moves_registers) out.line("mt::give_up_registers<{}>();", kept);
  if (emitter.has_role(Role::load)) {
    out.open(fmt::format("if (warp == {} && mt::elect())", computing / kWarpSize));
    emit_role(emitter, Role::load, computing, common_lets);
    out.close();
  }
  if (emitter.has_role(Role::stage)) {
    const int first_thread = computing + emitter.threads_of(Role::load);
    out.open(fmt::format("if (warp >= {})", first_thread / kWarpSize));
    emit_role(emitter, Role::stage, first_thread, common_lets);
    out.close();
  }
  out.reopen("else");
  if (moves_registers)
    out.line("mt::take_registers<{}>();", (granted + (granted - kept) * helping / computing) / 8 * 8);
  emit_role(emitter, Role::compute, 0, common_lets);
  out.close();
}

void emit_signature(Emitter& emitter, const std::string& entry) {
  Source& out = emitter.out;
  // Moving registers between roles needs a known allowance. Other kernels are better off with many small
  // blocks.
  out.line(R"(extern "C" __global__ void __launch_bounds__({}{}) {}()", emitter.report.threads,
           emitter.kernel.rings.empty() ? "" : ", 1", entry);
  simt::emit_array_parameters(emitter);
  std::string rest = "int " + out.text(emitter.kernel.num_cores);
  for (const std::string& map : emitter.tensor_map_names)
    rest += ", const __grid_constant__ mt::TensorMap " + map;
  out.open("    " + rest + ")");
}

void emit_prologue(Emitter& emitter) {
  Source& out = emitter.out;
  out.line("extern __shared__ __align__(1024) mt::u8 shared[];");
  out.line("const mt::u32 shared_start = mt::shared_address(shared);");
  out.line("const int warp = mt::uniform(threadIdx.x / {});", kWarpSize);
  if (!emitter.mma_operands.empty() && !emitter.architecture.multiplies_by_warps()) {
    // In a cluster, the upper bits of a shared address hold the block's rank.
    // Four warpgroups with many sums are short of issue slots, so ptxas must not compute this again in their
    // loop.
    const bool is_crowded = emitter.kernel.threads == 4 * kWarpgroupSize &&
                            emitter.wanted_registers() > kRegistersPerCore / emitter.report.threads;
    out.line("const mt::u32 descriptor_start = {}((shared_start & 0x3FFFF) / 16);",
             is_crowded ? "mt::uniform" : "");
    out.line("const int group = warp / {};", kWarpgroupSize / kWarpSize);
  }
  simt::emit_block_indices(emitter, out.verbatim("int(blockIdx.x)"));
  out.line("mt::let_next_kernel_start();");
  for (const std::string& map : emitter.tensor_map_names) {
    out.line("if (threadIdx.x == {}) mt::prefetch({});", emitter.report.threads - kWarpSize, map);
  }
  emit_first_prefetches(emitter);
  emit_barrier_setup(emitter);
}

}  // namespace

std::string emit_kernel(Emitter& emitter, const std::string& entry) {
  emitter.report.threads = emitter.kernel.threads + emitter.helper_threads;
  emit_signature(emitter, entry);
  emit_prologue(emitter);
  emit_roles(emitter);
  emitter.out.close();

  std::string helpers;
  for (const auto& helper : emitter.helpers) helpers += helper.second;
  return fmt::format("{}\nnamespace mt {{\n{}}}  // namespace mt\n\n{}", device_headers(emitter.architecture),
                     helpers, emitter.out.str());
}

}  // namespace microtile::cuda
