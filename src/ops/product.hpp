// The checks and views that gemm and grouped_gemm share.
#pragma once

#include <optional>
#include <string_view>

#include "microtile/ops.hpp"
#include "ops/batching.hpp"

namespace microtile::ops {

void check_device(std::string_view argument, Device device, const Operand& a);
/// Refuses a dense type that is no float, and blocks that do not run along the last axis.
void check_operand(std::string_view argument, const Operand& operand);
/// Refuses operands of different K.
void check_depths(const Shape& a, const Shape& b);
Type result_type(const Operand& a, const GemmOptions& options);
/// Refuses an `out` that may share memory with an input.
void check_apart(const Operand& out, std::string_view argument, const Tensor& read);
/// Checks `options.out` against the result's shape and type, and against `a`, `b` and the bias.
void check_out(const Operand& a, const Operand& b, const GemmOptions& options, const Shape& shape, Type type);

Operand make_output(const Queue& queue, const Shape& shape, Type type);
// An operand and its tensor factor, as a kernel takes them.
Operand view(const Piece& piece, const Operand& operand, Use use);
std::optional<Tensor> factor(const Piece& piece, const Operand& operand, Use use);

}  // namespace microtile::ops
