// Whether strided views share memory. An exact answer takes an integer program, so these may err towards yes,
// though not for transposes, nor for ranges of rows or columns that one array is split into.
#pragma once

#include "microtile/tensor.hpp"

namespace microtile::ops {

/// Whether two indices of `tensor` may name one element.
bool may_overlap_itself(const Tensor& tensor);

/// Whether two tensors on one device may share a byte.
bool may_overlap(const Tensor& a, const Tensor& b);

}  // namespace microtile::ops
