#pragma once

#include <optional>

#include "ir/expr.hpp"

namespace microtile::ir {

/// A 4-bit real times a factor, rounded to an 8-bit real. The codes that share a factor can look their
/// results up among eight magnitudes.
struct Lookup {
  /// A load.
  Expr codes;
  Expr factor;
  /// If the factor is a bare exponent: that, as its byte.
  Expr scale;
};

inline std::optional<Lookup> find_lookup(const Expr& value) {
  const auto before_cast = [](const Expr& expr, DType from) {
    return expr->op == Op::cast && expr->args[0].dtype() == from ? expr->args[0] : Expr();
  };
  const Expr product = before_cast(value, DType::float32);
  if ((value.dtype() != DType::e4m3 && value.dtype() != DType::e5m2) || !product.defined() ||
      product->op != Op::mul)
    return std::nullopt;
  const Expr codes = before_cast(product->args[0], DType::e2m1);
  if (!codes.defined() || codes->op != Op::load) return std::nullopt;
  return Lookup{codes, product->args[1], before_cast(product->args[1], DType::e8m0)};
}

}  // namespace microtile::ir
