#pragma once

#include "kernels/gemm_program.hpp"

namespace microtile::kernels {

/// A scaled matrix as E4M3 codes and one power of two for each row.
struct Folded {
  /// [B, rows, K], with K padded by zeros.
  Tensor codes;
  /// [B, rows]
  Tensor factors;
};

/// Whether all of a format's values fit E4M3 when shifted by a power of two.
bool folds_exactly(const Format& format);
bool can_fold(const Format& format);

/// Moves each block's exponent into its codes, relative to the largest in its row, and multiplies the rows'
/// factors by `factor`. Raises the rows' `marks` (see TileFilter): a row is unfit if it is not finite, or if
/// its non-zero blocks span more exponents than a format that folds exactly has room for.
Folded fold(const Queue& queue, const ScaledTensor& q, const std::optional<Tensor>& factor,
            const Tensor& marks);

}  // namespace microtile::kernels
