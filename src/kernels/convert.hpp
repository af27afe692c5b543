// Elementwise kernels. Every matrix argument is [B, rows, K], with blocks along K.
#pragma once

#include "microtile/kernel.hpp"

namespace microtile::kernels {

/// Uses the tensor factor of `q`, if it has one.
void quantize(const Queue& queue, const Tensor& x, const ScaledTensor& q, ScaleRule rule);

/// Applies the tensor factor of `q`, if it has one. Columns of `out` past those of `q` are set to zero.
void dequantize(const Queue& queue, const ScaledTensor& q, const Tensor& out);

}  // namespace microtile::kernels
