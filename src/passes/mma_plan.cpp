#include "passes/mma_plan.hpp"

#include <algorithm>
#include <tuple>

#include "ir/diagnostic.hpp"

namespace microtile::passes {
namespace {

using namespace ir;

constexpr int kDefaultThreads = 256;
constexpr int kMaxAccumulatorRegisters = 192;
constexpr int kRegistersPerCore = 65536;
/// What an instruction needs beside its sums.
constexpr int kOperandRegisters = 30;
/// What a computing thread needs beside its sums.
constexpr int kWorkingRegisters = 40;
constexpr int kMostReorderedRows = 80;
constexpr int kMostColumnsForDepthGroups = 32;

std::int64_t padded_work(const MmaPlan& plan) {
  return std::int64_t{plan.slabs()} * plan.groups * plan.instruction->m * plan.columns() * plan.depth();
}

/// Whether values of this shape are reduced along their rows, or multiplied again from the left. Both are
/// free while each row stays within a few threads.
bool works_along_rows(const Kernel& kernel, const std::vector<int>& shape) {
  bool found = false;
  walk(kernel.body, [&](const Stmt& stmt) {
    if (const auto* reduce = stmt.as<Reduce>())
      found |= tile_shape(reduce->src) == shape && reduce->axis == 1;
    if (const auto* mma = stmt.as<Mma>())
      found |= mma->a.buffer->space == Space::fragment && mma->a.shape[0] == shape[0];
  });
  return found;
}

/// Whether a product stands in a pipelined loop that does nothing else with its sums.
bool only_accumulates(const Kernel& kernel, const Mma& mma) {
  bool found = false;
  walk(kernel.body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || !loop->stages) return;
    const auto touches = [&](const Stmt& nested) { return accesses(nested).touches(mma.acc.buffer); };
    const auto user = std::find_if(loop->body.begin(), loop->body.end(), touches);
    found |= user != loop->body.end() && user->as<Mma>() != nullptr &&
             std::none_of(user + 1, loop->body.end(), touches);
  });
  return found && !mma.clear && mma.acc.buffer.rank() == 2;
}

}  // namespace

int MmaPlan::slabs() const {
  return static_cast<int>(ceildiv(first.shape[0], std::int64_t{instruction->m} * groups));
}
int MmaPlan::columns() const { return static_cast<int>(round_up(second.shape[0], column_step())); }
int MmaPlan::depth() const { return static_cast<int>(round_up(first.shape[1], instruction->k)); }

int MmaPlan::terms(const Region& operand) const {
  const Type type = operand.buffer->type;
  if (!converts(operand) || type.is_scaled() || (type == DType::float32 && precision == Precision::fast))
    return 1;
  return static_cast<int>(
      ceildiv(info(type.dtype()).mantissa_bits + 1, info(DType::bfloat16).mantissa_bits + 1));
}

bool MmaPlan::reads_first_in_place() const {
  return !instruction->takes_only_registers() && !converts(first) && !pairs_rows &&
         first.shape == std::vector{slabs() * groups * instruction->m, depth()} && instruction->reads(first);
}

bool MmaPlan::reads_second_in_place() const {
  if (instruction->takes_only_registers()) return !converts(second);
  if (converts(second) || second.shape != std::vector{columns(), depth()}) return false;
  const int step = width();
  for (int column = 0; column < columns(); column += step) {
    if (!instruction->reads(part_of(second, {column, 0}, {step, depth()}))) return false;
  }
  return true;
}

bool MmaPlan::holds_first() const {
  return !instruction->takes_only_registers() && first.buffer->space == Space::fragment && !converts(first) &&
         is_whole_tile(first) && first.axes.empty() && first.buffer.rank() == 2 &&
         first.shape == std::vector{slabs() * groups * instruction->m, depth()} &&
         depth() <= instruction->promote_every;
}

bool MmaPlan::decodes_first() const {
  const Type type = first.buffer->type;
  return instruction->widens && type.is_scaled() && first.axes.empty() &&
         first.shape[1] % type.format().block == 0;
}

/// In the instruction's order of K, the threads of a row take turns every two elements, and picking those out
/// of packed words is most of the cost of decoding. Any order will do if both operands agree, and a second
/// operand with few rows, and at most half as many as the first, is cheap to rearrange.
bool MmaPlan::reorders() const {
  return decodes_first() && !instruction->takes_only_registers() && !converts(second) &&
         second.buffer->space == Space::shared && slabs() == 1 && second.shape[0] == columns() &&
         columns() <= kMostReorderedRows && 2 * columns() <= groups * instruction->m &&
         depth() % (2 * kSpan) == 0;
}

/// Narrow codes are decoded by placing their bits, far too small, and one multiply by the scale and a large
/// power of two. If that product would overflow by little, it is cheaper to leave part of the power to the
/// few sums.
int MmaPlan::deferred_exponent() const {
  if (!reorders()) return 0;
  const Format& format = first.buffer->type.format();
  if (info(format.element).bits >= 8 || info(format.scale).encoding == Encoding::exponent) return 0;
  return info(format.scale).max_exponent - info(format.element).bias;
}

/// Matrix units truncate as they add, so the error grows with every instruction that a sum passes through.
bool MmaPlan::promotes() const {
  return is_real(instruction->sum) && (instruction->promote_every > 0 || precision == Precision::highest ||
                                       terms(first) * terms(second) > 1 || deferred_exponent() > 0);
}

/// Narrower instructions read the first operand more often, which pays only if that is in registers, or the
/// sums are so short that adding them takes about as long as making them.
int MmaPlan::partial_sets() const {
  return instruction->promote_every > 0 && !instruction->takes_only_registers() &&
                 (holds_first() || 2 * depth() <= instruction->promote_every)
             ? 2
             : 1;
}

int MmaPlan::width() const {
  const int spare = std::max(kMaxAccumulatorRegisters - accumulator_registers(), kMaxPartialRegisters);
  const int most = std::min(spare / partial_sets(), kMaxPartialRegisters);
  int width = columns();
  while (promotes() && width > column_step() &&
         (columns() % width != 0 || slabs() * registers(width) > most)) {
    width -= column_step();
  }
  return width;
}

MmaPlan MmaPlanner::plan(const Mma& mma, bool swapped, Grid grid) const {
  const Region& first = swapped ? mma.b : mma.a;
  const Region& second = swapped ? mma.a : mma.b;
  const auto takes_all = [&](const MmaInstruction& row) {
    return first.buffer->type == row.first.type && second.buffer->type == row.second.type &&
           mma.acc.buffer->type == row.sum && (row.promote_every == 0 || mma.precision != Precision::highest);
  };
  const auto table = unit_.instructions;
  const auto match = std::find_if(table.begin(), table.end(), takes_all);
  return {match == table.end() ? &table.front() : &*match,
          swapped,
          first,
          second,
          mma.precision,
          mma.acc.buffer.rank() == 3 ? tile_shape(mma.acc.buffer)[0] : 1,
          grid.groups,
          grid.column_groups,
          grid.depth_groups};
}

MmaPlan MmaPlanner::plan(const Mma& mma) const {
  const Orientation& orientation = orientations_.at(mma.acc.buffer.get());
  MmaPlan chosen = plan(mma, orientation.swapped, grid_);
  chosen.pairs_rows = orientation.pairs_rows;
  return chosen;
}

bool MmaPlanner::fits(const MmaPlan& plan) const {
  const MmaInstruction& instruction = *plan.instruction;
  const int threads = plan.groups * plan.column_groups * plan.depth_groups * instruction.threads;
  if (instruction.takes_only_registers())
    return plan.accumulator_registers() + kWorkingRegisters <= unit_.registers(threads);
  // Assemblers hold one instruction to a thread's equal share, with one more group there to load.
  const int share = kRegistersPerCore / (threads + instruction.threads) / 8 * 8;
  return plan.width() <= instruction.n_max && plan.accumulator_registers() <= kMaxAccumulatorRegisters &&
         plan.registers(plan.width()) + kOperandRegisters <= share;
}

MmaPlanner::Orientation MmaPlanner::orient(const Kernel& kernel, const Buffer& acc) const {
  const bool keeps_rows = works_along_rows(kernel, tile_shape(acc));
  bool pairs_rows = !unit_.instructions.front().takes_only_registers();
  // Otherwise an operand in registers may be another product's result, whose rows are not paired.
  const bool is_only_sum = std::all_of(products_.begin(), products_.end(),
                                       [&](const Stmt& stmt) { return stmt.as<Mma>()->acc.buffer == acc; });
  const auto cost = [&](bool swapped) {
    bool is_too_large = false;
    std::int64_t work = 0;
    int staged = 0;
    for (const Stmt& stmt : products_) {
      const Mma& mma = *stmt.as<Mma>();
      if (mma.acc.buffer != acc) continue;
      is_too_large |= std::none_of(grids_.begin(), grids_.end(),
                                   [&](Grid grid) { return fits(plan(mma, swapped, grid)); });
      const MmaPlan option = plan(mma, swapped, {1, 1});
      work += padded_work(option);
      staged += option.reads_second_in_place() ? 0 : option.columns();
      pairs_rows &= option.converts(mma.b) || (plan(mma, true, {1, 1}).holds_first() && is_only_sum);
    }
    return std::tuple(is_too_large, work, swapped && keeps_rows, staged, swapped == (staged == 0));
  };
  const bool swapped = cost(true) < cost(false);
  return {swapped, swapped && pairs_rows};
}

MmaPlanner::MmaPlanner(const Kernel& kernel, const MatrixUnit& unit) : unit_(unit) {
  const MmaInstruction& usual = unit.instructions.front();
  for (int threads = unit.thread_step; threads <= unit.max_threads; threads += unit.thread_step) {
    const int count = threads / usual.threads;
    for (int across = 1; across <= (usual.takes_only_registers() ? count : 1); ++across) {
      if (count % across == 0) grids_.push_back({count / across, across});
    }
  }
  walk(kernel.body, [&](const Stmt& stmt) {
    if (stmt.as<Mma>() != nullptr) products_.push_back(stmt);
  });
  bool keeps_rows = false;
  for (const Stmt& stmt : products_) {
    const Buffer& acc = stmt.as<Mma>()->acc.buffer;
    if (!orientations_.contains(acc.get())) orientations_[acc.get()] = orient(kernel, acc);
    keeps_rows |= works_along_rows(kernel, tile_shape(acc));
  }

  // With few columns the time goes into decoding, whose latencies only more warps can hide.
  if (const Mma* mma = products_.size() == 1 ? products_[0].as<Mma>() : nullptr;
      mma != nullptr && !usual.takes_only_registers() && only_accumulates(kernel, *mma)) {
    const MmaPlan whole = plan(*mma, orientations_.at(mma->acc.buffer.get()).swapped, {1, 1});
    const std::vector<int>& shape = whole.first.shape;
    for (Grid grid{whole.slabs(), 1, 2}; grid.size() * usual.threads <= unit.max_threads;
         grid.depth_groups *= 2) {
      if (whole.decodes_first() && whole.columns() <= kMostColumnsForDepthGroups && shape[0] % usual.m == 0 &&
          shape[1] % (kSpan * grid.depth_groups) == 0) {
        grids_.push_back(grid);
      }
    }
  }

  const int hint = std::max(kernel.threads > 0 ? kernel.threads : kDefaultThreads, unit.thread_step);
  // Of the grids that pad least and leave room for all sums, the largest within the hint, and the squarest.
  const auto cost = [&](Grid grid) {
    grid_ = grid;
    bool is_too_large = false;
    std::int64_t work = 0;
    int fetched = 0;
    std::unordered_map<const BufferNode*, int> registers;
    for (const Stmt& stmt : products_) {
      const MmaPlan option = plan(*stmt.as<Mma>());
      is_too_large |= !fits(option);
      work += padded_work(option);
      fetched += option.slabs() * option.instruction->m + option.columns() / grid.column_groups;
      registers[stmt.as<Mma>()->acc.buffer.get()] = option.accumulator_registers();
    }
    int spilled = kWorkingRegisters - unit.registers(threads());
    for (const auto& entry : registers) spilled += entry.second;
    return std::tuple(is_too_large, std::max(spilled, 0), work, keeps_rows && grid.column_groups > 1,
                      threads() > hint ? threads() : -threads(), fetched);
  };
  grid_ = *std::min_element(grids_.begin(), grids_.end(), [&](Grid a, Grid b) { return cost(a) < cost(b); });

  for (const Stmt& stmt : products_) {
    const Buffer& acc = stmt.as<Mma>()->acc.buffer;
    if (const MmaPlan chosen = plan(*stmt.as<Mma>()); !fits(chosen)) {
      refuse(stmt.where,
             "{} {} needs {} registers in each of {} threads, too many for {}: use a smaller tile, such as "
             "[128, 256]",
             acc->name, tile_shape(acc), chosen.accumulator_registers(), threads(), chosen.instruction->name);
    }
  }
}

}  // namespace microtile::passes
