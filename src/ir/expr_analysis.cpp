// Questions about expressions, and substitution.
#include <algorithm>
#include <bit>
#include <unordered_set>

#include "ir/evaluate.hpp"
#include "ir/expr.hpp"

namespace microtile::ir {
namespace {

/// A sum of multiples of expressions. Its numbers are unsigned so that they may wrap.
struct Linear {
  std::vector<std::pair<Expr, std::uint64_t>> terms;
  std::uint64_t offset = 0;

  void add(const Expr& expr, std::uint64_t times) {
    // Shared operands are expanded again, which only a short expression can afford.
    constexpr int kLongest = 1000;
    const auto& args = expr->args;
    const bool expands =
        expr->size <= kLongest && (expr.dtype() == DType::int32 || expr.dtype() == DType::int64);
    if (const auto value = as_constant(expr)) {
      offset += times * *value;
    } else if (expands && (expr->op == Op::add || expr->op == Op::sub)) {
      add(args[0], times);
      add(args[1], expr->op == Op::add ? times : 0 - times);
    } else if (expands && expr->op == Op::mul && (as_constant(args[0]) || as_constant(args[1]))) {
      const int factor = as_constant(args[1]) ? 1 : 0;
      add(args[1 - factor], times * args[factor]->integer);
    } else if (expands && expr->op == Op::cast && args[0].dtype() == DType::int32) {
      add(args[0], times);
    } else {
      const auto found =
          std::find_if(terms.begin(), terms.end(), [&](const auto& term) { return same(term.first, expr); });
      (found != terms.end() ? *found : terms.emplace_back(expr, 0)).second += times;
    }
  }
};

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

std::optional<std::int64_t> constant_difference(const Expr& a, const Expr& b) {
  Linear sum;
  sum.add(a, 1);
  sum.add(b, ~std::uint64_t{0});
  const bool cancels =
      std::all_of(sum.terms.begin(), sum.terms.end(), [](const auto& term) { return term.second == 0; });
  return cancels ? std::optional(static_cast<std::int64_t>(sum.offset)) : std::nullopt;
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
  if (expr->op == Op::variable && !is_real(expr.dtype())) return bindings.at(expr.get());
  return evaluate_node(*expr.get(), [&](int arg) { return evaluate(expr->args[arg], bindings); });
}

}  // namespace microtile::ir
