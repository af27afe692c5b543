#include "kernels/gemm_program.hpp"

#include <fmt/format.h>

#include "kernels/gemm_tile.hpp"

namespace microtile::kernels {
namespace {

namespace T = language;
using T::Buffer;
using T::Expr;

struct GemmProgram : GemmTile {
  Buffer a_marks, b_marks, any_mark;
  bool takes_marked = false;

  Expr down() const { return T::ceildiv(a.shape(1), tiles.block_rows()); }

  Expr count() const { return out.shape(0) * down() * across(); }
  Expr resident() const { return T::max(T::num_cores() / tiles.splits, 1); }

  T::Kernel grid() const {
    return T::Kernel({tiles.persistent ? T::min(count(), resident()) : count()},
                     {.threads = tiles.threads, .splits = tiles.splits});
  }

  void trace(const T::Kernel& block) const {
    // Usually nothing is marked, which one load tells sooner than those of every tile.
    const T::If has_work(takes_marked ? any_mark(0) != 0 : Expr(1));
    if (!tiles.persistent) return compute_if_wanted(place(block[0]), block.split());
    for (const Expr& tile : T::Persistent(block[0], count(), resident()))
      compute_if_wanted(place(tile), block.split());
  }

  TilePlace place(const Expr& tile) const {
    const Expr batch = T::let("batch", quotient(tile, down() * across()));
    TilePlace at = corner(T::let("in_matrix", tile - batch * (down() * across())), down());
    at.batch = batch;
    at.b_batch = T::let("b_batch", T::min(batch, b.shape(0) - 1));
    return at;
  }

  Expr is_marked(const TilePlace& at) const {
    // Past the edge, a flag reads as zero without a wait for memory.
    const auto group = [&](const Expr& row) {
      return T::if_then_else(any_mark(0) != 0, row / TileFilter::kRows, -1);
    };
    return (a_marks(at.batch, group(at.row)) | b_marks(at.b_batch, group(at.column))) != 0;
  }

  void compute_if_wanted(const TilePlace& at, const Expr& split) const {
    const T::If is_wanted(!a_marks ? Expr(1) : takes_marked ? is_marked(at) : !is_marked(at));
    compute(at, split);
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
  const TileRecipe recipe(problem, tiles);
  std::string text = recipe.describe();
  if (filter) text += filter->takes_marked ? " tiles=marked" : " tiles=unmarked";

  const auto body = [recipe, takes_marked = filter && filter->takes_marked](std::span<const Buffer> x) {
    const GemmProgram program{{recipe, x[0], x[1], x[2], x[3], x[4], x[5]}, x[6], x[7], x[8], takes_marked};
    program.trace(program.grid());
  };
  queue.launch({"gemm", std::move(text), body},
               {{"a", problem.a},
                {"b", problem.b},
                {"out", problem.out},
                {"a_factor", problem.a_factor},
                {"b_factor", problem.b_factor},
                {"bias", problem.bias},
                {"a_marks", filter ? std::optional(filter->a_marks) : std::nullopt},
                {"b_marks", filter ? std::optional(filter->b_marks) : std::nullopt},
                {"any_mark", filter ? std::optional(filter->any_mark) : std::nullopt}});
}

void launch_either_gemm(const Queue& queue, const Tensor& flag, const GemmProblem& first,
                        const GemmTiles& first_tiles, const GemmProblem& second,
                        const GemmTiles& second_tiles) {
  const TileRecipe one(first, first_tiles);
  const TileRecipe other(second, second_tiles);
  const auto body = [one, other](std::span<const Buffer> x) {
    GemmProgram unset{{one, x[0], x[1], x[2], x[3], x[4], x[5]}};
    GemmProgram set{{other, x[6], x[7], x[2], {}, {}, x[5]}};
    const T::Kernel block = unset.grid();
    unset.sums = set.sums = T::alloc_fragment({one.tiles.m, one.tiles.n}, DType::float32, "acc");
    const Expr is_set = x[8](0) != 0;
    if (const T::If branch{!is_set}) unset.trace(block);
    if (const T::If branch{is_set}) set.trace(block);
  };
  queue.launch({"gemm", one.describe() + " or " + other.describe(), body}, {{"a", first.a},
                                                                            {"b", first.b},
                                                                            {"out", first.out},
                                                                            {"a_factor", first.a_factor},
                                                                            {"b_factor", first.b_factor},
                                                                            {"bias", first.bias},
                                                                            {"second_a", second.a},
                                                                            {"second_b", second.b},
                                                                            {"flag", flag}});
}

}  // namespace microtile::kernels
