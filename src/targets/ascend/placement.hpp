// Where each tile lives, inferred from its uses. A tile that is in neither L1 nor L0C is in UB.
#pragma once

#include <optional>
#include <unordered_map>

#include "targets/ascend/cube/transfers.hpp"

namespace microtile::ascend {

/// A tile that only loads write and only products read, or one that is declared fractal.
struct InL1 {
  Stack stack;
  /// Whether its padding holds zeros, which a move from UB does not leave.
  bool is_padded;
};

struct Placement {
  std::unordered_map<const ir::BufferNode*, InL1> l1;
  /// The fragments that only products and clearing write.
  std::vector<Buffer> l0c;

  const InL1* in_l1(const Buffer& tile) const {
    const auto found = l1.find(tile.get());
    return found == l1.end() ? nullptr : &found->second;
  }
};

/// Notes each load of an operand that has to pass through UB.
Placement place_tiles(Lowering& lowering);

/// Whole matrices of a tile.
struct Matrices {
  Expr first;
  int count;
};
/// What a statement sets to zero, if that is all it does.
std::optional<Matrices> cleared_matrices(const ir::Stmt& stmt);

/// Whether an iteration may read what an earlier one wrote to a tile, in a loop that holds all its uses.
bool is_carried(const ir::Block& body, const Buffer& tile);

}  // namespace microtile::ascend
