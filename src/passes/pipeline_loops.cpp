// With a ring of three slots, `for k: fill(k); use(k)` becomes
//
//   fill(0); commit; fill(1); commit
//   for k:
//     wait until only the latest commit is under way
//     barrier                  everyone's share of k has landed, and everyone has finished with k - 1
//     fill(k + 2); commit      into the slot of k - 1, after which the cursor is at that of k
//     use(k)
//   wait for everything
//
// Waits count loads, so every commit must have as many. In place of an iteration past the end, the current
// one is therefore fetched again. That keeps the loop free of branches and needs no copies of its body for
// the last iterations.
#include <utility>

#include "passes/passes.hpp"
#include "passes/run_ahead.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

/// A variable of which as much is known as of `value`.
Expr variable_like(const Expr& value, std::string name) {
  return variable(std::move(name), value->range, value.dtype(), known_divisor(value));
}

/// A tiled array arrives in whole tiles, and its padding may hold anything.
Block zero_padding(const Copy& copy, Location where) {
  const Region& src = copy.src;
  if (src.buffer->signature.layout == ScaleLayout::row_major) return {};
  const auto is_past_edge = [&](const std::vector<Expr>& point) {
    const std::vector<Expr> indices = indices_at(src, point);
    const std::vector<Expr>& shape = src.buffer->shape;
    return indices.end()[-2] >= shape.end()[-2] || indices.back() >= shape.back();
  };
  std::vector<Expr> corner(src.shape.begin(), src.shape.end());
  for (Expr& index : corner) index = index - 1;
  // A column at a time: unrolled, this rare work would hold a register for each of its conditions.
  const Expr column = variable("column", {0, src.shape.back() - 1.0});
  const std::vector<int> rows(src.shape.begin(), src.shape.end() - 1);
  Map clear{make_axes(rows), rows, copy.dst.buffer};
  std::vector<Expr> point = clear.axes;
  point.push_back(column);
  clear.indices = indices_at(copy.dst, point);
  clear.value = reinterpret(src.buffer->type.dtype(), constant(DType::uint8, 0));
  clear.condition = is_past_edge(point);
  For columns{column, 0, src.shape.back(), 1, std::nullopt, {{std::move(clear), where}}};
  return {{If{is_past_edge(corner), {{std::move(columns), where}, {Barrier{}, where}}}, where}};
}

class Pipeliner {
 public:
  Pipeliner(const Kernel& kernel, const For& loop, Location where)
      : loop_(loop), where_(where), channel_(*loop.ring), lead_(kernel.rings[*loop.ring].stages - 1) {
    const std::vector<Buffer>& tiles = kernel.channels[channel_].tiles;
    for (const Stmt& stmt : loop.body) {
      const std::vector<Buffer> written = accesses(stmt).writes;
      const bool fills = body_of(stmt) == nullptr && written.size() == 1 && contains(tiles, written[0]);
      if (stmt.as<Let>() != nullptr || fills) fills_.push_back(stmt);
      if (!fills) uses_.push_back(stmt);
      if (fills && stmt.as<Copy>() != nullptr) append(uses_, zero_padding(*stmt.as<Copy>(), stmt.where));
    }
  }

  Stmt rewritten() const {
    // The slots may still be in use from an earlier run of the loop.
    Block block = {barrier()};
    if (lead_ > 0) {
      const Expr early = variable("early", {0, lead_ - 1.0});
      block.push_back({For{early, 0, lead_, 1, std::nullopt, fill(loop_.start, early)}, where_});
    }
    For loop = loop_;
    loop.ring.reset();
    loop.body = lead_ > 0 ? Block{wait(lead_ - 1), barrier()} : Block{barrier()};
    append(loop.body, fill(loop_.variable, lead_));
    if (lead_ == 0) append(loop.body, {wait(0), barrier()});
    append(loop.body, without_dead_lets(uses_));
    append(block, {{std::move(loop), where_}, wait(0)});
    return {If{loop_.start < loop_.stop, std::move(block)}, where_};
  }

 private:
  Stmt barrier() const { return {Barrier{}, where_}; }
  Stmt wait(int pending) const { return {Signal{Signal::Kind::wait, channel_, {}, pending}, where_}; }

  /// Whether there is an iteration `distance` after `current`. Nothing here may overflow.
  Expr exists(const Expr& current, const Expr& distance) const {
    if (is_constant(distance, 0)) return constant(DType::boolean, 1);
    const bool is_small = current->range.low >= 0 && loop_.step->range.high * lead_ < 0x1p31;
    const DType dtype = is_small ? current.dtype() : DType::int64;
    return cast(dtype, loop_.step) * distance < cast(dtype, loop_.stop) - current;
  }

  /// Fills the slot at the cursor for the iteration `distance` after `current`, and commits it.
  Block fill(const Expr& current, const Expr& distance) const {
    const Expr is_wanted = exists(current, distance);
    const Expr ahead = variable_like(loop_.variable, "ahead");
    Block block = {{Let{ahead, if_then_else(is_wanted, current + loop_.step * distance, current)}, where_}};
    Substitution renamed{{loop_.variable.get(), ahead}};
    Block by_threads;
    Block counted;
    for (Stmt stmt : fills_) {
      edit_expressions(stmt, [&](Expr& expr) { expr = substitute(expr, renamed); });
      auto* let = stmt.as<Let>();
      if (let != nullptr) {
        const Expr original = std::exchange(let->variable, variable_like(let->variable, let->variable->name));
        renamed[original.get()] = let->variable;
      }
      (let != nullptr ? block : stmt.as<Copy>() != nullptr ? counted : by_threads).push_back(std::move(stmt));
    }
    // Loads finish in order, so the threads' own go first: waiting for them would wait for all before them.
    if (!by_threads.empty()) block.push_back({If{is_wanted, std::move(by_threads)}, where_});
    append(block, std::move(counted));
    block.push_back({Signal{Signal::Kind::commit, channel_}, where_});
    return without_dead_lets(std::move(block));
  }

  const For& loop_;
  Location where_;
  /// Each ring has one channel.
  int channel_;
  /// How many iterations the fills run ahead.
  int lead_;
  /// Both have the loop's Lets.
  Block fills_;
  Block uses_;
};

}  // namespace

Kernel pipeline_loops(Kernel kernel) {
  kernel.body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || !loop->ring) return {std::move(stmt)};
    return {Pipeliner(kernel, *loop, stmt.where).rewritten()};
  });
  return kernel;
}

}  // namespace microtile::passes
