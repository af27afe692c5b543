// Which instruction serves each Mma, which operand takes its first side, and how many threads share the work.
#pragma once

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
  /// How many groups of threads share out the rows of the first operand, and of the second.
  int groups = 1;
  int column_groups = 1;
  /// How many groups take turns along K, a span each. They sum apart until their loop ends.
  int depth_groups = 1;
  /// Each thread takes neighbouring rows of the first operand, which makes the result's stores wider.
  bool pairs_rows = false;

  /// How many instructions each group needs to cover the rows of the first operand.
  int slabs() const;
  /// The second operand's rows are padded to a multiple of this.
  int column_step() const { return instruction->n_step * column_groups; }
  int columns() const;
  int depth() const;
  /// What `width` columns of one slab take in each thread.
  int registers(int width) const { return instruction->m * width / column_groups / instruction->threads; }
  int accumulator_registers() const { return layers * slabs() * registers(columns()); }

  /// Whether the instruction applies the scales itself.
  bool is_native() const { return instruction->first.type.is_scaled(); }
  bool converts(const ir::Region& operand) const {
    return !is_native() && operand.buffer->type != instruction->first.type;
  }
  /// How many numbers of the instruction's type add up to each of an operand's.
  int terms(const ir::Region& operand) const;
  /// Whether an operand is read where it lies. If not, the first goes through registers and the second
  /// through a shared tile.
  bool reads_first_in_place() const;
  bool reads_second_in_place() const;
  /// Whether the first operand is a whole fragment that the instruction can take, given its layout.
  bool holds_first() const;
  /// Whether the first operand's codes and scales are taken into registers as they are, and decoded there.
  bool decodes_first() const;
  bool reorders() const;
  int deferred_exponent() const;
  /// Whether products are summed apart and then added to the accumulator, `width()` columns at a time.
  bool promotes() const;
  /// With two sets of partial sums, one is added while the other is multiplied.
  int partial_sets() const;
  int width() const;
};

/// K is reordered within spans of this length, and shared out among groups by them.
constexpr int kSpan = 64;
constexpr int kMaxPartialRegisters = 64;

class MmaPlanner {
 public:
  /// Refuses a kernel whose accumulators no number of threads can hold.
  MmaPlanner(const ir::Kernel& kernel, const ir::MatrixUnit& unit);

  int threads() const { return grid_.size() * unit_.instructions.front().threads; }
  MmaPlan plan(const ir::Mma& mma) const;

 private:
  struct Grid {
    int groups;
    int column_groups;
    int depth_groups = 1;

    int size() const { return groups * column_groups * depth_groups; }
  };

  /// What all the products that add to one fragment must agree on.
  struct Orientation {
    bool swapped;
    bool pairs_rows;
  };

  MmaPlan plan(const ir::Mma& mma, bool swapped, Grid grid) const;
  bool fits(const MmaPlan& plan) const;
  Orientation orient(const ir::Kernel& kernel, const ir::Buffer& acc) const;

  const ir::MatrixUnit& unit_;
  std::vector<Grid> grids_;
  std::vector<ir::Stmt> products_;
  std::unordered_map<const ir::BufferNode*, Orientation> orientations_;
  Grid grid_{};
};

}  // namespace microtile::passes
