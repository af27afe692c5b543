// The pre-passes that put block-scaled operands on FP8 tensor cores.
#pragma once

#include "kernels/gemm_program.hpp"

namespace microtile::kernels {

/// A scaled matrix as E4M3 codes and one power of two for each row.
struct Folded {
  /// TMA wants rows of whole 16 bytes.
  static constexpr int kPadding = 16;
  /// [B, rows, K], with K padded by zeros.
  Tensor codes;
  /// [B, rows]
  Tensor factors;
};

bool can_fold(const Format& format);
/// Whether all of a format's values fit E4M3 when shifted by a power of two.
bool folds_exactly(const Format& format);

/// Moves each block's exponent into its codes, relative to the largest in its row, and multiplies the rows'
/// factors by `factor`. Sets a row's flag in `marks` (see TileFilter), and the one flag in `any_mark`, if
///  - the row is not finite,
///  - its non-zero blocks span more exponents than a format that folds exactly has room for, or
///  - `precision` is not fast, and a few of its blocks so outweigh the rest that FP8 sums would miss the
///  error bound.
Folded fold(const Queue& queue, const ScaledTensor& q, const std::optional<Tensor>& factor,
            Precision precision, const Tensor& marks, const Tensor& any_mark);

/// Dequantizes, as kernels::dequantize does, if the flag in `any_mark` is set.
void dequantize_if_marked(const Queue& queue, const ScaledTensor& q, const Tensor& out,
                          const Tensor& any_mark);

}  // namespace microtile::kernels
