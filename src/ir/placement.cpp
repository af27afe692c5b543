#include "ir/placement.hpp"

namespace microtile::ir {

std::vector<Expr> fragment_accesses(const Map& map) {
  std::vector<Expr> found;
  if (map.dst->space == Space::fragment) found.push_back(load(map.dst, map.indices));
  std::vector<Expr> roots = roots_of(map);
  roots.erase(roots.begin());
  roots.insert(roots.end(), map.indices.begin(), map.indices.end());
  for (const Expr& root : roots) {
    visit(root, [&](const Expr& node) {
      if (node->op == Op::load && node->buffer->space == Space::fragment) found.push_back(node);
    });
  }
  return found;
}

bool holds(const RegisterLayout& fragment, const Expr& access, const Map& map, const RegisterLayout& points) {
  if (fragment == points && is_pointwise(map, access->buffer, access->args)) return true;
  // Registers can only be indexed by constants.
  constexpr int kLongestIndex = 100;
  bool is_static = access->size <= kLongestIndex;
  for (const Expr& index : access->args) {
    visit(index, [&](const Expr& node) {
      const auto is_node = [&](const Expr& axis) { return same(axis, node); };
      const bool is_foreign =
          node->op == Op::variable && std::none_of(map.axes.begin(), map.axes.end(), is_node);
      is_static = is_static && !is_foreign && node->op != Op::load && !is_real(node.dtype());
    });
  }
  if (!is_static) return false;

  const std::vector<int> shape = tile_shape(access->buffer);
  const int threads = std::max(fragment.thread_span(), points.thread_span());
  Bindings bindings;
  std::vector<int> wanted(shape.size());
  for (int reg = 0; reg < points.num_registers(); ++reg) {
    int source = 0;
    for (int thread = 0; thread < threads; ++thread) {
      const std::vector<int> point = points.coordinates(thread, reg);
      if (!std::equal(point.begin(), point.end(), map.shape.begin(), std::less())) continue;
      for (std::size_t axis = 0; axis < point.size(); ++axis) bindings[map.axes[axis].get()] = point[axis];
      for (std::size_t axis = 0; axis < wanted.size(); ++axis) {
        const std::int64_t index = evaluate(access->args[axis], bindings);
        if (index < 0 || index >= shape[axis]) return false;
        wanted[axis] = static_cast<int>(index);
      }
      if (thread == 0) source = fragment.register_of(wanted);
      if (fragment.coordinates(thread, source) != wanted) return false;
    }
  }
  return true;
}

std::optional<ReducedRuns> split_runs(const RegisterLayout& source, const Reduce& reduce, int warp) {
  const bool is_whole = is_constant(reduce.src->shape[reduce.axis], reduce.run);
  const int run = is_whole ? source.shape()[reduce.axis] : reduce.run;
  auto halves = split_digits(source.axes[reduce.axis], run);
  if (!halves) return std::nullopt;
  ReducedRuns runs{std::move(halves->first), {}, *source.coarsened(reduce.axis, run)};
  if (reduce.dst.rank() < reduce.src.rank()) runs.results.axes.erase(runs.results.axes.begin() + reduce.axis);
  for (const Digit& digit : runs.within) {
    const int stride = std::max(digit.stride, warp);
    if (digit.kind == Digit::Kind::thread && digit.stride * digit.extent > stride)
      runs.warps.push_back(thread_digit(digit.stride * digit.extent / stride, stride));
  }
  return runs;
}

std::vector<RegisterSet> part_registers(const RegisterLayout& layout, const SumSplits& sum) {
  const int all = layout.num_registers();
  if (sum.parts() == 1) return {{all, 0, all, all}};
  const Digit& top = layout.axes[sum.axis].back();
  const int weight = layout.shape()[sum.axis] / top.extent;
  if (top.kind != Digit::Kind::reg || sum.length % weight != 0) return {};
  const auto used = static_cast<int>(ceildiv(tile_shape(sum.fragment)[sum.axis], weight));
  std::vector<RegisterSet> parts;
  for (int first = 0; first < used; first += sum.length / weight) {
    const int values = std::min(sum.length / weight, used - first);
    parts.push_back(
        {all / top.extent * values, first * top.stride, values * top.stride, top.extent * top.stride});
  }
  return parts;
}

}  // namespace microtile::ir
