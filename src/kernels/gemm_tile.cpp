#include "kernels/gemm_tile.hpp"

#include <fmt/compile.h>

#include <algorithm>
#include <array>
#include <numbers>

namespace microtile::kernels {
namespace {

namespace T = language;
using T::Buffer;
using T::Expr;

using Axis = GemmTiles::Axis;

/// Tiles are walked in bands of about this many rows, so that the operands of one wave stay in cache.
constexpr int kBandRows = 2048;
/// Matrix instructions give each thread sums in every run of this many indices along one axis, and spread a
/// tile's rows over threads only if it has the second many.
constexpr int kShareUnit = 8;
constexpr int kSpreadRows = 64;

struct Place : TilePlace {
  /// The rows before this belong to another tile.
  Expr first_own_row;
};

/// A box of a tile's sums.
struct Share {
  Buffer acc;
  int row;
  int column;
  int rows;
  int columns;

  T::Element operator()(const Expr& i, const Expr& j) const { return acc(i + row, j + column); }
};

/// What the epilogue needs for each row or column of a tile. Any may be absent.
struct Vectors {
  Buffer a_factors;
  Buffer b_factors;
  Buffer biases;
};

/// Read from the array in the epilogue, each element would cost an address and a wait for memory.
Buffer fetch(const Buffer& array, std::vector<Expr> origin, int length, const char* name) {
  if (!array) return {};
  Buffer vector = T::alloc_shared({length}, DType::float32, name);
  T::copy(array.at(std::move(origin)), vector);
  return vector;
}

Expr activate(Activation activation, const Expr& x) {
  switch (activation) {
    case Activation::relu: return T::max(x, 0.0F);
    case Activation::gelu: return x * 0.5F * (T::erf(x * (std::numbers::sqrt2_v<float> / 2)) + 1.0F);
    case Activation::silu: return x / (T::exp(-x) + 1.0F);
    case Activation::none: break;
  }
  return x;
}

Expr unless_blank(const Place& at, const Expr& value) {
  return at.is_blank.defined() ? T::if_then_else(at.is_blank, 0, value) : value;
}

struct Tracer : GemmTile {
  void trace(Place at, const Expr& split) const {
    const auto split_along = [&](Axis axis) { return tiles.split_axis == axis ? split : Expr(0); };
    at.row = at.row + split_along(Axis::m) * tiles.m;
    at.column = at.column + split_along(Axis::n) * tiles.n;
    at.first_own_row = at.row;
    if (tiles.backs_up) at.row = T::let("loaded_row", T::max(T::min(at.row, a.shape(1) - tiles.m), 0));

    const Buffer a_tile = T::alloc_shared({tiles.m, tiles.k}, a.dtype(), "a_tile");
    const Buffer b_tile = T::alloc_shared({tiles.n, tiles.k}, b.dtype(), "b_tile");
    const Buffer acc = sums ? sums : T::alloc_fragment({tiles.m, tiles.n}, DType::float32, "acc");
    const Expr steps = unless_blank(at, T::ceildiv(T::min(a.shape(2), b.shape(2)), tiles.k));
    const Expr first = T::let("first_step", steps * split_along(Axis::k) / tiles.splits_along(Axis::k));
    const Expr last = T::let("last_step", steps * (split_along(Axis::k) + 1) / tiles.splits_along(Axis::k));
    const Vectors vectors{fetch(a_factor, {at.batch, at.row}, tiles.m, "a_factors"),
                          fetch(b_factor, {at.b_batch, at.column}, tiles.n, "b_factors"),
                          fetch(bias, bias_origin(at), tiles.n, "biases")};
    T::clear(acc);
    for (const Expr& step : T::Pipelined(first, last, {.num_stages = tiles.stages})) {
      // The copy engine skips the rows past M only from an origin that is known not to be negative.
      T::copy(a.at({at.batch, T::max(at.row, 0), step * tiles.k}), a_tile);
      T::copy(b.at({at.b_batch, at.column, step * tiles.k}), b_tile);
      multiply(a_tile, b_tile, acc);
    }
    if (tiles.splits_along(Axis::k) == 1) return finish({acc, 0, 0, tiles.m, tiles.n}, at, vectors);
    finish_in_shares(acc, at, vectors);
  }

  void multiply(const Buffer& a_tile, const Buffer& b_tile, const Buffer& acc) const {
    const bool narrows_b = a.dtype() == DType::e4m3 && b.dtype().is_scaled();
    const int sum_k = narrows_b ? kInterleavedSpan : tiles.sum_k > 0 ? tiles.sum_k : tiles.k;
    for (int k = 0; k < tiles.k; k += sum_k) {
      T::gemm(a_tile.slice({0, k}, {tiles.m, sum_k}),
              narrows_b ? narrowed(b_tile, k) : b_tile.slice({0, k}, {tiles.n, sum_k}), acc,
              {.transpose_B = true, .precision = precision});
    }
  }

  /// A span of a scaled tile in the type and the order of `a`.
  Buffer narrowed(const Buffer& tile, int k) const {
    const int block = tile.dtype().format().block;
    Buffer values = T::alloc_fragment({tiles.n, kInterleavedSpan}, DType::e4m3, "b_values");
    for (const auto& [i, j] : T::Parallel({tiles.n, kInterleavedSpan}))
      values(i, interleaved(j)) = tile.data()(i, k + j) * tile.scales()(i, k / block + j / block);
    return values;
  }

  /// Whether `a` is the operand that threads share out, so that each has sums in few rows and all columns.
  bool spreads_rows() const {
    const bool is_b_direct =
        b.dtype() == DType::bfloat16 || (b.dtype() == a.dtype() && b.dtype() == DType::float16);
    return is_b_direct && tiles.m >= kSpreadRows;
  }

  /// Each split finishes a share of the tile, in which all its threads have sums.
  void finish_in_shares(const Buffer& acc, const Place& at, const Vectors& vectors) const {
    const int dim = spreads_rows() ? 1 : 0;
    const int extent = dim == 0 ? tiles.m : tiles.n;
    const int block = out.dtype().is_scaled() ? out.dtype().format().block : 1;
    const int unit = std::max({kShareUnit, dim == 1 ? block : 1, dim == 1 ? tiles.store_n : 1});
    const auto length = static_cast<int>(round_up(ceildiv(extent, tiles.splits), unit));
    int start = 0;
    for (const Expr& holds : T::scatter_splits(acc, length, dim)) {
      const T::If is_held(holds);
      const int size = std::min(length, extent - start);
      finish(dim == 0 ? Share{acc, start, 0, size, tiles.n} : Share{acc, 0, start, tiles.m, size}, at,
             vectors);
      start += length;
    }
  }

  std::vector<Expr> bias_origin(const Place& at) const {
    if (bias && bias.rank() == 2) return {at.b_batch, at.column};
    return {at.column};
  }

  /// Past the edge, if the row belongs to another tile.
  Expr own_row(const Place& at, const Expr& row) const {
    const Expr below_end = at.end_row.defined() ? T::if_then_else(row < at.end_row, row, -1) : row;
    return tiles.backs_up ? T::if_then_else(row >= at.first_own_row, below_end, -1) : below_end;
  }

  void finish(const Share& sums, Place at, const Vectors& vectors) const {
    at.row = at.row + sums.row;
    at.column = at.column + sums.column;
    for (const auto& [i, j] : T::Parallel({sums.rows, sums.columns})) {
      // The factors meet first: either alone could take the sum out of float32's range.
      Expr factor = 1.0F;
      if (a_factor) factor = factor * vectors.a_factors(i + sums.row);
      if (b_factor) factor = factor * vectors.b_factors(j + sums.column);
      Expr value = sums(i, j) * factor;
      if (bias) value = value + vectors.biases(j + sums.column);
      value = unless_blank(at, activate(activation, value));
      // Another block may be writing the rows that are not this one's.
      if (accumulate) value = value + out(at.batch, own_row(at, at.row + i), at.column + j);
      sums(i, j) = value;
    }
    store(sums, at);
  }

  void store(const Share& sums, const Place& at) const {
    const T::Region destination = out.at({at.batch, at.row, at.column});
    const T::Region source = sums.acc.slice({sums.row, sums.column}, {sums.rows, sums.columns});
    const auto own_part = [&](const T::Region& tile) {
      return at.end_row.defined() ? tile[{{0, T::min(at.end_row - at.row, sums.rows)}}] : tile;
    };
    if (out.dtype().is_scaled()) {
      // A block of the accumulator may be spread over several warps.
      const Buffer gathered = T::alloc_shared(source.shape, DType::float32, "gathered");
      T::copy(source, gathered);
      return T::quantize(own_part(gathered), destination);
    }
    if (tiles.backs_up) {
      // Unlike a row past the edge, a condition leaves the addresses evenly spaced.
      for (const auto& [i, j] : T::Parallel({sums.rows, sums.columns})) {
        const T::If is_own(i >= at.first_own_row - at.row);
        out(at.batch, at.row + i, at.column + j) = sums(i, j);
      }
      return;
    }
    if (tiles.store_n == 0) return T::copy(own_part(source), destination);
    // One fills while the other drains.
    const std::vector<int> shape = {sums.rows, tiles.store_n};
    const std::array strips = {T::alloc_shared(shape, out.dtype(), "strip"),
                               T::alloc_shared(shape, out.dtype(), "strip")};
    for (int column = 0; column < sums.columns; column += tiles.store_n) {
      const Buffer& strip = strips[column / tiles.store_n % 2];
      T::copy(sums.acc.at({sums.row, sums.column + column}), strip);
      // The copy engine stores only to origins that are known not to be negative.
      T::copy(strip, out.at({T::max(at.batch, 0), T::max(at.row, 0), T::max(at.column, 0) + column}));
    }
  }
};

}  // namespace

std::string TileRecipe::describe() const {
  // Every launch comes here, so the formats are parsed beforehand.
  fmt::memory_buffer text;
  const fmt::appender out(text);
  fmt::format_to(out, FMT_COMPILE("tile={}x{}x{} precision={}"), tiles.m, tiles.n, tiles.k, name(precision));
  if (tiles.splits > 1)
    fmt::format_to(out, FMT_COMPILE(" split_{}={}"), "mnk"[static_cast<int>(tiles.split_axis)], tiles.splits);
  if (tiles.sum_k > 0) fmt::format_to(out, FMT_COMPILE(" sum_k={}"), tiles.sum_k);
  if (tiles.store_n > 0) fmt::format_to(out, FMT_COMPILE(" store_n={}"), tiles.store_n);
  if (tiles.stages > 0) fmt::format_to(out, FMT_COMPILE(" stages={}"), tiles.stages);
  if (tiles.threads > 0) fmt::format_to(out, FMT_COMPILE(" threads={}"), tiles.threads);
  if (tiles.persistent) fmt::format_to(out, FMT_COMPILE(" persistent"));
  if (tiles.backs_up) fmt::format_to(out, FMT_COMPILE(" backs_up"));
  if (activation != Activation::none) fmt::format_to(out, FMT_COMPILE(" activation={}"), name(activation));
  if (accumulate) fmt::format_to(out, FMT_COMPILE(" accumulate"));
  return fmt::to_string(text);
}

Expr GemmTile::across() const { return T::ceildiv(b.shape(1), tiles.block_columns()); }

Expr interleaved(const Expr& k) {
  return k / kInterleavedSpan * kInterleavedSpan + k % 32 / 4 * 16 + k % kInterleavedSpan / 32 * 4 + k % 4;
}

Expr quotient(const Expr& number, const Expr& divisor) {
  return T::if_then_else(number < divisor, 0, number / divisor);
}

TilePlace GemmTile::corner(const Expr& number, const Expr& down) const {
  const int band = std::max(kBandRows / tiles.block_rows(), 1);
  const Expr band_start = T::let("band_start", quotient(number, across() * band) * band);
  const Expr band_size = T::let("band_size", T::min(down - band_start, band));
  const Expr in_band = T::let("in_band", number - band_start * across());
  const Expr strip = T::let("strip_number", T::if_then_else(band_size == 1, in_band, in_band / band_size));
  const Expr in_strip = T::if_then_else(band_size == 1, 0, in_band % band_size);
  return {.row = T::let("first_row", (band_start + in_strip) * tiles.block_rows()),
          .column = T::let("first_column", strip * tiles.block_columns())};
}

void GemmTile::compute(const TilePlace& at, const Expr& split) const { Tracer{*this}.trace({at}, split); }

}  // namespace microtile::kernels
