// Building expressions: type promotion and constant folding.
#include "ir/expr.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/buffer.hpp"
#include "ir/diagnostic.hpp"
#include "ir/printer.hpp"

namespace microtile::ir {
namespace {

/// Expressions are walked by recursion.
constexpr int kDeepestExpression = 1000;

Expr make(ExprNode node) {
  infer_facts(node);
  if (node.depth > kDeepestExpression)
    refuse("an expression may nest {} operations: store a part of it in a fragment", kDeepestExpression);
  return Expr(std::make_shared<const ExprNode>(std::move(node)));
}

DType promote(DType a, DType b) {
  if (is_real(a) || is_real(b)) return DType::float32;
  for (const DType wide : {DType::int64, DType::uint32}) {
    if (a == wide || b == wide) return wide;
  }
  return DType::int32;
}

bool is_comparison(Op op) {
  return op == Op::equal || op == Op::not_equal || op == Op::less || op == Op::less_equal;
}

bool takes_reals(Op op) {
  return is_comparison(op) || op == Op::add || op == Op::sub || op == Op::mul || op == Op::div ||
         op == Op::min || op == Op::max;
}

bool is_one(const Expr& a) { return is_constant(a, 1) || (a->op == Op::constant && a->real == 1); }

/// A simpler expression with the same value, if there is one.
Expr simplify(Op op, const Expr& a, const Expr& b) {
  const auto right = as_constant(b);
  // NVRTC 13.0 miscompiles (x % 16) / 2 in nested loops if the remainder changes nothing, so none may be
  // left.
  const bool is_below = right && a->range.low >= 0 && a->range.high < static_cast<double>(*right);
  const auto inner = a->args.size() == 2 ? as_constant(a->args[1]) : std::nullopt;
  switch (op) {
    case Op::add:
      if (right == 0) return a;
      if (is_constant(a, 0)) return b;
      if (right && inner && a->op == Op::add) return a->args[0] + (a->args[1] + b);
      break;
    case Op::mul:
      if (is_one(b) || is_constant(a, 0)) return a;
      if (is_one(a) || right == 0) return b;
      if (right && inner && a->op == Op::mul) return a->args[0] * (a->args[1] * b);
      break;
    case Op::div:
      if (is_one(b)) return a;
      if (is_below) return constant(a.dtype(), 0);
      // An unsigned product may have wrapped.
      if (right > 0 && inner && a->op == Op::mul && *inner % *right == 0 && a.dtype() != DType::uint32)
        return a->args[0] * (a->args[1] / b);
      break;
    case Op::mod:
      if (is_below) return a;
      if (right > 0 && known_divisor(a) % *right == 0) return constant(a.dtype(), 0);
      break;
    case Op::sub:
    case Op::shift_left:
    case Op::shift_right:
    case Op::bit_or:
    case Op::bit_xor:
      if (right == 0) return a;
      break;
    default: break;
  }
  return {};
}

Expr binary(Op op, const Expr& left, const Expr& right) {
  const bool is_shift = op == Op::shift_left || op == Op::shift_right;
  const DType dtype = promote(left.dtype(), is_shift ? DType::int32 : right.dtype());
  if ((dtype == DType::float32 || is_real(right.dtype())) && !takes_reals(op)) {
    refuse("operator {} takes integers, got {} and {}: cast or reinterpret them", spelling(op),
           name(left.dtype()), name(right.dtype()));
  }
  const Expr a = cast(dtype, left);
  const Expr b = cast(dtype, right);
  if ((op == Op::div || op == Op::mod) && is_constant(b, 0)) refuse("integer division by zero");
  const DType result = is_comparison(op) ? DType::boolean : dtype;
  if (as_constant(a) && as_constant(b)) return constant(result, apply(op, a->integer, b->integer));
  if (Expr simpler = simplify(op, a, b); simpler.defined()) return simpler;
  return make({op, result, {a, b}});
}

Expr logical(Op op, const Expr& left, const Expr& right) {
  const Expr a = cast(DType::boolean, left);
  const Expr b = cast(DType::boolean, right);
  const int neutral = op == Op::logical_and ? 1 : 0;
  if (as_constant(a)) return is_constant(a, neutral) ? b : a;
  if (as_constant(b)) return is_constant(b, neutral) ? a : b;
  return make({op, DType::boolean, {a, b}});
}

Expr unary(Op op, DType dtype, const Expr& operand) {
  const Expr a = cast(dtype, operand);
  if (op == Op::negate && a->op == Op::constant) return -a->real;
  return make({op, dtype, {a}});
}

/// A shift that the program spells out with a count that C leaves undefined is surely a mistake.
Expr shift(Op op, const Expr& a, const Expr& count) {
  const int bits = info(promote(a.dtype(), DType::int32)).bits;
  if (const std::int64_t known = as_constant(count).value_or(0); known < 0 || known >= bits)
    refuse("a shift of {} bits takes 0 to {} places, got {}", bits, bits - 1, known);
  return binary(op, a, count);
}

/// Whether a / b lies above the exact quotient.
Expr truncates_upward(const Expr& a, const Expr& b) {
  if (is_real(a.dtype()) || is_real(b.dtype()))
    refuse("floor division takes integers, got {} and {}: use floor(a / b)", name(a.dtype()),
           name(b.dtype()));
  const Expr rest = a % b;
  if (is_constant(rest, 0) || rest.dtype() == DType::uint32 || (a->range.low >= 0 && b->range.low >= 0))
    return constant(DType::boolean, 0);
  return b->range.low >= 0 ? rest < 0 : rest != 0 && (rest < 0) != (b < 0);
}

std::optional<int> log2_of(const Expr& expr) {
  const std::int64_t value = as_constant(expr).value_or(0);
  if (value < 1 || value > INT32_MAX || (value & (value - 1)) != 0) return std::nullopt;
  return std::countr_zero(static_cast<std::uint64_t>(value));
}

/// Truncates and saturates. C++ leaves a constant beyond the type's range undefined, so it is folded here.
std::int64_t to_integer(DType dtype, float value) {
  const bool is_signed = info(dtype).encoding == Encoding::signed_integer;
  const int bits = info(dtype).bits - (is_signed ? 1 : 0);
  const auto largest = static_cast<std::int64_t>((std::uint64_t{1} << bits) - 1);
  const std::int64_t least = is_signed ? -largest - 1 : 0;
  if (std::isnan(value)) return 0;
  if (value >= std::ldexp(1.0F, bits)) return largest;
  return value <= static_cast<float>(least) ? least : static_cast<std::int64_t>(value);
}

}  // namespace

std::int64_t wrap(DType dtype, std::int64_t value) {
  if (dtype == DType::boolean) return value != 0;
  const int unused = 64 - info(dtype).bits;
  const std::uint64_t top = static_cast<std::uint64_t>(value) << unused;
  if (info(dtype).encoding == Encoding::signed_integer) return static_cast<std::int64_t>(top) >> unused;
  return static_cast<std::int64_t>(top >> unused);
}

std::int64_t apply(Op op, std::int64_t a, std::int64_t b) {
  const auto left = static_cast<std::uint64_t>(a);
  const auto right = static_cast<std::uint64_t>(b);
  switch (op) {
    case Op::add: return static_cast<std::int64_t>(left + right);
    case Op::sub: return static_cast<std::int64_t>(left - right);
    case Op::mul: return static_cast<std::int64_t>(left * right);
    case Op::div: return b == 0 ? 0 : b == -1 ? static_cast<std::int64_t>(0 - left) : a / b;
    case Op::mod: return b == 0 || b == -1 ? 0 : a % b;
    case Op::min: return std::min(a, b);
    case Op::max: return std::max(a, b);
    case Op::shift_left: return static_cast<std::int64_t>(left << (right % 64));
    case Op::shift_right: return a >> (right % 64);
    case Op::bit_and:
    case Op::logical_and: return a & b;
    case Op::bit_or:
    case Op::logical_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::equal: return a == b;
    case Op::not_equal: return a != b;
    case Op::less: return a < b;
    case Op::less_equal: return a <= b;
    default: throw std::logic_error("not a binary operator");
  }
}

Expr constant(DType dtype, std::int64_t value) {
  return make({.op = Op::constant, .dtype = dtype, .integer = wrap(dtype, value)});
}

Expr variable(std::string name, DType dtype, std::int64_t multiple_of) {
  return make({.op = Op::variable, .dtype = dtype, .name = std::move(name), .divisor = multiple_of});
}

Expr variable(std::string name, Interval range, DType dtype, std::int64_t multiple_of) {
  return make(
      {.op = Op::variable, .dtype = dtype, .name = std::move(name), .divisor = multiple_of, .range = range});
}

std::vector<Expr> make_axes(const std::vector<int>& shape) {
  std::vector<Expr> axes;
  for (const int extent : shape) {
    const std::size_t after = shape.size() - 1 - axes.size();
    axes.push_back(variable(after == 0 ? "column" : after == 1 ? "row" : "layer", {0, extent - 1.0}));
  }
  return axes;
}

Expr within(const Expr& index, int extent) {
  if (index->range.low >= 0 && index->range.high < extent) return index;
  return make({Op::within, DType::int32, {index, extent}});
}

Expr converted(DType dtype, const Expr& value) {
  if (!is_integer(dtype) || dtype == value.dtype()) return cast(dtype, value);
  if (is_real(value.dtype())) return cast(dtype, round(value));
  const DType wide = promote(value.dtype(), DType::int32);
  const Interval fits = variable("", dtype)->range;
  Expr clamped = value;
  if (value->range.low < fits.low)
    clamped = max(clamped, constant(wide, static_cast<std::int64_t>(fits.low)));
  if (value->range.high > fits.high)
    clamped = min(clamped, constant(wide, static_cast<std::int64_t>(fits.high)));
  return cast(dtype, clamped);
}

Expr load(const Buffer& buffer, std::vector<Expr> indices) {
  return make({.op = Op::load, .dtype = buffer->type.dtype(), .args = std::move(indices), .buffer = buffer});
}

Expr with_args(const Expr& expr, std::vector<Expr> args) {
  switch (expr->op) {
    case Op::constant:
    case Op::variable: return expr;
    case Op::load: return load(expr->buffer, std::move(args));
    case Op::cast: return cast(expr.dtype(), args[0]);
    case Op::reinterpret: return reinterpret(expr.dtype(), args[0]);
    case Op::select: return if_then_else(args[0], args[1], args[2]);
    case Op::logical_and:
    case Op::logical_or: return logical(expr->op, args[0], args[1]);
    case Op::logical_not: return !args[0];
    case Op::within: return within(args[0], static_cast<int>(args[1]->integer));
    default:
      return args.size() == 1 ? unary(expr->op, expr.dtype(), args[0]) : binary(expr->op, args[0], args[1]);
  }
}

}  // namespace microtile::ir

namespace microtile::language {

using ir::Op;

Expr::Expr(int value) : Expr(ir::constant(DType::int32, value)) {}
Expr::Expr(std::uint32_t value) : Expr(ir::constant(DType::uint32, value)) {}
Expr::Expr(std::int64_t value) : Expr(ir::constant(DType::int64, value)) {}
Expr::Expr(float value) : Expr(ir::make({.op = Op::constant, .dtype = DType::float32, .real = value})) {}

std::optional<std::int64_t> Expr::constant() const { return ir::as_constant(*this); }

DType Expr::dtype() const {
  if (!defined()) ir::refuse("an expression is used before it has a value");
  return node_->dtype;
}

Expr operator+(const Expr& a, const Expr& b) { return ir::binary(Op::add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return ir::binary(Op::sub, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return ir::binary(Op::mul, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return ir::binary(Op::div, a, b); }
Expr operator%(const Expr& a, const Expr& b) { return ir::binary(Op::mod, a, b); }
Expr operator<<(const Expr& a, const Expr& b) { return ir::shift(Op::shift_left, a, b); }
Expr operator>>(const Expr& a, const Expr& b) { return ir::shift(Op::shift_right, a, b); }
Expr operator&(const Expr& a, const Expr& b) { return ir::binary(Op::bit_and, a, b); }
Expr operator|(const Expr& a, const Expr& b) { return ir::binary(Op::bit_or, a, b); }
Expr operator^(const Expr& a, const Expr& b) { return ir::binary(Op::bit_xor, a, b); }
Expr operator==(const Expr& a, const Expr& b) { return ir::binary(Op::equal, a, b); }
Expr operator!=(const Expr& a, const Expr& b) { return ir::binary(Op::not_equal, a, b); }
Expr operator<(const Expr& a, const Expr& b) { return ir::binary(Op::less, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return ir::binary(Op::less_equal, a, b); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr operator&&(const Expr& a, const Expr& b) { return ir::logical(Op::logical_and, a, b); }
Expr operator||(const Expr& a, const Expr& b) { return ir::logical(Op::logical_or, a, b); }

Expr operator!(const Expr& a) {
  if (const auto value = ir::as_constant(a)) return ir::constant(DType::boolean, *value == 0);
  return ir::unary(Op::logical_not, DType::boolean, a);
}

Expr operator-(const Expr& a) {
  return is_real(a.dtype()) ? ir::unary(Op::negate, DType::float32, a) : 0 - a;
}

Expr min(const Expr& a, const Expr& b) { return ir::binary(Op::min, a, b); }
Expr max(const Expr& a, const Expr& b) { return ir::binary(Op::max, a, b); }

Expr abs(const Expr& a) {
  if (is_real(a.dtype())) return ir::unary(Op::abs, DType::float32, a);
  return a.dtype() == DType::uint32 ? a : max(a, -a);
}

Expr exp(const Expr& a) { return ir::unary(Op::exp, DType::float32, a); }
Expr erf(const Expr& a) { return ir::unary(Op::erf, DType::float32, a); }
Expr rsqrt(const Expr& a) { return ir::unary(Op::rsqrt, DType::float32, a); }
Expr sqrt(const Expr& a) { return ir::unary(Op::sqrt, DType::float32, a); }
Expr log(const Expr& a) { return ir::unary(Op::log, DType::float32, a); }
Expr tanh(const Expr& a) { return ir::unary(Op::tanh, DType::float32, a); }
Expr round(const Expr& a) { return ir::unary(Op::round, DType::float32, a); }
Expr floor(const Expr& a) { return ir::unary(Op::floor, DType::float32, a); }

Expr floordiv(const Expr& a, const Expr& b) {
  const Expr rounds_up = ir::truncates_upward(a, b);
  if (ir::is_constant(rounds_up, 0)) return a / b;
  if (const auto count = ir::log2_of(b)) return a >> *count;
  return a / b - rounds_up;
}

Expr floormod(const Expr& a, const Expr& b) {
  const Expr rounds_up = ir::truncates_upward(a, b);
  if (ir::is_constant(rounds_up, 0)) return a % b;
  if (ir::log2_of(b)) return a & (b - 1);
  return a % b + if_then_else(rounds_up, b, 0);
}

Expr ceildiv(const Expr& a, const Expr& b) {
  const Expr sum = a + (b - 1);
  // The sum is negative too if the divisor is zero, which has no result anyway.
  return a->range.low >= 0 && b->range.low >= 0 ? sum / b : floordiv(sum, b);
}

Expr if_then_else(const Expr& condition, const Expr& then_value, const Expr& else_value) {
  const bool alike = then_value.dtype() == else_value.dtype();
  const DType dtype = alike ? then_value.dtype() : ir::promote(then_value.dtype(), else_value.dtype());
  if (const auto known = ir::as_constant(condition))
    return cast(dtype, *known != 0 ? then_value : else_value);
  return ir::make({Op::select,
                   dtype,
                   {cast(DType::boolean, condition), cast(dtype, then_value), cast(dtype, else_value)}});
}

Expr cast(DType dtype, const Expr& a) {
  if (a.dtype() == dtype) return a;
  if (info(dtype).encoding == Encoding::exponent) {
    ir::refuse("nothing is cast to {}: compute its byte and reinterpret that", name(dtype));
  }
  if (const auto value = ir::as_constant(a)) {
    if (dtype == DType::float32) return static_cast<float>(*value);
    if (!is_real(dtype)) return ir::constant(dtype, *value);
  }
  if (a->op == Op::constant && is_real(a.dtype()) && is_integer(dtype))
    return ir::constant(dtype, ir::to_integer(dtype, a->real));
  const bool direct =
      dtype == DType::float32 || a.dtype() == DType::float32 || !(is_real(dtype) || is_real(a.dtype()));
  return ir::make({Op::cast, dtype, {direct ? a : cast(DType::float32, a)}});
}

Expr reinterpret(DType dtype, const Expr& a) {
  if (a.dtype() == dtype) return a;
  const int from = info(a.dtype()).bits;
  const int to = info(dtype).bits;
  const bool fits =
      from == to || (from < 8 && dtype == DType::uint8) || (to < 8 && a.dtype() == DType::uint8);
  if (!fits || dtype == DType::boolean || a.dtype() == DType::boolean) {
    ir::refuse("cannot reinterpret {} as {}: they must be numbers of one width", name(a.dtype()),
               name(dtype));
  }
  return ir::make({Op::reinterpret, dtype, {a}});
}

}  // namespace microtile::language
