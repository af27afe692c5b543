// The state that the parts of the code generator share, and what each part emits.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/instruction.hpp"
#include "targets/cuda/module.hpp"
#include "targets/simt/emitter.hpp"

namespace microtile::cuda {

constexpr int kWarpSize = 32;
constexpr int kWarpgroupSize = 128;
constexpr int kTmaAlignment = 16;

using simt::c_type;
using simt::is_packed;
using simt::Source;

struct Emitter : simt::Emitter {
  Emitter(const ir::Kernel& lowered, const Architecture& architecture);

  const Architecture& architecture;
  /// The tiles that one of its matrix instructions reads.
  std::vector<ir::Buffer> mma_operands;
  bool has_bulk_stores = false;
  /// The threads of the load and stage roles: whole warpgroups, after those that compute.
  int helper_threads = 0;
  /// Whether the stage role makes tiles from other tiles, which takes registers.
  bool converts_tiles = false;
  /// The phase of each ring, and whether it has finished its first lap.
  std::vector<ir::Expr> phases;
  std::vector<ir::Expr> wrapped;
  std::vector<TensorMapSpec> tensor_maps;
  std::vector<std::string> tensor_map_names;
  /// Functions to define before the kernel, by name.
  std::map<std::string, std::string> helpers;
  /// The variables that hold where a thread starts to read a ring, by their values' text.
  std::map<std::string, std::string> ring_starts;
  int mailboxes = 0;

  int threads_of(ir::Role of) const;
  bool has_role(ir::Role of) const;
  /// What a computing thread should have to avoid spills.
  int wanted_registers() const;
};

/// The whole translation unit.
std::string emit_kernel(Emitter& emitter, const std::string& entry);

/// What each computing thread can have once the warpgroup that loads has given up its registers.
int registers_beside_loader(int threads);
/// How many warpgroups take turns along the K of an instruction's register operand.
int depth_groups(const ir::RegisterLayout& operand);
/// Decodes a scaled tile into the register operand of a matrix instruction.
void emit_widening(Emitter& emitter, const ir::Copy& copy);
/// Emits a map that only loads an operand of a warp's instruction, if there is a better way than any map's.
bool emit_operand_load(Emitter& emitter, const ir::Map& map);
/// As that, for packed numbers in a ring. The role that has such maps first declares what they need.
bool emit_ring_read(Emitter& emitter, const ir::Map& map);
void declare_ring_reads(Emitter& emitter, const ir::Block& body);
void emit_warp_mma(Emitter& emitter, const ir::Mma& mma);
void emit_mma(Emitter& emitter, const ir::Mma& mma);
void emit_mma_wait(Emitter& emitter, const ir::MmaWait& wait);

bool fits_tma(const ir::Copy& copy);
/// Why an array keeps the copy engine from making a copy that it could otherwise make; else empty.
std::string tma_obstacle(const ir::Copy& copy);
TensorMapSpec tensor_map_of(const Emitter& emitter, const ir::Copy& copy);
/// How many bytes the load role delivers to one slot of a channel.
ir::Expr loaded_bytes(const Emitter& emitter, const ir::Channel& channel);
/// Whether it brings codes of under 8 bits that meet only a few rows.
bool streams_narrow_weights(const Emitter& emitter, const ir::Channel& channel);
/// Zeroes the rows of the rings that trimmed boxes never reach.
void emit_missing_rows(Emitter& emitter);
void emit_tma(Emitter& emitter, const ir::Copy& copy);
/// Asks L2 for the packed operands of the load role's first iteration, as far as it is known where they lie
/// without reading an array. That is safe while the previous kernel runs, even if it is writing them.
void emit_first_prefetches(Emitter& emitter);
/// The barrier that a copy into the current slot of a channel's tile completes on.
std::string full_barrier(Emitter& emitter, const ir::Buffer& tile);
void emit_barrier_setup(Emitter& emitter);
/// Moves a ring on to its next slot.
void emit_advance(Emitter& emitter, int ring);
/// Keeps the block alive until other splits have stopped signalling its barriers.
void emit_last_lap(Emitter& emitter);
void emit_signal(Emitter& emitter, const ir::Signal& signal);
bool has_multicast(const ir::Kernel& kernel);
std::string barrier_after_channels(Emitter& emitter, int index);

/// Initialises the barriers of the kernel's sum number `index`, in a thread that each warp has elected.
void emit_mailbox_setup(Emitter& emitter, const ir::SumSplits& sum, int index);
void emit_sum_splits(Emitter& emitter, const ir::SumSplits& sum);

}  // namespace microtile::cuda
