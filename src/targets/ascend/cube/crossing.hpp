#pragma once

#include <optional>

#include "ir/kernel.hpp"
#include "targets/ascend/memory.hpp"

namespace microtile::ascend {

/// One axis of a tile's box, laid over an array.
struct Overlay {
  /// The array's axis, and the index there of the box's first.
  int axis;
  Expr origin;
  /// The indices of the box that the array has. `first` may be past `stop`.
  Expr first;
  Expr stop;

  Expr count() const { return stop - first; }
  bool may_start_outside() const { return origin->range.low < 0; }
};

/// The matrices that a copy moves between a tile and an array.
struct Crossing {
  Buffer array;
  Overlay rows;
  Overlay columns;
  /// Present for a copy of three axes.
  std::optional<Overlay> batch;
  /// Whether the array has the index that the copy gives each of its other axes.
  Expr is_present;
  std::vector<Expr> origin;

  /// Absent unless the box runs along the last two axes of the tile.
  static std::optional<Crossing> of(const ir::Region& tile, const ir::Region& array);

  /// The place of an element, by its indices in the box.
  Global at(const Expr& matrix, const Expr& row, const Expr& column) const;
  /// Between neighbours along an axis. One of a single index has no stride, and descriptors take none of
  /// zero.
  Expr pitch(const Overlay& along) const;
  /// Whether the rows and columns are those of a tiled array, in that order.
  bool follows_tiling() const { return rows.axis == array.rank() - 2 && columns.axis == array.rank() - 1; }
};

/// Whether an index is known to be a multiple of `unit`.
inline bool is_multiple(const Expr& index, int unit) { return ir::known_divisor(index) % unit == 0; }

}  // namespace microtile::ascend
