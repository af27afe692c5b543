#include "ir/kernel.hpp"

#include <bit>
#include <iterator>
#include <numeric>
#include <utility>

namespace microtile::ir {
namespace {

void add(std::vector<Buffer>& list, const Buffer& buffer) {
  for (const Buffer& part : parts(buffer)) {
    if (!contains(list, part)) list.push_back(part);
  }
}

template <class Statement, class Function>
void for_each_expression(Statement& stmt, const Function& function) {
  const auto one = [&](auto& expr) {
    if (expr.defined()) function(expr);
  };
  const auto all = [&](auto& exprs) { std::for_each(exprs.begin(), exprs.end(), one); };
  if (auto* copy = stmt.template as<Copy>()) {
    all(copy->src.origin), all(copy->dst.origin), all(copy->src.lengths), all(copy->dst.lengths),
        one(copy->scale);
    if (copy->column_scales) all(copy->column_scales->origin);
  }
  if (auto* map = stmt.template as<Map>()) all(map->indices), one(map->value), one(map->condition);
  if (auto* mma = stmt.template as<Mma>()) all(mma->a.origin), all(mma->b.origin);
  if (auto* let = stmt.template as<Let>()) one(let->value);
  if (auto* loop = stmt.template as<For>()) one(loop->start), one(loop->stop), one(loop->step);
  if (auto* branch = stmt.template as<If>()) one(branch->condition);
}

void collect(const Stmt& stmt, Accesses& found) {
  for (const Expr& expr : expressions_of(stmt)) {
    visit(expr, [&](const Expr& node) {
      if (node->op == Op::load) add(found.reads, node->buffer);
    });
  }
  const auto update = [&](const Buffer& buffer, bool keeps_contents) {
    if (keeps_contents) add(found.reads, buffer);
    add(found.writes, buffer);
  };
  std::visit(Overloaded{[&](const Copy& copy) {
                          add(found.reads, copy.src.buffer);
                          update(copy.dst.buffer, copy.adds);
                          if (copy.column_scales) add(found.reads, copy.column_scales->buffer);
                          if (copy.src.buffer->type == copy.dst.buffer->type) return;
                          for (const Buffer& side : {copy.src.buffer, copy.dst.buffer}) {
                            if (side->factor) add(found.reads, side->factor);
                          }
                        },
                        [&](const Map& map) {
                          if (map.products) add(found.reads, map.products);
                          update(map.dst, map.update != Update::assign);
                        },
                        [&](const Reduce& reduce) {
                          add(found.reads, reduce.src);
                          update(reduce.dst, !reduce.clear);
                          if (reduce.exchange) update(reduce.exchange, true);
                        },
                        [&](const Mma& mma) {
                          add(found.reads, mma.a.buffer);
                          add(found.reads, mma.b.buffer);
                          for (const auto* scales : {&mma.a_scales, &mma.b_scales}) {
                            if (*scales) add(found.reads, (*scales)->buffer);
                          }
                          update(mma.acc.buffer, !mma.clear);
                        },
                        [&](const SumSplits& sum) {
                          update(sum.fragment, true);
                          if (sum.mailbox) update(sum.mailbox, false);
                        },
                        [](const auto&) {}},
             stmt.node);
}

}  // namespace

const Block* body_of(const Stmt& stmt) {
  if (const auto* loop = stmt.as<For>()) return &loop->body;
  if (const auto* branch = stmt.as<If>()) return &branch->body;
  if (const auto* role = stmt.as<RoleBody>()) return &role->body;
  return nullptr;
}

Block* body_of(Stmt& stmt) { return const_cast<Block*>(body_of(std::as_const(stmt))); }

std::vector<Expr> expressions_of(const Stmt& stmt) {
  std::vector<Expr> found;
  for_each_expression(stmt, [&](const Expr& expr) { found.push_back(expr); });
  return found;
}

void edit_expressions(Stmt& stmt, const std::function<void(Expr&)>& edit) { for_each_expression(stmt, edit); }

std::vector<Expr> roots_of(const Map& map) {
  std::vector<Expr> roots = {load(map.dst, map.indices), map.value};
  if (map.condition.defined()) roots.push_back(map.condition);
  return roots;
}

Expr combine(ReduceOp op, const Expr& a, const Expr& b) {
  return op == ReduceOp::sum ? a + b : op == ReduceOp::min ? min(a, b) : max(a, b);
}

bool is_elaborate(const Copy& copy) {
  return copy.scale.defined() || copy.column_scales || copy.relu || copy.adds || !copy.src.axes.empty() ||
         !copy.dst.axes.empty() || !copy.src.lengths.empty() || !copy.dst.lengths.empty();
}

bool moves_scale_bytes(const Copy& copy) {
  const auto pairs = [](Type bytes, Type scales) {
    return bytes == DType::uint8 && info(scales.dtype()).encoding == Encoding::exponent;
  };
  const bool computes = copy.scale.defined() || copy.column_scales || copy.relu || copy.adds;
  return !computes && (pairs(copy.src.buffer->type, copy.dst.buffer->type) ||
                       pairs(copy.dst.buffer->type, copy.src.buffer->type));
}

Expr is_copied(const Copy& copy, const std::vector<Expr>& point) {
  Expr present = constant(DType::boolean, 1);
  for (const Region* side : {&copy.src, &copy.dst}) {
    for (std::size_t axis = 0; axis < side->lengths.size(); ++axis) {
      if (side->lengths[axis].defined()) present = present && point[axis] < side->lengths[axis];
    }
  }
  if (!copy.skips_missing_layers) return present;
  const std::vector<Expr> indices = indices_at(copy.src, point);
  for (int axis = 0; axis < copy.src.buffer.rank(); ++axis) {
    if (axis == buffer_axis(copy.src, 1) || axis == buffer_axis(copy.src, 2)) continue;
    if (indices[axis]->range.low < 0) present = present && indices[axis] >= 0;
    present = present && indices[axis] < copy.src.buffer->shape[axis];
  }
  return present;
}

void walk(const Block& block, const std::function<void(const Stmt&)>& visitor) {
  for (const Stmt& stmt : block) {
    visitor(stmt);
    if (const Block* body = body_of(stmt)) walk(*body, visitor);
  }
}

void append(Block& block, Block more) {
  block.insert(block.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

Block rewrite(Block block, const std::function<Block(Stmt)>& rewriter) {
  Block result;
  for (Stmt& stmt : block) {
    if (Block* body = body_of(stmt)) *body = rewrite(std::move(*body), rewriter);
    append(result, rewriter(std::move(stmt)));
  }
  return result;
}

bool Accesses::touches(const Buffer& buffer) const {
  return contains(reads, buffer) || contains(writes, buffer);
}

Accesses own_accesses(const Stmt& stmt) {
  Accesses found;
  collect(stmt, found);
  return found;
}

Accesses accesses(const Stmt& stmt) {
  Accesses found = own_accesses(stmt);
  if (const Block* body = body_of(stmt)) walk(*body, [&](const Stmt& nested) { collect(nested, found); });
  return found;
}

Accesses accesses(const Block& block) {
  Accesses found;
  walk(block, [&](const Stmt& stmt) { collect(stmt, found); });
  return found;
}

std::vector<Buffer> tiles_of(const Kernel& kernel) {
  std::vector<Buffer> tiles;
  walk(kernel.body, [&](const Stmt& stmt) {
    const Accesses found = own_accesses(stmt);
    for (const auto* list : {&found.reads, &found.writes}) {
      for (const Buffer& buffer : *list) {
        if (buffer->space != Space::global) add(tiles, buffer);
      }
    }
  });
  return tiles;
}

const Channel* channel_of(const Kernel& kernel, const Buffer& tile) {
  for (const Channel& channel : kernel.channels) {
    if (contains(channel.tiles, tile)) return &channel;
  }
  return nullptr;
}

bool is_pointwise(const Map& map, const Buffer& buffer, const std::vector<Expr>& indices) {
  return buffer->space != Space::global && tile_shape(buffer) == map.shape &&
         std::equal(indices.begin(), indices.end(), map.axes.begin(), map.axes.end(), same);
}

bool is_run(const Map& map, const std::vector<Expr>& indices) {
  const Expr& axis = map.axes.back();
  const auto moves = [&](const Expr& index) { return uses(index, axis); };
  if (indices.empty() || !moves(indices.back()) || std::any_of(indices.begin(), indices.end() - 1, moves))
    return false;
  Expr index = indices.back();
  while (index->op == Op::cast ? index.dtype() == DType::int64
                               : index->op == Op::add && moves(index->args[0]) != moves(index->args[1])) {
    index = *std::find_if(index->args.begin(), index->args.end(), moves);
  }
  return same(index, axis);
}

int memory_run(const Map& map) {
  constexpr int kVectorBits = 128;
  // Eight elements of any type are whole bytes.
  constexpr int kShortestRun = 8;
  int widest = 0;
  for (const Expr& expr : roots_of(map)) {
    visit(expr, [&](const Expr& node) {
      if (node->op != Op::load || node->buffer->space == Space::fragment || !is_run(map, node->args)) return;
      widest = std::max(widest, node->buffer->type.bits());
    });
  }
  const auto filling = static_cast<int>(std::bit_ceil<unsigned>(widest > 0 ? kVectorBits / widest : 1));
  return std::gcd(map.shape.back(), std::max(filling, kShortestRun));
}

}  // namespace microtile::ir
