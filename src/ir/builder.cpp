// The tile language's statements: each call appends to the kernel that this thread is tracing.
#include <numeric>
#include <utility>

#include "ir/diagnostic.hpp"
#include "ir/trace.hpp"
#include "ir/verifier.hpp"

namespace microtile::ir {
namespace {

constexpr std::int64_t kMaxTileElements = 1 << 24;

class Builder {
 public:
  Builder() : outer_(std::exchange(current_, this)) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder() { current_ = outer_; }

  static Builder& current() {
    if (current_ == nullptr)
      throw CompileError("the tile language works only inside a program that is being compiled");
    return *current_;
  }

  void add(Stmt stmt) {
    check_place(stmt.where);
    block().push_back(std::move(stmt));
  }

  void open(Stmt stmt) {
    check_place(stmt.where);
    scopes_.push_back(std::move(stmt));
  }

  void close() {
    Stmt stmt = std::move(scopes_.back());
    scopes_.pop_back();
    If* branch = stmt.as<If>();
    if (branch != nullptr && is_constant(branch->condition, 1)) {
      append(block(), std::move(branch->body));
    } else if (branch != nullptr ? !is_constant(branch->condition, 0) : stmt.as<Map>() == nullptr) {
      block().push_back(std::move(stmt));
    }
  }

  /// Each store is a Map of its own, over the box of the open Parallel.
  void store(const Expr& element, const Expr& value, Update update) {
    if (!in_parallel()) {
      throw CompileError(fmt::format("an element of {} is assigned outside Parallel", element->buffer->name));
    }
    Stmt stmt = scopes_.back();
    Map& map = *stmt.as<Map>();
    map.dst = element->buffer;
    map.indices = element->args;
    map.value = cast(element.dtype(), value);
    map.update = update;
    if (update == Update::assign && same(map.value, element)) return;
    block().push_back(std::move(stmt));
  }

  Kernel kernel;
  bool has_grid = false;

 private:
  bool in_parallel() const { return !scopes_.empty() && scopes_.back().as<Map>() != nullptr; }

  void check_place(Location where) const {
    if (!has_grid) refuse(where, "a program declares its Kernel before it does any work");
    if (in_parallel()) refuse(where, "only stores to elements may stand inside Parallel");
  }

  Block& block() {
    // An open Parallel is always the innermost scope, and has no body of its own.
    const std::size_t depth = scopes_.size() - (in_parallel() ? 1 : 0);
    return depth == 0 ? kernel.body : *body_of(scopes_[depth - 1]);
  }

  static inline thread_local Builder* current_ = nullptr;
  Builder* outer_;
  std::vector<Stmt> scopes_;
};

std::vector<Expr> make_axes(std::size_t rank) {
  std::vector<Expr> axes;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    axes.push_back(variable(axis + 1 == rank ? "column" : axis + 2 == rank ? "row" : "layer"));
  }
  return axes;
}

/// int32, or int64 if any of the values is.
DType index_type(std::initializer_list<Expr> values, Location where) {
  DType dtype = DType::int32;
  for (const Expr& value : values) {
    if (is_real(value.dtype())) refuse(where, "a bound must be an integer, got {}", name(value.dtype()));
    if (value.dtype() == DType::int64) dtype = DType::int64;
  }
  return dtype;
}

void check_box(const std::vector<int>& shape, std::string_view what, Location where) {
  if (shape.empty() || shape.size() > 3)
    refuse(where, "{} must have 1 to 3 axes, got {}", what, shape.size());
  std::int64_t size = 1;
  for (const int extent : shape) {
    size *= extent;
    if (extent < 1 || size > kMaxTileElements) {
      refuse(where, "{} must have 1 to {} elements, got shape {}", what, kMaxTileElements, shape);
    }
  }
}

Buffer allocate(const std::vector<int>& shape, Type type, Space space, std::string name, Location where) {
  check_box(shape, name, where);
  const int unit = type.is_scaled() ? type.format().block : 8 / std::gcd(8, type.bits());
  if (shape.back() % unit != 0) {
    refuse(where, "the last axis of {} must be a multiple of {} for {}, got {}", name, unit, type.name(),
           shape.back());
  }
  return make_tile(std::move(name), type, space, shape);
}

/// A region's members are public, so it may not have come from `slice`.
Region checked(Region region, std::string_view what, Location where) {
  check_box(region.shape, what, where);
  if (static_cast<int>(region.shape.size()) > region.buffer.rank()) {
    refuse(where, "{} has {} axes, too few for shape {}", region.buffer->name, region.buffer.rank(),
           region.shape);
  }
  return region.buffer.slice(std::move(region.origin), std::move(region.shape));
}

void add_copy(Region src, Region dst, ScaleRule rule, Location where) {
  if (src.shape.empty()) src.shape = dst.shape;
  if (dst.shape.empty()) dst.shape = src.shape;
  if (src.shape.empty()) {
    refuse(where, "neither {} nor {} gives the copy a size: slice one of them", src.buffer->name,
           dst.buffer->name);
  }
  Builder::current().add(
      {Copy{checked(std::move(src), "a copy", where), checked(std::move(dst), "a copy", where), rule},
       where});
}

void add_reduce(const Buffer& src, const Buffer& dst, ReduceOp op, language::ReduceOptions options,
                Location where) {
  const int least_rank = std::min(src.rank(), dst.rank());
  if (least_rank == 0 || src->space != Space::fragment || dst->space != Space::fragment) {
    refuse(where, "a reduction takes fragments: copy {} and {} through alloc_fragment", src->name, dst->name);
  }
  const auto extent = static_cast<int>(src.shape(options.dim)->integer);
  const int axis = options.dim < 0 ? options.dim + src.rank() : options.dim;
  const int run = dst.rank() == src.rank() ? extent / tile_shape(dst)[axis] : extent;
  Builder::current().add({Reduce{src, dst, op, axis, run, options.clear}, where});
}

/// The operand with K as its last axis.
Region k_major(const Region& given, bool is_k_major, Location where) {
  Region operand = checked(given, "a shared operand of gemm", where);
  if (operand.shape.size() != 2)
    refuse(where, "gemm takes matrices, but {} is {}", operand.buffer->name, operand.shape);
  if (is_k_major) return operand;
  if (operand.buffer->type.is_scaled()) {
    refuse(where, "the blocks of {} must run along K: give A as [M, K], and B as [N, K] with transpose_B",
           operand.buffer->name);
  }
  const Buffer turned = allocate({operand.shape[1], operand.shape[0]}, operand.buffer->type, Space::shared,
                                 operand.buffer->name + "_turned", where);
  for (auto [row, k] : language::Parallel({operand.shape[1], operand.shape[0]}, where)) {
    turned(row, k) = load(operand.buffer, indices_at(operand, {k, row}));
  }
  return turned;
}

}  // namespace

Kernel trace(std::string name, std::vector<Buffer> arguments,
             const std::function<void(std::span<const Buffer>)>& body) {
  Builder builder;
  Kernel& kernel = builder.kernel;
  kernel.name = std::move(name);
  kernel.arguments = std::move(arguments);
  kernel.num_cores = variable("num_cores");
  for (const Buffer& argument : kernel.arguments) {
    if (!argument) continue;
    for (const Buffer& part : parts(argument)) kernel.arrays.push_back(part);
    if (argument->factor) kernel.arrays.push_back(argument->factor);
  }
  body(kernel.arguments);
  if (!builder.has_grid) throw CompileError(fmt::format("the program {} declares no Kernel", kernel.name));
  verify(kernel);
  return std::move(kernel);
}

Block build(const std::function<void()>& body) {
  Builder builder;
  builder.has_grid = true;
  body();
  return std::move(builder.kernel.body);
}

}  // namespace microtile::ir

namespace microtile::language {

using ir::Builder;
using ir::refuse;

Kernel::Kernel(std::vector<Expr> grid, KernelOptions options, Location where) {
  Builder& builder = Builder::current();
  if (std::exchange(builder.has_grid, true)) refuse(where, "a program declares one Kernel only");
  if (options.splits < 1 || options.splits > 8)
    refuse(where, "splits must be 1 to 8, got {}", options.splits);
  for (Expr& extent : grid) {
    extent = cast(ir::index_type({extent}, where), extent);
    indices_.push_back(ir::variable(fmt::format("block{}", indices_.size()), extent.dtype()));
  }
  builder.kernel.where = where;
  builder.kernel.grid = std::move(grid);
  builder.kernel.block_indices = indices_;
  builder.kernel.splits = options.splits;
  builder.kernel.split_index = ir::variable("split");
  builder.kernel.threads = options.threads;
  split_ = options.splits > 1 ? builder.kernel.split_index : 0;
}

Expr num_cores() { return Builder::current().kernel.num_cores; }

Scope::~Scope() {
  if (opened_) Builder::current().close();
}

Loop::Loop(const Expr& start, const Expr& stop, const Expr& step, std::optional<int> stages, Location where) {
  const DType dtype = ir::index_type({start, stop, step}, where);
  if (ir::as_constant(step).value_or(1) < 1)
    refuse(where, "a loop's step must be positive, got {}", step->integer);
  if (stages.value_or(0) < 0)
    refuse(where, "num_stages must be positive, or 0 for as many as fit, got {}", *stages);
  const Expr first = cast(dtype, start);
  const Expr stride = cast(dtype, step);
  index_[0] = ir::variable(stages ? "step" : "i", dtype,
                           std::gcd(ir::known_divisor(first), ir::known_divisor(stride)));
  Builder::current().open({ir::For{index_[0], first, cast(dtype, stop), stride, stages}, where});
  opened_ = true;
}

ParallelScope::ParallelScope(const std::vector<int>& shape, Location where)
    : axes_(ir::make_axes(shape.size())) {
  ir::check_box(shape, "Parallel", where);
  Builder::current().open({ir::Map{axes_, shape}, where});
  opened_ = true;
}

If::If(const Expr& condition, Location where) {
  Builder::current().open({ir::If{cast(DType::boolean, condition)}, where});
  opened_ = true;
}

// NOLINTNEXTLINE(misc-unconventional-assign-operator)
void Element::operator=(const Expr& value) const {
  Builder::current().store(*this, value, ir::Update::assign);
}

void atomic_add(const Element& element, const Expr& value) {
  Builder::current().store(element, value, ir::Update::atomic_add);
}

void atomic_max(const Element& element, const Expr& value) {
  Builder::current().store(element, value, ir::Update::atomic_max);
}

Expr let(std::string name, const Expr& value, Location where) {
  const DType dtype = value.dtype();
  if (value->op == ir::Op::constant || value->op == ir::Op::variable) return value;
  Expr variable = ir::variable(std::move(name), dtype, ir::known_divisor(value));
  Builder::current().add({ir::Let{variable, value}, where});
  return variable;
}

Buffer alloc_shared(const std::vector<int>& shape, Type dtype, std::string name, Location where) {
  return ir::allocate(shape, dtype, ir::Space::shared, std::move(name), where);
}

Buffer alloc_fragment(const std::vector<int>& shape, DType dtype, std::string name, Location where) {
  return ir::allocate(shape, dtype, ir::Space::fragment, std::move(name), where);
}

void copy(const Region& src, const Region& dst, Location where) {
  const Type from = src.buffer.dtype();
  const Type to = dst.buffer.dtype();
  if (from != to && (from.is_scaled() || to.is_scaled())) {
    refuse(where, "cannot copy {} ({}) to {} ({}): use quantize or dequantize", src.buffer->name, from.name(),
           dst.buffer->name, to.name());
  }
  ir::add_copy(src, dst, ScaleRule::floor, where);
}

void quantize(const Region& src, const Region& dst, ScaleRule rule, Location where) {
  if (src.buffer.dtype().is_scaled() || !dst.buffer.dtype().is_scaled()) {
    refuse(where, "quantize goes from a plain type to a scaled one, got {} to {}", src.buffer->type.name(),
           dst.buffer.dtype().name());
  }
  ir::add_copy(src, dst, rule, where);
}

void dequantize(const Region& src, const Region& dst, Location where) {
  if (!src.buffer.dtype().is_scaled() || dst.buffer.dtype().is_scaled()) {
    refuse(where, "dequantize goes from a scaled type to a plain one, got {} to {}", src.buffer->type.name(),
           dst.buffer.dtype().name());
  }
  ir::add_copy(src, dst, ScaleRule::floor, where);
}

void gemm(const Region& a, const Region& b, const Buffer& acc, GemmOptions options, Location where) {
  ir::Mma mma{ir::k_major(a, !options.transpose_A, where), ir::k_major(b, options.transpose_B, where),
              Region(acc).buffer, options.clear_accum, options.precision};
  Builder::current().add({std::move(mma), where});
}

void fill(const Region& dst, const Expr& value, Location where) {
  const Region region = ir::checked(dst, "the tile or slice to fill", where);
  const ParallelScope box(region.shape, where);
  Element(region.buffer, ir::indices_at(region, box.axes())) = value;
}

void clear(const Region& dst, Location where) { fill(dst, 0, where); }

void reduce_sum(const Buffer& src, const Buffer& dst, ReduceOptions options, Location where) {
  ir::add_reduce(src, dst, ir::ReduceOp::sum, options, where);
}

void reduce_max(const Buffer& src, const Buffer& dst, ReduceOptions options, Location where) {
  ir::add_reduce(src, dst, ir::ReduceOp::max, options, where);
}

void reduce_min(const Buffer& src, const Buffer& dst, ReduceOptions options, Location where) {
  ir::add_reduce(src, dst, ir::ReduceOp::min, options, where);
}

void reduce_absmax(const Buffer& src, const Buffer& dst, ReduceOptions options, Location where) {
  ir::add_reduce(src, dst, ir::ReduceOp::absmax, options, where);
}

Expr sum_splits(const Buffer& fragment, Location where) {
  Builder& builder = Builder::current();
  if (builder.kernel.splits == 1) return ir::constant(DType::boolean, 1);
  builder.add({ir::SumSplits{Region(fragment).buffer}, where});
  return builder.kernel.split_index == builder.kernel.splits - 1;
}

}  // namespace microtile::language
