// The tile language's grid, scopes, tiles and elements.
#include <numeric>
#include <utility>

#include "ir/builder.hpp"
#include "ir/diagnostic.hpp"

namespace microtile::language {
namespace {

using ir::Builder;
using ir::refuse;

constexpr int kMostUnrolled = 256;
constexpr int kMostSplits = 8;

/// int32, or int64 if any of the values is.
DType index_type(std::initializer_list<Expr> values, Location where) {
  DType dtype = DType::int32;
  for (const Expr& value : values) {
    if (is_real(value.dtype()))
      refuse(where, "a bound must be an integer, got {}: divide with ceildiv", name(value.dtype()));
    if (value.dtype() == DType::int64) dtype = DType::int64;
  }
  return dtype;
}

Buffer allocate(const std::vector<int>& shape, Type type, ir::Space space, std::string name,
                TileLayout layout, Location where) {
  if (Builder* builder = Builder::find()) builder->latest = where;
  ir::check_box(shape, name, where);
  // Blocks under 8 bits have no other axis to run along.
  const int unit = 8 / std::gcd(8, type.bits());
  if (shape.back() % unit != 0) {
    refuse(where, "the last axis of {} must be a multiple of {} for {}, got {}: use {}", name, unit,
           type.name(), shape.back(), round_up(shape.back(), unit));
  }
  Buffer tile = ir::make_tile(std::move(name), type, space, shape, layout, where);
  tile->may_turn = type.is_scaled();
  return tile;
}

}  // namespace

Kernel::Kernel(std::vector<Expr> grid, KernelOptions options, Location where) {
  Builder& builder = Builder::current();
  if (std::exchange(builder.has_grid, true)) refuse(where, "a program declares one Kernel only");
  if (options.splits < 1 || options.splits > kMostSplits)
    refuse(where, "splits must be 1 to {}, got {}", kMostSplits, options.splits);
  for (Expr& extent : grid) {
    extent = cast(index_type({extent}, where), extent);
    indices_.push_back(ir::variable(fmt::format("block{}", indices_.size()),
                                    {0, std::max(extent->range.high - 1, 0.0)}, extent.dtype()));
  }
  builder.latest = builder.kernel.where = where;
  builder.kernel.grid = std::move(grid);
  builder.kernel.block_indices = indices_;
  builder.kernel.splits = options.splits;
  builder.kernel.split_index = ir::variable("split", {0, options.splits - 1.0});
  builder.kernel.threads = options.threads;
  split_ = options.splits > 1 ? builder.kernel.split_index : 0;
}

Expr num_cores() { return Builder::current().kernel.num_cores; }

Scope::~Scope() {
  if (opened_ && Builder::find() != nullptr) Builder::find()->close();
}

Loop::Loop(Kind kind, const Expr& start, const Expr& stop, const Expr& step, int stages, Location where) {
  const DType dtype = index_type({start, stop, step}, where);
  if (step.constant().value_or(1) < 1)
    refuse(where, "a loop's step must be positive, got {}: count up, and subtract the index", step->integer);
  if (stages < 0 || stages > ir::kMostStages)
    refuse(where, "num_stages must be positive, or 0 for as many as fit, and at most {}, got {}",
           ir::kMostStages, stages);
  const Expr first = cast(dtype, start);
  const Expr end = cast(dtype, stop);
  const Expr stride = cast(dtype, step);
  ir::Interval range{first->range.low, std::max(end->range.high - 1, first->range.low)};
  if (first.constant() && end.constant() && stride.constant()) {
    const double count = std::ceil((end->range.low - first->range.low) / stride->range.low);
    range.high = range.low + std::max(count - 1, 0.0) * stride->range.low;
    if (kind == Kind::unrolled) {
      if (count > kMostUnrolled)
        refuse(where, "unroll takes at most {} iterations, got {:.0f}: use serial", kMostUnrolled, count);
      for (int index = 0; index < count; ++index) indices_.push_back(first + stride * index);
      return;
    }
  }
  indices_ = {ir::variable(kind == Kind::pipelined ? "step" : "i", range, dtype,
                           std::gcd(ir::known_divisor(first), ir::known_divisor(stride)))};
  ir::For loop{indices_[0], first, end, stride};
  if (kind == Kind::pipelined) loop.stages = stages;
  loop.stores_apart = kind == Kind::persistent;
  Builder::current().open({std::move(loop), where});
  opened_ = true;
}

ParallelScope::ParallelScope(const std::vector<int>& shape, Location where) {
  ir::check_box(shape, "Parallel", where);
  axes_ = ir::make_axes(shape);
  Builder::current().open({ir::Map{axes_, shape}, where});
  opened_ = true;
}

If::If(const Expr& condition, Location where) {
  Builder::current().open({ir::If{cast(DType::boolean, condition)}, where});
  opened_ = true;
}

Element::Element(const Buffer& buffer, std::vector<Expr> indices) {
  indices = ir::checked_indices(buffer, std::move(indices));
  if (buffer->type.is_scaled())
    refuse("{} is {}: index its data and scales, or dequantize it", buffer->name, buffer->type.name());
  const Buffer memory = ir::stored(buffer);
  if (memory != buffer) std::iter_swap(indices.end() - 2, indices.end() - 1);
  place_ = ir::load(memory, std::move(indices));
}

Element::operator Expr() const {
  Expr value = ir::load(place_->buffer, place_->args);
  if (Builder* builder = Builder::find()) builder->read(value);
  return value;
}

// NOLINTNEXTLINE(misc-unconventional-assign-operator)
void Element::operator=(const Expr& value) const {
  Builder::current().store(place_, value, ir::Update::assign);
}

void atomic_add(const Element& element, const Expr& value) {
  Builder::current().store(element.place_, value, ir::Update::atomic_add);
}

void atomic_max(const Element& element, const Expr& value) {
  Builder::current().store(element.place_, value, ir::Update::atomic_max);
}

Expr let(std::string name, const Expr& value, Location where) {
  const DType dtype = value.dtype();
  Builder& builder = Builder::current();
  if (value->op == ir::Op::constant || value->op == ir::Op::variable || builder.in_parallel()) return value;
  Expr variable = ir::variable(std::move(name), value->range, dtype, ir::known_divisor(value));
  builder.add({ir::Let{variable, value}, where}, "let");
  return variable;
}

Buffer alloc_shared(const std::vector<int>& shape, Type dtype, std::string name, TileLayout layout,
                    Location where) {
  return allocate(shape, dtype, ir::Space::shared, std::move(name), layout, where);
}

Buffer alloc_fragment(const std::vector<int>& shape, DType dtype, std::string name, Location where) {
  return allocate(shape, dtype, ir::Space::fragment, std::move(name), TileLayout::automatic, where);
}

Expr sum_splits(const Buffer& fragment, Location where) {
  Builder& builder = Builder::current();
  if (builder.kernel.splits == 1) return ir::constant(DType::boolean, 1);
  builder.add({ir::SumSplits{Region(fragment).buffer}, where}, "sum_splits");
  return builder.kernel.split_index == builder.kernel.splits - 1;
}

std::vector<Expr> scatter_splits(const Buffer& fragment, int length, int dim, Location where) {
  Builder& builder = Builder::current();
  const int splits = builder.kernel.splits;
  const Buffer tile = Region(fragment).buffer;
  if (tile->space != ir::Space::fragment)
    refuse(where, "scatter_splits takes a float32 fragment, which {} is not", tile->name);
  const int rank = tile.rank();
  if (dim < -rank || dim >= rank)
    refuse(where, "{} has {} axes, so dim must be {} to {}, got {}", tile->name, rank, -rank, rank - 1, dim);
  ir::SumSplits sum{.fragment = tile, .axis = dim < 0 ? dim + rank : dim, .length = length};
  const int extent = ir::tile_shape(tile)[sum.axis];
  if (length < microtile::ceildiv(extent, splits)) {
    refuse(where, "parts of {} cut the {} indices of {} into more than its {} splits: use a length of {}",
           length, extent, tile->name, splits, microtile::ceildiv(extent, splits));
  }
  if (length >= extent) return {sum_splits(fragment, where)};

  for (int start = 0; start < extent; start += length)
    sum.holds.push_back(ir::variable("holds_part", {0, 1}, DType::boolean));
  builder.add({sum, where}, "scatter_splits");
  for (int part = 0; part < sum.parts(); ++part) {
    builder.add({ir::Let{sum.holds[part], builder.kernel.split_index == splits - sum.parts() + part}, where},
                "scatter_splits");
  }
  return sum.holds;
}

}  // namespace microtile::language
