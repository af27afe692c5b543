#include "ir/verifier.hpp"

#include <numeric>

#include "ir/diagnostic.hpp"

namespace microtile::ir {
namespace {

/// Unlike an Interval, both ends are reached.
struct Reach {
  std::int64_t low;
  std::int64_t high;
};

bool is_word(DType dtype) {
  return dtype == DType::float32 || dtype == DType::int32 || dtype == DType::uint32;
}

/// Whether no point of a map reads, at `indices`, what another point writes.
bool stays_clear(const Map& map, const std::vector<Expr>& indices) {
  if (*std::max_element(map.shape.begin(), map.shape.end()) == 1) return true;
  Substitution first;
  for (const Expr& axis : map.axes) first[axis.get()] = 0;
  for (std::size_t along = 0; along < indices.size(); ++along) {
    const Expr& written = map.indices[along];
    const auto distance = constant_difference(indices[along], written);
    if (!distance || *distance == 0) continue;
    const Expr start = substitute(written, first);
    if (same(start, written)) return true;
    for (std::size_t axis = 0; axis < map.axes.size(); ++axis) {
      if (constant_difference(written, start + map.axes[axis]) == 0 && std::abs(*distance) >= map.shape[axis])
        return true;
    }
  }
  return false;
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
    scope_[kernel.split_index.get()] = Reach{0, kernel.splits - 1};
  }

  void check(const Block& block) {
    const auto outer = scope_;
    for (const Stmt& stmt : block) {
      where_ = stmt.where;
      check_arrays(stmt);
      const auto* copy = stmt.as<Copy>();
      for (const Expr& expr : expressions_of(stmt)) {
        const bool is_scale = copy != nullptr && expr.get() == copy->scale.get();
        if (is_scale) check_reads(expr);
        if (!is_scale && stmt.as<Map>() == nullptr) check_uniform(expr);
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

  /// Only the value of a map has its common parts named. Everything else is written out in full.
  void check_length(const Expr& expr) const {
    constexpr int kLongest = 10000;
    if (expr->size > kLongest)
      refuse(where_,
             "an index, bound or condition may have {} operations: keep a part of it in a fragment, or name "
             "it with let",
             kLongest);
  }

  void check_scope(const Expr& node) const {
    if (node->op == Op::load) check_length(node);
    if (node->op != Op::variable || scope_.contains(node.get())) return;
    std::string what = node->name;
    walk(kernel_.body, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      const auto* map = stmt.as<Map>();
      const auto is_node = [&](const Expr& axis) { return same(axis, node); };
      if ((loop != nullptr && is_node(loop->variable)) ||
          (map != nullptr && std::any_of(map->axes.begin(), map->axes.end(), is_node)))
        what = fmt::format("an index of the {} at line {}", loop != nullptr ? "loop" : "Parallel that stores",
                           stmt.where.line);
    });
    refuse(where_,
           "{} is used outside the loop or scope that defines it: move this inside, or carry the value in a "
           "fragment",
           what);
  }

  /// Bounds, conditions and origins are computed by every thread on its own, at different times.
  void check_uniform(const Expr& expr) const {
    check_length(expr);
    visit(expr, [&](const Expr& node) {
      check_scope(node);
      if (node->op == Op::load &&
          (node->buffer->space != Space::global || contains(all_.writes, node->buffer))) {
        refuse(where_,
               "bounds, origins and conditions outside Parallel may read only arguments that the kernel does "
               "not write, not {}: read it from the argument that it came from, or use if_then_else or If "
               "inside Parallel",
               node->buffer->name);
      }
    });
  }

  /// The values that an index can take, where constants and bounded variables decide them.
  std::optional<Reach> range_of(const Expr& expr) const {
    if (const auto value = as_constant(expr)) return Reach{*value, *value};
    if (expr->op == Op::variable) return scope_.at(expr.get());
    if (expr->op != Op::add && expr->op != Op::sub && expr->op != Op::mul && expr->op != Op::div)
      return std::nullopt;
    const auto a = range_of(expr->args[0]);
    const auto b = a ? range_of(expr->args[1]) : std::nullopt;
    if (!a || !b) return std::nullopt;
    const bool has_constant = a->low == a->high || b->low == b->high;
    const bool ascends = expr->op != Op::sub && a->low >= 0 && b->low >= 0;
    if (!has_constant && (!ascends || expr->op == Op::div)) return std::nullopt;
    const auto [low, high] =
        std::minmax({apply(expr->op, a->low, b->low), apply(expr->op, a->high, b->high)});
    return Reach{low, high};
  }

  void check_inside(const Buffer& buffer, int axis, const Expr& index, int extent) const {
    if (buffer->space == Space::global) return;
    const auto range = range_of(index);
    if (!range) return;
    if (range->low < 0 || range->high + extent > buffer->shape[axis]->integer) {
      refuse(where_, "indices {} to {} leave axis {} of {}, whose shape is {}: keep them from 0 to {}{}",
             range->low, range->high + extent - 1, axis, buffer->name, tile_shape(buffer),
             buffer->shape[axis]->integer - 1,
             range->high < 0 ? ", since negative ones do not count from the end" : "");
    }
  }

  void check_region(const Region& region) const {
    const Buffer& buffer = region.buffer;
    const std::vector<int> extents = buffer_extents(region);
    for (int axis = 0; axis < buffer.rank(); ++axis)
      check_inside(buffer, axis, region.origin[axis], extents[axis]);
    const Type type = buffer->type;
    const int byte = 8 / std::gcd(8, type.bits());
    const int unit = type.is_scaled() ? type.format().block : byte;
    if (known_divisor(region.origin.back()) % unit != 0) {
      refuse(where_,
             "a region of {} ({}) must start at a known multiple of {} along {}: step by {}, and multiply an "
             "index that is read from memory by it",
             buffer->name, type.name(), unit, type.is_scaled() ? "its blocks" : "its last axis",
             round_up(extents.back(), unit));
    }
    if (extents.back() % byte != 0) {
      refuse(where_, "a region of {} ({}) must hold whole bytes, and {} elements do not: use {}",
             buffer->name, type.name(), extents.back(), round_up(extents.back(), byte));
    }
  }

  /// Under a condition an index may be out of range, as long as it is not used.
  void check_reads(const Expr& expr, bool is_guarded = false) const {
    visit(expr, [&](const Expr& node) {
      check_scope(node);
      is_guarded |= node->op == Op::select || node->op == Op::logical_and || node->op == Op::logical_or;
    });
    visit(expr, [&](const Expr& node) {
      if (node->op != Op::load || is_guarded) return;
      for (int axis = 0; axis < node->buffer.rank(); ++axis)
        check_inside(node->buffer, axis, node->args[axis], 1);
    });
  }

  void check_atomic(const Buffer& dst, Update update) const {
    const DType dtype = dst->type.dtype();
    const bool adds_reals = update == Update::atomic_add &&
                            (dtype == DType::float32 || dtype == DType::float16 || dtype == DType::bfloat16);
    if (dst->space != Space::global)
      refuse(where_,
             "an atomic update takes an argument, and {} is a tile: use a reduction, or +=", dst->name);
    if (dtype != DType::int32 && dtype != DType::uint32 && !adds_reals) {
      refuse(where_,
             "an atomic update takes int32, uint32 or (to add) float32, float16 or bfloat16, and {} is {}",
             dst->name, name(dtype));
    }
  }

  void check_node(const Copy& copy) const {
    if (copy.src.shape != copy.dst.shape) throw std::logic_error("the sides of a copy differ in shape");
    if (copy.src.buffer == copy.dst.buffer && !are_disjoint(copy.src, copy.dst))
      refuse(where_, "{} is copied to itself: go through a second tile", copy.src.buffer->name);
    check_region(copy.src);
    check_region(copy.dst);
    if (copy.column_scales) check_region(*copy.column_scales);
    if (copy.src.buffer->type != copy.dst.buffer->type) {
      check_factors([&](const Buffer& argument) {
        return (argument->type == copy.src.buffer->type && copy.src.buffer->space != Space::global &&
                contains(all_.reads, argument->data)) ||
               (argument->type == copy.dst.buffer->type && copy.dst.buffer->space != Space::global &&
                contains(all_.writes, argument->data));
      });
    }
    if (copy.adds && copy.dst.buffer->space == Space::global)
      check_atomic(copy.dst.buffer, Update::atomic_add);
  }

  void check_node(const Map& map) {
    for (std::size_t axis = 0; axis < map.axes.size(); ++axis) {
      scope_[map.axes[axis].get()] = Reach{0, map.shape[axis] - 1};
    }
    const Expr target = load(map.dst, map.indices);
    if (map.condition.defined()) check_length(map.condition);
    for (const Expr& expr : roots_of(map)) {
      check_reads(expr, map.condition.defined());
      visit(expr, [&](const Expr& node) {
        if (node->buffer == map.dst && !same(node, target) && !stays_clear(map, node->args)) {
          refuse(where_, "{} is read at other indices than it is written: use a second tile", map.dst->name);
        }
      });
    }
    for (std::size_t axis = 0; axis < map.axes.size(); ++axis) {
      scope_.erase(map.axes[axis].get());
      if (map.update == Update::assign && map.shape[axis] > 1 && !uses(target, map.axes[axis]) &&
          !(map.condition.defined() && uses(map.condition, map.axes[axis]))) {
        refuse(where_,
               "all {} points along axis {} write one element of {}: use reduce_sum or another reduction{}",
               map.shape[axis], axis, map.dst->name,
               map.dst->space == Space::global ? ", or atomic_add" : "");
      }
    }
    if (map.update != Update::assign) check_atomic(map.dst, map.update);
  }

  static void check_node(const Reduce& reduce) {
    if (reduce.src->type != reduce.dst->type || !is_word(reduce.src->type.dtype()) ||
        reduce.src == reduce.dst)
      throw std::logic_error("a reduction takes two fragments of one 32-bit type");
  }

  void check_node(const Mma& mma) const {
    const Buffer& acc = mma.acc.buffer;
    const bool has_integers = mma.a.buffer->type == DType::int8 && mma.b.buffer->type == DType::int8;
    if (acc->space != Space::fragment ||
        (acc->type != DType::float32 && !(has_integers && acc->type == DType::int32))) {
      refuse(where_,
             "{} must be a float32 fragment to accumulate in, or an int32 one for two int8 operands, and it "
             "is {}: {}",
             acc->name, acc->type.name(),
             acc->space == Space::fragment ? "make it float32, and convert it when you copy it out"
                                           : "use alloc_fragment");
    }
    const std::vector<int> shape = tile_shape(acc);
    if (!mma.acc.axes.empty() || !std::equal(shape.end() - 2, shape.end(), mma.acc.shape.begin()) ||
        !as_constant(mma.acc.origin[0])) {
      refuse(where_,
             "gemm adds to all of {0}, or to one matrix {0}[b] at a constant index: use unroll, or a "
             "fragment of its own",
             acc->name);
    }
    check_region(mma.acc);
    // Instructions may take operands that are padded.
    if (mma.instruction != nullptr) return;
    for (const Region* operand : {&mma.a, &mma.b}) {
      check_region(*operand);
      const Type type = operand->buffer->type;
      if (operand->buffer == acc)
        refuse(where_, "{} is both an operand and the sum: copy it to another fragment", acc->name);
      if (!is_real(type.dtype()) && type != DType::int8 && type != DType::uint8) {
        refuse(where_,
               "gemm takes real, scaled or 8-bit integer types, and {} is {}: copy it to a float32 tile",
               operand->buffer->name, type.name());
      }
    }
    check_factors([&](const Buffer& argument) { return contains(all_.reads, argument->data); });
  }

  /// Tiles have no tensor factor, so a kernel that takes their numbers for an argument's must apply it.
  void check_factors(const std::function<bool(const Buffer&)>& is_concerned) const {
    for (const Buffer& argument : kernel_.arguments) {
      if (argument && argument->factor && !all_.touches(argument->factor) && is_concerned(argument)) {
        refuse(where_, "{0} has a tensor factor that the kernel never reads: {1} by {0}.global_scale",
               argument->name, contains(all_.reads, argument->data) ? "multiply" : "divide");
      }
    }
  }

  void check_node(const SumSplits& sum) const {
    if (sum.fragment->space != Space::fragment || sum.fragment->type != DType::float32)
      refuse(where_, "a sum over splits takes a float32 fragment, which {} is not", sum.fragment->name);
    if (depth_ > 0)
      refuse(where_,
             "a sum over splits may not stand in a loop, or under a condition that depends on an index");
  }

  void check_node(const Let& let) {
    scope_[let.variable.get()] = range_of(let.value);
    if (varies(let.value)) varying_.push_back(let.variable);
  }

  void check_node(const For& loop) {
    const auto start = as_constant(loop.start);
    const auto stop = as_constant(loop.stop);
    const auto step = as_constant(loop.step);
    auto& range = scope_[loop.variable.get()];
    if (start && stop && step && start < stop)
      range = Reach{*start, *start + (*stop - 1 - *start) / *step * *step};
    check_nested(loop.body);
    scope_.erase(loop.variable.get());
  }

  void check_node(const If& branch) {
    // The condition may narrow any range.
    const auto outer = scope_;
    for (auto& entry : scope_) entry.second.reset();
    varies(branch.condition) ? check_nested(branch.body) : check(branch.body);
    scope_ = outer;
  }

  void check_node(const RoleBody& role) { check(role.body); }
  static void check_node(const Signal& /*signal*/) {}
  static void check_node(const MmaWait& /*wait*/) {}
  static void check_node(const Barrier& /*barrier*/) {}

  /// Whether a value outside loops can differ within the grid.
  bool varies(const Expr& expr) const {
    const auto is_used = [&](const Expr& variable) { return uses(expr, variable); };
    return is_used(kernel_.split_index) ||
           std::any_of(kernel_.block_indices.begin(), kernel_.block_indices.end(), is_used) ||
           std::any_of(varying_.begin(), varying_.end(), is_used);
  }

  void check_nested(const Block& body) {
    ++depth_;
    check(body);
    --depth_;
  }

  const Kernel& kernel_;
  Accesses all_;
  Location where_;
  std::unordered_map<const ExprNode*, std::optional<Reach>> scope_;
  /// The variables of the Lets that can differ within the grid.
  std::vector<Expr> varying_;
  /// How many loops, and conditions that can differ within the grid, are open.
  int depth_ = 0;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).check(kernel.body); }

}  // namespace microtile::ir
