// Which shared tiles may lie in the same memory.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/kernel.hpp"

namespace microtile::passes {

/// From which statement of the compute role to which a tile's contents matter, in the order of the text.
struct Lifetime {
  int first;
  int last;
  /// What holds in every block that uses the tile.
  std::vector<ir::Expr> conditions;

  bool meets(const Lifetime& other) const;
};

/// The lifetime of each shared tile. A ring's starts with the kernel, since its writers run ahead.
std::unordered_map<const ir::BufferNode*, Lifetime> find_lifetimes(const ir::Kernel& kernel);

/// Finds the matrix operands that the stage role makes by shuffling a tile that nothing else reads, and
/// returns the source of each. The two can share their slots, since the source's writer is made to wait for
/// both.
std::unordered_map<const ir::BufferNode*, ir::Buffer> shuffle_in_place(ir::Kernel& kernel);

/// Which tiles have been placed in the same memory.
class Overlaps {
 public:
  explicit Overlaps(const ir::Kernel& kernel);

  /// `written`, and the tiles that a write to those overwrites too. Signals protect the tiles of a channel,
  /// so a write to one of those adds nothing.
  std::vector<ir::Buffer> with_overwritten(std::vector<ir::Buffer> written) const;

 private:
  std::unordered_map<const ir::BufferNode*, std::vector<ir::Buffer>> others_;
};

}  // namespace microtile::passes
