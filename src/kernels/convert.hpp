// Elementwise kernels. Every matrix argument is [B, rows, K], with blocks along K.
#pragma once

#include "runtime/queue.hpp"

namespace microtile::kernels {

/// Uses the tensor factor of `q`, if it has one.
void quantize(const Queue& queue, const Tensor& x, const ScaledTensor& q, ScaleRule rule);

/// Applies the tensor factor of `q`, if it has one. Columns of `out` past those of `q` are set to zero.
void dequantize(const Queue& queue, const ScaledTensor& q, const Tensor& out);

/// Between tensors of one shape and type, with any strides.
void copy(const Queue& queue, const Tensor& src, const Tensor& dst);

/// Between tensors of one shape and format, with any scale layouts. Padding is left alone.
void copy_scales(const Queue& queue, const ScaledTensor& src, const ScaledTensor& dst);

/// Raises `largest`, uint32 [1], to the float32 bits of the largest magnitude in `x`.
void absmax(const Queue& queue, const Tensor& x, const Tensor& largest);

/// Sets `factor`, float32 [1], to the tensor factor that maps `largest` to the top of a two-level format.
void tensor_factor(const Queue& queue, const Tensor& largest, const Format& format, const Tensor& factor);

}  // namespace microtile::kernels
