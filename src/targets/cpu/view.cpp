#include "targets/cpu/view.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <numeric>
#include <type_traits>

namespace microtile::cpu {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are taken from the low bytes of words");

/// Calls `function` with the size as a constant, so that copies of one unit are single moves.
template <class Function>
void with_unit_bytes(int unit_bytes, const Function& function) {
  switch (unit_bytes) {
    case 1: return function(std::integral_constant<std::int64_t, 1>{});
    case 2: return function(std::integral_constant<std::int64_t, 2>{});
    case 4: return function(std::integral_constant<std::int64_t, 4>{});
    default: return function(std::integral_constant<std::int64_t, 8>{});
  }
}

template <bool Writing>
void move(std::uint8_t* memory, std::uint8_t* local, std::int64_t bytes) {
  std::memmove(Writing ? memory : local, Writing ? local : memory, bytes);
}

/// Turns [rows, columns] of `Size`-byte units into [columns, rows]. Rows of either side may all fall into one
/// set of the cache, so squares pass through a buffer and each line is visited once.
template <std::int64_t Size>
void transpose(Rows from, Rows to, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t kSide = 16;
  using Square = std::array<std::array<std::array<std::uint8_t, Size>, kSide>, kSide>;
  for (std::int64_t row = 0; row < rows; row += kSide) {
    for (std::int64_t column = 0; column < columns; column += kSide) {
      const Rows in{from[row] + column * Size, from.stride};
      const Rows out{to[column] + row * Size, to.stride};
      if (row + kSide > rows || column + kSide > columns) {
        for (std::int64_t j = 0; j < std::min(kSide, columns - column); ++j) {
          for (std::int64_t i = 0; i < std::min(kSide, rows - row); ++i)
            std::memcpy(out[j] + i * Size, in[i] + j * Size, Size);
        }
        continue;
      }
      Square square;
      for (std::int64_t i = 0; i < kSide; ++i) {
        __builtin_prefetch(in[i + kSide], 0, 2);
        std::memcpy(&square[i], in[i], sizeof square[i]);
      }
      for (std::int64_t j = 0; j < kSide; ++j) {
        for (std::int64_t i = 0; i < kSide; ++i) std::memcpy(out[j] + i * Size, &square[i][j], Size);
      }
    }
  }
}

bool exists(const View& view, const Index& index, int except_axis = -1) {
  for (int axis = 0; axis < ir::kMaxRank; ++axis) {
    if (axis != except_axis && (index[axis] < 0 || index[axis] >= view.shape[axis])) return false;
  }
  return true;
}

/// The start of the row that holds an element.
std::uint8_t* row_address(const View& view, const Index& index) {
  std::uint8_t* address = view.data;
  for (int axis = 0; axis < kColumnAxis; ++axis) address += view.offset(axis, index[axis]);
  return address;
}

/// An element under 8 bits that starts at `bit` of a byte, and may reach into the next.
std::uint64_t load_bits(const std::uint8_t* byte, std::int64_t stride, std::int64_t bit, int bits) {
  unsigned window = *byte;
  if (bit + bits > 8) window |= unsigned{byte[stride]} << 8;
  return (window >> bit) & ((1U << bits) - 1);
}

void replace_bits(std::uint8_t& byte, unsigned mask, unsigned value) {
  const std::atomic_ref shared(byte);
  shared.fetch_and(static_cast<std::uint8_t>(~mask), std::memory_order_relaxed);
  shared.fetch_or(static_cast<std::uint8_t>(value & mask), std::memory_order_relaxed);
}

/// Clears the bits of a packed row's last byte that follow its first `count` elements.
void clear_padding(std::uint8_t& last_byte, std::int64_t count, int bits) {
  last_byte &= (1U << (count * bits % 8)) - 1;
}

template <bool Writing>
void move_run(const View& view, Index first, int axis, int count, std::uint8_t* values) {
  Span span = Span::within(view.shape[axis], first[axis], count);
  if (!exists(view, first, axis)) span.begin = span.end = 0;
  const std::int64_t unit = view.unit_bytes();
  if (!Writing && !span.is_complete()) std::memset(values, 0, count * unit);
  if (span.begin == span.end) return;
  first[axis] += span.begin;
  values += span.begin * unit;
  count = span.end - span.begin;

  if (view.bits < 8 || view.tiling[axis] != nullptr) {
    for (int i = 0; i < count; ++i, ++first[axis], values += unit) {
      std::uint64_t element = Writing ? 0 : view.load(first);
      move<Writing>(reinterpret_cast<std::uint8_t*>(&element), values, unit);
      if (Writing) view.store(first, element);
    }
    return;
  }
  std::uint8_t* memory = row_address(view, first) + view.offset(kColumnAxis, first[kColumnAxis]);
  const std::int64_t stride = view.strides[axis] * unit;
  if (stride == unit) return move<Writing>(memory, values, count * unit);
  with_unit_bytes(view.unit_bytes(), [=](auto size) {
    for (int i = 0; i < count; ++i) move<Writing>(memory + i * stride, values + i * size, size);
  });
}

}  // namespace

std::uint64_t View::load(const Index& index) const {
  if (!exists(*this, index)) return 0;
  const std::uint8_t* row = row_address(*this, index);
  if (bits < 8) {
    // No element straddles the tiles of a tiled axis.
    const std::int64_t column = index[kColumnAxis];
    const std::int64_t byte = column * bits / 8;
    return load_bits(row + offset(kColumnAxis, byte), strides[kColumnAxis], column * bits % 8, bits);
  }
  std::uint64_t value = 0;
  const std::uint8_t* address = row + offset(kColumnAxis, index[kColumnAxis]);
  with_unit_bytes(unit_bytes(), [&](auto size) { std::memcpy(&value, address, size); });
  return value;
}

void View::store(const Index& index, std::uint64_t value) const {
  if (!exists(*this, index)) return;
  std::uint8_t* row = row_address(*this, index);
  const std::int64_t column = index[kColumnAxis];
  if (bits >= 8) {
    with_unit_bytes(unit_bytes(),
                    [&](auto size) { std::memcpy(row + offset(kColumnAxis, column), &value, size); });
    return;
  }
  const std::int64_t bit = column * bits;
  const unsigned element = ((1U << bits) - 1) << bit % 8;
  const auto shifted = static_cast<unsigned>(value << bit % 8) & element;
  // The last element of a row takes the padding with it.
  const unsigned mask = column + 1 == shape[kColumnAxis] ? ~0U << bit % 8 : element;
  replace_bits(row[offset(kColumnAxis, bit / 8)], mask, shifted);
  if (element > 0xFF) replace_bits(row[offset(kColumnAxis, bit / 8 + 1)], mask >> 8, shifted >> 8);
}

void View::load_run(Index first, int axis, int count, std::uint8_t* values) const {
  move_run<false>(*this, first, axis, count, values);
}

void View::store_run(Index first, int axis, int count, const std::uint8_t* values) const {
  move_run<true>(*this, first, axis, count, const_cast<std::uint8_t*>(values));
}

Span Span::within(std::int64_t extent, std::int64_t origin, int size) {
  if (origin >= extent || origin <= -size || extent == 0) return {0, size, 0, 0};
  return {origin, size, static_cast<int>(std::max<std::int64_t>(-origin, 0)),
          static_cast<int>(std::min<std::int64_t>(extent - origin, size))};
}

Span Span::part(int offset, int length) const {
  return {origin + offset, length, std::clamp(begin - offset, 0, length),
          std::clamp(end - offset, 0, length)};
}

Window::Window(const View& view, const Index& origin, int rows, int columns)
    : view_(&view),
      origin_(origin),
      rows_(Span::within(view.shape[kRowAxis], origin[kRowAxis], rows)),
      columns_(Span::within(view.shape[kColumnAxis], origin[kColumnAxis], columns)) {
  origin_[kRowAxis] = origin_[kColumnAxis] = 0;
  has_matrix_ = origin[0] >= 0 && origin[0] < view.shape[0] && origin[kLayerAxis] >= 0 &&
                origin[kLayerAxis] < view.shape[kLayerAxis];
  if (exists(view, origin_)) {
    matrix_ = row_address(view, origin_);
  } else {
    rows_.begin = rows_.end = columns_.begin = columns_.end = 0;
  }
}

Window Window::part(int row, int num_rows, int column, int num_columns) const {
  Window part = *this;
  part.rows_ = rows_.part(row, num_rows);
  part.columns_ = columns_.part(column, num_columns);
  return part;
}

Index Window::index(int row, int column) const {
  Index index = origin_;
  index[kRowAxis] = rows_.origin + row;
  index[kColumnAxis] = columns_.origin + column;
  return index;
}

bool Window::is_direct() const {
  return matrix_ != nullptr && rows_.is_complete() && columns_.is_complete() &&
         view_->strides[kColumnAxis] == 1 && view_->tiling[kRowAxis] == nullptr &&
         view_->tiling[kColumnAxis] == nullptr;
}

bool Window::is_transposed() const {
  return view_->strides[kRowAxis] == 1 && view_->strides[kColumnAxis] != 1 &&
         view_->tiling[kRowAxis] == nullptr;
}

Rows Window::in_place() const {
  return {matrix_ + view_->offset(kRowAxis, rows_.origin) + columns_.origin * view_->bits / 8,
          view_->offset(kRowAxis, 1)};
}

void Window::prefetch() const {
  if (!is_direct()) return;
  const Rows rows = in_place();
  const std::int64_t bytes = packed_bytes(columns_.size, view_->bits);
  for (int row = 0; row < rows_.size; ++row) {
    for (std::int64_t byte = 0; byte < bytes; byte += kCacheLine) __builtin_prefetch(rows[row] + byte);
    __builtin_prefetch(rows[row] + bytes - 1);
  }
}

Rows Window::prepare(std::uint8_t* scratch) const {
  return is_direct() ? in_place() : Rows{scratch, packed_bytes(columns_.size, view_->bits)};
}

Rows Window::read(std::uint8_t* scratch) const {
  const Rows rows = prepare(scratch);
  if (rows.data == scratch) read_into(rows);
  return rows;
}

template <bool Writing>
void Window::transfer(Rows rows) const {
  const View& view = *view_;
  const int unit_bits = 8 * view.unit_bytes();
  const std::int64_t origin = columns_.origin * view.bits / unit_bits;
  const std::int64_t begin = std::int64_t{columns_.begin} * view.bits / unit_bits;
  const std::int64_t end = ceildiv(std::int64_t{columns_.end} * view.bits, unit_bits);
  const auto row_start = [&](int row) { return matrix_ + view.offset(kRowAxis, rows_.origin + row); };

  if (view.strides[kColumnAxis] == 1 && view.tiling[kColumnAxis] == nullptr) {
    const std::int64_t unit = view.unit_bytes();
    for (int row = rows_.begin; row < rows_.end; ++row) {
      move<Writing>(row_start(row) + (origin + begin) * unit, rows[row] + begin * unit, (end - begin) * unit);
    }
    return;
  }
  if (is_transposed()) {
    const Rows in_memory{row_start(rows_.begin) + view.offset(kColumnAxis, origin + begin),
                         view.offset(kColumnAxis, 1)};
    const Rows local{rows[rows_.begin] + begin * view.unit_bytes(), rows.stride};
    const std::int64_t height = rows_.end - rows_.begin;
    return with_unit_bytes(view.unit_bytes(), [&](auto size) {
      Writing ? transpose<size>(local, in_memory, height, end - begin)
              : transpose<size>(in_memory, local, end - begin, height);
    });
  }
  // A band of columns at a time, so that few offsets are computed: a tiled axis takes divisions.
  with_unit_bytes(view.unit_bytes(), [&](auto size) {
    constexpr std::int64_t kBand = 128;
    std::array<std::int64_t, kBand> offsets;
    for (std::int64_t first = begin; first < end; first += kBand) {
      const std::int64_t width = std::min(kBand, end - first);
      for (int i = 0; i < width; ++i) offsets[i] = view.offset(kColumnAxis, origin + first + i);
      for (int row = rows_.begin; row < rows_.end; ++row) {
        std::uint8_t* memory = row_start(row);
        std::uint8_t* local = rows[row] + first * size;
        for (int i = 0; i < width; ++i) move<Writing>(memory + offsets[i], local + i * size, size);
      }
    }
  });
}

void Window::read_into(Rows destination) const {
  const int bits = view_->bits;
  const bool empty = rows_.begin == rows_.end || columns_.begin == columns_.end;
  if (!rows_.is_complete() || !columns_.is_complete()) {
    for (int row = 0; row < rows_.size; ++row)
      std::memset(destination[row], 0, packed_bytes(columns_.size, bits));
  }
  if (empty) return;
  transfer<false>(destination);
  if (columns_.end * bits % 8 == 0) return;
  for (int row = rows_.begin; row < rows_.end; ++row) {
    clear_padding(destination[row][columns_.end * bits / 8], columns_.end, bits);
  }
}

void Window::write(Rows source) const {
  if (rows_.begin == rows_.end || columns_.begin == columns_.end) return;
  if (is_direct() && source.data == in_place().data) return;
  // The elements that share their bytes with padding are stored one at a time.
  const int bits = view_->bits;
  const int per_byte_run = 8 / std::gcd(bits, 8);
  Window whole = *this;
  whole.columns_.end -= columns_.end % per_byte_run;
  whole.transfer<true>(source);
  for (int column = whole.columns_.end; column < columns_.end; ++column) {
    for (int row = rows_.begin; row < rows_.end; ++row) {
      view_->store(index(row, column),
                   load_bits(source[row] + column * bits / 8, 1, column * bits % 8, bits));
    }
  }
}

}  // namespace microtile::cpu
