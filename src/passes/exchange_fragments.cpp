#include <fmt/format.h>

#include "ir/placement.hpp"
#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

Map pointwise(const Buffer& dst, const Buffer& src) {
  const std::vector<int> shape = tile_shape(dst);
  const std::vector<Expr> axes = make_axes(shape);
  return {axes, shape, dst, axes, load(src, axes)};
}

class Exchanger {
 public:
  Exchanger(Kernel& kernel, int warp) : kernel_(kernel), layouts_(kernel.register_layouts), warp_(warp) {}

  Block lower(Map map, Location where) {
    if (!map.layout) return {{std::move(map), where}};
    if (!map.condition.defined() && is_pointwise(map, map.dst, map.indices))
      written_whole_.push_back(map.dst);
    Block before;
    Block after;
    Substitution replacements;
    std::vector<Buffer> stored;
    const Buffer dst = map.dst;
    const std::vector<Expr> accesses = fragment_accesses(map);
    const bool writes_elsewhere = dst->space == Space::fragment && !writes_every_copy(map, accesses.front());
    for (std::size_t index = 0; index < accesses.size(); ++index) {
      const Expr& access = accesses[index];
      const Buffer& fragment = access->buffer;
      if (fragment == dst && same(access, accesses.front())
              ? !writes_elsewhere
              : holds(layouts_.at(fragment.get()), access, map, *map.layout))
        continue;
      const Buffer& tile = shared_twin(fragment, where);
      const bool overwrites =
          index == 0 && fragment == dst && !map.condition.defined() && is_pointwise(map, dst, map.indices);
      if (!overwrites && !contains(stored, fragment)) {
        stored.push_back(fragment);
        // Narrow fragments start as zeros anyway.
        if (fragment->type.bits() >= 32 && !contains(written_whole_, fragment) &&
            !contains(written_in_parts_, fragment))
          written_in_parts_.push_back(fragment);
        before.push_back(laid_out(pointwise(tile, fragment), fragment, where));
      }
      std::vector<Expr> indices = access->args;
      for (Expr& at : indices) at = substitute(at, replacements);
      replacements[access.get()] = reinterpret(access.dtype(), load(tile, std::move(indices)));
    }
    if (writes_elsewhere) {
      map.dst = shared_twin(dst, where);
      map.value = reinterpret(map.dst->type.dtype(), map.value);
      Map back = pointwise(dst, map.dst);
      back.value = reinterpret(dst->type.dtype(), back.value);
      after.push_back(laid_out(std::move(back), dst, where));
    }
    Stmt stmt{std::move(map), where};
    edit_expressions(stmt, [&](Expr& expr) { expr = substitute(expr, replacements); });
    if (fragment_accesses(*stmt.as<Map>()).empty()) stmt.as<Map>()->layout.reset();
    before.push_back(std::move(stmt));
    append(before, std::move(after));
    return before;
  }

  Block lower(Reduce reduce, Location where) {
    const auto runs = split_runs(layouts_.at(reduce.src.get()), reduce, warp_);
    if (!runs) return one_by_one(reduce, where);
    const Buffer dst = reduce.dst;
    const bool clear = reduce.clear;
    if (runs->results != layouts_.at(dst.get())) {
      reduce.dst = make_tile(dst->name + "_reduced", dst->type, Space::fragment, tile_shape(dst));
      reduce.clear = true;
      layouts_[reduce.dst.get()] = runs->results;
    }
    if (!runs->warps.empty()) {
      RegisterLayout parts = runs->results;
      parts.axes.push_back(runs->warps);
      int size = 1;
      for (const int extent : parts.shape()) size *= extent;
      reduce.exchange = make_tile(dst->name + "_parts", dst->type, Space::shared, {size});
    }
    Block block = {{reduce, where}};
    if (reduce.dst == dst) return block;
    Map finish = pointwise(dst, reduce.dst);
    if (!clear) finish.value = combine(reduce.op, load(dst, finish.indices), finish.value);
    finish.layout = layouts_.at(dst.get());
    append(block, lower(std::move(finish), where));
    return block;
  }

  void note_written(const Buffer& fragment) { written_whole_.push_back(fragment); }

  /// A fragment that is written a part at a time goes to shared memory whole, so it must start with a value.
  Block first_values(Location where) const {
    Block block;
    for (const Buffer& fragment : written_in_parts_) {
      Map map = pointwise(fragment, fragment);
      map.value = cast(fragment->type.dtype(), 0);
      block.push_back(laid_out(std::move(map), fragment, where));
    }
    return block;
  }

 private:
  /// Threads that hold copies of an element must all write it.
  bool writes_every_copy(const Map& map, const Expr& access) const {
    const RegisterLayout& held = layouts_.at(map.dst.get());
    for (std::size_t axis = 0; axis < map.axes.size(); ++axis) {
      if (map.shape[axis] > 1 && !uses(access, map.axes[axis])) return false;
    }
    return held.num_holders() == map.layout->num_holders() && holds(held, access, map, *map.layout);
  }

  /// Threads may not share a byte, so each number gets one at least.
  const Buffer& shared_twin(const Buffer& fragment, Location where) {
    const std::string note = fmt::format(
        "{}:{}: {} goes through shared memory, since other threads hold the elements that are needed here",
        where.file, where.line, fragment->name);
    if (!contains(kernel_.notes, note)) kernel_.notes.push_back(note);
    Buffer& twin = twins_[fragment.get()];
    const Type type = fragment->type.bits() < 8 ? DType::uint8 : fragment->type;
    if (!twin) twin = make_tile(fragment->name + "_shared", type, Space::shared, tile_shape(fragment));
    return twin;
  }

  Stmt laid_out(Map map, const Buffer& fragment, Location where) const {
    map.value = reinterpret(map.dst->type.dtype(), map.value);
    map.layout = layouts_.at(fragment.get());
    return {std::move(map), where};
  }

  /// For runs that cut across the source's layout: whoever holds a result walks over its run.
  Block one_by_one(const Reduce& reduce, Location where) {
    const Buffer source = shared_twin(reduce.src, where);
    const auto step = [&](const Expr& offset, bool starts) {
      Map map = pointwise(reduce.dst, reduce.dst);
      std::vector<Expr> indices = map.axes;
      indices[reduce.axis] = indices[reduce.axis] * reduce.run + offset;
      const Expr term = reduce.op == ReduceOp::absmax ? abs(load(source, indices)) : load(source, indices);
      map.value = starts ? term : combine(reduce.op, map.value, term);
      return laid_out(std::move(map), reduce.dst, where);
    };
    const Expr offset = variable("offset", {1, reduce.run - 1.0});
    return {laid_out(pointwise(source, reduce.src), reduce.src, where),
            step(0, reduce.clear),
            {For{offset, 1, reduce.run, 1, std::nullopt, {step(offset, false)}}, where}};
  }

  Kernel& kernel_;
  std::unordered_map<const BufferNode*, RegisterLayout>& layouts_;
  std::unordered_map<const BufferNode*, Buffer> twins_;
  int warp_;
  std::vector<Buffer> written_whole_;
  std::vector<Buffer> written_in_parts_;
};

}  // namespace

Kernel exchange_fragments(Kernel kernel, int warp) {
  Exchanger exchanger(kernel, warp);
  kernel.body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    if (const auto* mma = stmt.as<Mma>()) exchanger.note_written(mma->acc.buffer);
    if (auto* map = stmt.as<Map>()) return exchanger.lower(std::move(*map), stmt.where);
    if (auto* reduce = stmt.as<Reduce>()) return exchanger.lower(std::move(*reduce), stmt.where);
    if (auto* role = stmt.as<RoleBody>(); role != nullptr && role->role == Role::compute) {
      const Block first = exchanger.first_values(stmt.where);
      role->body.insert(role->body.begin(), first.begin(), first.end());
    }
    return {std::move(stmt)};
  });
  return kernel;
}

}  // namespace microtile::passes
