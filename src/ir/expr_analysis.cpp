// Questions about expressions, and substitution.
#include <algorithm>
#include <bit>
#include <numeric>
#include <stdexcept>
#include <unordered_set>

#include "ir/expr.hpp"

namespace microtile::ir {
namespace {

// Larger divisors help nobody, and their products would overflow.
constexpr std::int64_t kLargestDivisor = 1 << 24;

void visit_once(const Expr& expr, std::unordered_set<const ExprNode*>& seen,
                const std::function<void(const Expr&)>& visitor) {
  if (!seen.insert(expr.get()).second) return;
  for (const Expr& arg : expr->args) visit_once(arg, seen, visitor);
  visitor(expr);
}

Expr replace(const Expr& expr, Substitution& done) {
  if (const auto found = done.find(expr.get()); found != done.end()) return found->second;
  std::vector<Expr> args;
  bool changed = false;
  for (const Expr& arg : expr->args) {
    args.push_back(replace(arg, done));
    changed |= args.back().get() != arg.get();
  }
  return done[expr.get()] = changed ? with_args(expr, std::move(args)) : expr;
}

}  // namespace

std::optional<std::int64_t> as_constant(const Expr& expr) {
  if (is_real(expr.dtype()) || expr->op != Op::constant) return std::nullopt;
  return expr->integer;
}

bool is_constant(const Expr& expr, std::int64_t value) { return as_constant(expr) == value; }

bool same(const Expr& a, const Expr& b) {
  if (a.get() == b.get()) return true;
  return a->op == b->op && a->op != Op::variable && a.dtype() == b.dtype() && a->integer == b->integer &&
         std::bit_cast<std::uint32_t>(a->real) == std::bit_cast<std::uint32_t>(b->real) &&
         a->buffer == b->buffer &&
         std::equal(a->args.begin(), a->args.end(), b->args.begin(), b->args.end(), same);
}

std::int64_t known_divisor(const Expr& expr) {
  if (!is_integer(expr.dtype())) return 1;
  const auto of = [&](int arg) { return known_divisor(expr->args[arg]); };
  const auto capped = [](std::int64_t n) {
    return n > kLargestDivisor || n < -kLargestDivisor ? std::gcd(n % kLargestDivisor, kLargestDivisor)
                                                       : std::abs(n);
  };
  // Of a number that may have wrapped, only the powers of two are still known to divide it.
  const auto wrapped = [](std::int64_t n, bool may_wrap) { return may_wrap ? n & -n : n; };
  const bool is_unsigned = expr.dtype() == DType::uint32;
  switch (expr->op) {
    case Op::constant:
    case Op::variable: return capped(expr->integer);
    case Op::cast: return info(expr.dtype()).bits >= 32 ? wrapped(of(0), expr.dtype() != DType::int64) : 1;
    case Op::mul: return wrapped(capped(of(0) * of(1)), is_unsigned);
    case Op::add:
    case Op::sub: return wrapped(std::gcd(of(0), of(1)), is_unsigned);
    case Op::mod:
    case Op::min:
    case Op::max: return std::gcd(of(0), of(1));
    case Op::select: return std::gcd(of(1), of(2));
    case Op::div: {
      const auto divisor = as_constant(expr->args[1]);
      return divisor > 0 && of(0) % *divisor == 0 ? of(0) / *divisor : 1;
    }
    default: return 1;
  }
}

void visit(const Expr& expr, const std::function<void(const Expr&)>& visitor) {
  std::unordered_set<const ExprNode*> seen;
  visit_once(expr, seen, visitor);
}

bool uses(const Expr& expr, const Expr& variable) {
  bool found = false;
  visit(expr, [&](const Expr& node) { found |= node.get() == variable.get(); });
  return found;
}

int count_loads(const Expr& expr) {
  int loads = 0;
  visit(expr, [&](const Expr& node) { loads += node->op == Op::load ? 1 : 0; });
  return loads;
}

Expr substitute(const Expr& expr, Substitution replacements) { return replace(expr, replacements); }

std::int64_t evaluate(const Expr& expr, const Bindings& bindings) {
  const auto of = [&](int arg) { return evaluate(expr->args[arg], bindings); };
  if (is_real(expr.dtype()) || expr->op == Op::load)
    throw std::logic_error("not a closed integer expression");
  switch (expr->op) {
    case Op::constant: return expr->integer;
    case Op::variable: return bindings.at(expr.get());
    case Op::cast:
    case Op::reinterpret: return wrap(expr.dtype(), of(0));
    case Op::select: return of(0) != 0 ? of(1) : of(2);
    case Op::logical_not: return of(0) == 0;
    default: return wrap(expr.dtype(), apply(expr->op, of(0), of(1)));
  }
}

}  // namespace microtile::ir
