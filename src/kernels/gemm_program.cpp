#include "kernels/gemm_program.hpp"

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

struct Constants {
  GemmTiles tiles;
  Activation activation;
  bool accumulate;
  Precision precision;
  bool takes_marked;
};

/// Where a tile of the output starts.
struct Place {
  Expr batch;
  Expr b_batch;
  Expr row;
  Expr column;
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

struct GemmProgram : Constants {
  Buffer a, b, out, a_factor, b_factor, bias, a_marks, b_marks;

  Expr down() const { return T::ceildiv(a.shape(1), tiles.block_rows()); }
  Expr across() const { return T::ceildiv(b.shape(1), tiles.block_columns()); }

  void trace() const {
    const Expr count = out.shape(0) * down() * across();
    const Expr resident = T::max(T::num_cores() / tiles.splits, 1);
    const T::Kernel block({tiles.persistent ? T::min(count, resident) : count},
                          {.threads = tiles.threads, .splits = tiles.splits});
    if (!tiles.persistent) return compute(place(block[0]), block.split());
    for (const Expr& tile : T::Persistent(block[0], count, resident)) compute(place(tile), block.split());
  }

  Place place(const Expr& tile) const {
    const int band = std::max(kBandRows / tiles.block_rows(), 1);
    const Expr batch = T::let("batch", tile / (down() * across()));
    const Expr in_matrix = T::let("in_matrix", tile - batch * (down() * across()));
    const Expr band_start = T::let("band_start", in_matrix / (across() * band) * band);
    const Expr band_size = T::let("band_size", T::min(down() - band_start, band));
    const Expr in_band = T::let("in_band", in_matrix - band_start * across());
    return {batch, T::let("b_batch", T::min(batch, b.shape(0) - 1)),
            T::let("first_row", (band_start + in_band % band_size) * tiles.block_rows()),
            T::let("first_column", in_band / band_size * tiles.block_columns())};
  }

  Expr is_marked(const Place& at) const {
    Expr marks = 0;
    for (int row = 0; row < tiles.block_rows(); row += TileFilter::kRows) {
      marks = marks | a_marks(at.batch, (at.row + row) / TileFilter::kRows);
    }
    for (int column = 0; column < tiles.block_columns(); column += TileFilter::kRows) {
      marks = marks | b_marks(at.b_batch, (at.column + column) / TileFilter::kRows);
    }
    return marks != 0;
  }

  void compute(Place at, const Expr& split) const {
    const T::If is_wanted(!a_marks ? Expr(1) : takes_marked ? is_marked(at) : !is_marked(at));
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
    const Expr steps = T::ceildiv(T::min(a.shape(2), b.shape(2)), tiles.k);
    const Expr first = T::let("first_step", steps * split_along(Axis::k) / tiles.splits_along(Axis::k));
    const Expr last = T::let("last_step", steps * (split_along(Axis::k) + 1) / tiles.splits_along(Axis::k));
    const Vectors vectors{fetch(a_factor, {at.batch, at.row}, tiles.m, "a_factors"),
                          fetch(b_factor, {at.b_batch, at.column}, tiles.n, "b_factors"),
                          fetch(bias, {at.column}, tiles.n, "biases")};
    T::clear(acc);
    for (const Expr& step : T::Pipelined(first, last, {.num_stages = tiles.stages})) {
      T::copy(a.at({at.batch, at.row, step * tiles.k}), a_tile);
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

  /// Past the edge, if the row belongs to another tile.
  Expr own_row(const Place& at, const Expr& row) const {
    return tiles.backs_up ? T::if_then_else(row >= at.first_own_row, row, -1) : row;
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
      value = activate(activation, value);
      // Another block may be writing the rows that are not this one's.
      if (accumulate) value = value + out(at.batch, own_row(at, row), column);
      acc(i, j) = value;
    }
    store(acc, at);
  }

  void store(const Buffer& acc, const Place& at) const {
    const auto destination = [&](int column) { return out.at({at.batch, at.row, at.column + column}); };
    if (out.dtype().is_scaled()) {
      // A block of the accumulator may be spread over several warps.
      const Buffer gathered = T::alloc_shared({tiles.m, tiles.n}, DType::float32, "gathered");
      T::copy(acc, gathered);
      return T::quantize(gathered, destination(0));
    }
    if (tiles.store_n == 0 && !tiles.backs_up) return T::copy(acc, destination(0));
    if (tiles.backs_up) {
      for (const auto& [i, j] : T::Parallel({tiles.m, tiles.n}))
        out(at.batch, own_row(at, at.row + i), at.column + j) = acc(i, j);
      return;
    }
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

void note_terms(const Queue& queue, const GemmProblem& problem) {
  const Type a = type_of(problem.a);
  const Type b = type_of(problem.b);
  for (const Type type : {a, b}) {
    const bool is_split =
        type == DType::float32 ? problem.precision != Precision::fast : type == DType::float16 && a != b;
    if (is_split)
      queue.note(fmt::format("{} is split into bfloat16 terms, each of which is multiplied", type.name()));
  }
}

void launch_gemm(const Queue& queue, const GemmProblem& problem, const GemmTiles& tiles,
                 const std::optional<TileFilter>& filter) {
  const Constants constants{tiles, problem.activation, problem.accumulate, problem.precision,
                            filter && filter->takes_marked};
  std::string text =
      fmt::format("tile={}x{}x{} precision={}", tiles.m, tiles.n, tiles.k, name(problem.precision));
  if (tiles.splits > 1)
    text += fmt::format(" split_{}={}", "mnk"[static_cast<int>(tiles.split_axis)], tiles.splits);
  if (tiles.sum_k > 0) text += fmt::format(" sum_k={}", tiles.sum_k);
  if (tiles.store_n > 0) text += fmt::format(" store_n={}", tiles.store_n);
  if (tiles.stages > 0) text += fmt::format(" stages={}", tiles.stages);
  if (tiles.threads > 0) text += fmt::format(" threads={}", tiles.threads);
  if (tiles.persistent) text += " persistent";
  if (tiles.backs_up) text += " backs_up";
  if (problem.activation != Activation::none) text += fmt::format(" activation={}", name(problem.activation));
  if (problem.accumulate) text += " accumulate";
  if (filter) text += filter->takes_marked ? " tiles=marked" : " tiles=unmarked";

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
