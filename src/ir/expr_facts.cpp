// What is known of an integer expression: a divisor, and bounds.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/expr.hpp"

namespace microtile::ir {
namespace {

// Larger divisors help nobody, and their products would overflow.
constexpr std::int64_t kLargestDivisor = 1 << 24;

std::int64_t divisor_of(const ExprNode& node) {
  const auto of = [&](int arg) { return node.args[arg]->divisor; };
  const auto capped = [](std::int64_t n) {
    return n > kLargestDivisor || n < -kLargestDivisor ? std::gcd(n % kLargestDivisor, kLargestDivisor)
                                                       : std::abs(n);
  };
  const auto over = [&](std::int64_t n) { return n > 0 && of(0) % n == 0 ? of(0) / n : 1; };
  // Of a number that may have wrapped, only the powers of two are still known to divide it.
  const auto wrapped = [](std::int64_t n, bool may_wrap) { return may_wrap ? n & -n : n; };
  const bool is_unsigned = node.dtype == DType::uint32;
  switch (node.op) {
    case Op::constant: return capped(node.integer);
    case Op::variable: return capped(node.divisor);
    case Op::within: return of(0);
    case Op::cast: return info(node.dtype).bits >= 32 ? wrapped(of(0), node.dtype != DType::int64) : 1;
    case Op::mul: return wrapped(capped(of(0) * of(1)), is_unsigned);
    case Op::add:
    case Op::sub: return wrapped(std::gcd(of(0), of(1)), is_unsigned);
    case Op::mod:
    case Op::min:
    case Op::max: return std::gcd(of(0), of(1));
    case Op::select: return std::gcd(of(1), of(2));
    case Op::div: return over(as_constant(node.args[1]).value_or(0));
    case Op::shift_left:
      return wrapped(capped(of(0) << std::clamp<std::int64_t>(as_constant(node.args[1]).value_or(0), 0, 24)),
                     true);
    case Op::bit_and: return std::max(wrapped(of(0), true), wrapped(of(1), true));
    default: return 1;
  }
}

Interval type_range(DType dtype) {
  if (dtype == DType::boolean) return {0, 1};
  const double count = std::ldexp(1.0, info(dtype).bits);
  if (info(dtype).encoding == Encoding::signed_integer) return {-count / 2, count / 2 - 1};
  return {0, count - 1};
}

Interval range_of(const ExprNode& node) {
  if (node.op == Op::constant) return {static_cast<double>(node.integer), static_cast<double>(node.integer)};
  if (node.op == Op::variable) return node.range;
  if (node.op == Op::load) return kAnyValue;
  const Interval a = node.args[node.op == Op::select ? 1 : 0]->range;
  const Interval b = node.args.back()->range;
  switch (node.op) {
    case Op::cast: return node.dtype == DType::boolean ? kAnyValue : a;
    case Op::within: return {0, b.high - 1};
    case Op::add: return {a.low + b.low, a.high + b.high};
    case Op::sub: return {a.low - b.high, a.high - b.low};
    case Op::mul: {
      const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
      return {low, high};
    }
    case Op::div:
      if (b.low < 0) return kAnyValue;
      return {std::trunc(a.low / std::max(a.low < 0 ? b.low : b.high, 1.0)),
              std::trunc(a.high / std::max(a.high < 0 ? b.high : b.low, 1.0))};
    case Op::mod: {
      const double largest = std::max({-b.low, b.high, 1.0}) - 1;
      return {std::clamp(a.low, -largest, 0.0), std::clamp(a.high, 0.0, largest)};
    }
    case Op::min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::select: return {std::min(a.low, b.low), std::max(a.high, b.high)};
    case Op::shift_left:
    case Op::shift_right: {
      if (b.low != b.high) return kAnyValue;
      const double factor = std::exp2(node.op == Op::shift_left ? b.low : -b.low);
      return {std::floor(a.low * factor), std::floor(a.high * factor)};
    }
    case Op::bit_and:
      if (a.low < 0 && b.low < 0) return kAnyValue;
      return {0, std::min(a.low < 0 ? b.high : a.high, b.low < 0 ? a.high : b.high)};
    default: return kAnyValue;
  }
}

}  // namespace

void infer_facts(ExprNode& node) {
  for (const Expr& arg : node.args) {
    node.depth = std::max(node.depth, arg->depth + 1);
    node.size += arg->size;
  }
  if (is_real(node.dtype)) return;
  node.divisor = is_integer(node.dtype) ? divisor_of(node) : 1;
  const Interval all = type_range(node.dtype);
  const Interval range = range_of(node);
  const bool may_wrap = all.low == 0 || node.op == Op::cast || node.op == Op::shift_left;
  if (may_wrap && (range.low < all.low || range.high > all.high)) {
    node.range = all;
  } else {
    node.range = {std::clamp(range.low, all.low, all.high), std::clamp(range.high, all.low, all.high)};
  }
}

}  // namespace microtile::ir
