#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "format/scale_layout.hpp"
#include "ir/expr.hpp"

namespace microtile::ir {

using language::TileLayout;

enum class Space : std::uint8_t { global, shared, fragment };

constexpr int kMaxRank = 4;

/// What a kernel may assume of one array in global memory.
///
/// Strides count units: elements, or bytes for a type under 8 bits, whose last axis is packed from the low
/// bit up.
struct ArraySignature {
  DType dtype = DType::uint8;
  int rank = 0;
  /// The axis known to have stride one, or -1. It is never a tiled axis.
  int unit_axis = -1;
  /// A power of two up to 16 that divides, in bytes, the address, the length of the unit axis and every other
  /// stride. It may be less than an element.
  int alignment = 1;
  /// No axis is empty, and every axis longer than one has a positive stride.
  bool ascending = true;
  /// The last axis ends on a byte boundary.
  bool whole_bytes = true;
  /// Some axis has 2^28 indices or more, so sizes are int64.
  bool huge = false;
  /// Tiles the last two axes.
  ScaleLayout layout = ScaleLayout::row_major;
  /// For a fractal matrix, the width of a group of columns, in units; else zero. It tiles the last axis and
  /// is the stride of the rows. `alignment` then divides the length of a row too.
  int fractal_units = 0;
  /// The array is the transpose of that matrix, so the two axes change parts. It has no alignment.
  bool fractal_turned = false;

  bool operator==(const ArraySignature&) const = default;
};

/// One array at launch. `shape` counts elements; along a tiled axis `strides` is the distance between tiles.
struct ArrayRef {
  void* data = nullptr;
  std::array<std::int64_t, kMaxRank> shape{};
  std::array<std::int64_t, kMaxRank> strides{};
};

struct BufferNode {
  std::string name;
  Type type = DType::uint8;
  Space space = Space::shared;
  /// Constants for a tile, variables for an array.
  std::vector<Expr> shape;

  // A scaled buffer has no memory but that of its parts. Only an argument can have a factor: float32, one for
  // each row.
  Buffer data;
  Buffer scales;
  Buffer factor;

  // A plain array in global memory. Strides are int64 variables, but for the constant on the unit axis.
  ArraySignature signature;
  std::vector<Expr> strides;
  std::vector<AxisTiling> tiling;

  TileLayout tile_layout = TileLayout::automatic;
  /// Where the program allocates a tile; null for one that the compiler adds.
  Location where{};
  // Statements know only blocks along the last axis. A program sees the others through a view, which swaps
  // the last two axes of this buffer. A scaled tile may become a view until it is first used.
  mutable Buffer viewed;
  mutable bool may_turn = false;
};

Buffer make_tile(std::string name, Type type, Space space, const std::vector<int>& shape,
                 TileLayout layout = TileLayout::automatic, Location where = {});
Buffer make_array(std::string name, const ArraySignature& signature);
/// `factor` may be absent.
Buffer make_scaled_array(std::string name, const Format& format, Buffer data, Buffer scales, Buffer factor);

std::vector<int> tile_shape(const Buffer& tile);
/// The plain buffers that hold a buffer's contents: itself, or its data and scales.
std::vector<Buffer> parts(const Buffer& buffer);

/// A view of a buffer with its last two axes swapped.
Buffer turned(const Buffer& buffer);
/// Makes a tile that `may_turn` a view of another.
void turn_tile(const Buffer& tile);
/// The buffer that a view stands for, or the buffer itself. From here on, a tile's block axis is fixed.
Buffer stored(const Buffer& buffer);

/// An index as int32 or int64, and one for each axis.
Expr checked_index(const Buffer& buffer, const Expr& index);
std::vector<Expr> checked_indices(const Buffer& buffer, std::vector<Expr> indices);

}  // namespace microtile::ir
