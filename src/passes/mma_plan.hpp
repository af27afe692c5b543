// Which instruction serves each Mma, which operand takes its first side, and how many threads share the work.
#pragma once

#include <span>
#include <unordered_map>

#include "ir/instruction.hpp"
#include "ir/kernel.hpp"

namespace microtile::passes {

/// How one tile-level Mma maps onto an instruction. Sizes off the instruction's grid are padded.
struct MmaPlan {
  const ir::MmaInstruction* instruction;
  bool swapped;
  ir::Region first;
  ir::Region second;
  Precision precision;
  /// How many matrices the accumulator holds.
  int layers;
  int groups = 1;
  /// Each thread takes neighbouring rows of the first operand, which makes the result's stores wider.
  bool pairs_rows = false;

  /// How many instructions each group needs to cover the rows of the first operand.
  int slabs() const;
  int columns() const;
  int depth() const;
  /// What `width` columns of one slab take in each thread.
  int registers(int width) const { return instruction->m * width / instruction->threads; }
  int accumulator_registers() const { return layers * slabs() * registers(columns()); }

  bool converts(const ir::Region& operand) const { return operand.buffer->type != instruction->operand; }
  /// How many numbers of the instruction's type add up to each of an operand's.
  int terms(const ir::Region& operand) const;
  /// Whether the instruction reads an operand where it lies. If not, the first goes through registers and the
  /// second through a shared tile.
  bool reads_first_in_place() const;
  bool reads_second_in_place() const;
  /// Whether the first operand's codes and scales are taken into registers as they are, and decoded there.
  bool decodes_first() const;
  bool reorders() const;
  int deferred_exponent() const;
  /// Whether products are summed apart and then added to the accumulator, `width()` columns at a time.
  bool promotes() const;
  int width() const;
};

/// K is reordered within spans of this length.
constexpr int kReorderSpan = 64;
constexpr int kMaxPartialRegisters = 64;

class MmaPlanner {
 public:
  /// Refuses a kernel whose accumulators no number of threads can hold.
  MmaPlanner(const ir::Kernel& kernel, std::span<const ir::MmaInstruction> table);

  int threads() const { return groups_ * table_.front().threads; }
  MmaPlan plan(const ir::Mma& mma) const;

 private:
  /// What all the products that add to one fragment must agree on.
  struct Orientation {
    bool swapped;
    bool pairs_rows;
  };

  MmaPlan plan(const ir::Mma& mma, bool swapped, int groups) const;
  Orientation orient(const ir::Kernel& kernel, const ir::Buffer& acc) const;

  std::span<const ir::MmaInstruction> table_;
  std::vector<ir::Stmt> products_;
  std::unordered_map<const ir::BufferNode*, Orientation> orientations_;
  int groups_ = 1;
};

}  // namespace microtile::passes
