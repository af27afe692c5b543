// The part of a code generator that every GPU shares: the statements that threads carry out themselves.
#pragma once

#include <string>
#include <vector>

#include "microtile/report.hpp"
#include "targets/simt/source.hpp"

namespace microtile::simt {

struct Emitter {
  Emitter(const ir::Kernel& lowered, int warp_size);
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;

  const ir::Kernel& kernel;
  /// How many threads can exchange values directly.
  int warp_size;
  /// Spells the exchange of a value with the lane whose index differs in some bits.
  std::string_view shuffle_xor = "__shfl_xor_sync(~0u, {}, {})";
  /// Whether the device has `mt::pair_of` and `mt::look_up`.
  bool permutes_bytes = false;
  /// The statement being emitted.
  ir::Location where;
  Source out;
  /// The arrays and tiles that the kernel writes.
  std::vector<ir::Buffer> written;
  /// The slot of each ring.
  std::vector<ir::Expr> slots;
  KernelReport report;

  // The role being emitted.
  ir::Role role = ir::Role::compute;
  ir::Expr thread;
  int num_threads = 0;
  /// The tiles that the stage role, which is emitted before the compute role, fills asynchronously.
  std::vector<ir::Buffer> copied_async;

  /// Which copy of a shared tile is in use.
  ir::Expr slot_of(const ir::Buffer& tile) const;
  const ir::SharedLayout& shared_layout(const ir::Buffer& tile) const {
    return kernel.shared_layouts.at(tile.get());
  }
  const ir::RegisterLayout& register_layout(const ir::Buffer& fragment) const;
  /// Adds a line to the report, once.
  void describe(std::string instruction);
};

/// Fragments of words are C arrays; narrower ones are packed.
bool is_packed(const ir::Buffer& fragment);

void emit_map(Emitter& emitter, const ir::Map& map);
/// Whether a map's condition holds at any point of this thread; undefined if that is not cheap to tell.
ir::Expr has_points(Emitter& emitter, const ir::Map& map);
void emit_reduce(Emitter& emitter, const ir::Reduce& reduce);

}  // namespace microtile::simt
