#include "targets/ascend/vector/box.hpp"

#include <algorithm>
#include <numeric>

namespace microtile::ascend {

using ir::Op;

Box::Box(int rows, int columns)
    : rows_(rows),
      columns_(columns),
      row_(ir::variable("row", {0, rows - 1.0})),
      column_(ir::variable("column", {0, columns - 1.0})) {
  known_[row_.get()] = {row_, {.along_rows = true}};
  known_[column_.get()] = {column_, {.grain = 1}};
}

const Box::Variation& Box::variation(const Expr& expr) const {
  if (const auto found = known_.find(expr.get()); found != known_.end()) return found->second.second;
  const bool loads = expr->op == Op::load;
  Variation whole{.reads_tile = loads && expr->buffer->space != ir::Space::global};
  for (const Expr& arg : expr->args) {
    const Variation& part = variation(arg);
    whole.along_rows |= part.along_rows;
    whole.reads_tile |= part.reads_tile;
    whole.grain = std::gcd(whole.grain, loads ? variation(split(arg).varying).grain : part.grain);
  }
  if (expr->op == Op::div && expr->args[0].get() == column_.get() && ir::as_constant(expr->args[1]) > 0)
    whole.grain = static_cast<int>(expr->args[1]->integer);
  return known_.insert_or_assign(expr.get(), std::pair(expr, whole)).first->second.second;
}

Split Box::split(const Expr& index) const {
  // Shared operands are split again, which only a short expression can afford.
  constexpr int kLongest = 1000;
  const DType dtype = index.dtype();
  const Expr zero = ir::constant(dtype, 0);
  if (!varies(index)) return {index, zero};
  const std::vector<Expr>& args = index->args;
  const auto is_signed = [](const Expr& expr) {
    return expr.dtype() == DType::int32 || expr.dtype() == DType::int64;
  };
  if (args.empty() || index->op == Op::load || index->size > kLongest || !is_signed(index) ||
      !is_signed(args[0]))
    return {zero, index};
  const Split a = split(args[0]);
  const std::int64_t by = ir::as_constant(args.back()).value_or(0);
  const bool ascends = a.shared->range.low >= 0 && a.varying->range.low >= 0;
  const auto divided = [&](std::int64_t divisor) -> Split {
    const Expr rest = floormod(a.shared, ir::constant(dtype, divisor));
    return {floordiv(a.shared, ir::constant(dtype, divisor)),
            (rest + a.varying) / ir::constant(dtype, divisor)};
  };
  switch (index->op) {
    case Op::add:
    case Op::sub: {
      const Split b = split(args[1]);
      return {ir::with_args(index, {a.shared, b.shared}), ir::with_args(index, {a.varying, b.varying})};
    }
    case Op::mul: {
      if (ir::as_constant(args[1])) return {a.shared * args[1], a.varying * args[1]};
      if (!ir::as_constant(args[0])) break;
      const Split b = split(args[1]);
      return {b.shared * args[0], b.varying * args[0]};
    }
    case Op::cast:
      if (dtype == DType::int64) return {cast(dtype, a.shared), cast(dtype, a.varying)};
      break;
    case Op::div:
      if (by > 0 && ascends) return divided(by);
      break;
    case Op::shift_right:
      if (by > 0 && by < 31 && a.varying->range.low >= 0) return divided(std::int64_t{1} << by);
      break;
    case Op::mod:
      if (by > 0 && ascends && is_multiple(a.shared, by)) return {zero, a.varying % args[1]};
      break;
    default: break;
  }
  return {zero, index};
}

std::optional<Slope> Box::slope(const Expr& varying) const {
  const auto at = [&](int row, int column) {
    return ir::as_constant(ir::substitute(varying, {{row_.get(), row}, {column_.get(), column}}));
  };
  bool divides = false;
  ir::visit(varying, [&](const Expr& node) { divides |= node->op == Op::div || node->op == Op::mod; });
  if (divides) return std::nullopt;
  const auto per_row = at(1, 0);
  const auto per_column = at(0, 1);
  if (!per_row || !per_column ||
      ir::constant_difference(varying, row_ * *per_row + column_ * *per_column) != 0)
    return std::nullopt;
  return Slope{*per_row, *per_column};
}

bool Box::follows_columns(const Expr& index) const { return slope(split(index).varying) == Slope{0, 1}; }

Split from_zero(const Split& index) {
  if (!fits(index.varying, DType::int32)) return index;
  const Expr least = ir::constant(index.varying.dtype(), static_cast<std::int64_t>(index.varying->range.low));
  return {index.shared + least, index.varying - least};
}

bool is_below(const Expr& index, std::int64_t extent) {
  return index->range.low >= 0 && index->range.high < static_cast<double>(extent);
}

bool fits(const Expr& value, DType dtype) {
  const ir::Interval all = ir::variable("", dtype)->range;
  return value->range.low >= all.low && value->range.high <= all.high;
}

bool is_multiple(const Expr& value, std::int64_t of) { return ir::known_divisor(value) % of == 0; }

Expr clamped(const Expr& value, int least, int most) {
  if (value->range.high <= least) return least;
  if (value->range.low >= most) return most;
  const Expr raised = value->range.low < least ? max(value, least) : value;
  return cast(DType::int32, raised->range.high > most ? min(raised, most) : raised);
}

int byte_run(DType dtype) { return 8 / std::gcd(8, info(dtype).bits); }
int block_run(DType dtype) { return 8 * kBlockBytes / std::gcd(8 * kBlockBytes, info(dtype).bits); }

Expr bytes_of(const Expr& count, DType dtype) {
  return count / byte_run(dtype) * bytes_of(byte_run(dtype), dtype);
}
int bytes_of(int count, DType dtype) {
  return static_cast<int>(ceildiv(std::int64_t{count} * info(dtype).bits, 8));
}
int whole_blocks(int bytes) { return static_cast<int>(round_up(bytes, kBlockBytes)); }

}  // namespace microtile::ascend
