// The barriers in shared memory, and the signals of channels.
#include <fmt/ranges.h>

#include <algorithm>

#include "targets/cuda/codegen/barriers.hpp"
#include "targets/cuda/codegen/emitter.hpp"

namespace microtile::cuda {
namespace {

using namespace ir;

constexpr int kBarrierBytes = 8;

/// Each channel has its full barriers, then its empty ones; those of mailboxes come last.
int first_barrier(const Kernel& kernel, std::size_t channel) {
  int index = 0;
  for (std::size_t before = 0; before < channel; ++before)
    index += 2 * kernel.rings[kernel.channels[before].ring].stages;
  return index;
}

std::string barrier(Emitter& emitter, const Expr& index) {
  return "shared_start + " + emitter.out.text(index * kBarrierBytes + emitter.kernel.barrier_offset);
}

std::string full_barrier(Emitter& emitter, std::size_t channel, const Expr& slot) {
  return barrier(emitter, slot + first_barrier(emitter.kernel, channel));
}

std::string empty_barrier(Emitter& emitter, std::size_t channel, const Expr& slot) {
  return full_barrier(emitter, channel,
                      slot + emitter.kernel.rings[emitter.kernel.channels[channel].ring].stages);
}

/// A staging thread arrives once for its stores and once for its asynchronous copies.
int commits(const Emitter& emitter, const Channel& channel) {
  int count = 0;
  for (const Role role : channel.writers) count += role == Role::load ? 1 : 2 * emitter.threads_of(role);
  return count;
}

/// Every reading thread of this block arrives, and every reading warp of the others.
int releases(const Emitter& emitter, const Channel& channel) {
  int threads = 0;
  for (const Role role : channel.readers) threads += emitter.threads_of(role);
  return threads + (channel.spans_splits ? (emitter.kernel.splits - 1) * threads / kWarpSize : 0);
}

std::vector<Buffer> written_by(const Kernel& kernel, const Channel& channel, Role role) {
  std::vector<Buffer> tiles;
  for (const Stmt& stmt : kernel.body) {
    if (stmt.as<RoleBody>()->role == role) tiles = accesses(stmt).writes;
  }
  std::erase_if(tiles, [&](const Buffer& tile) { return !contains(channel.tiles, tile); });
  return tiles;
}

/// Who shows the tensor cores what threads have written into a channel, if anyone has to. Asynchronous copies
/// land after their writer's own fence, so with any of those it is the reader.
std::optional<Role> fencer(const Emitter& emitter, const Channel& channel) {
  std::optional<Role> role;
  for (const Buffer& tile : written_by(emitter.kernel, channel, Role::stage)) {
    if (!contains(emitter.mma_operands, tile)) continue;
    if (contains(emitter.copied_async, tile)) return Role::compute;
    role = Role::stage;
  }
  return role;
}

/// The fragments that a block fills from a channel's tiles, and that no wgmma has taken by the time it
/// releases them or ends.
std::vector<Buffer> still_loading(const Kernel& kernel, const Channel& channel, const Block& block) {
  std::vector<Buffer> fragments;
  for (const Stmt& stmt : block) {
    const auto* signal = stmt.as<Signal>();
    if (signal != nullptr && signal->kind == Signal::Kind::release &&
        &kernel.channels[signal->channel] == &channel) {
      break;
    }
    const std::vector<Buffer> reads = own_accesses(stmt).reads;
    const auto is_read = [&](const Buffer& tile) { return contains(reads, tile); };
    if (const auto* map = stmt.as<Map>()) {
      if (map->dst->space == Space::fragment &&
          std::any_of(channel.tiles.begin(), channel.tiles.end(), is_read))
        fragments.push_back(map->dst);
    } else if (const auto* copy = stmt.as<Copy>()) {
      std::replace_if(fragments.begin(), fragments.end(), is_read, copy->dst.buffer);
    } else if (stmt.as<Mma>() != nullptr) {
      std::erase_if(fragments, is_read);
    } else if (const Block* body = body_of(stmt)) {
      const std::vector<Buffer> nested = still_loading(kernel, channel, *body);
      fragments.insert(fragments.end(), nested.begin(), nested.end());
    }
  }
  return fragments;
}

/// A release does not wait for the loads before it, and only a proxy fence keeps TMA from overwriting what
/// they have yet to read. None is needed where a store or a finished wgmma has used their values by then.
/// ptxas moves a release above a warp's matrix instructions, so those do not count.
bool fences_reads(const Emitter& emitter, const Channel& channel) {
  if (!contains(channel.writers, Role::load)) return false;
  if (emitter.architecture.multiplies_by_warps()) return true;
  return emitter.role == Role::compute &&
         !still_loading(emitter.kernel, channel, emitter.kernel.body).empty();
}

void emit_commit(Emitter& emitter, const Channel& channel, const std::string& full) {
  if (emitter.role == Role::load)
    return emitter.out.line("mt::arrive_expecting({}, {});", full,
                            emitter.out.text(loaded_bytes(emitter, channel)));
  emitter.out.line("mt::arrive_after_copies({});", full);
  if (fencer(emitter, channel) == Role::stage) emitter.out.line("mt::fence_async();");
  emitter.out.line("mt::arrive({}, true);", full);
}

/// Clusters start at different times. If the early ones asked for their whole rings at once, the first stage
/// of a late one would queue behind them all. So until its ring has filled, a split keeps two stages under
/// way. Bytes are used up too fast for that.
void emit_gentle_start(Emitter& emitter, std::size_t index) {
  const Channel& channel = emitter.kernel.channels[index];
  const int stages = emitter.kernel.rings[channel.ring].stages;
  if (emitter.kernel.splits == 1 || stages <= 2 || !streams_narrow_weights(emitter, channel)) return;
  Source& out = emitter.out;
  const Expr& slot = emitter.slots[channel.ring];
  out.line("if ({}) mt::wait({}, 0);",
           out.text(emitter.wrapped[channel.ring] == 0 && slot > 0 && slot < stages - 1),
           full_barrier(emitter, index, slot - 1));
}

}  // namespace

bool has_multicast(const Kernel& kernel) {
  return std::any_of(kernel.channels.begin(), kernel.channels.end(),
                     [](const Channel& channel) { return channel.spans_splits; });
}

std::string barrier_after_channels(Emitter& emitter, int index) {
  return barrier(emitter, first_barrier(emitter.kernel, emitter.kernel.channels.size()) + index);
}

std::string describe_barrier(const Kernel& kernel, std::int64_t offset) {
  if (offset < kernel.barrier_offset || offset >= kernel.shared_bytes)
    return fmt::format("the barrier at byte {}", offset);
  std::int64_t index = (offset - kernel.barrier_offset) / kBarrierBytes;
  for (const Channel& channel : kernel.channels) {
    const int stages = kernel.rings[channel.ring].stages;
    if (index < 2 * stages) {
      std::vector<std::string_view> names;
      names.reserve(channel.tiles.size());
      for (const Buffer& tile : channel.tiles) names.push_back(tile->name);
      return fmt::format("the {} barrier of stage {} of {}", index < stages ? "full" : "empty",
                         index % stages, fmt::join(names, " and "));
    }
    index -= 2 * stages;
  }
  return "the barrier of a sum over splits";
}

std::string full_barrier(Emitter& emitter, const Buffer& tile) {
  const auto channel = channel_of(emitter.kernel, tile) - emitter.kernel.channels.data();
  return full_barrier(emitter, channel, emitter.slot_of(tile));
}

void emit_advance(Emitter& emitter, int ring) {
  emitter.out.line("if (++{0} == {1}) {0} = 0, {2} ^= 1, {3} = 1;", emitter.out.text(emitter.slots[ring]),
                   emitter.kernel.rings[ring].stages, emitter.out.text(emitter.phases[ring]),
                   emitter.out.text(emitter.wrapped[ring]));
}

void emit_last_lap(Emitter& emitter) {
  const Kernel& kernel = emitter.kernel;
  for (std::size_t channel = 0; channel < kernel.channels.size(); ++channel) {
    if (!kernel.channels[channel].spans_splits) continue;
    const int ring = kernel.channels[channel].ring;
    const Expr slot = emitter.out.verbatim("n");
    // Slots before the cursor were last filled in this lap, the others in the one before.
    const Expr phase = emitter.phases[ring] ^ (slot >= emitter.slots[ring]);
    emitter.out.line("ROLLED for (int n = 0; n < {}; ++n) mt::wait({}, {});", kernel.rings[ring].stages,
                     empty_barrier(emitter, channel, slot), emitter.out.text(phase));
  }
}

void emit_barrier_setup(Emitter& emitter) {
  Source& out = emitter.out;
  const Kernel& kernel = emitter.kernel;
  std::vector<SumSplits> sums;
  walk(kernel.body, [&](const Stmt& stmt) {
    if (const auto* sum = stmt.as<SumSplits>()) sums.push_back(*sum);
  });
  if (kernel.channels.empty() && sums.empty()) return;
  // A thread initialises barriers one after another, so each warp takes some.
  out.open("if (mt::elect())");
  if (const int count = first_barrier(kernel, kernel.channels.size()); count > 0) {
    const Expr number = out.verbatim("n");
    Expr arrivals;
    const auto add_run = [&](int end, int expected) {
      arrivals = arrivals.defined() ? if_then_else(number < end, expected, arrivals) : expected;
    };
    for (std::size_t index = kernel.channels.size(); index-- > 0;) {
      const Channel& channel = kernel.channels[index];
      add_run(first_barrier(kernel, index + 1), releases(emitter, channel));
      add_run(first_barrier(kernel, index) + kernel.rings[channel.ring].stages, commits(emitter, channel));
    }
    const int warps = emitter.report.threads / kWarpSize;
    out.unroll("round", static_cast<int>(round_up(count, warps)), warps, [&](const Expr& first) {
      out.line("if (const int n = {}; n < {}) mt::barrier_init({}, {});",
               out.text(out.verbatim("warp") + first), count, barrier(emitter, number), out.text(arrivals));
    });
  }
  for (int index = 0; index < std::ssize(sums); ++index) emit_mailbox_setup(emitter, sums[index], index);
  // The copy engine and other blocks see a barrier only after this fence.
  if (emitter.has_role(Role::load) || !sums.empty()) out.line("mt::publish_barriers();");
  out.close();
  emit_missing_rows(emitter);
  // Where the cluster's barrier comes before the first use of any other, it serves for the block's.
  if (!kernel.channels.empty() && !has_multicast(kernel)) out.line("__syncthreads();");
  if (!sums.empty() || has_multicast(kernel)) out.line("mt::cluster_arrive();");
  if (!sums.empty() && !has_multicast(kernel)) out.line("bool cluster_has_met = false;");
  if (has_multicast(kernel)) out.line("mt::cluster_wait();");
}

void emit_signal(Emitter& emitter, const Signal& signal) {
  Source& out = emitter.out;
  const Channel& channel = emitter.kernel.channels[signal.channel];
  const Expr& slot = emitter.slots[channel.ring];
  const Expr& phase = emitter.phases[channel.ring];
  switch (signal.kind) {
    case Signal::Kind::acquire:
      // A new barrier counts as having finished phase one, so the first lap falls through.
      return out.line("mt::wait({}, {});", empty_barrier(emitter, signal.channel, slot), out.text(phase ^ 1));
    case Signal::Kind::commit:
      emit_commit(emitter, channel, full_barrier(emitter, signal.channel, slot));
      if (emitter.role == Role::load) emit_gentle_start(emitter, signal.channel);
      return;
    case Signal::Kind::wait:
      out.line("mt::wait({}, {});", full_barrier(emitter, signal.channel, slot), out.text(phase));
      if (emitter.role == Role::compute && fencer(emitter, channel) == Role::compute)
        out.line("mt::fence_async();");
      return;
    case Signal::Kind::release:
    case Signal::Kind::release_previous: {
      const Expr previous = if_then_else(slot == 0, emitter.kernel.rings[channel.ring].stages, slot) - 1;
      const std::string empty =
          empty_barrier(emitter, signal.channel, signal.kind == Signal::Kind::release ? slot : previous);
      const std::string condition = signal.condition.defined() ? out.text(signal.condition) : "true";
      if (fences_reads(emitter, channel)) out.line("mt::fence_async();");
      out.line("mt::arrive({}, {});", empty, condition);
      if (channel.spans_splits) {
        out.line("mt::arrive_in_other_blocks<{}>({}, {}, {});", emitter.kernel.splits, empty,
                 out.text(emitter.kernel.split_index), condition);
      }
      return;
    }
  }
}

}  // namespace microtile::cuda
