// The tiles of a kernel in their memories, while its statements are lowered in order.
#pragma once

#include <list>

#include "targets/ascend/placement.hpp"
#include "targets/ascend/sequence.hpp"

namespace microtile::ascend {

/// The sums of an accumulator in L0C, which can be zeroed only by multiplying.
struct Sums {
  Buffer tile;
  Stack stack;
  /// For each matrix, a variable that is true while it stands for zero and holds anything.
  std::vector<Expr> flags;
  /// What each is at this point of the program: itself, or a constant.
  std::vector<Expr> is_blank;

  void set_blank(std::size_t matrix, bool value, Sequence& out);
};

/// The vector core sees every tile in UB. One whose home is L1 or L0C is brought there for each statement.
class Tiles {
 public:
  Tiles(Program& program, Lowering& lowering);

  Lowering& lowering() const { return lowering_; }
  const Placement& placement() const { return placement_; }

  /// Gives an accumulator its place in L0C, all blank, until it is dropped.
  void open_sums(const Buffer& tile, Sequence& out);
  void drop_sums(const Buffer& tile);
  /// Null if it has none.
  Sums* sums_of(const Buffer& tile);
  /// Before and after a loop or branch, which may change the flags.
  void forget_blanks(const ir::Stmt& stmt);

  /// Lowers a statement to the vector core.
  Steps on_vector(const ir::Stmt& stmt);
  /// Brings a tile's contents to its rows in UB.
  void fetch(const Buffer& tile, ir::Location where, Sequence& out);
  /// Writes sums to the rows of their tile in UB, or adds them.
  void deliver(const Sums& sums, bool adds, ir::Location where, Sequence& out);
  /// Makes the blank matrices of an accumulator zero.
  void settle(Sums& sums, Sequence& out);

  /// One product, through the ring of L0A and L0B. The operands' `dst` needs no area.
  void multiply(LoadOperand a, LoadOperand b, Sums& sums, std::size_t matrix, Sequence& out,
                bool only_zeroes = false);
  /// The most that either may take.
  static int operand_bytes() { return capacity(Memory::l0a) / 2; }

 private:
  /// Each matrix of a tile in L1, with its rows in UB.
  void for_each_matrix(
      const Buffer& tile, Sequence& out,
      const std::function<Steps(const Fractals&, const Rows&, int rows, int row_bytes)>& move);

  Program& program_;
  Lowering& lowering_;
  Placement placement_;
  std::list<Sums> sums_;
  std::optional<int> operand_ring_;
  std::array<AreaPtr, 2> operand_areas_;
};

/// The steps of an Mma that does not clear, whose accumulator has its sums open.
Steps lower_product(const ir::Mma& mma, Tiles& tiles, ir::Location where);

}  // namespace microtile::ascend
