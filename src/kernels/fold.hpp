// The pre-passes that put block-scaled operands on FP8 tensor cores.
#pragma once

#include "kernels/gemm_program.hpp"

namespace microtile::kernels {

/// What becomes of `b`. An `a` that meets packed weights is interleaved.
enum class Weights : std::uint8_t { folded, packed };

struct FoldedProduct {
  /// The operands have values that E4M3 holds, and a power of two for each row.
  GemmProblem narrow;
  /// The operands are the original ones. One is in bfloat16, and has been written only if a row is marked.
  GemmProblem exact;
  /// int32 [1]
  Tensor any_mark;
  /// For folded weights. It takes what is not marked.
  std::optional<TileFilter> filter;
};

/// The scratch memory that `fold` takes for the whole operation, at most.
std::int64_t folding_bytes(const GemmProblem& problem, Weights weights);

/// Takes the largest exponent of each row out of both operands. Packed weights, which must be MXFP4, only get
/// new scales. Marks a row if
///  - it is not finite,
///  - its non-zero blocks span more exponents than a format that folds exactly has room for, or
///  - the precision is not fast, and a few of its blocks so outweigh the rest that FP8 sums would miss the
///  error bound.
/// TMA is slow to fill rows past an edge, so `a` is padded to whole `tile_rows` if memory allows.
FoldedProduct fold(const Queue& queue, const GemmProblem& problem, Weights weights, int tile_rows);

}  // namespace microtile::kernels
