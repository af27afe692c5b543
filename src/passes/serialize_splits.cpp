#include <fmt/format.h>

#include <utility>

#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

/// Keeps the sum of the splits so far, and hands it to the last.
Block running_sum(const Buffer& fragment, const Expr& split, int last, Location where) {
  const std::vector<int> shape = tile_shape(fragment);
  const Buffer total = make_tile(fragment->name + "_total", fragment->type, Space::fragment, shape);
  const auto step = [&](const Expr& condition, const Buffer& dst, bool adds) -> Stmt {
    const std::vector<Expr> axes = make_axes(shape);
    const Expr part = load(fragment, axes);
    return {If{condition, {{Map{axes, shape, dst, axes, adds ? load(total, axes) + part : part}, where}}},
            where};
  };
  Block steps = {step(split == 0, total, false)};
  if (last > 1) steps.push_back(step(split > 0 && split < last, total, true));
  steps.push_back(step(split == last, fragment, true));
  return steps;
}

}  // namespace

Kernel serialize_splits(Kernel kernel) {
  if (kernel.splits == 1) return kernel;
  kernel = gather_sums(std::move(kernel));
  const int splits = std::exchange(kernel.splits, 1);
  const Expr split = std::exchange(kernel.split_index, variable("split", {0, 0}));
  Block body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    const auto* sum = stmt.as<SumSplits>();
    return sum != nullptr ? running_sum(sum->fragment, split, splits - 1, stmt.where)
                          : Block{std::move(stmt)};
  });
  kernel.body = {{For{split, 0, splits, 1, std::nullopt, std::move(body)}, kernel.where}};
  kernel.notes.push_back(fmt::format("the {} splits of a block run one after another", splits));
  return kernel;
}

}  // namespace microtile::passes
