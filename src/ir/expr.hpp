#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "microtile/language.hpp"

namespace microtile::ir {

using language::Buffer;
using language::cast;
using language::Expr;
using language::Location;
using language::Region;

enum class Op : std::uint8_t {
  constant,
  variable,
  load,  // args: the indices
  cast,  // between any two of bool, the integers and float32, or between float32 and a narrower real
  reinterpret,
  select,
  // Arithmetic takes operands of one type: int32, uint32, int64 or float32. Only uint32 may wrap.
  add,
  sub,
  mul,
  div,
  mod,
  min,
  max,
  shift_left,
  shift_right,
  bit_and,
  bit_or,
  bit_xor,
  equal,
  not_equal,
  less,
  less_equal,
  logical_and,
  logical_or,
  logical_not,
  negate,
  abs,
  exp,
  erf,
  rsqrt,
  sqrt,
  log,
  tanh,
  round,
  floor,
  within,  // An index that must be below a constant, which simulators check.
};

/// Bounds on an integer. They are exact wherever they are small.
struct Interval {
  double low;
  double high;
};
constexpr Interval kAnyValue{-0x1p64, 0x1p64};

/// Nodes are shared, and a variable is its node: names are only for printing.
struct ExprNode {
  Op op;
  DType dtype;
  std::vector<Expr> args;
  /// An integer or bool constant.
  std::int64_t integer = 0;
  /// A float32 constant.
  float real = 0;
  std::string name;
  Buffer buffer;
  // What is known of an integer's values, given that no signed arithmetic overflows.
  std::int64_t divisor = 1;
  Interval range = kAnyValue;
  /// How many nodes the longest path down from this one has, and how many it has when written out.
  int depth = 1;
  double size = 1;
};

/// Works out `divisor`, `range`, `depth` and `size` from the operands'.
void infer_facts(ExprNode& node);

Expr constant(DType dtype, std::int64_t value);
Expr variable(std::string name, DType dtype = DType::int32, std::int64_t multiple_of = 1);
Expr variable(std::string name, Interval range, DType dtype = DType::int32, std::int64_t multiple_of = 1);
/// A variable for each axis of a box.
std::vector<Expr> make_axes(const std::vector<int>& shape);
Expr load(const Buffer& buffer, std::vector<Expr> indices);
Expr within(const Expr& index, int extent);
/// As a copy converts: like a cast, but integers are rounded to nearest even and saturate.
Expr converted(DType dtype, const Expr& value);

/// The same operation on other operands, folded.
Expr with_args(const Expr& expr, std::vector<Expr> args);
/// A binary integer operation, before it wraps to its type. Division by zero gives zero.
std::int64_t apply(Op op, std::int64_t a, std::int64_t b);
/// Truncates to an integer or bool type.
std::int64_t wrap(DType dtype, std::int64_t value);

std::optional<std::int64_t> as_constant(const Expr& expr);
bool is_constant(const Expr& expr, std::int64_t value);
bool same(const Expr& a, const Expr& b);

/// A number that divides every value of an integer expression; zero if it is always zero.
inline std::int64_t known_divisor(const Expr& expr) { return expr->divisor; }
/// a - b, if their sums and products by constants leave a constant.
std::optional<std::int64_t> constant_difference(const Expr& a, const Expr& b);

/// Calls `visitor` once on each distinct node, operands first.
void visit(const Expr& expr, const std::function<void(const Expr&)>& visitor);
bool uses(const Expr& expr, const Expr& variable);
int count_loads(const Expr& expr);

using Substitution = std::unordered_map<const ExprNode*, Expr>;
/// Replaces nodes, and folds what becomes constant.
Expr substitute(const Expr& expr, Substitution replacements);

using Bindings = std::unordered_map<const ExprNode*, std::int64_t>;
/// The value of an integer or bool expression with no loads, all of whose variables are bound.
std::int64_t evaluate(const Expr& expr, const Bindings& bindings);

}  // namespace microtile::ir
