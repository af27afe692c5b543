// The tile program of a grouped product.
//
// Each expert's rows are cut into strips as tall as a block, and the strips are numbered without gaps, so
// that persistent blocks get equal shares however many experts are idle. The rows past the last offset come
// last, as one more expert whose result is zero.
//
// A strip's number is a running sum over the experts, and no block-wide value can be carried round a loop.
// The sum is therefore unrolled. A block goes over all experts once and keeps a few checkpoints; for each
// tile it goes on from the nearest.
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "kernels/gemm_tile.hpp"
#include "kernels/grouped_gemm.hpp"

namespace microtile::kernels {
namespace {

namespace T = language;
using T::Buffer;
using T::Expr;

/// Each checkpoint holds two registers for the life of a block.
constexpr int kMostCheckpoints = 8;
constexpr int kLeastSpacing = 4;

/// Where an expert starts.
struct Cursor {
  Expr expert;
  Expr row;
  Expr strip;
};

/// `later` if it starts at or before `strip`.
Cursor nearest(const Cursor& earlier, const Cursor& later, const Expr& strip) {
  const Expr is_reached = later.strip <= strip;
  return {T::let("expert", T::if_then_else(is_reached, later.expert, earlier.expert)),
          T::let("expert_row", T::if_then_else(is_reached, later.row, earlier.row)),
          T::let("expert_strip", T::if_then_else(is_reached, later.strip, earlier.strip))};
}

struct GroupedProgram : GemmTile {
  Buffer offsets;
  std::vector<GemmTiles> heights;
  /// A power of two, no less than the number of experts. Offsets past the edge read as zero: idle experts.
  int capacity;

  Expr rows() const { return a.shape(1); }
  int spacing() const { return std::max(capacity / kMostCheckpoints, kLeastSpacing); }
  Expr strips(const Expr& from, const Expr& to) const {
    return T::ceildiv(T::max(to - from, 0), tiles.block_rows());
  }

  void trace() const {
    // Each expert, and the rest, may end in a partial strip. None is empty.
    const Expr most = T::min(rows() / tiles.block_rows() + offsets.shape(0) + 1, rows()) * across();
    const Expr resident = T::max(T::num_cores() / tiles.splits, 1);
    const T::Kernel block({tiles.persistent ? T::min(most, resident) : most},
                          {.threads = tiles.threads, .splits = tiles.splits});
    std::vector<Cursor> checkpoints;
    Cursor cursor{0, 0, 0};
    for (int expert = 0; expert < capacity; ++expert) {
      if (expert % spacing() == 0) checkpoints.push_back(cursor);
      cursor = next(cursor);
    }
    const Expr count = T::let("count", (cursor.strip + strips(cursor.row, rows())) * across());
    if (tiles.persistent) {
      for (const Expr& tile : T::Persistent(block[0], count, resident))
        compute_with_least_height(place(tile, checkpoints), block.split());
    } else if (const T::If exists{block[0] < count}) {
      compute_with_least_height(place(block[0], checkpoints), block.split());
    }
  }

  /// Whatever the offsets hold, experts lie within the rows and apart from each other.
  Expr end_row(const Cursor& at) const {
    return T::cast(rows().dtype(), T::max(T::min(offsets(at.expert), rows()), at.row));
  }

  Cursor next(const Cursor& at) const {
    const Expr row = T::let("next_row", end_row(at));
    return {at.expert + 1, row, T::let("next_strip", at.strip + strips(at.row, row))};
  }

  Cursor find(const Expr& strip, const std::vector<Cursor>& checkpoints) const {
    Cursor found = checkpoints.front();
    for (std::size_t index = 1; index < checkpoints.size(); ++index)
      found = nearest(found, checkpoints[index], strip);
    Cursor cursor = found;
    for (int step = 0; step < spacing(); ++step) {
      cursor = next(cursor);
      found = nearest(found, cursor, strip);
    }
    return found;
  }

  TilePlace place(const Expr& tile, const std::vector<Cursor>& checkpoints) const {
    const Cursor found = find(T::let("strip", tile / across()), checkpoints);
    const Expr is_blank = found.expert >= offsets.shape(0);
    const Expr end = T::let("end_row", T::if_then_else(is_blank, rows(), end_row(found)));
    const TilePlace within =
        corner(T::let("in_expert", tile - found.strip * across()), strips(found.row, end));
    return {0, found.expert, T::let("tile_row", found.row + within.row), within.column, end, is_blank};
  }

  void compute_with_least_height(const TilePlace& at, const Expr& split) const {
    const Expr remaining = at.end_row - at.row;
    for (std::size_t index = 0; index < heights.size(); ++index) {
      GemmTile tile = static_cast<const GemmTile&>(*this);
      tile.tiles = heights[index];
      const Expr needs_it = index == 0 ? Expr(1) : remaining > heights[index - 1].m;
      const Expr fits = index + 1 == heights.size() ? Expr(1) : remaining <= heights[index].m;
      if (const T::If is_least{needs_it && fits}) tile.compute(at, split);
    }
  }
};

}  // namespace

void launch_grouped_gemm(const Queue& queue, const GroupedProblem& problem,
                         const std::vector<GemmTiles>& heights) {
  const TileRecipe recipe(problem, heights.back());
  const int capacity =
      std::max(static_cast<int>(std::bit_ceil<std::uint64_t>(problem.offsets.shape()[0])), kLeastSpacing);
  std::string text = fmt::format("{} experts<={}", recipe.describe(), capacity);
  for (std::size_t index = 0; index + 1 < heights.size(); ++index)
    text += fmt::format("{}{}x{}", index == 0 ? " shorter=" : ",", heights[index].m, heights[index].k);

  const auto body = [recipe, heights, capacity](std::span<const Buffer> x) {
    GroupedProgram{{recipe, x[0], x[1], x[2], x[3], x[4], x[5]}, x[6], heights, capacity}.trace();
  };
  queue.launch({"grouped_gemm", std::move(text), body}, {{"a", problem.a},
                                                         {"b", problem.b},
                                                         {"out", problem.out},
                                                         {"a_factor", problem.a_factor},
                                                         {"b_factor", problem.b_factor},
                                                         {"bias", problem.bias},
                                                         {"offsets", problem.offsets}});
}

}  // namespace microtile::kernels
