// The frame of a kernel, and its waits.
#include <algorithm>

#include "targets/hip/codegen/emitter.hpp"
#include "targets/simt/frame.hpp"

namespace microtile::hip {
namespace {

using namespace ir;

// Each needs those before it.
constexpr std::string_view kDeviceHeaders =
#include "types.cuh.inc"

#include "gfx950_instructions.cuh.inc"

#include "gfx950_math.cuh.inc"

#include "numbers.cuh.inc"

#include "memory.cuh.inc"
    ;

constexpr int kLargestCount = 63;

/// The fewest loads that any wave issues for one slot of a channel. Waits rely on no others: the compiler may
/// move or merge the threads' own.
int loads_per_slot(const Kernel& kernel, const Channel& channel) {
  std::vector<Buffer> counted;
  int loads = 0;
  walk(kernel.body, [&](const Stmt& stmt) {
    const auto* copy = stmt.as<Copy>();
    if (copy == nullptr || !contains(channel.tiles, copy->dst.buffer) || contains(counted, copy->dst.buffer))
      return;
    counted.push_back(copy->dst.buffer);
    loads += count_direct_loads(*copy, kernel.threads);
  });
  return loads;
}

void emit_signal(Emitter& emitter, const Signal& signal) {
  Source& out = emitter.out;
  const Channel& channel = emitter.kernel.channels[signal.channel];
  if (signal.kind == Signal::Kind::commit) {
    return out.line("if (++{0} == {1}) {0} = 0;", out.text(emitter.slots[channel.ring]),
                    emitter.kernel.rings[channel.ring].stages);
  }
  out.line("mt::wait_for_loads<{}>();",
           std::min(signal.pending * loads_per_slot(emitter.kernel, channel), kLargestCount));
}

void emit_block(Emitter& emitter, const Block& block) {
  for (const Stmt& stmt : block) {
    emitter.where = stmt.where;
    const auto emit_as_usual = [&] {
      simt::emit_statement(emitter, stmt, [&](const Block& body) { emit_block(emitter, body); });
    };
    std::visit(
        Overloaded{[&](const Copy& copy) { emit_direct_load(emitter, copy); },
                   [&](const Map& map) {
                     loads_scale_words(emitter.kernel, map) ? emit_scale_words(emitter, map)
                                                            : emit_as_usual();
                   },
                   [&](const Mma& mma) { emit_mma(emitter, mma); },
                   [&](const Signal& signal) { emit_signal(emitter, signal); },
                   [&](const Barrier&) { emitter.out.line("mt::synchronize<{}>();", emitter.num_threads); },
                   [&](const auto&) { emit_as_usual(); }},
        stmt.node);
  }
}

}  // namespace

std::string emit_kernel(Emitter& emitter, const std::string& entry) {
  Source& out = emitter.out;
  const Kernel& kernel = emitter.kernel;
  emitter.report.threads = emitter.num_threads = kernel.threads;
  emitter.thread = out.verbatim("thread", DType::int32, 1, {0, kernel.threads - 1.0});
  out.line("KERNEL({}) {}(", kernel.threads, entry);
  simt::emit_array_parameters(emitter);
  out.open(fmt::format("    int {})", out.text(kernel.num_cores)));
  if (kernel.shared_bytes > 0) out.line("SHARED_MEMORY({});", kernel.shared_bytes);
  out.line("const int thread = mt::thread_index();");
  if (!kernel.rings.empty()) out.line("const int warp = mt::uniform(thread / {});", kWaveSize);
  simt::emit_block_indices(emitter, out.verbatim("mt::block_index()"));
  for (const Expr& slot : emitter.slots) out.line("int {} = 0;", out.text(slot));
  simt::declare_fragments(emitter);
  emit_block(emitter, *body_of(kernel.body.front()));
  out.close();
  return fmt::format("{}\n{}", kDeviceHeaders, out.str());
}

}  // namespace microtile::hip
