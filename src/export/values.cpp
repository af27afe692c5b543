#include "export/values.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace microtile::exported {
namespace {

using ir::Expr;
using ir::Op;

constexpr std::size_t kLongestExpression = 100;

bool is_arithmetic(Op op) { return ir::precedence(op) >= ir::precedence(Op::add); }
bool is_comparison(Op op) {
  return ir::precedence(op) == ir::precedence(Op::less) || ir::precedence(op) == ir::precedence(Op::equal);
}

/// Also where C's rules would do without parentheses, but compilers suggest them.
bool needs_parentheses(Op parent, Op child, bool is_left) {
  if (child == Op::negate || child == Op::logical_not) return !is_arithmetic(parent);
  if (ir::precedence(child) == 0) return false;
  if (is_arithmetic(parent)) return ir::precedence(child) < ir::precedence(parent) + (is_left ? 0 : 1);
  if (is_comparison(parent)) return !is_arithmetic(child);
  if (parent == Op::logical_and || parent == Op::logical_or)
    return !is_comparison(child) && !(child == parent && is_left);
  return true;
}

}  // namespace

void Values::declare(const ir::Buffer& buffer, const std::string& name) {
  const bool turned = static_cast<bool>(buffer->viewed);
  const ir::Buffer& stored = turned ? buffer->viewed : buffer;
  if (stored->type.is_scaled()) {
    declare_stored(stored->data, {name + ".data()", turned});
    declare_stored(stored->scales, {name + ".scales()", turned});
    if (stored->factor) handles_[stored->factor.get()] = {.text = name, .is_factor = true};
  }
  declare_stored(stored, {name, turned});
}

void Values::declare_stored(const ir::Buffer& buffer, const Handle& handle) {
  handles_[buffer.get()] = handle;
  if (buffer->space != ir::Space::global) return;
  std::vector<Expr> sizes = buffer->shape;
  if (handle.turned) std::iter_swap(sizes.end() - 2, sizes.end() - 1);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const std::string size = fmt::format("{}.shape({})", handle.text, axis);
    // Arithmetic that was traced on wide sizes has lost its casts, and must stay wide for a smaller array.
    const bool is_wide = sizes[axis].dtype() == DType::int64;
    declare(sizes[axis], is_wide ? fmt::format("T::cast({}, {})", literal(DType::int64), size) : size);
  }
}

void Values::declare(const Expr& variable, std::string text) { variables_[variable.get()] = std::move(text); }

std::vector<std::string> Values::begin_statement(const std::vector<Expr>& roots, Identifiers& identifiers) {
  // An element's value is that at the time of its conversion, so no statement may use another's temporaries.
  temporaries_.clear();
  std::unordered_map<const ir::ExprNode*, int> uses;
  std::vector<Expr> nodes;
  for (const Expr& root : roots) {
    ir::visit(root, [&](const Expr& node) {
      if (!uses.try_emplace(node.get(), 0).second) return;
      nodes.push_back(node);
      for (const Expr& arg : node->args) ++uses[arg.get()];
    });
    ++uses[root.get()];
  }
  std::vector<std::string> declarations;
  for (const Expr& node : nodes) {
    if (node->op == Op::constant || node->op == Op::variable) continue;
    const std::string value = text(node);
    if (uses[node.get()] < 2 && value.size() <= kLongestExpression) continue;
    const std::string& name = temporaries_[node.get()] = identifiers.fresh("value");
    declarations.push_back(fmt::format("const T::Expr {} = {};", name, value));
  }
  return declarations;
}

std::string Values::text(const Expr& expr) const {
  if (const auto found = temporaries_.find(expr.get()); found != temporaries_.end()) return found->second;
  const std::vector<Expr>& args = expr->args;
  switch (expr->op) {
    case Op::constant: return literal(expr);
    case Op::variable: return variables_.at(expr.get());
    case Op::load: return element(expr->buffer, args);
    case Op::within: return "(" + text(args[0]) + ")";
    case Op::select: return fmt::format("T::if_then_else({})", list(args));
    case Op::cast:
    case Op::reinterpret:
      return fmt::format("T::{}({}, {})", ir::spelling(expr->op), literal(expr.dtype()), list(args));
    case Op::negate:
    case Op::logical_not: return fmt::format("{}{}", ir::spelling(expr->op), operand(expr, 0));
    default:
      if (ir::precedence(expr->op) == 0) return fmt::format("T::{}({})", ir::spelling(expr->op), list(args));
      return fmt::format("{} {} {}", operand(expr, 0), ir::spelling(expr->op), operand(expr, 1));
  }
}

std::string Values::operand(const Expr& parent, int index) const {
  const Expr& child = parent->args[index];
  // The C++ compiler must not take an operation on two constants for its own.
  if (index == 0 && child->op == Op::constant && parent->args.back()->op == Op::constant)
    return converted(child);
  const bool encloses =
      !temporaries_.contains(child.get()) && needs_parentheses(parent->op, child->op, index == 0);
  return encloses ? "(" + text(child) + ")" : text(child);
}

std::string Values::converted(const Expr& expr) const {
  return expr->op == Op::constant || expr->op == Op::load ? "T::Expr(" + text(expr) + ")" : text(expr);
}

std::string Values::list(const std::vector<Expr>& values) const {
  std::string joined;
  for (const Expr& value : values) joined += (joined.empty() ? "" : ", ") + text(value);
  return joined;
}

std::string Values::element(const ir::Buffer& buffer, std::vector<Expr> indices) const {
  const Handle& handle = handles_.at(buffer.get());
  if (handle.is_factor) return fmt::format("{}.global_scale({{{}}})", handle.text, list(indices));
  if (handle.turned) std::iter_swap(indices.end() - 2, indices.end() - 1);
  return fmt::format("{}({})", handle.text, list(indices));
}

std::string Values::text(const ir::Region& region) const {
  if (!region.lengths.empty()) {
    std::vector<std::string> lengths;
    lengths.reserve(region.lengths.size());
    for (const Expr& length : region.lengths)
      lengths.push_back(length.defined() ? list({length}) : "T::Expr()");
    return fmt::format("[&] {{ T::Region part = {}; part.lengths = {{{}}}; return part; }}()",
                       text(ir::Region(region.buffer, region.origin, region.shape, region.axes)),
                       fmt::join(lengths, ", "));
  }
  const Handle& handle = handles_.at(region.buffer.get());
  const int rank = region.buffer.rank();
  const int box_rank = static_cast<int>(region.shape.size());
  if (ir::is_whole_tile(region) && box_rank == rank) return handle.text;

  std::vector<Expr> origin = region.origin;
  if (handle.turned) std::iter_swap(origin.end() - 2, origin.end() - 1);
  std::vector<int> axes;
  bool spans_last_axes = true;
  for (int axis = 0; axis < box_rank; ++axis) {
    const int along = ir::buffer_axis(region, axis);
    axes.push_back(handle.turned && along >= rank - 2 ? 2 * rank - 3 - along : along);
    spans_last_axes = spans_last_axes && axes.back() == rank - box_rank + axis;
  }
  const std::string box = fmt::format("{{{}}}, {{{}}}", list(origin), fmt::join(region.shape, ", "));
  if (spans_last_axes) return fmt::format("{}.slice({})", handle.text, box);
  return fmt::format("T::Region({}, {}, {{{}}})", handle.text, box, fmt::join(axes, ", "));
}

}  // namespace microtile::exported
