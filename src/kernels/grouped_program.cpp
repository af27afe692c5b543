// The tile program of a grouped product.
#include <fmt/format.h>

#include <bit>

#include "kernels/expert_strips.hpp"
#include "kernels/gemm_tile.hpp"
#include "kernels/grouped_gemm.hpp"

namespace microtile::kernels {
namespace {

namespace T = language;
using T::Buffer;
using T::Expr;

/// With more, the unrolled sum takes too long to compile.
constexpr int kMostCountedExperts = 128;
/// With fewer rows than one for this many experts, a search leaves hardly a gap, and starts sooner.
constexpr int kExpertsPerSearchedRow = 4;

struct GroupedProgram : GemmTile {
  Buffer offsets;
  std::vector<GemmTiles> heights;
  std::int64_t capacity;
  bool counts;

  Experts experts() const { return {offsets, capacity, a.shape(1), tiles.block_rows()}; }

  void trace() const {
    const Expr resident = T::max(T::num_cores() / tiles.splits, 1);
    const auto declare = [&](const Expr& strips) {
      return T::Kernel({tiles.persistent ? T::min(strips * across(), resident) : strips * across()},
                       {.threads = tiles.threads, .splits = tiles.splits});
    };
    const auto walk = [&](const T::Kernel& block, const auto& strips) {
      const auto compute_tile = [&](const Expr& tile) {
        compute_with_least_height(place(tile, strips.find(T::let("strip", tile / across()))), block.split());
      };
      if (!tiles.persistent) return compute_tile(block[0]);
      for (const Expr& tile : T::Persistent(block[0], strips.count() * across(), resident))
        compute_tile(tile);
    };
    if (counts) {
      const T::Kernel block = declare(CountedStrips::most(experts()));
      walk(block, CountedStrips(experts()));
    } else {
      const SearchedStrips strips(experts());
      walk(declare(strips.count()), strips);
    }
  }

  TilePlace place(const Expr& tile, const Strips& strips) const {
    const Expr down = T::max(experts().strips_between(strips.row, strips.end_row), 1);
    const TilePlace within = corner(T::let("in_strips", tile - strips.number * across()), down);
    return {.batch = 0,
            .b_batch = strips.expert,
            .row = T::let("tile_row", strips.row + within.row),
            .column = within.column,
            .end_row = strips.end_row,
            .is_blank = strips.expert >= offsets.shape(0)};
  }

  void compute_with_least_height(const TilePlace& at, const Expr& split) const {
    const Expr remaining = at.end_row - at.row;
    for (std::size_t index = 0; index < heights.size(); ++index) {
      GemmTile tile = static_cast<const GemmTile&>(*this);
      tile.tiles = heights[index];
      const Expr needs_it = remaining > (index == 0 ? 0 : heights[index - 1].m);
      const Expr fits = index + 1 == heights.size() ? Expr(1) : remaining <= heights[index].m;
      if (const T::If is_least{needs_it && fits}) tile.compute(at, split);
    }
  }
};

}  // namespace

void launch_grouped_gemm(const Queue& queue, const GroupedProblem& problem,
                         const std::vector<GemmTiles>& heights) {
  const TileRecipe recipe(problem, heights.back());
  const auto capacity = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(problem.offsets.shape()[0]));
  const bool counts = recipe.tiles.persistent && capacity <= kMostCountedExperts &&
                      shape_of(problem.a)[1] * kExpertsPerSearchedRow > capacity;
  std::string text =
      fmt::format("{} experts<={} strips={}", recipe.describe(), capacity, counts ? "counted" : "searched");
  for (std::size_t index = 0; index + 1 < heights.size(); ++index)
    text += fmt::format("{}{}x{}", index == 0 ? " shorter=" : ",", heights[index].m, heights[index].k);

  const auto body = [recipe, heights, capacity, counts](std::span<const Buffer> x) {
    GroupedProgram{{recipe, x[0], x[1], x[2], x[3], x[4], x[5]}, x[6], heights, capacity, counts}.trace();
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
