// Each operation of the language as a loop over adjacent, aligned values.
#pragma once

#include <array>
#include <functional>

#include "ir/expr.hpp"
#include "targets/cpu/micro_kernels.hpp"

namespace microtile::cpu {

using Operands = std::array<const void*, 3>;
using LaneOp = std::function<void(const Operands& operands, int count, void* results)>;

/// `operand` is the type of the last operand.
LaneOp lane_op(ir::Op op, DType operand, DType result, const MicroKernels& kernels);
/// Repeats one value.
LaneOp broadcast_op(DType dtype);
/// Counts up from one value.
LaneOp ramp_op(DType dtype);

}  // namespace microtile::cpu
