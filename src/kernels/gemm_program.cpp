#include "kernels/gemm_program.hpp"

#include <fmt/format.h>

#include <numbers>

namespace microtile::kernels {
namespace {

namespace T = language;
using T::Buffer;
using T::Expr;

/// Tiles are walked in bands of this many along M, so that the operands of one wave stay in cache.
constexpr int kBandTiles = 8;

struct Constants {
  GemmTiles tiles;
  Activation activation;
  bool accumulate;
  Precision precision;
  bool marked;
};

/// Where a tile of the output starts.
struct Place {
  Expr batch;
  Expr b_batch;
  Expr row;
  Expr column;
};

Expr activate(Activation activation, const Expr& x) {
  switch (activation) {
    case Activation::relu: return T::max(x, 0.0F);
    case Activation::gelu: return x * 0.5F * (T::erf(x * (std::numbers::sqrt2_v<float> / 2)) + 1.0F);
    case Activation::silu: return x / (T::exp(-x) + 1.0F);
    case Activation::none: break;
  }
  return x;
}

struct GemmProgram : Constants {
  Buffer a, b, out, a_factor, b_factor, bias, a_marks, b_marks;

  Expr row_tiles() const { return T::ceildiv(a.shape(1), tiles.m); }
  Expr column_tiles() const { return T::ceildiv(b.shape(1), tiles.n); }

  void trace() const {
    const Expr count = out.shape(0) * row_tiles() * column_tiles();
    const T::Kernel block({tiles.persistent ? T::min(count, T::num_cores()) : count},
                          {.threads = tiles.threads, .splits = tiles.splits});
    if (!tiles.persistent) return compute(place(block[0]), block.split());
    for (const Expr& tile : T::Serial(block[0], count, T::num_cores())) compute(place(tile), block.split());
  }

  Place place(const Expr& tile) const {
    const Expr batch = T::let("batch", tile / (row_tiles() * column_tiles()));
    const Expr in_matrix = T::let("in_matrix", tile - batch * (row_tiles() * column_tiles()));
    const Expr band_start = T::let("band_start", in_matrix / (column_tiles() * kBandTiles) * kBandTiles);
    const Expr band_size = T::let("band_size", T::min(row_tiles() - band_start, kBandTiles));
    const Expr in_band = T::let("in_band", in_matrix - band_start * column_tiles());
    return {batch, T::let("b_batch", T::min(batch, b.shape(0) - 1)),
            T::let("first_row", (band_start + in_band % band_size) * tiles.m),
            T::let("first_column", in_band / band_size * tiles.n)};
  }

  Expr is_marked(const Place& at) const {
    Expr marks = 0;
    for (int row = 0; row < tiles.m; row += TileFilter::kRows) {
      marks = marks | a_marks(at.batch, (at.row + row) / TileFilter::kRows);
    }
    for (int column = 0; column < tiles.n; column += TileFilter::kRows) {
      marks = marks | b_marks(at.b_batch, (at.column + column) / TileFilter::kRows);
    }
    return marks != 0;
  }

  void compute(const Place& at, const Expr& split) const {
    std::optional<T::If> filter;
    if (a_marks) filter.emplace(marked ? is_marked(at) : !is_marked(at));

    const Buffer a_tile = T::alloc_shared({tiles.m, tiles.k}, a.dtype(), "a_tile");
    const Buffer b_tile = T::alloc_shared({tiles.n, tiles.k}, b.dtype(), "b_tile");
    const Buffer acc = T::alloc_fragment({tiles.m, tiles.n}, DType::float32, "acc");
    const Expr steps = T::ceildiv(T::min(a.shape(2), b.shape(2)), tiles.k);
    const Expr first = T::let("first_step", steps * split / tiles.splits);
    const Expr last = T::let("last_step", steps * (split + 1) / tiles.splits);
    T::clear(acc);
    for (const Expr& step : T::Pipelined(first, last, {.num_stages = tiles.stages})) {
      T::copy(a.at({at.batch, at.row, step * tiles.k}), a_tile);
      T::copy(b.at({at.b_batch, at.column, step * tiles.k}), b_tile);
      T::gemm(a_tile, b_tile, acc, {.transpose_B = true, .precision = precision});
    }
    if (const T::If has_total{T::sum_splits(acc)}) finish(acc, at);
  }

  void finish(const Buffer& acc, const Place& at) const {
    for (const auto& [i, j] : T::Parallel({tiles.m, tiles.n})) {
      const Expr row = at.row + i;
      const Expr column = at.column + j;
      // The factors meet first: either alone could take the sum out of float32's range.
      Expr factor = 1.0F;
      if (a_factor) factor = factor * a_factor(at.batch, row);
      if (b_factor) factor = factor * b_factor(at.b_batch, column);
      Expr value = acc(i, j) * factor;
      if (bias) value = value + bias(column);
      value = activate(activation, value);
      if (accumulate) value = value + out(at.batch, row, column);
      // Columns past the edge must not sway the scale of a partial block.
      if (out.dtype().is_scaled()) value = T::if_then_else(column < out.shape(2), value, 0.0F);
      acc(i, j) = value;
    }
    const T::Region destination = out.at({at.batch, at.row, at.column});
    if (!out.dtype().is_scaled()) return T::copy(acc, destination);
    // A block of the accumulator may be spread over several warps.
    const Buffer gathered = T::alloc_shared({tiles.m, tiles.n}, DType::float32, "gathered");
    T::copy(acc, gathered);
    T::quantize(gathered, destination);
  }
};

}  // namespace

void launch_gemm(const Queue& queue, const GemmProblem& problem, const GemmTiles& tiles,
                 const std::optional<TileFilter>& filter) {
  const Constants constants{tiles, problem.activation, problem.accumulate, problem.precision,
                            filter && filter->marked};
  std::string text =
      fmt::format("tile={}x{}x{} precision={}", tiles.m, tiles.n, tiles.k, name(problem.precision));
  if (tiles.splits > 1) text += fmt::format(" splits={}", tiles.splits);
  if (tiles.stages > 0) text += fmt::format(" stages={}", tiles.stages);
  if (tiles.threads > 0) text += fmt::format(" threads={}", tiles.threads);
  if (tiles.persistent) text += " persistent";
  if (problem.activation != Activation::none) text += fmt::format(" activation={}", name(problem.activation));
  if (problem.accumulate) text += " accumulate";
  if (filter) text += filter->marked ? " tiles=marked" : " tiles=unmarked";

  const auto body = [constants](std::span<const Buffer> x) {
    GemmProgram{constants, x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]}.trace();
  };
  queue.launch({"gemm", std::move(text), body},
               {{"a", problem.a},
                {"b", problem.b},
                {"out", problem.out},
                {"a_factor", problem.a_factor},
                {"b_factor", problem.b_factor},
                {"bias", problem.bias},
                {"a_marks", filter ? std::optional<Operand>(filter->a_marks) : std::nullopt},
                {"b_marks", filter ? std::optional<Operand>(filter->b_marks) : std::nullopt}});
}

}  // namespace microtile::kernels
