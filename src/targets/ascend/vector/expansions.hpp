// Operations that the vector core has no instruction for, in terms of those that it has.
#pragma once

#include <functional>

#include "targets/ascend/memory.hpp"

namespace microtile::ascend {

/// The same value by simpler operations. Undefined if there is an instruction for it.
Expr expanded(const Expr& expr);

/// Whether Convert goes between a type and float32.
bool converts_directly(DType dtype);
/// The bits of a value of 16 bits or fewer, as an int32 that is not negative.
Expr code_of(const Expr& value);
/// The value with such a code.
Expr with_code(DType dtype, const Expr& code);
Expr zero_of(DType dtype);
/// The element at `index`, which is not negative, of a packed row with these bytes.
Expr unpacked(DType dtype, const Expr& index, const std::function<Expr(const Expr&)>& byte_at);
/// The byte at `index` of a packed row with these codes.
Expr packed_byte(DType dtype, const Expr& index, const std::function<Expr(const Expr&)>& code_at);

}  // namespace microtile::ascend
