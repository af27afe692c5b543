// Memory of any strides and alignment, in which reads past an edge give zero and writes past it are dropped.
#pragma once

#include <array>
#include <cstdint>

#include "ir/buffer.hpp"
#include "targets/cpu/micro_kernels.hpp"

namespace microtile::cpu {

// Every buffer is seen with four axes; one of lower rank gains leading axes of one index.
using Index = std::array<std::int64_t, ir::kMaxRank>;
constexpr int kLayerAxis = ir::kMaxRank - 3;
constexpr int kRowAxis = ir::kMaxRank - 2;
constexpr int kColumnAxis = ir::kMaxRank - 1;

/// Where a plain buffer's elements are.
struct View {
  std::uint8_t* data = nullptr;
  int bits = 8;
  Index shape{};
  /// In units: elements, or bytes for a type under 8 bits.
  Index strides{};
  /// Null along a plainly strided axis.
  std::array<const AxisTiling*, ir::kMaxRank> tiling{};

  int unit_bytes() const { return (bits + 7) / 8; }
  /// The distance in bytes that `units` steps along an axis cover.
  std::int64_t offset(int axis, std::int64_t units) const {
    const AxisTiling* digits = tiling[axis];
    return (digits != nullptr ? axis_offset(*digits, strides[axis], units) : units * strides[axis]) *
           unit_bytes();
  }

  // One element, in the low bits. Threads may store elements that share a byte.
  std::uint64_t load(const Index& index) const;
  void store(const Index& index, std::uint64_t value) const;

  // `count` elements from `first` along an axis, to or from adjacent units.
  void load_run(Index first, int axis, int count, std::uint8_t* values) const;
  void store_run(Index first, int axis, int count, const std::uint8_t* values) const;
};

/// `size` indices from `origin`, of which those from `begin` up to `end`, counted from `origin`, exist.
struct Span {
  std::int64_t origin;
  int size;
  int begin;
  int end;

  static Span within(std::int64_t extent, std::int64_t origin, int size);
  /// What reaches past this span does not exist.
  Span part(int offset, int length) const;
  bool is_complete() const { return begin == 0 && end == size; }
};

/// A rectangle of the last two axes of a view, which gives micro-kernels their Rows: in place if memory
/// allows, else in scratch of `scratch_bytes`. Its columns start and end between bytes.
class Window {
 public:
  Window() = default;
  Window(const View& view, const Index& origin, int rows, int columns);

  static std::int64_t scratch_bytes(int rows, int columns, int bits) {
    return rows * packed_bytes(columns, bits);
  }

  const Span& rows() const { return rows_; }
  const Span& columns() const { return columns_; }
  /// Whether the leading indices are in range.
  bool has_matrix() const { return has_matrix_; }
  Window part(int row, int num_rows, int column, int num_columns) const;
  /// Whether the window's memory is Rows as it stands.
  bool is_direct() const;
  /// Whether its columns, and not its rows, are adjacent units.
  bool is_transposed() const;

  /// Starts to bring unit-stride rows into the cache.
  void prefetch() const;
  /// The contents, in place or in `scratch`.
  Rows read(std::uint8_t* scratch) const;
  void read_into(Rows destination) const;
  /// Where to produce contents for `write`: in place or in `scratch`.
  Rows prepare(std::uint8_t* scratch) const;
  /// Bits past the last element of a row of the view become zero.
  void write(Rows source) const;

 private:
  Rows in_place() const;
  Index index(int row, int column) const;
  /// Moves the units that hold existing elements.
  template <bool Writing>
  void transfer(Rows rows) const;

  const View* view_ = nullptr;
  Index origin_{};
  /// The start of the matrix, or null if the leading indices are out of range.
  std::uint8_t* matrix_ = nullptr;
  bool has_matrix_ = false;
  Span rows_{};
  Span columns_{};
};

}  // namespace microtile::cpu
