#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "ir/trace.hpp"
#include "passes/mma_plan.hpp"
#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;
namespace T = language;

/// A product of terms i and j is under 2^(-7 (i + j)) of the whole, so later ones are below float32's
/// rounding.
constexpr int kLastTermSum = 2;
/// One batch of bytes, or two of nibbles.
constexpr int kBitsFetchedAhead = 8;
/// With more sums than this, more than two groups have no registers to fetch ahead into.
constexpr int kFewSumRegisters = 4;
/// With K reordered, codes under 8 bits share a register with those this far on, which is whole bytes.
constexpr int kPairDistance = 4;

/// Cuts the next eight bits off `value` for each term. Truncation cannot overflow, as rounding could.
Expr bfloat16_term(const Expr& value, int term) {
  Expr rest = cast(DType::float32, value);
  for (int taken = 0; taken < term; ++taken) {
    const Expr head = reinterpret(DType::float32, reinterpret(DType::uint32, rest) & 0xFFFF0000U);
    rest =
        taken == 0 ? if_then_else(head == rest, 0.0F, rest - head) : rest - head;  // An infinity has no rest.
  }
  return reinterpret(DType::bfloat16, cast(DType::uint16, reinterpret(DType::uint32, rest) >> 16));
}

/// The fragments for partial sums, which all products share, with the one unused for longest first.
using Partials = std::vector<Buffer>;

class Lowering {
 public:
  Lowering(Kernel& kernel, Partials& partials, Mma mma, MmaPlan plan, Location where)
      : kernel_(kernel),
        partials_(partials),
        mma_(std::move(mma)),
        plan_(std::move(plan)),
        instruction_(*plan_.instruction),
        where_(where) {}

  /// Gives groups that take turns along K a sum each, and returns what adds these up after their loop.
  Reduce sum_apart() {
    const Buffer acc = mma_.acc.buffer;
    const int axis = plan_.swapped ? 1 : 0;
    assign(acc, *accumulator_layout(plan_.columns()).coarsened(axis, plan_.depth_groups));
    std::vector<int> shape = tile_shape(acc);
    shape[axis] *= plan_.depth_groups;
    mma_.acc = make_tile(acc->name + "_apart", acc->type, Space::fragment, shape);
    return {mma_.acc.buffer, acc, ReduceOp::sum, axis, plan_.depth_groups, false};
  }

  Block lower() {
    const int n = plan_.columns();
    RegisterLayout layout = accumulator_layout(n);
    if (mma_.acc.buffer.rank() == 3)
      layout.axes.insert(layout.axes.begin(), {register_digit(plan_.layers, layout.num_registers())});
    assign(mma_.acc.buffer, layout);
    const std::vector<Region> second = plan_.reorders()                ? std::vector{reordered(plan_.second)}
                                       : plan_.reads_second_in_place() ? std::vector{plan_.second}
                                                                       : convert(plan_.second, Space::shared);
    if (!plan_.promotes()) {
      multiply(second, 0, n, 0, plan_.depth(), mma_.acc, mma_.clear);
      return std::move(result_);
    }
    const int width = plan_.width();
    const int rows = plan_.first.shape[0] * plan_.depth_groups;
    const int span = instruction_.promote_every > 0 ? instruction_.promote_every : plan_.depth();
    for (int k = 0; k < plan_.depth(); k += span) {
      for (int column = 0; column < n; column += width) {
        const Buffer partial = next_partial(oriented(rows, width), accumulator_layout(width));
        multiply(second, column, width, k, std::min(span, plan_.depth() - k), partial, true);
        const Region sums = part_of(mma_.acc, oriented<Expr>(0, column),
                                    oriented(rows, std::min(width, plan_.second.shape[0] - column)));
        add([&] {
          const T::ParallelScope box(sums.shape, where_);
          const T::Element total(sums.buffer, indices_at(sums, box.axes()));
          const Expr part = load(partial, box.axes()) * std::ldexp(1.0F, plan_.deferred_exponent());
          total = mma_.clear && k == 0 ? part : total + part;
        });
      }
    }
    return std::move(result_);
  }

 private:
  template <class Value>
  std::vector<Value> oriented(Value along_first, Value along_second) const {
    if (plan_.swapped) std::swap(along_first, along_second);
    return {std::move(along_first), std::move(along_second)};
  }

  void add(const std::function<void()>& statements) { append(result_, build(statements)); }

  /// Repeats an instruction's layout `count` times along its last axis, and over the rows of all groups.
  static RegisterLayout tiled(RegisterLayout layout, int count, Digit groups, int repeats) {
    layout.axes[1].push_back(register_digit(count, layout.num_registers()));
    layout.axes[0].insert(layout.axes[0].end(), {groups, register_digit(repeats, layout.num_registers())});
    return layout.select({0, 1});
  }

  RegisterLayout over_first(RegisterLayout layout, int count) const {
    if (plan_.pairs_rows) {
      std::stable_partition(layout.axes[0].begin(), layout.axes[0].end(),
                            [](const Digit& digit) { return digit.kind == Digit::Kind::reg; });
    }
    return tiled(std::move(layout), count, thread_digit(plan_.groups, instruction_.threads), plan_.slabs());
  }

  Digit column_groups() const {
    return thread_digit(plan_.column_groups, plan_.groups * instruction_.threads);
  }

  RegisterLayout over_second(RegisterLayout layout, int count) const {
    return tiled(std::move(layout), count, column_groups(), plan_.width() / plan_.column_step());
  }

  Digit depth_groups() const { return thread_digit(plan_.depth_groups, plan_.groups * instruction_.threads); }

  /// Repeats the layout of one group's share of K for the others.
  RegisterLayout over_depth(RegisterLayout layout) const {
    layout.axes[1].push_back(depth_groups());
    return layout;
  }

  /// The sums of groups that take turns along K lie in neighbouring rows.
  RegisterLayout accumulator_layout(int n) const {
    RegisterLayout layout = instruction_.accumulator;
    layout.axes[1].push_back(column_groups());
    layout = over_first(std::move(layout), n / plan_.column_step());
    layout.axes[0].insert(layout.axes[0].begin(), depth_groups());
    return layout.select(oriented(0, 1));
  }

  void assign(const Buffer& fragment, const RegisterLayout& layout) {
    kernel_.register_layouts[fragment.get()] = layout;
  }

  Buffer next_partial(const std::vector<int>& shape, const RegisterLayout& layout) {
    const auto suits = [&](const Buffer& tile) {
      return tile_shape(tile) == shape && kernel_.register_layouts.at(tile.get()) == layout;
    };
    if (std::count_if(partials_.begin(), partials_.end(), suits) < plan_.partial_sets()) {
      partials_.push_back(
          make_tile(mma_.acc.buffer->name + "_partial", DType::float32, Space::fragment, shape));
      assign(partials_.back(), layout);
    } else {
      const auto oldest = std::find_if(partials_.begin(), partials_.end(), suits);
      std::rotate(oldest, oldest + 1, partials_.end());
    }
    return partials_.back();
  }

  /// Whether the program's own fragment can be the first operand. The first product to use it sets its
  /// layout.
  bool adopts_first() {
    if (!plan_.holds_first()) return false;
    const RegisterLayout layout = first_layout(plan_.depth()).select({0, 1});
    return kernel_.register_layouts.try_emplace(plan_.first.buffer.get(), layout).first->second == layout;
  }

  int steps(int depth) const { return static_cast<int>(ceildiv(depth, instruction_.k)); }
  RegisterLayout first_layout(int depth) const { return over_first(instruction_.first.data, steps(depth)); }

  /// Gives each thread consecutive elements of a span.
  RegisterLayout reordered_layout() const {
    RegisterLayout layout = first_layout(kSpan);
    auto& digits = layout.axes[1];
    std::stable_partition(digits.begin(), digits.end(),
                          [](const Digit& digit) { return digit.kind == Digit::Kind::reg; });
    const int bits = plan_.first.buffer->type.bits();
    if (bits < 8) {
      auto [near, far] = *split_digits({digits.begin() + 1, digits.end()}, kPairDistance);
      near.push_back(digits.front());
      near.insert(near.end(), far.begin(), far.end());
      digits = std::move(near);
    }
    return layout;
  }

  /// One group's share of a batch of the first operand.
  RegisterLayout share_layout(int depth) const {
    return plan_.reorders() ? reordered_layout() : first_layout(depth / plan_.depth_groups);
  }

  Region reordered(const Region& operand) {
    const Buffer tile =
        make_tile(operand.buffer->name + "_reordered", instruction_.first.type, Space::shared, operand.shape);
    const RegisterLayout natural = first_layout(kSpan);
    add([&] {
      for (const auto& [row, column] : T::Parallel({operand.shape[0], operand.shape[1]}, where_)) {
        const std::vector<Expr> place = {0, column % kSpan};
        const Expr k =
            reordered_layout().coordinates(natural.thread_of(place), natural.register_of(place))[1];
        tile(row, column) = load(operand.buffer, indices_at(operand, {row, column / kSpan * kSpan + k}));
      }
    });
    return tile;
  }

  /// The terms of an operand, in the instruction's type, and padded with zeros to its grid.
  std::vector<Region> convert(const Region& operand, Space space) {
    // A fragment's layout pads it.
    const std::vector<int> shape = space == Space::fragment || instruction_.takes_only_registers()
                                       ? operand.shape
                                       : std::vector{plan_.columns(), plan_.depth()};
    const int terms = plan_.terms(operand);
    std::vector<Region> converted;
    for (int term = 0; term < terms; ++term) {
      const Buffer tile = make_tile(operand.buffer->name + "_wide", instruction_.first.type, space, shape);
      if (space == Space::fragment) assign(tile, over_depth(share_layout(shape[1])).select({0, 1}));
      converted.emplace_back(tile);
      if (operand.buffer->type.is_scaled() && operand.buffer->space == Space::fragment) {
        result_.push_back(
            {Copy{.src = operand, .dst = tile, .exponent = -plan_.deferred_exponent()}, where_});
        continue;
      }
      add([&] {
        const T::ParallelScope box(shape, where_);
        Expr value = value_at(operand, box.axes());
        for (int axis = 0; axis < 2; ++axis) {
          if (shape[axis] > operand.shape[axis])
            value = if_then_else(box.axes()[axis] < operand.shape[axis], value, cast(value.dtype(), 0));
        }
        T::Element(tile, box.axes()) = terms == 1 ? value : bfloat16_term(value, term);
      });
    }
    return converted;
  }

  /// Takes a scaled operand's codes and scales into registers, as they are. A thread needs the stretch of
  /// each of its rows from its first element to its last.
  Region fetched(const Region& operand) {
    if (!plan_.decodes_first()) return operand;
    const Buffer tile =
        make_tile(operand.buffer->name + "_packed", operand.buffer->type, Space::fragment, operand.shape);
    RegisterLayout layout = share_layout(operand.shape[1]);
    const int depth = operand.shape[1] / plan_.depth_groups;
    for (Digit& digit : layout.axes[0]) digit.stride *= digit.kind == Digit::Kind::reg ? depth : 1;
    const Digit last = layout.axes[1].back();
    layout.axes[1] = plan_.reorders() ? std::vector{register_digit(depth / last.extent, 1), last}
                                      : std::vector{register_digit(depth, 1)};
    layout = over_depth(std::move(layout));
    assign(tile->data, layout.select({0, 1}));
    assign(tile->scales, *layout.coarsened(1, operand.buffer->type.format().block));
    result_.push_back({Copy{operand, tile}, where_});
    return tile;
  }

  /// How much of K is converted at a time. With two batches or more, one converts while the last multiplies.
  int batch_depth(int depth) const {
    if (plan_.reads_first_in_place()) return depth;
    if (plan_.reorders() || plan_.depth_groups > 1) return kSpan * plan_.depth_groups;
    const bool roomy = plan_.slabs() * plan_.terms(plan_.first) == 1 && depth >= 8 * instruction_.k;
    int steps = roomy ? 4 : 2;
    while (depth % (steps * instruction_.k) != 0) steps /= 2;
    return steps * instruction_.k;
  }

  void multiply(const std::vector<Region>& second, int column, int width, int first_k, int depth,
                const Region& acc, bool clear) {
    if (instruction_.takes_only_registers())
      return multiply_in_registers(second, column, width, first_k, depth, acc, clear);
    if (adopts_first())
      return add_products({plan_.first}, parts_of(second, column, width, 0, depth), acc, clear);
    const int batch = batch_depth(depth);
    // Where registers allow, codes are fetched ahead, since no assembler moves a load up across a wait.
    const bool is_crowded = plan_.groups * plan_.depth_groups > 2;
    const bool has_room = plan_.slabs() * plan_.registers(plan_.columns()) <=
                          (is_crowded ? kFewSumRegisters : kMaxPartialRegisters / 2);
    const int ahead = has_room ? kBitsFetchedAhead / plan_.first.buffer->type.bits() * batch : 0;
    std::vector<Region> sources;
    for (int k = first_k; k < first_k + depth; k += batch) {
      for (int next = first_k + static_cast<int>(sources.size()) * batch;
           next <= k + ahead && next < first_k + depth; next += batch) {
        sources.push_back(fetched(part_of(
            plan_.first, {0, next}, {plan_.first.shape[0], std::min(batch, plan_.first.shape[1] - next)})));
      }
      const Region& source = sources[(k - first_k) / batch];
      const std::vector<Region> first =
          plan_.reads_first_in_place() ? std::vector{source} : convert(source, Space::fragment);
      add_products(first, parts_of(second, column, width, k, batch), acc, std::exchange(clear, false));
    }
  }

  static std::vector<Region> parts_of(std::vector<Region> terms, int column, int width, int k, int depth) {
    for (Region& term : terms) term = part_of(term, {column, k}, {width, depth});
    return terms;
  }

  void add_products(const std::vector<Region>& first, const std::vector<Region>& second, const Region& acc,
                    bool clear) {
    // Small terms go first, while the sum is too small to truncate them.
    for (int i = static_cast<int>(first.size()) - 1; i >= 0; --i) {
      for (int j = std::min(static_cast<int>(second.size()) - 1, kLastTermSum - i); j >= 0; --j) {
        const auto sides = oriented(first[i], second[j]);
        result_.push_back({Mma{sides[0], sides[1], acc, std::exchange(clear, false), mma_.precision,
                               &instruction_, plan_.swapped},
                           where_});
      }
    }
  }

  /// Loads the codes of a part of an operand into the register set numbered `set`.
  Region load_codes(const Region& part, bool is_first, int set) {
    const MmaSide& side = is_first ? instruction_.first : instruction_.second;
    const Region codes = side.type.is_scaled() ? data_region(part) : part;
    // A shorter part needs registers whose padding has stayed zero.
    Buffer& tile = sets_[{codes.buffer.get(), is_first, set, part.shape}];
    if (!tile) {
      tile = make_tile(codes.buffer->name + "_set", side.byte_shift ? DType::uint8 : side.type.dtype(),
                       Space::fragment, part.shape);
      assign(tile, is_first ? first_layout(part.shape[1]) : over_second(side.data, steps(part.shape[1])));
    }
    if (!side.byte_shift) {
      result_.push_back({Copy{codes, tile}, where_});
      return tile;
    }
    add([&] {
      const T::ParallelScope box(part.shape, where_);
      T::Element(tile, box.axes()) = reinterpret(DType::uint8, value_at(codes, box.axes()))
                                     << *side.byte_shift;
    });
    return tile;
  }

  /// Loads all the scales of an operand, in whole words.
  Buffer load_scales(const Region& operand, bool is_first) {
    constexpr int kWordBytes = 4;
    const RegisterLayout& layout = (is_first ? instruction_.first : instruction_.second).scales;
    const auto count = static_cast<int>(
        round_up(steps(operand.shape[1]), kWordBytes / std::gcd(layout.num_registers(), kWordBytes)));
    const Region scales = scales_region(operand);
    Buffer tile =
        make_tile(scales.buffer->name + "_words", scales.buffer->type, Space::fragment, scales.shape);
    assign(tile, is_first ? over_first(layout, count) : over_second(layout, count));
    result_.push_back({Copy{scales, tile}, where_});
    return tile;
  }

  /// Two sets of registers take turns: while one is multiplied, the other is on its way from shared memory.
  void multiply_in_registers(const std::vector<Region>& second, int column, int width, int first_k, int depth,
                             const Region& acc, bool clear) {
    const auto part = [](const Region& operand, int row, int rows, int k, int length) {
      return part_of(operand, {row, k},
                     {std::min(rows, operand.shape[0] - row), std::min(length, operand.shape[1] - k)});
    };
    const int rows = plan_.first.shape[0];
    const int batch = plan_.decodes_first()
                          ? std::max(instruction_.k, plan_.first.buffer->type.format().block)
                          : instruction_.k;
    std::vector<Buffer> scales;
    if (plan_.is_native()) {
      scales = {load_scales(part(plan_.first, 0, rows, first_k, depth), true),
                load_scales(part(second[0], column, width, first_k, depth), false)};
    }
    const auto fetch = [&](int step) {
      const int k = first_k + step * batch;
      const Region left = part(plan_.first, 0, rows, k, batch);
      std::pair<std::vector<Region>, std::vector<Region>> sides;
      sides.first = plan_.converts(left) ? convert(fetched(left), Space::fragment)
                                         : std::vector{load_codes(left, true, step % 2)};
      for (const Region& term : second)
        sides.second.push_back(load_codes(part(term, column, width, k, batch), false, step % 2));
      return sides;
    };
    auto next = fetch(0);
    for (int step = 0; step * batch < depth; ++step) {
      const auto sides = next;
      if ((step + 1) * batch < depth) next = fetch(step + 1);
      add_products(sides.first, sides.second, acc, std::exchange(clear, false));
      if (scales.empty()) continue;
      const int blocks = batch / instruction_.first.type.format().block;
      const auto of_step = [&](const Buffer& tile) {
        return part(tile, 0, tile_shape(tile)[0], step * blocks, blocks);
      };
      const auto regions = oriented(of_step(scales[0]), of_step(scales[1]));
      result_.back().as<Mma>()->a_scales = regions[0];
      result_.back().as<Mma>()->b_scales = regions[1];
    }
  }

  Kernel& kernel_;
  Partials& partials_;
  Mma mma_;
  MmaPlan plan_;
  const MmaInstruction& instruction_;
  Location where_;
  Block result_;
  std::map<std::tuple<const BufferNode*, bool, int, std::vector<int>>, Buffer> sets_;
};

void note_decoding(Kernel& kernel, const Mma& mma) {
  const Type a = mma.a.buffer->type;
  const Type b = mma.b.buffer->type;
  std::string note = fmt::format("no instruction multiplies {} by {} as they are", a.name(), b.name());
  if ((a.is_scaled() || b.is_scaled()) && !contains(kernel.notes, note))
    kernel.notes.push_back(std::move(note));
}

}  // namespace

Kernel select_instructions(Kernel kernel, const MatrixUnit& unit) {
  const MmaPlanner planner(kernel, unit);
  kernel.threads = planner.threads();
  const bool has_scaled_rows =
      std::any_of(unit.instructions.begin(), unit.instructions.end(),
                  [](const MmaInstruction& row) { return row.first.type.is_scaled(); });
  std::optional<Stmt> pending_sum;
  Partials partials;
  kernel.body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    if (const auto* loop = stmt.as<For>(); loop != nullptr && pending_sum) {
      const Buffer apart = pending_sum->as<Reduce>()->src;
      if (!accesses(stmt).touches(apart)) return {std::move(stmt)};
      Block block = build([&] { T::clear(apart, pending_sum->where); });
      append(block, {std::move(stmt), *std::exchange(pending_sum, std::nullopt)});
      return block;
    }
    const auto* mma = stmt.as<Mma>();
    if (mma == nullptr) return {std::move(stmt)};
    const MmaPlan plan = planner.plan(*mma);
    if (has_scaled_rows && !plan.is_native()) note_decoding(kernel, *mma);
    Lowering lowering(kernel, partials, *mma, plan, stmt.where);
    if (plan.depth_groups > 1) pending_sum = {lowering.sum_apart(), stmt.where};
    return lowering.lower();
  });
  return kernel;
}

}  // namespace microtile::passes
