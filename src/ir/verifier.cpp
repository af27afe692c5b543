#include "ir/verifier.hpp"

#include <numeric>

#include "ir/diagnostic.hpp"

namespace microtile::ir {
namespace {

struct Interval {
  std::int64_t low;
  std::int64_t high;
};

bool is_word(DType dtype) {
  return dtype == DType::float32 || dtype == DType::int32 || dtype == DType::uint32;
}

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel)
      : kernel_(kernel), all_(accesses(kernel.body)), where_(kernel.where) {
    scope_[kernel.num_cores.get()];
    for (const Buffer& array : kernel.arrays) {
      for (const Expr& extent : array->shape) scope_[extent.get()];
    }
    for (const Expr& extent : kernel.grid) check_grid(extent);
    for (const Expr& index : kernel.block_indices) scope_[index.get()];
    scope_[kernel.split_index.get()] = Interval{0, kernel.splits - 1};
  }

  void check(const Block& block) {
    const auto outer = scope_;
    for (const Stmt& stmt : block) {
      where_ = stmt.where;
      check_arrays(stmt);
      if (!stmt.as<Map>()) {
        for (const Expr& expr : expressions_of(stmt)) check_uniform(expr);
      }
      std::visit([this](const auto& node) { this->check_node(node); }, stmt.node);
    }
    scope_ = outer;
  }

 private:
  void check_grid(const Expr& extent) const {
    check_uniform(extent);
    visit(extent, [&](const Expr& node) {
      if (node->op == Op::load || is_real(node.dtype())) {
        refuse(where_, "the grid must be integer arithmetic on sizes: it is computed on the host");
      }
    });
  }

  void check_arrays(const Stmt& stmt) const {
    const Accesses own = own_accesses(stmt);
    for (const auto* list : {&own.reads, &own.writes}) {
      for (const Buffer& buffer : *list) {
        if (buffer->space == Space::global && !contains(kernel_.arrays, buffer))
          refuse(where_, "{} is an argument of another program", buffer->name);
      }
    }
  }

  void check_scope(const Expr& node) const {
    if (node->op == Op::variable && !scope_.contains(node.get())) {
      refuse(where_, "{} is used outside the loop or scope that defines it", node->name);
    }
  }

  /// Bounds, conditions and origins are computed by every thread on its own, at different times.
  void check_uniform(const Expr& expr) const {
    visit(expr, [&](const Expr& node) {
      check_scope(node);
      if (node->op == Op::load &&
          (node->buffer->space != Space::global || contains(all_.writes, node->buffer))) {
        refuse(where_, "outside Parallel, only arguments that the kernel does not write can be read, not {}",
               node->buffer->name);
      }
    });
  }

  /// The values that an index can take, where constants and bounded variables decide them.
  std::optional<Interval> range_of(const Expr& expr) const {
    if (const auto value = as_constant(expr)) return Interval{*value, *value};
    if (expr->op == Op::variable) return scope_.at(expr.get());
    if (expr->op != Op::add && expr->op != Op::mul && expr->op != Op::div) return std::nullopt;
    const auto a = range_of(expr->args[0]);
    const auto b = range_of(expr->args[1]);
    if (!a || !b || a->low < 0 || b->low < 0) return std::nullopt;
    if (expr->op == Op::div)
      return Interval{apply(Op::div, a->low, b->high), apply(Op::div, a->high, b->low)};
    return Interval{apply(expr->op, a->low, b->low), apply(expr->op, a->high, b->high)};
  }

  void check_inside(const Buffer& buffer, int axis, const Expr& index, int extent) const {
    const auto range = range_of(index);
    if (buffer->space == Space::global || !range) return;
    if (range->low < 0 || range->high + extent > buffer->shape[axis]->integer) {
      refuse(where_, "indices {} to {} leave axis {} of {}, whose shape is {}", range->low,
             range->high + extent - 1, axis, buffer->name, tile_shape(buffer));
    }
  }

  void check_region(const Region& region) const {
    const Buffer& buffer = region.buffer;
    const int leading = buffer.rank() - static_cast<int>(region.shape.size());
    for (int axis = 0; axis < buffer.rank(); ++axis) {
      check_inside(buffer, axis, region.origin[axis], axis < leading ? 1 : region.shape[axis - leading]);
    }
    const Type type = buffer->type;
    const int unit = type.is_scaled() ? type.format().block : 8 / std::gcd(8, type.bits());
    if (known_divisor(region.origin.back()) % unit != 0 || region.shape.back() % unit != 0) {
      refuse(where_, "a region of {} ({}) must start and end at multiples of {} along its last axis",
             buffer->name, type.name(), unit);
    }
  }

  void check_node(const Copy& copy) const {
    if (copy.src.shape != copy.dst.shape) {
      refuse(where_, "cannot copy {} of {} to {} of {}", copy.src.shape, copy.src.buffer->name,
             copy.dst.shape, copy.dst.buffer->name);
    }
    if (copy.src.buffer == copy.dst.buffer) refuse(where_, "{} is copied to itself", copy.src.buffer->name);
    check_region(copy.src);
    check_region(copy.dst);
  }

  void check_node(const Map& map) {
    for (std::size_t axis = 0; axis < map.axes.size(); ++axis) {
      scope_[map.axes[axis].get()] = Interval{0, map.shape[axis] - 1};
    }
    const Expr target = load(map.dst, map.indices);
    for (const Expr& expr : {target, map.value}) {
      visit(expr, [&](const Expr& node) {
        check_scope(node);
        if (node->op != Op::load) return;
        for (int axis = 0; axis < node->buffer.rank(); ++axis)
          check_inside(node->buffer, axis, node->args[axis], 1);
        if (node->buffer == map.dst && !same(node, target)) {
          refuse(where_, "{} is read at other indices than it is written: use a second tile", map.dst->name);
        }
      });
    }
    for (std::size_t axis = 0; axis < map.axes.size(); ++axis) {
      scope_.erase(map.axes[axis].get());
      if (map.update == Update::assign && map.shape[axis] > 1 && !uses(target, map.axes[axis])) {
        refuse(where_,
               "all {} points along axis {} write one element of {}: reduce them, or use an atomic update",
               map.shape[axis], axis, map.dst->name);
      }
    }
    const DType dtype = map.value.dtype();
    if (map.update != Update::assign && (map.dst->space != Space::global || !is_word(dtype) ||
                                         (map.update == Update::atomic_max && dtype == DType::float32))) {
      refuse(where_, "an atomic update takes an int32, uint32 or (to add) float32 argument, which {} is not",
             map.dst->name);
    }
  }

  void check_node(const Reduce& reduce) const {
    if (reduce.src->type != reduce.dst->type || !is_word(reduce.src->type.dtype()) ||
        reduce.src == reduce.dst) {
      refuse(where_,
             "a reduction takes two fragments, both float32, int32 or uint32, got {} ({}) and {} ({})",
             reduce.src->name, reduce.src->type.name(), reduce.dst->name, reduce.dst->type.name());
    }
    std::vector<int> covered = tile_shape(reduce.dst);
    if (reduce.dst.rank() + 1 == reduce.src.rank()) covered.insert(covered.begin() + reduce.axis, 1);
    if (static_cast<int>(covered.size()) == reduce.src.rank()) covered[reduce.axis] *= reduce.run;
    if (covered != tile_shape(reduce.src)) {
      refuse(where_, "{} {} is not {} {} with axis {} dropped or divided", reduce.dst->name,
             tile_shape(reduce.dst), reduce.src->name, tile_shape(reduce.src), reduce.axis);
    }
  }

  void check_accumulator(const Buffer& acc) const {
    if (acc->space != Space::fragment || acc->type != DType::float32) {
      refuse(where_, "{} must be a float32 fragment to accumulate in", acc->name);
    }
  }

  void check_node(const Mma& mma) const {
    check_accumulator(mma.acc);
    for (const Region* operand : {&mma.a, &mma.b}) {
      check_region(*operand);
      const Buffer& buffer = operand->buffer;
      if ((buffer->space != Space::shared && mma.instruction == nullptr) || !is_real(buffer->type.dtype())) {
        refuse(where_, "gemm takes shared tiles of real or scaled types, which {} is not", buffer->name);
      }
    }
    if (mma.a.shape[1] != mma.b.shape[1] ||
        tile_shape(mma.acc) != std::vector{mma.a.shape[0], mma.b.shape[0]}) {
      refuse(where_, "gemm needs [M, K], [N, K] and [M, N], got {} {}, {} {} and {} {}", mma.a.buffer->name,
             mma.a.shape, mma.b.buffer->name, mma.b.shape, mma.acc->name, tile_shape(mma.acc));
    }
    for (const Buffer& argument : kernel_.arguments) {
      if (argument && argument->factor && contains(all_.reads, argument->data) &&
          !all_.touches(argument->factor)) {
        refuse(where_, "{0} has a tensor factor that the kernel never reads: multiply by {0}.global_scale",
               argument->name);
      }
    }
  }

  void check_node(const SumSplits& sum) const {
    check_accumulator(sum.fragment);
    if (depth_ > 0) refuse(where_, "sum_splits may not stand in a loop or under a condition");
  }

  void check_node(const Let& let) { scope_[let.variable.get()] = range_of(let.value); }

  void check_node(const For& loop) {
    const auto start = as_constant(loop.start);
    const auto stop = as_constant(loop.stop);
    const auto step = as_constant(loop.step);
    auto& range = scope_[loop.variable.get()];
    if (start && stop && step && start < stop)
      range = Interval{*start, *start + (*stop - 1 - *start) / *step * *step};
    check_nested(loop.body);
    scope_.erase(loop.variable.get());
  }

  void check_node(const If& branch) {
    // The condition may narrow any range.
    const auto outer = scope_;
    for (auto& entry : scope_) entry.second.reset();
    check_nested(branch.body);
    scope_ = outer;
  }

  void check_node(const RoleBody& role) { check(role.body); }
  static void check_node(const Signal& /*signal*/) {}
  static void check_node(const MmaWait& /*wait*/) {}
  static void check_node(const Barrier& /*barrier*/) {}

  void check_nested(const Block& body) {
    ++depth_;
    check(body);
    --depth_;
  }

  const Kernel& kernel_;
  Accesses all_;
  Location where_;
  std::unordered_map<const ExprNode*, std::optional<Interval>> scope_;
  int depth_ = 0;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).check(kernel.body); }

}  // namespace microtile::ir
