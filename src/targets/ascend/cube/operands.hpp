// What the matrix unit takes.
#pragma once

#include <array>

#include "ir/kernel.hpp"

namespace microtile::ascend {

/// One operand of a product: M or N by K.
struct Side {
  ir::Region region;
  /// The type that the unit takes it in.
  DType dtype;
  /// Whether the unit applies its scales. If not, a scaled operand is decoded.
  bool keeps_scales;

  /// The same for its part that starts at `k`.
  Side part(int k, int depth) const;
  int lines() const { return region.shape[0]; }
  int depth() const { return region.shape[1]; }
  /// What K is padded to.
  int depth_unit() const;
  /// The plain region that the unit's elements come from, or the scaled one that is decoded.
  ir::Region elements() const { return keeps_scales ? ir::data_region(region) : region; }
  /// Whether K runs down the rows of its tile.
  bool is_transposed() const { return ir::buffer_axis(region, 1) != region.buffer.rank() - 1; }

  /// Whether its elements are whole fractals of the unit's type as they lie. With `is_padded`, zeros follow
  /// the tile's last K.
  bool lies_in_fractals(bool is_padded) const;
  /// The same for its scales, in pairs.
  bool scales_lie_in_fractals() const;
};

/// Chooses the narrowest instruction that multiplies both operands exactly.
std::array<Side, 2> sides_of(const ir::Mma& mma);

/// How many elements make 32 bytes.
inline int fractal_width(DType dtype) { return 256 / info(dtype).bits; }

}  // namespace microtile::ascend
