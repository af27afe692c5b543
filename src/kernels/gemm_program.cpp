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
  bool takes_marked;

  Expr down() const { return T::ceildiv(a.shape(1), tiles.block_rows()); }

  void trace() const {
    const Expr count = out.shape(0) * down() * across();
    const Expr resident = T::max(T::num_cores() / tiles.splits, 1);
    const T::Kernel block({tiles.persistent ? T::min(count, resident) : count},
                          {.threads = tiles.threads, .splits = tiles.splits});
    // Usually nothing is marked, which one load tells sooner than those of every tile.
    const T::If has_work(may_have_work());
    if (!tiles.persistent) return compute_if_wanted(place(block[0]), block.split());
    for (const Expr& tile : T::Persistent(block[0], count, resident))
      compute_if_wanted(place(tile), block.split());
  }

  TilePlace place(const Expr& tile) const {
    const Expr batch = T::let("batch", quotient(tile, down() * across()));
    TilePlace at = corner(T::let("in_matrix", tile - batch * (down() * across())), down());
    at.batch = batch;
    at.b_batch = T::let("b_batch", T::min(batch, b.shape(0) - 1));
    return at;
  }

  Expr may_have_work() const {
    if (takes_marked) return any_mark(0) != 0;
    return any_mark && !a_marks ? any_mark(0) == 0 : Expr(1);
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
    GemmProgram{{recipe, x[0], x[1], x[2], x[3], x[4], x[5]}, x[6], x[7], x[8], takes_marked}.trace();
  };
  queue.launch({"gemm", std::move(text), body},
               {{"a", problem.a},
                {"b", problem.b},
                {"out", problem.out},
                {"a_factor", problem.a_factor},
                {"b_factor", problem.b_factor},
                {"bias", problem.bias},
                {"a_marks", filter ? filter->a_marks : std::nullopt},
                {"b_marks", filter ? filter->b_marks : std::nullopt},
                {"any_mark", filter ? std::optional(filter->any_mark) : std::nullopt}});
}

}  // namespace microtile::kernels
