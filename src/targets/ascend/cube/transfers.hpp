// Copies between global memory and the cube core. Memory spaces, layouts and what is known of the origin
// choose the transfer.
#pragma once

#include <string>

#include "targets/ascend/lowering.hpp"

namespace microtile::ascend {

/// The matrices of a tile in L1 or L0C, which lie one after another.
struct Stack {
  Fractals first;
  /// Block scales in L1 lie as pairs: see LoadFractals.
  bool holds_scales = false;

  Fractals matrix(const Expr& index) const {
    return {first.at + index * first.bytes(), first.rows, first.columns};
  }
};

/// Which matrix of its tile a region starts in.
inline Expr first_matrix(const ir::Region& region) {
  return region.origin.size() == 3 ? region.origin[0] : 0;
}

/// Why a copy cannot be a load to L1; empty if it can.
std::string load_obstacle(const ir::Copy& copy, bool holds_scales);
Steps load_to_l1(const ir::Copy& copy, const Stack& tile, Lowering& lowering, ir::Location where);
Steps zero_in_l1(const Stack& tile, const Expr& first, const Expr& count, ir::Location where);

/// Why a copy of sums cannot be a store by the fixpipe; empty if it can.
std::string store_obstacle(const ir::Kernel& kernel, const ir::Copy& copy);
/// `to_vector` lowers the statements of the slower route, and those that make the multipliers.
Steps store_from_l0c(const ir::Copy& copy, const Stack& sums, Lowering& lowering,
                     const std::function<Steps(const ir::Stmt&)>& to_vector, ir::Location where);

/// Rows of UB to a matrix of L1, or back. What the rows do not cover of the matrix is left alone.
Steps move_to_l1(const Rows& src, const Fractals& dst, int rows, int row_bytes, ir::Location where);
Steps move_from_l1(const Fractals& src, const Rows& dst, int rows, int row_bytes, ir::Location where);

}  // namespace microtile::ascend
