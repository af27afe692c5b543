#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ir/diagnostic.hpp"
#include "ir/trace.hpp"
#include "passes/passes.hpp"

namespace microtile::passes {
namespace {

using namespace ir;
namespace T = language;

constexpr int kDefaultThreads = 256;
constexpr int kMaxThreads = 512;
constexpr int kMaxAccumulatorRegisters = 192;
constexpr int kMaxPartialRegisters = 64;
constexpr int kRegistersPerCore = 65536;
/// What an instruction needs beside its sums.
constexpr int kOperandRegisters = 30;
/// A product of terms i and j is under 2^(-7 (i + j)) of the whole, so later ones are below float32's
/// rounding.
constexpr int kLastTermSum = 2;
/// K is reordered within spans of this length, for second operands with no more rows than this.
constexpr int kReorderSpan = 64;
constexpr int kMostReorderedRows = 16;
/// One batch of bytes, or two of nibbles.
constexpr int kBitsFetchedAhead = 8;

/// How many bfloat16 numbers add up to a value of this type.
int count_terms(Type type, Precision precision) {
  if (type.is_scaled() || (type == DType::float32 && precision == Precision::fast)) return 1;
  return static_cast<int>(
      ceildiv(info(type.dtype()).mantissa_bits + 1, info(DType::bfloat16).mantissa_bits + 1));
}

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

Region slice(const Region& region, int row, int rows, int k, int depth) {
  return {region.buffer, indices_at(region, {row, k}), {rows, depth}};
}

/// How one tile-level Mma maps onto an instruction.
struct Plan {
  const MmaInstruction* instruction;
  bool swapped;
  Region first;
  Region second;

  bool converts(const Region& operand) const { return operand.buffer->type != instruction->operand; }
  int slabs_in_all() const { return first.shape[0] / instruction->m; }
};

Plan make_plan(const Mma& mma, std::span<const MmaInstruction> table, Location where) {
  const auto takes_both = [&](const MmaInstruction& row) {
    return mma.a.buffer->type == row.operand && mma.b.buffer->type == row.operand &&
           (row.promote_every == 0 || mma.precision != Precision::highest);
  };
  const auto match = std::find_if(table.begin(), table.end(), takes_both);
  const MmaInstruction& instruction = match == table.end() ? table.front() : *match;
  const Plan straight{&instruction, false, mma.a, mma.b};
  const Plan swapped{&instruction, true, mma.b, mma.a};
  const auto fits = [&](const Plan& plan) {
    const int n = plan.second.shape[0];
    return plan.first.shape[0] % instruction.m == 0 && n % instruction.n_step == 0 && n <= instruction.n_max;
  };
  if ((!fits(straight) && !fits(swapped)) || mma.a.shape[1] % instruction.k != 0) {
    refuse(where,
           "{} needs one of M and N to be a multiple of {}, the other a multiple of {} up to {}, and K a "
           "multiple of "
           "{}; got {} x {} x {}",
           instruction.name, instruction.m, instruction.n_step, instruction.n_max, instruction.k,
           mma.a.shape[0], mma.b.shape[0], mma.a.shape[1]);
  }
  // Only the first operand converts in registers; the second goes back through shared memory.
  const auto staged = [&](const Plan& plan) { return plan.converts(plan.second) ? plan.second.shape[0] : 0; };
  const bool prefers_swap =
      staged(swapped) < staged(straight) || (staged(swapped) == staged(straight) && staged(swapped) > 0);
  return fits(swapped) && (prefers_swap || !fits(straight)) ? swapped : straight;
}

class Lowering {
 public:
  Lowering(Kernel& kernel, const Mma& mma, Plan plan, Location where)
      : kernel_(kernel),
        mma_(mma),
        plan_(std::move(plan)),
        instruction_(*plan_.instruction),
        where_(where),
        groups_(kernel.threads / instruction_.threads),
        slabs_(plan_.slabs_in_all() / groups_) {}

  Block lower() {
    const int n = plan_.second.shape[0];
    const int depth = plan_.first.shape[1];
    if (slabs_ * registers(n) > kMaxAccumulatorRegisters) {
      refuse(where_, "{} takes {} registers in each of {} threads, and the limit is {}: use a smaller tile",
             mma_.acc->name, slabs_ * registers(n), kernel_.threads, kMaxAccumulatorRegisters);
    }
    assign(mma_.acc, accumulator_layout(n));
    const std::vector<Region> second =
        reorders() ? std::vector{reordered(plan_.second)} : convert(plan_.second, Space::shared);
    if (!promotes()) {
      multiply(second, 0, n, 0, depth, mma_.acc, mma_.clear);
      return std::move(result_);
    }
    int width = n;
    while (width > instruction_.n_step &&
           (n % width != 0 || slabs_ * registers(width) > kMaxPartialRegisters)) {
      width -= instruction_.n_step;
    }
    const int span = instruction_.promote_every > 0 ? instruction_.promote_every : depth;
    const std::vector<int> shape = oriented<int>(plan_.first.shape[0], width);
    const Buffer partial = make_tile(mma_.acc->name + "_partial", DType::float32, Space::fragment, shape);
    assign(partial, accumulator_layout(width));
    for (int k = 0; k < depth; k += span) {
      for (int column = 0; column < n; column += width) {
        multiply(second, column, width, k, std::min(span, depth - k), partial, true);
        add([&] {
          const T::ParallelScope box(shape, where_);
          const T::Element total(mma_.acc,
                                 indices_at({mma_.acc, oriented<Expr>(0, column), shape}, box.axes()));
          const Expr part = load(partial, box.axes()) * std::ldexp(1.0F, deferred_exponent());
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

  int terms(const Region& operand) const {
    return plan_.converts(operand) ? count_terms(operand.buffer->type, mma_.precision) : 1;
  }

  int registers(int n) const { return instruction_.m * n / instruction_.threads; }

  /// Matrix units truncate as they add, so the error grows with every instruction that a sum passes through.
  bool promotes() const {
    return instruction_.promote_every > 0 || mma_.precision == Precision::highest ||
           terms(plan_.first) * terms(plan_.second) > 1 || deferred_exponent() > 0;
  }

  /// Repeats an instruction's layout `count` times along its columns, and over all rows of the first operand.
  RegisterLayout tiled(RegisterLayout layout, int count) const {
    auto& rows = layout.axes[0];
    if (plan_.swapped && plan_.converts(plan_.first)) {
      // Threads fetch these rows themselves, so theirs can be neighbours, which makes the result's stores
      // wider.
      std::stable_partition(rows.begin(), rows.end(),
                            [](const Digit& digit) { return digit.kind == Digit::Kind::reg; });
    }
    layout.axes[1].push_back(register_digit(count, layout.num_registers()));
    const int per_slab = layout.num_registers();
    rows.push_back(thread_digit(groups_, instruction_.threads));
    rows.push_back(register_digit(slabs_, per_slab));
    return layout.select({0, 1});
  }

  RegisterLayout accumulator_layout(int n) const {
    return tiled(instruction_.accumulator, n / instruction_.n_step).select(oriented(0, 1));
  }

  void assign(const Buffer& fragment, const RegisterLayout& layout) {
    if (kernel_.register_layouts.emplace(fragment.get(), layout).first->second != layout) {
      refuse(where_, "{} is also the accumulator of a gemm that lays it out differently: give each its own",
             fragment->name);
    }
  }

  RegisterLayout first_layout(int depth) const { return tiled(instruction_.first, depth / instruction_.k); }

  /// In the instruction's order of K, the threads of a row take turns every two elements, and picking those
  /// out of packed words is most of the cost of decoding. Any order will do if both operands agree, and a
  /// second operand with few rows is cheap to rearrange.
  bool reorders() const {
    return plan_.first.buffer->type.is_scaled() && !plan_.converts(plan_.second) && slabs_ == 1 &&
           plan_.second.shape[0] <= kMostReorderedRows && plan_.first.shape[1] % (2 * kReorderSpan) == 0;
  }

  /// Narrow codes are decoded by placing their bits, far too small, and one multiply by the scale and a large
  /// power of two. If that product would overflow by little, it is cheaper to leave part of the power to the
  /// few sums.
  int deferred_exponent() const {
    if (!reorders()) return 0;
    const Format& format = plan_.first.buffer->type.format();
    if (info(format.element).bits >= 8 || info(format.scale).encoding == Encoding::exponent) return 0;
    return info(format.scale).max_exponent - info(format.element).bias;
  }

  /// Gives each thread consecutive elements of a span. Codes that lie half a word apart share a register.
  RegisterLayout reordered_layout() const {
    RegisterLayout layout = first_layout(kReorderSpan);
    auto& digits = layout.axes[1];
    std::stable_partition(digits.begin(), digits.end(),
                          [](const Digit& digit) { return digit.kind == Digit::Kind::reg; });
    const int bits = plan_.first.buffer->type.bits();
    if (bits < 8 && 8 % bits == 0) {
      auto [near, far] =
          *split_digits({digits.begin() + 1, digits.end()}, info(instruction_.operand).bits / bits);
      near.push_back(digits.front());
      near.insert(near.end(), far.begin(), far.end());
      digits = std::move(near);
    }
    return layout;
  }

  Region reordered(const Region& operand) {
    const Buffer tile =
        make_tile(operand.buffer->name + "_reordered", instruction_.operand, Space::shared, operand.shape);
    const RegisterLayout natural = first_layout(kReorderSpan);
    add([&] {
      for (const auto& [row, column] : T::Parallel({operand.shape[0], operand.shape[1]}, where_)) {
        const std::vector<Expr> place = {0, column % kReorderSpan};
        const Expr k =
            reordered_layout().coordinates(natural.thread_of(place), natural.register_of(place))[1];
        tile(row, column) =
            load(operand.buffer, indices_at(operand, {row, column / kReorderSpan * kReorderSpan + k}));
      }
    });
    return tile;
  }

  /// The terms of an operand, in the instruction's type.
  std::vector<Region> convert(const Region& operand, Space space) {
    if (!plan_.converts(operand)) return {operand};
    std::vector<Region> converted;
    for (int term = 0; term < terms(operand); ++term) {
      const Buffer tile =
          make_tile(operand.buffer->name + "_wide", instruction_.operand, space, operand.shape);
      if (space == Space::fragment)
        assign(tile, reorders() ? reordered_layout() : first_layout(operand.shape[1]));
      converted.emplace_back(tile);
      if (terms(operand) == 1) {
        result_.push_back({Copy{.src = operand, .dst = tile, .exponent = -deferred_exponent()}, where_});
        continue;
      }
      add([&] {
        const T::ParallelScope box(operand.shape, where_);
        T::Element(tile, box.axes()) =
            bfloat16_term(load(operand.buffer, indices_at(operand, box.axes())), term);
      });
    }
    return converted;
  }

  /// Takes a scaled operand's codes and scales into registers, as they are. A thread needs the stretch of
  /// each of its rows from its first element to its last.
  Region fetched(const Region& operand) {
    if (!operand.buffer->type.is_scaled()) return operand;
    const Buffer tile =
        make_tile(operand.buffer->name + "_packed", operand.buffer->type, Space::fragment, operand.shape);
    RegisterLayout layout = reorders() ? reordered_layout() : first_layout(operand.shape[1]);
    const int depth = operand.shape[1];
    for (Digit& digit : layout.axes[0]) digit.stride *= digit.kind == Digit::Kind::reg ? depth : 1;
    const Digit last = layout.axes[1].back();
    layout.axes[1] = reorders() ? std::vector{register_digit(depth / last.extent, 1), last}
                                : std::vector{register_digit(depth, 1)};
    assign(tile->data, layout.select({0, 1}));
    assign(tile->scales, *layout.coarsened(1, operand.buffer->type.format().block));
    result_.push_back({Copy{operand, tile}, where_});
    return tile;
  }

  /// How much of K is converted at a time. With two batches or more, one converts while the last multiplies.
  int batch_depth(int depth) const {
    if (!plan_.converts(plan_.first)) return depth;
    if (reorders()) return kReorderSpan;
    const bool roomy = slabs_ * terms(plan_.first) == 1 && depth >= 8 * instruction_.k;
    int steps = roomy ? 4 : 2;
    while (depth % (steps * instruction_.k) != 0) steps /= 2;
    return steps * instruction_.k;
  }

  void multiply(const std::vector<Region>& second, int column, int width, int first_k, int depth,
                const Buffer& acc, bool clear) {
    // Assemblers hold one instruction to a thread's equal share, with one more group there to load.
    const int share = kRegistersPerCore / (kernel_.threads + instruction_.threads) / 8 * 8;
    if (const int needed = registers(width) + kOperandRegisters; needed > share) {
      refuse(where_, "{} of width {} needs {} registers, and each of {} threads has {}: use a narrower tile",
             instruction_.name, width, needed, kernel_.threads, share);
    }
    const int batch = batch_depth(depth);
    // Where registers allow, codes are fetched ahead, since no assembler moves a load up across a wait.
    const bool has_room = slabs_ * registers(plan_.second.shape[0]) <= kMaxPartialRegisters / 2;
    const int ahead = has_room ? kBitsFetchedAhead / plan_.first.buffer->type.bits() * batch : 0;
    std::vector<Region> sources;
    for (int k = first_k; k < first_k + depth; k += batch) {
      for (int next = first_k + static_cast<int>(sources.size()) * batch;
           next <= k + ahead && next < first_k + depth; next += batch) {
        sources.push_back(fetched(slice(plan_.first, 0, plan_.first.shape[0], next, batch)));
      }
      const std::vector<Region> first = convert(sources[(k - first_k) / batch], Space::fragment);
      // Small terms go first, while the sum is too small to truncate them.
      for (int i = static_cast<int>(first.size()) - 1; i >= 0; --i) {
        for (int j = std::min(static_cast<int>(second.size()) - 1, kLastTermSum - i); j >= 0; --j) {
          const auto sides = oriented(first[i], slice(second[j], column, width, k, batch));
          result_.push_back({Mma{sides[0], sides[1], acc, std::exchange(clear, false), mma_.precision,
                                 &instruction_, plan_.swapped},
                             where_});
        }
      }
    }
  }

  Kernel& kernel_;
  const Mma& mma_;
  Plan plan_;
  const MmaInstruction& instruction_;
  Location where_;
  int groups_;
  int slabs_;
  Block result_;
};

/// The most whole groups, within the hint, over which every Mma's rows divide evenly.
int choose_threads(const Kernel& kernel, std::span<const MmaInstruction> table) {
  const int group = table.front().threads;
  int groups = std::clamp(kernel.threads > 0 ? kernel.threads : kDefaultThreads, group, kMaxThreads) / group;
  int slabs = 0;
  walk(kernel.body, [&](const Stmt& stmt) {
    if (const auto* mma = stmt.as<Mma>())
      slabs = std::gcd(slabs, make_plan(*mma, table, stmt.where).slabs_in_all());
  });
  while (slabs % groups != 0) --groups;
  return groups * group;
}

}  // namespace

Kernel select_instructions(Kernel kernel, std::span<const MmaInstruction> table) {
  kernel.threads = choose_threads(kernel, table);
  kernel.body = rewrite(std::move(kernel.body), [&](Stmt stmt) -> Block {
    const auto* mma = stmt.as<Mma>();
    if (mma == nullptr) return {std::move(stmt)};
    return Lowering(kernel, *mma, make_plan(*mma, table, stmt.where), stmt.where).lower();
  });
  return kernel;
}

}  // namespace microtile::passes
