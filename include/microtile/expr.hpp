#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>

#include "microtile/types.hpp"

namespace microtile::ir {
struct ExprNode;
}

namespace microtile::language {

/// An immutable scalar expression. Operands are promoted as in C, and reals narrower than float32 to float32.
/// Every float32 operation rounds on its own; integer division truncates. As in C, uint32 wraps, while signed
/// overflow, division by zero and a shift by the type's width or more give no defined result.
class Expr {
 public:
  Expr() = default;
  explicit Expr(std::shared_ptr<const ir::ExprNode> node) : node_(std::move(node)) {}
  Expr(int value);
  Expr(std::uint32_t value);
  Expr(std::int64_t value);
  Expr(float value);

  DType dtype() const;
  /// The value of an integer or bool that is known when the program is traced.
  std::optional<std::int64_t> constant() const;
  bool defined() const { return node_ != nullptr; }
  const ir::ExprNode* get() const { return node_.get(); }
  const ir::ExprNode* operator->() const { return node_.get(); }

 private:
  std::shared_ptr<const ir::ExprNode> node_;
};

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr operator<<(const Expr& a, const Expr& b);
Expr operator>>(const Expr& a, const Expr& b);
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
Expr operator!(const Expr& a);
Expr operator-(const Expr& a);

/// NaN if either operand is.
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr abs(const Expr& a);
Expr exp(const Expr& a);
Expr erf(const Expr& a);
Expr rsqrt(const Expr& a);
Expr sqrt(const Expr& a);
Expr log(const Expr& a);
Expr tanh(const Expr& a);
/// To a whole float32: the nearest, with ties to even, or the next below.
Expr round(const Expr& a);
Expr floor(const Expr& a);
/// Integer division that rounds down, and its remainder, as in Python.
Expr floordiv(const Expr& a, const Expr& b);
Expr floormod(const Expr& a, const Expr& b);
Expr ceildiv(const Expr& a, const Expr& b);
Expr if_then_else(const Expr& condition, const Expr& then_value, const Expr& else_value);

/// Rounds to nearest even. Reals of 8 bits or fewer saturate, and those without NaN turn it into any code.
/// Reals become integers by truncation, with saturation. Nothing is cast to e8m0: reinterpret a byte.
Expr cast(DType dtype, const Expr& a);
/// The same bits as another type. Types under 8 bits pair with uint8.
Expr reinterpret(DType dtype, const Expr& a);

}  // namespace microtile::language
