#include "ir/layout.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "ir/buffer.hpp"

namespace microtile::ir {
namespace {

constexpr int kLineBytes = 128;
constexpr int kChunkBytes = 16;

// Both directions serve plain integers, for enumeration, and expressions, for generated code.
template <class Index>
std::vector<Index> coordinates_of(const RegisterLayout& layout, const Index& thread, const Index& reg) {
  std::vector<Index> coordinates;
  for (const auto& digits : layout.axes) {
    Index coordinate = 0;
    int weight = 1;
    for (const Digit& digit : digits) {
      const Index& source = digit.kind == Digit::Kind::thread ? thread : reg;
      coordinate = coordinate + source / digit.stride % digit.extent * weight;
      weight *= digit.extent;
    }
    coordinates.push_back(coordinate);
  }
  return coordinates;
}

template <class Index>
Index index_at(const RegisterLayout& layout, Digit::Kind kind, const std::vector<Index>& coordinates) {
  Index index = 0;
  for (std::size_t axis = 0; axis < layout.axes.size(); ++axis) {
    int weight = 1;
    for (const Digit& digit : layout.axes[axis]) {
      if (digit.kind == kind) index = index + coordinates[axis] / weight % digit.extent * digit.stride;
      weight *= digit.extent;
    }
  }
  return index;
}

/// Renumbers registers without gaps, keeping their order.
RegisterLayout compacted(const RegisterLayout& layout) {
  RegisterLayout result = layout;
  for (auto& digits : result.axes) {
    for (Digit& digit : digits) {
      if (digit.kind != Digit::Kind::reg) continue;
      int stride = 1;
      for (const auto& others : layout.axes) {
        for (const Digit& other : others) {
          if (other.kind == Digit::Kind::reg && other.stride < digit.stride) stride *= other.extent;
        }
      }
      digit.stride = stride;
    }
    std::erase_if(digits, [](const Digit& digit) { return digit.extent == 1; });
  }
  return result;
}

/// What the swizzle XORs into the bytes of a row.
Expr swizzle(const SharedLayout& layout, const Expr& row) {
  const Expr line = row / (layout.line_bytes / layout.slab_bytes);
  return line * layout.line_step % (layout.slab_bytes / kChunkBytes) * kChunkBytes;
}

/// The index along a tiled axis of what lies `distance` into its tile number `tile`.
Expr tiled_index(const AxisTiling& tiling, Expr tile, const Expr& distance) {
  std::for_each(tiling.rbegin(), tiling.rend(), [&](const MemoryDigit& digit) {
    tile = tile * digit.extent + distance / digit.stride % digit.extent;
  });
  return tile;
}

}  // namespace

std::vector<int> RegisterLayout::shape() const {
  std::vector<int> shape;
  for (const auto& digits : axes) {
    shape.push_back(1);
    for (const Digit& digit : digits) shape.back() *= digit.extent;
  }
  return shape;
}

int RegisterLayout::num_registers() const {
  int count = 1;
  for (const auto& digits : axes) {
    for (const Digit& digit : digits) count *= digit.kind == Digit::Kind::reg ? digit.extent : 1;
  }
  return count;
}

int RegisterLayout::num_holders() const {
  int count = 1;
  for (const auto& digits : axes) {
    for (const Digit& digit : digits) count *= digit.kind == Digit::Kind::thread ? digit.extent : 1;
  }
  return count;
}

int RegisterLayout::thread_span() const {
  int span = 1;
  for (const auto& digits : axes) {
    for (const Digit& digit : digits)
      span = std::lcm(span, digit.kind == Digit::Kind::thread ? digit.extent * digit.stride : 1);
  }
  return span;
}

int RegisterLayout::run() const {
  return axes.back().empty() || axes.back()[0].kind != Digit::Kind::reg ? 1 : axes.back()[0].extent;
}

std::vector<Expr> RegisterLayout::coordinates(const Expr& thread, const Expr& reg) const {
  return coordinates_of(*this, thread, reg);
}

std::vector<int> RegisterLayout::coordinates(int thread, int reg) const {
  return coordinates_of(*this, thread, reg);
}

Expr RegisterLayout::register_of(const std::vector<Expr>& coordinates) const {
  return index_at(*this, Digit::Kind::reg, coordinates);
}

int RegisterLayout::register_of(const std::vector<int>& coordinates) const {
  return index_at(*this, Digit::Kind::reg, coordinates);
}

Expr RegisterLayout::thread_of(const std::vector<Expr>& coordinates) const {
  return index_at(*this, Digit::Kind::thread, coordinates);
}

Expr RegisterLayout::is_first_copy(const Expr& thread, int num_threads) const {
  Expr named = 0;
  for (const auto& digits : axes) {
    for (const Digit& digit : digits) {
      if (digit.kind != Digit::Kind::thread) continue;
      named = named + thread / digit.stride % digit.extent * digit.stride;
    }
  }
  return num_holders() == num_threads ? constant(DType::boolean, 1) : named == thread;
}

std::optional<RegisterLayout> RegisterLayout::coarsened(int axis, int factor) const {
  auto halves = split_digits(axes[axis], factor);
  if (!halves) return std::nullopt;
  RegisterLayout result = *this;
  result.axes[axis] = std::move(halves->second);
  return compacted(result);
}

RegisterLayout RegisterLayout::select(const std::vector<int>& kept) const {
  RegisterLayout result;
  for (const int axis : kept) result.axes.push_back(axes[axis]);
  return compacted(result);
}

std::optional<std::pair<std::vector<Digit>, std::vector<Digit>>> split_digits(
    const std::vector<Digit>& digits, int factor) {
  std::vector<Digit> within;
  std::vector<Digit> across;
  for (const Digit& digit : digits) {
    if (factor == 1) {
      across.push_back(digit);
    } else if (factor % digit.extent == 0) {
      within.push_back(digit);
      factor /= digit.extent;
    } else if (digit.extent % factor == 0) {
      within.push_back({digit.kind, factor, digit.stride});
      across.push_back({digit.kind, digit.extent / factor, digit.stride * factor});
      factor = 1;
    } else {
      return std::nullopt;
    }
  }
  if (factor != 1) return std::nullopt;
  return std::pair(std::move(within), std::move(across));
}

std::string to_string(const RegisterLayout& layout) {
  std::vector<std::string> axes;
  for (const auto& digits : layout.axes) {
    std::vector<std::string> words;
    words.reserve(digits.size());
    for (const Digit& digit : digits) {
      words.push_back(
          fmt::format("{}{}:{}", digit.kind == Digit::Kind::thread ? 't' : 'r', digit.extent, digit.stride));
    }
    axes.push_back(fmt::format("({})", fmt::join(words, " ")));
  }
  return fmt::format("{}", fmt::join(axes, ""));
}

Expr tiled_offset(const AxisTiling& tiling, const Expr& stride, Expr index) {
  Expr within = 0;
  for (const MemoryDigit& digit : tiling) {
    within = within + index % digit.extent * digit.stride;
    index = index / digit.extent;
  }
  return index * stride + within;
}

Expr SharedLayout::address(const Expr& slot, const Expr& row, const Expr& byte) const {
  if (order != ScaleLayout::row_major) {
    const ScalePlacement tiles = place_scales(order, rows, row_bytes);
    return slot * stage_bytes + tiled_offset(tiles.row_tiling, static_cast<int>(tiles.row_stride), row) +
           tiled_offset(tiles.column_tiling, static_cast<int>(tiles.column_stride), byte) + offset;
  }
  const Expr start = slot * stage_bytes + row * slab_bytes;
  if (!swizzled) return start + byte + offset;
  // The column comes last, so that a thread's accesses to one row differ by one instruction.
  const Expr swizzled_start = start + swizzle(*this, row);
  if (slab_bytes == row_bytes) return (swizzled_start ^ byte) + offset;
  return (swizzled_start ^ (byte % slab_bytes)) + byte / slab_bytes * (rows * slab_bytes) + offset;
}

std::pair<Expr, Expr> SharedLayout::position(const Expr& distance) const {
  if (order != ScaleLayout::row_major) {
    const ScalePlacement tiles = place_scales(order, rows, row_bytes);
    const Expr tile = distance / static_cast<int>(tiles.column_stride);
    const int across = row_bytes / period(tiles.column_tiling);
    return {tiled_index(tiles.row_tiling, tile / across, distance),
            tiled_index(tiles.column_tiling, tile % across, distance)};
  }
  const Expr row = distance / slab_bytes % rows;
  const Expr byte = distance % slab_bytes;
  return {row, distance / (rows * slab_bytes) * slab_bytes + (swizzled ? byte ^ swizzle(*this, row) : byte)};
}

SharedLayout shared_layout(const Buffer& tile) {
  const std::vector<int> shape = tile_shape(tile);
  const int rows = std::reduce(shape.begin(), shape.end() - 1, 1, std::multiplies());
  const int row_bytes = shape.back() * tile->type.bits() / 8;
  const int slab_bytes = std::gcd(row_bytes, kLineBytes);
  const bool swizzled = slab_bytes > kChunkBytes && rows % 8 == 0;
  return {rows, row_bytes, swizzled ? slab_bytes : row_bytes, swizzled};
}

}  // namespace microtile::ir
