#include "targets/simt/source.hpp"

#include <bit>
#include <cmath>

namespace microtile::simt {
namespace {

using ir::Expr;
using ir::Op;

// The words that generated kernels use themselves. Any that is given to `define` or `unroll`, and is not
// fresh, belongs here: it would hide a program's variable of that name.
constexpr const char* kReserved =
    "NULL DEVICE UNROLL ROLLED KERNEL SHARED_MEMORY mt threadIdx blockIdx "
    "fabsf expf erff rsqrtf sqrtf logf tanhf rintf floorf "
    "shared shared_start descriptor_start warp group thread round batch_start n e piece chunk slab k pair "
    "largest "
    "reg "
    "layer row column layer_step row_step column_step results partial total received sender "
    "matrix byte word low high down across";

/// Which operand an int32 operation only negates, or -1.
int negated_operand(const Expr& expr) {
  if (expr.dtype() != DType::int32) return -1;
  if (expr->op == Op::sub && ir::is_constant(expr->args[0], 0)) return 1;
  if (expr->op != Op::mul) return -1;
  return ir::is_constant(expr->args[0], -1) ? 1 : ir::is_constant(expr->args[1], -1) ? 0 : -1;
}

std::string constant_text(const Expr& expr) {
  switch (expr.dtype()) {
    case DType::float32:
      if (std::isnormal(expr->real) || expr->real == 0) return fmt::format("{:#}f", expr->real);
      return fmt::format("mt::reinterpret<float>({:#x}u)", std::bit_cast<std::uint32_t>(expr->real));
    case DType::boolean: return expr->integer != 0 ? "true" : "false";
    case DType::int32: return expr->integer == INT32_MIN ? "int(0x80000000)" : std::to_string(expr->integer);
    case DType::uint32:
      return expr->integer > 255 ? fmt::format("{:#x}u", expr->integer) : fmt::format("{}u", expr->integer);
    case DType::int64: return fmt::format("{}ll", expr->integer);
    default: return fmt::format("{}({})", c_type(expr.dtype()), expr->integer);
  }
}

}  // namespace

std::string c_type(DType dtype) {
  if (dtype == DType::boolean) return "bool";
  if (dtype == DType::int32) return "int";
  if (dtype == DType::float32) return "float";
  if (is_real(dtype)) return fmt::format("mt::{}", name(dtype));
  return fmt::format("mt::{}{}", name(dtype).front(), info(dtype).bits);
}

Source::Source(LoadPrinter print_load, const ir::Location& where)
    : Lines(where), print_load_(std::move(print_load)), names_(reserved_words(kReserved)) {}

void Source::unroll(const std::string& index, int stop, int step,
                    const std::function<void(const Expr&)>& body) {
  if (stop <= step) return body(0);
  open(fmt::format("UNROLL for (int {0} = 0; {0} < {1}; {2})", index, stop,
                   step == 1 ? "++" + index : fmt::format("{} += {}", index, step)));
  body(verbatim(index, DType::int32, step, {0, static_cast<double>(round_up(stop, step) - step)}));
  close();
}

Expr Source::verbatim(std::string text, DType dtype, std::int64_t multiple_of, ir::Interval range) {
  Expr expr = ir::variable(std::move(text), range, dtype, multiple_of);
  verbatim_.emplace(expr.get(), expr);
  return expr;
}

Expr Source::define(const std::string& name, const Expr& value) {
  if (value->args.empty()) return value;
  line("const {} {} = {};", c_type(value.dtype()), name, text(value));
  return verbatim(name, value.dtype(), ir::known_divisor(value), value->range);
}

Expr Source::share(const Expr& value) {
  std::unordered_map<const ir::ExprNode*, int> uses;
  ir::visit(value, [&](const Expr& node) {
    for (const Expr& arg : node->args) ++uses[arg.get()];
  });
  ir::Substitution named;
  ir::visit(value, [&](const Expr& node) {
    if (uses[node.get()] > 1 && !node->args.empty())
      named[node.get()] = define(fresh_name("t"), ir::substitute(node, named));
  });
  return ir::substitute(value, std::move(named));
}

std::string Source::cast_text(const Expr& expr) {
  const DType from = expr->args[0].dtype();
  const DType to = expr.dtype();
  const std::string operand = text(expr->args[0]);
  if (is_real(from) && from != DType::float32) return fmt::format("mt::decode({})", operand);
  if (is_real(to) && to != DType::float32) return fmt::format("mt::encode<{}>({})", c_type(to), operand);
  if (is_real(from) && is_integer(to)) return fmt::format("mt::narrow<{}>({})", c_type(to), operand);
  return fmt::format("{}({})", c_type(to), operand);
}

std::string Source::text(const Expr& expr, int outer_precedence) {
  const auto arg = [&](int index, int precedence = 0) { return text(expr->args[index], precedence); };
  constexpr int kUnary = 11;
  if (const int negated = negated_operand(expr); negated >= 0)
    return fmt::format("mt::negate({})", arg(negated));
  switch (expr->op) {
    case Op::constant: return constant_text(expr);
    case Op::variable: return verbatim_.contains(expr.get()) ? expr->name : names_.of(expr);
    case Op::load: return print_load_(expr);
    case Op::cast: return cast_text(expr);
    case Op::reinterpret: return fmt::format("mt::reinterpret<{}>({})", c_type(expr.dtype()), arg(0));
    case Op::select: return fmt::format("({} ? {} : {})", arg(0), arg(1), arg(2));
    case Op::within:
    case Op::min:
    case Op::max: return fmt::format("mt::{}({}, {})", spelling(expr->op), arg(0), arg(1));
    case Op::logical_not:
    case Op::negate: return fmt::format("({}{})", spelling(expr->op), arg(0, kUnary));
    case Op::round: return fmt::format("rintf({})", arg(0));
    case Op::abs: return fmt::format("fabsf({})", arg(0));
    case Op::exp:
    case Op::erf:
    case Op::sqrt:
    case Op::log:
    case Op::tanh:
    case Op::floor:
    case Op::rsqrt: return fmt::format("{}f({})", spelling(expr->op), arg(0));
    default: break;
  }
  const int level = precedence(expr->op);
  const std::string left = arg(0, level);
  const std::string infix = fmt::format("{} {} {}", left, spelling(expr->op), arg(1, level + 1));
  return level < outer_precedence ? "(" + infix + ")" : infix;
}

}  // namespace microtile::simt
