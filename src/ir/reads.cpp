#include "ir/reads.hpp"

#include <unordered_set>

namespace microtile::ir {

Stmt Reads::add(const Expr& load, const Map& box, Location where) {
  Map map{.condition = box.condition};
  for (std::size_t axis = 0; axis < box.axes.size(); ++axis) {
    const Expr& variable = box.axes[axis];
    if (!uses(load, variable) && !(box.condition.defined() && uses(box.condition, variable))) continue;
    map.axes.push_back(variable);
    map.shape.push_back(box.shape[axis]);
  }
  map.indices = map.axes;
  if (map.axes.empty()) {
    map.axes = {variable("column", {0, 0})};
    map.shape = {1};
    map.indices = {0};
  }
  const DType held = info(load.dtype()).bits < 8 ? DType::uint8 : load.dtype();
  map.dst = make_tile(load->buffer->name + "_before", held, Space::fragment, map.shape);
  map.value = reinterpret(held, load);
  reads_.emplace(load.get(),
                 Read{load, map.dst, reinterpret(load.dtype(), ir::load(map.dst, map.indices)), ++clock_});
  return {std::move(map), where};
}

void Reads::note(const Stmt& stmt) {
  ++clock_;
  for (const Expr& expr : expressions_of(stmt)) {
    visit(expr, [&](const Expr& node) {
      const auto found = reads_.find(node.get());
      if (found == reads_.end()) return;
      found->second.last_use = clock_;
      found->second.is_needed |= found->second.is_overwritten;
    });
  }
  const std::vector<Buffer> written = own_accesses(stmt).writes;
  for (auto& [node, read] : reads_) {
    if (!contains(written, node->buffer)) continue;
    read.is_overwritten = true;
    // A use in a loop that began after the read also follows the writes of earlier iterations.
    const auto loop = std::upper_bound(loops_.begin(), loops_.end(), read.time);
    read.is_needed |= loop != loops_.end() && read.last_use > *loop;
  }
  if (stmt.as<For>() != nullptr) loops_.push_back(clock_);
}

Block Reads::finish(Block body) const {
  Substitution kept;
  std::unordered_map<const BufferNode*, const Read*> read_of;
  for (const auto& [node, read] : reads_) {
    read_of[read.copy.get()] = &read;
    if (read.is_needed) kept[node] = read.kept;
  }
  return rewrite(std::move(body), [&](Stmt stmt) -> Block {
    Substitution values = kept;
    if (const auto* map = stmt.as<Map>(); map != nullptr && read_of.contains(map->dst.get())) {
      const Read& read = *read_of.at(map->dst.get());
      if (!read.is_needed) return {};
      values.erase(read.load.get());
    }
    if (!values.empty()) edit_expressions(stmt, [&](Expr& expr) { expr = substitute(expr, values); });
    return {std::move(stmt)};
  });
}

}  // namespace microtile::ir
