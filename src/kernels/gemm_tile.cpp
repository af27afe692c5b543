#include "kernels/gemm_tile.hpp"

#include <fmt/format.h>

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

struct Place : TilePlace {
  /// The rows before this belong to another tile.
  Expr first_own_row;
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
    const Buffer acc = T::alloc_fragment({tiles.m, tiles.n}, DType::float32, "acc");
    const int sum_k = tiles.sum_k > 0 ? tiles.sum_k : tiles.k;
    const auto multiply = [&](const Expr& k) {
      T::gemm(a_tile.slice({0, k}, {tiles.m, sum_k}), b_tile.slice({0, k}, {tiles.n, sum_k}), acc,
              {.transpose_B = true, .precision = precision});
    };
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
      if (sum_k == tiles.k) {
        multiply(0);
      } else {
        // Unrolled, the partial sums of several products would be held at once.
        for (const Expr& k : T::Serial(0, tiles.k, sum_k)) multiply(k);
      }
    }
    if (const T::If has_total{tiles.splits_along(Axis::k) > 1 ? T::sum_splits(acc) : Expr(1)})
      finish(acc, at, vectors);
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

  void finish(const Buffer& acc, const Place& at, const Vectors& vectors) const {
    for (const auto& [i, j] : T::Parallel({tiles.m, tiles.n})) {
      const Expr row = at.row + i;
      const Expr column = at.column + j;
      // The factors meet first: either alone could take the sum out of float32's range.
      Expr factor = 1.0F;
      if (a_factor) factor = factor * vectors.a_factors(i);
      if (b_factor) factor = factor * vectors.b_factors(j);
      Expr value = acc(i, j) * factor;
      if (bias) value = value + vectors.biases(j);
      value = unless_blank(at, activate(activation, value));
      // Another block may be writing the rows that are not this one's.
      if (accumulate) value = value + out(at.batch, own_row(at, row), column);
      acc(i, j) = value;
    }
    store(acc, at);
  }

  void store(const Buffer& acc, const Place& at) const {
    const T::Region destination = out.at({at.batch, at.row, at.column});
    const auto own_part = [&](const Buffer& tile) {
      return at.end_row.defined() ? tile[{{0, T::min(at.end_row - at.row, tiles.m)}}] : T::Region(tile);
    };
    if (out.dtype().is_scaled()) {
      // A block of the accumulator may be spread over several warps.
      const Buffer gathered = T::alloc_shared({tiles.m, tiles.n}, DType::float32, "gathered");
      T::copy(acc, gathered);
      return T::quantize(own_part(gathered), destination);
    }
    if (tiles.backs_up) {
      // Unlike a row past the edge, a condition leaves the addresses evenly spaced.
      for (const auto& [i, j] : T::Parallel({tiles.m, tiles.n})) {
        const T::If is_own(i >= at.first_own_row - at.row);
        out(at.batch, at.row + i, at.column + j) = acc(i, j);
      }
      return;
    }
    if (tiles.store_n == 0) return T::copy(own_part(acc), destination);
    // One fills while the other drains.
    const std::vector<int> shape = {tiles.m, tiles.store_n};
    const std::array strips = {T::alloc_shared(shape, out.dtype(), "strip"),
                               T::alloc_shared(shape, out.dtype(), "strip")};
    for (int column = 0; column < tiles.n; column += tiles.store_n) {
      const Buffer& strip = strips[column / tiles.store_n % 2];
      T::copy(acc.at({0, column}), strip);
      // The copy engine stores only to origins that are known not to be negative.
      T::copy(strip, out.at({T::max(at.batch, 0), T::max(at.row, 0), T::max(at.column, 0) + column}));
    }
  }
};

}  // namespace

std::string TileRecipe::describe() const {
  std::string text = fmt::format("tile={}x{}x{} precision={}", tiles.m, tiles.n, tiles.k, name(precision));
  if (tiles.splits > 1)
    text += fmt::format(" split_{}={}", "mnk"[static_cast<int>(tiles.split_axis)], tiles.splits);
  if (tiles.sum_k > 0) text += fmt::format(" sum_k={}", tiles.sum_k);
  if (tiles.store_n > 0) text += fmt::format(" store_n={}", tiles.store_n);
  if (tiles.stages > 0) text += fmt::format(" stages={}", tiles.stages);
  if (tiles.threads > 0) text += fmt::format(" threads={}", tiles.threads);
  if (tiles.persistent) text += " persistent";
  if (tiles.backs_up) text += " backs_up";
  if (activation != Activation::none) text += fmt::format(" activation={}", name(activation));
  if (accumulate) text += " accumulate";
  return text;
}

Expr GemmTile::across() const { return T::ceildiv(b.shape(1), tiles.block_columns()); }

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
