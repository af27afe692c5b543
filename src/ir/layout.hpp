// Where the elements of a tile live: in which thread and register, or at which byte of shared memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "format/scale_layout.hpp"
#include "ir/expr.hpp"

namespace microtile::ir {

/// One digit of a coordinate written in mixed radix. Its value times `stride` adds to the thread index or to
/// the register index.
struct Digit {
  enum class Kind : std::uint8_t { thread, reg };
  Kind kind;
  int extent;
  int stride;
  bool operator==(const Digit&) const = default;
};

constexpr Digit thread_digit(int extent, int stride) { return {Digit::Kind::thread, extent, stride}; }
constexpr Digit register_digit(int extent, int stride) { return {Digit::Kind::reg, extent, stride}; }

/// Spreads a tile over threads and registers. Each axis is a list of digits, least significant first.
///
/// The 16 x 8 accumulator of a warp's matrix instruction, for example, has rows {thread 8 by 4, register 2 by
/// 2} and columns {register 2 by 1, thread 4 by 1}. Row 11 = 3 + 8 * 1 and column 5 = 1 + 2 * 2 then meet in
/// thread 3 * 4 + 2 * 1 = 14, register 1 * 2 + 1 * 1 = 3.
///
/// Threads that differ only in ways that no digit names hold copies of the same elements. Extents need not be
/// powers of two; a map that is not a sum of digits, such as an XOR, cannot be expressed. A layout may be
/// larger than its tile. Nothing is written to that padding, and in a fragment of narrow numbers it is zero.
struct RegisterLayout {
  std::vector<std::vector<Digit>> axes;
  bool operator==(const RegisterLayout&) const = default;

  std::vector<int> shape() const;
  int num_registers() const;
  /// How many threads hold different elements, and after how many threads the pattern repeats.
  int num_holders() const;
  int thread_span() const;
  /// How many neighbours along the last axis a thread holds.
  int run() const;
  /// The coordinates of what `thread` holds in register `reg`.
  std::vector<Expr> coordinates(const Expr& thread, const Expr& reg) const;
  std::vector<int> coordinates(int thread, int reg) const;
  /// The register that holds an element, in the threads that hold it.
  Expr register_of(const std::vector<Expr>& coordinates) const;
  int register_of(const std::vector<int>& coordinates) const;
  /// The first thread that holds an element.
  Expr thread_of(const std::vector<Expr>& coordinates) const;
  /// Whether `thread` is the first among those that hold the same elements.
  Expr is_first_copy(const Expr& thread, int num_threads) const;

  /// The layout of one value for each run of `factor` elements along `axis`, held by all who held part of the
  /// run. Absent if runs cut across a digit.
  std::optional<RegisterLayout> coarsened(int axis, int factor) const;
  /// Keeps the listed axes, in that order.
  RegisterLayout select(const std::vector<int>& kept) const;
};

/// The digits of an axis that count within a run of `factor` elements and those that count runs, if `factor`
/// falls between digits or splits one evenly.
std::optional<std::pair<std::vector<Digit>, std::vector<Digit>>> split_digits(
    const std::vector<Digit>& digits, int factor);

std::string to_string(const RegisterLayout& layout);

/// A tile in shared memory, seen as rows of bytes cut into slabs that lie one after another. In a swizzled
/// slab the index of each 16-byte chunk is XORed with the index of its line times `line_step`.
struct SharedLayout {
  int rows = 0;
  int row_bytes = 0;
  int slab_bytes = 0;
  bool swizzled = false;
  /// Where the first copy starts, and how far apart the copies of a ring lie.
  int offset = 0;
  int stage_bytes = 0;
  /// A line spans all banks once.
  int line_bytes = 128;
  int line_step = 1;
  /// A tile of scales may keep the order of the array that fills it, in place of slabs.
  ScaleLayout order = ScaleLayout::row_major;

  int bytes() const { return rows * row_bytes; }
  /// Where a byte of the copy in `slot` lies.
  Expr address(const Expr& slot, const Expr& row, const Expr& byte) const;
  /// The row and the byte that lie `distance` from the start of a copy.
  std::pair<Expr, Expr> position(const Expr& distance) const;
};

/// The offset of `index` along an axis whose tiles lie `stride` apart.
Expr tiled_offset(const AxisTiling& tiling, const Expr& stride, Expr index);

/// The layout of a plain shared tile, not yet placed: slabs as wide as its rows allow.
SharedLayout shared_layout(const Buffer& tile);

}  // namespace microtile::ir
