#pragma once

#include <cstdint>
#include <stdexcept>

#include "ir/expr.hpp"

namespace microtile::ir {

/// The value of an integer or bool node that is no variable, where `operand(i)` gives those of its operands.
template <class Operands>
std::int64_t evaluate_node(const ExprNode& node, const Operands& operand) {
  if (is_real(node.dtype) || node.op == Op::load) throw std::logic_error("not a closed integer expression");
  switch (node.op) {
    case Op::constant: return node.integer;
    case Op::cast:
    case Op::reinterpret: return wrap(node.dtype, operand(0));
    case Op::within: return operand(0);
    case Op::select: return operand(0) != 0 ? operand(1) : operand(2);
    case Op::logical_not: return operand(0) == 0;
    default: return wrap(node.dtype, apply(node.op, operand(0), operand(1)));
  }
}

}  // namespace microtile::ir
