#include "targets/cuda/codegen/emitter.hpp"

namespace microtile::cuda {

using namespace ir;

namespace {

/// Addresses, operands and temporaries, beside the fragments of words.
constexpr int kWorkingRegisters = 88;
/// Two sets of operands for a warp's matrix instruction take this many more.
constexpr int kOperandRegisters = 48;
/// What two computing warpgroups can take while two helping ones keep enough to convert.
constexpr int kMostBesideTwoGroups = 160;

/// The fragments that a block touches outside its conditions, or under more than one of them, take registers
/// throughout. Those of each condition take turns with the others'.
int most_registers(const Emitter& emitter, const Block& block, std::vector<Buffer> counted) {
  std::vector<const Block*> branches;
  std::vector<Buffer> throughout;
  const auto scan = [&](const Block& part, const auto& scan_nested) -> void {
    for (const Stmt& stmt : part) {
      if (const auto* branch = stmt.as<If>()) {
        branches.push_back(&branch->body);
      } else if (const Block* body = body_of(stmt)) {
        scan_nested(*body, scan_nested);
      } else {
        const Accesses own = own_accesses(stmt);
        throughout.insert(throughout.end(), own.reads.begin(), own.reads.end());
        throughout.insert(throughout.end(), own.writes.begin(), own.writes.end());
      }
    }
  };
  scan(block, scan);
  std::vector<Buffer> seen;
  for (const Block* branch : branches) {
    const Accesses inside = accesses(*branch);
    for (const Buffer& tile : seen) {
      if (inside.touches(tile)) throughout.push_back(tile);
    }
    seen.insert(seen.end(), inside.writes.begin(), inside.writes.end());
  }
  int registers = 0;
  for (const Buffer& tile : throughout) {
    if (tile->space != Space::fragment || is_packed(tile) || contains(counted, tile)) continue;
    counted.push_back(tile);
    registers += emitter.register_layout(tile).num_registers();
  }
  int most = 0;
  for (const Block* branch : branches) most = std::max(most, most_registers(emitter, *branch, counted));
  return registers + most;
}

}  // namespace

Emitter::Emitter(const Kernel& lowered, const Architecture& architecture)
    : simt::Emitter(lowered, kWarpSize), architecture(architecture) {
  permutes_bytes = true;
  for (std::size_t ring = 0; ring < kernel.rings.size(); ++ring) {
    phases.push_back(out.verbatim(out.fresh_name("phase")));
    wrapped.push_back(out.verbatim(out.fresh_name("wrapped")));
  }
  for (const Stmt& top : kernel.body) {
    const RoleBody& of = *top.as<RoleBody>();
    walk(of.body, [&](const Stmt& stmt) {
      if (const auto* mma = stmt.as<Mma>())
        mma_operands.insert(mma_operands.end(), {mma->a.buffer, mma->b.buffer});
      const auto* copy = stmt.as<Copy>();
      if (copy == nullptr || copy->dst.buffer->space == Space::fragment) return;
      has_bulk_stores |= of.role == Role::compute;
      if (contains(tensor_maps, tensor_map_of(*this, *copy))) return;
      tensor_maps.push_back(tensor_map_of(*this, *copy));
      tensor_map_names.push_back(out.fresh_name(out.name(kernel.arrays[tensor_maps.back().array]) + "_map"));
    });
    if (of.role == Role::compute) continue;
    // A lone warp on a scheduler cannot hide the latencies of converting a tile.
    const auto reads = accesses(top).reads;
    converts_tiles = std::any_of(reads.begin(), reads.end(),
                                 [](const Buffer& buffer) { return buffer->space == Space::shared; });
    const bool has_room = kernel.threads <= 2 * kWarpgroupSize && wanted_registers() <= kMostBesideTwoGroups;
    helper_threads = (converts_tiles && has_room ? 2 : 1) * kWarpgroupSize;
  }
}

int Emitter::wanted_registers() const {
  const int registers = kWorkingRegisters + most_registers(*this, kernel.body, {}) +
                        (architecture.multiplies_by_warps() && !mma_operands.empty() ? kOperandRegisters : 0);
  return static_cast<int>(round_up(registers, 8));
}

bool Emitter::has_role(Role of) const {
  return std::any_of(kernel.body.begin(), kernel.body.end(),
                     [&](const Stmt& top) { return top.as<RoleBody>()->role == of; });
}

int Emitter::threads_of(Role of) const {
  if (!has_role(of)) return 0;
  if (of == Role::stage) return helper_threads - threads_of(Role::load);
  return of == Role::load ? kWarpSize : kernel.threads;
}

}  // namespace microtile::cuda
