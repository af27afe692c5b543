#include "targets/ascend/vector/lanes.hpp"

#include <bit>
#include <utility>

#include "targets/ascend/vector/expansions.hpp"

namespace microtile::ascend {
namespace {

using ir::Op;
using Rounding = Convert::Rounding;

DType word_type(DType dtype) { return dtype == DType::float32 ? dtype : DType::int32; }
DType bits_type(DType dtype) { return info(dtype).bits == 16 ? DType::uint16 : DType::uint8; }
/// The type in which an operation that minds the sign takes its operands.
DType ordered_type(DType dtype) { return dtype == DType::int64 ? DType::int32 : dtype; }

/// Lanes hold only the low half of an int64.
void require_words(const Expr& expr) {
  for (const Expr& arg : expr->args) {
    if (arg.dtype() == DType::int64 && !fits(arg, DType::int32)) throw Misfit();
  }
}

Binary::Kind binary_kind(Op op) {
  switch (op) {
    case Op::add: return Binary::Kind::add;
    case Op::sub: return Binary::Kind::sub;
    case Op::mul: return Binary::Kind::mul;
    case Op::div: return Binary::Kind::div;
    case Op::min: return Binary::Kind::min;
    case Op::max: return Binary::Kind::max;
    case Op::shift_left: return Binary::Kind::shift_left;
    case Op::shift_right: return Binary::Kind::shift_right;
    case Op::bit_and:
    case Op::logical_and: return Binary::Kind::bit_and;
    case Op::bit_or:
    case Op::logical_or: return Binary::Kind::bit_or;
    default: throw std::logic_error("the vector core has no such operation");
  }
}

Compare::Kind compare_kind(Op op, bool is_swapped) {
  if (op == Op::less) return is_swapped ? Compare::Kind::gt : Compare::Kind::lt;
  if (op == Op::less_equal) return is_swapped ? Compare::Kind::ge : Compare::Kind::le;
  return op == Op::equal ? Compare::Kind::eq : Compare::Kind::ne;
}

/// An int32 with the value that a narrow integer takes from the low bits of a word.
Expr wrapped(DType dtype, const Expr& word) {
  const int bits = info(dtype).bits;
  if (info(dtype).encoding == Encoding::signed_integer) return word << (32 - bits) >> (32 - bits);
  return word & ((1 << bits) - 1);
}

}  // namespace

Lanes::Lanes(Workspace& workspace, Box box, int pitch)
    : workspace_(workspace),
      box_(std::move(box)),
      pitch_(pitch),
      count_(box_.rows() * pitch),
      lane_(ir::variable("lane", {0, count_ - 1.0})) {
  box_.add_variable(lane_);
}

Local Lanes::stored(const Expr& expr) { return held(Form::stored, expr).as(expr.dtype()); }
Local Lanes::words(const Expr& expr) { return held(Form::words, expr).as(word_type(expr.dtype())); }

Expr Lanes::is_in_box() const {
  return pitch_ == box_.columns() ? ir::constant(DType::boolean, 1) : lane_ % pitch_ < box_.columns();
}

int Lanes::number_of(const Expr& expr) {
  if (const auto found = numbered_.find(expr.get()); found != numbered_.end()) return found->second.second;
  std::vector<int> operands;
  operands.reserve(expr->args.size());
  for (const Expr& arg : expr->args) operands.push_back(number_of(arg));
  const void* identity = expr->op == Op::variable ? static_cast<const void*>(expr.get()) : expr->buffer.get();
  const std::int64_t value = expr->integer + std::bit_cast<std::uint32_t>(expr->real);
  const int number =
      numbers_.try_emplace({expr->op, expr.dtype(), value, identity, operands}, numbers_.size())
          .first->second;
  numbered_.try_emplace(expr.get(), expr, number);
  return number;
}

Local Lanes::held(Form form, const Expr& expr) {
  const std::pair key(form, number_of(expr));
  if (const auto found = held_.find(key); found != held_.end()) return found->second;
  Local result = form == Form::stored  ? compute_stored(expr)
                 : form == Form::words ? compute_words(expr)
                                       : compute_mask(expr);
  held_.try_emplace(key, result);
  return result;
}

Local Lanes::convert(DType to, const Local& src, Rounding rounding) {
  Local dst = fresh(to);
  workspace_.emit(Convert{dst, src, rounding, count_});
  return dst;
}

Local Lanes::widen(const Local& narrow) {
  if (info(narrow.dtype).encoding == Encoding::signed_integer) return convert(DType::int32, narrow);
  if (info(narrow.dtype).bits == 8)
    return convert(DType::int32, convert(DType::uint16, narrow.as(DType::uint8)).as(DType::int16));
  const Local extended = convert(DType::int32, narrow.as(DType::int16));
  const Local low_half = words(0xFFFF);
  Local dst = fresh(DType::int32);
  workspace_.emit(Binary{Binary::Kind::bit_and, dst, extended, low_half, count_});
  return dst;
}

Local Lanes::narrow_real(DType to, const Expr& value) {
  if (to == DType::e2m1) {
    // The way leads through bfloat16. If its last bit records that any was dropped, only the second step
    // rounds.
    const Expr bits = reinterpret(DType::uint32, value);
    const Expr sticky = reinterpret(DType::float32, bits | ((bits & 0xFFFFU) + 0xFFFFU));
    return convert(to, convert(DType::bfloat16, words(sticky), Rounding::trunc), Rounding::nearest);
  }
  const Local src = words(value);
  const bool saturates = info(to).bits == 8;
  if (saturates) workspace_.saturate(true);
  Local dst = convert(to, src, Rounding::nearest);
  if (saturates) workspace_.saturate(false);
  return dst;
}

Local Lanes::pack(const Expr& expr) {
  const Buffer codes = workspace_.view({words(expr), 0}, {count_});
  const Box bytes(1, bytes_of(count_, expr.dtype()));
  return Lanes(workspace_, bytes, bytes.columns())
      .stored(packed_byte(expr.dtype(), bytes.column(),
                          [&](const Expr& index) { return ir::load(codes, {index}); }));
}

Local Lanes::compute_stored(const Expr& expr) {
  const DType dtype = expr.dtype();
  const int bits = info(dtype).bits;
  if (bits == 64) throw Misfit();
  if (bits == 32) return words(expr);
  const Expr operand = expr->args.empty() ? expr : expr->args[0];
  if (expr->op == Op::load && bits >= 8 && !is_scalar(expr)) return read(expr);
  if (expr->op == Op::reinterpret && info(operand.dtype()).bits == bits) return stored(operand);
  if (expr->op == Op::cast && is_real(dtype)) {
    if (operand->op != Op::constant && (converts_directly(dtype) || dtype == DType::e2m1))
      return narrow_real(dtype, operand);
    return stored(expanded(expr));
  }
  const bool is_zero = expr->op == Op::reinterpret && ir::is_constant(operand, 0);
  if (is_zero || (bits >= 8 && is_scalar(expr))) {
    Local dst = fresh(dtype).as(bits_type(dtype));
    workspace_.emit(
        Splat{dst, cast(dst.dtype, is_zero ? operand : expr), is_zero ? bytes_of(count_, dtype) : count_});
    return dst;
  }
  if (bits < 8) return pack(expr);
  if (expr->op == Op::select) return choice(expr, Form::stored);
  return convert(bits_type(dtype), words(code_of(expr)));
}

Local Lanes::position(const Expr& variable) {
  if (variable.get() == box_.row().get()) return words(lane_ / pitch_);
  // The lanes after a row repeat its last column, so that the indices of a gather stay in range.
  if (variable.get() == box_.column().get()) return words(clamped(lane_ % pitch_, 0, box_.columns() - 1));
  Local dst = fresh(DType::int32);
  workspace_.emit(Iota{dst, count_});
  return dst;
}

Local Lanes::recast(const Expr& expr) {
  const Expr& value = expr->args[0];
  const DType to = expr.dtype();
  const DType from = value.dtype();
  if (expr->op == Op::reinterpret) {
    const bool differs_in_sign =
        (info(to).encoding == Encoding::signed_integer) != (info(from).encoding == Encoding::signed_integer);
    const bool keeps_word =
        info(to).bits >= 32 || (!differs_in_sign && info(to).bits >= info(from).bits) ||
        (is_integer(from) && is_below(value, 1 << (info(to).bits - (differs_in_sign ? 1 : 0))));
    if (keeps_word) return words(value);
    return words(wrapped(to, is_real(from) ? code_of(value) : cast(DType::int32, value)));
  }
  if (is_real(to) && is_real(from))
    return to == DType::float32 ? convert(to, stored(value)) : widen(stored(expr));
  if (is_real(from)) {
    if (value->op == Op::round) return convert(to, words(value->args[0]), Rounding::nearest);
    if (value->op == Op::floor) return convert(to, words(value->args[0]), Rounding::floor);
    return convert(to, words(value), Rounding::trunc);
  }
  if (is_real(to)) {
    require_words(expr);
    return convert(to, words(value), Rounding::nearest);
  }
  return info(to).bits >= 32 || fits(value, to) ? words(value)
                                                : words(wrapped(to, cast(DType::int32, value)));
}

Local Lanes::arithmetic(const Expr& expr) {
  const Op op = expr->op;
  const bool shifts = op == Op::shift_left || op == Op::shift_right;
  const bool is_ordered = op == Op::div || op == Op::min || op == Op::max || op == Op::shift_right;
  const DType dtype = is_ordered ? ordered_type(expr.dtype()) : word_type(expr.dtype());
  Expr a = expr->args[0];
  Expr b = expr->args[1];
  if (is_ordered) require_words(expr);
  if (shifts && expr.dtype() == DType::int64 && !is_below(b, 32)) throw Misfit();
  if (is_scalar(a) && !shifts && op != Op::sub && op != Op::div) std::swap(a, b);
  const bool takes_scalar = is_scalar(b) && op != Op::div && op != Op::bit_and && op != Op::bit_or &&
                            (shifts || dtype != DType::uint32);
  const bool negates = takes_scalar && op == Op::sub;
  // With the longer operand first, fewer results wait.
  if (!takes_scalar && b->depth > a->depth) words(b);
  const Local left = words(a).as(dtype);
  const Operand right = takes_scalar ? Operand(cast(dtype, negates ? -b : b)) : Operand(words(b).as(dtype));
  Local dst = fresh(dtype);
  workspace_.emit(Binary{binary_kind(negates ? Op::add : op), dst, left, right, count_});
  return dst;
}

Local Lanes::choice(const Expr& expr, Form form) {
  const std::vector<Expr>& args = expr->args;
  if (args[0]->op == Op::logical_not) return choice(if_then_else(args[0]->args[0], args[2], args[1]), form);
  const DType dtype = form == Form::words ? word_type(expr.dtype()) : bits_type(expr.dtype());
  const bool takes_scalar = form == Form::words && is_scalar(args[2]);
  const Local mask = held(Form::mask, args[0]);
  const Local chosen = held(form, args[1]).as(dtype);
  const Operand other = takes_scalar ? Operand(cast(dtype, args[2])) : Operand(held(form, args[2]).as(dtype));
  Local dst = fresh(dtype);
  workspace_.emit(Select{dst, mask, chosen, other, count_});
  return dst;
}

Local Lanes::compute_words(const Expr& expr) {
  const DType dtype = expr.dtype();
  if (is_scalar(expr)) {
    Local dst = fresh(word_type(dtype));
    workspace_.emit(Splat{dst, cast(dst.dtype, expr), count_});
    return dst;
  }
  if (auto shared = spread(expr)) return *shared;
  if (expr->op == Op::variable) return position(expr);
  if (expr->op == Op::load) {
    if (info(dtype).bits == 64) throw Misfit();
    if (info(dtype).bits >= 8) return info(dtype).bits == 32 ? read(expr) : widen(stored(expr));
    const Buffer bytes = workspace_.as_bytes(expr->buffer);
    return words(unpacked(dtype, expr->args.back(), [&](const Expr& byte) {
      std::vector<Expr> indices = expr->args;
      indices.back() = byte;
      return ir::load(bytes, std::move(indices));
    }));
  }
  if (dtype == DType::boolean) return choice(if_then_else(expr, 1, 0), Form::words);
  const Expr& operand = expr->args[0];
  if (expr->op == Op::cast && operand.dtype() == DType::e2m1 && operand->op == Op::load && pitch_ % 2 == 0) {
    if (const auto codes = read_rows(operand)) return convert(dtype, convert(DType::bfloat16, *codes));
  }
  if (const Expr simpler = expanded(expr); simpler.defined()) return words(simpler);
  const auto unary = [&](Unary::Kind kind) {
    const Local src = words(operand);
    Local dst = fresh(dtype);
    workspace_.emit(Unary{kind, dst, src, count_});
    return dst;
  };
  switch (expr->op) {
    case Op::cast:
    case Op::reinterpret: return recast(expr);
    case Op::select: return choice(expr, Form::words);
    case Op::abs: return unary(Unary::Kind::abs);
    case Op::exp: return unary(Unary::Kind::exp);
    case Op::log: return unary(Unary::Kind::log);
    case Op::sqrt: return unary(Unary::Kind::sqrt);
    case Op::round: return convert(dtype, words(operand), Rounding::nearest);
    case Op::floor: return convert(dtype, words(operand), Rounding::floor);
    default: return arithmetic(expr);
  }
}

Local Lanes::comparison(const Expr& expr) {
  Expr a = expr->args[0];
  Expr b = expr->args[1];
  if (a.dtype() == DType::int64 && !(fits(a, DType::int32) && fits(b, DType::int32))) {
    // A position may still be compared with a bound of any size.
    const Split left = box_.split(a);
    const Split right = box_.split(b);
    a = left.varying - right.varying;
    const Expr bound = right.shared - left.shared;
    if (!fits(a * 2, DType::int32) || !is_scalar(bound)) throw Misfit();
    b = clamped(bound, static_cast<int>(a->range.low) - 1, static_cast<int>(a->range.high) + 1);
  }
  const DType dtype = ordered_type(a.dtype());
  const bool is_swapped = is_scalar(a) && !is_scalar(b);
  if (is_swapped) std::swap(a, b);
  const Local left = words(a).as(dtype);
  return compare(compare_kind(expr->op, is_swapped), left,
                 is_scalar(b) ? Operand(cast(dtype, b)) : Operand(words(b).as(dtype)));
}

Local Lanes::compare(Compare::Kind kind, const Local& a, Operand b) {
  const DType dtype = a.dtype;
  const int count = static_cast<int>(round_up(count_, kComparedLanes));
  const auto with_room = [&](const Local& local) {
    if (count == count_ || local.offset->range.high + bytes_of(count, dtype) <= local.area->bytes)
      return local;
    Local copy = fresh(dtype);
    const int bytes = whole_blocks(bytes_of(count_, dtype));
    workspace_.emit(MoveRows{copy, local, 1, bytes, bytes, bytes});
    return copy;
  };
  const Local left = with_room(a);
  if (auto* right = std::get_if<Local>(&b)) *right = with_room(*right);
  Local mask = workspace_.scratch(DType::uint8, static_cast<int>(round_up(count_, kMaskBits)) / 8);
  workspace_.emit(Compare{kind, mask, left, std::move(b), count});
  return mask;
}

Local Lanes::compute_mask(const Expr& expr) {
  const std::vector<Expr>& args = expr->args;
  if (is_scalar(expr) || expr->op == Op::load) return compare(Compare::Kind::ne, words(expr), Expr(0));
  const int bytes = static_cast<int>(round_up(count_, kComparedLanes)) / 8;
  const auto fresh_mask = [&] { return workspace_.scratch(DType::uint8, bytes); };
  switch (expr->op) {
    case Op::cast: return held(Form::mask, expanded(expr));
    case Op::select: return held(Form::mask, (args[0] && args[1]) || (!args[0] && args[2]));
    case Op::logical_not: {
      const Local src = held(Form::mask, args[0]);
      Local dst = fresh_mask();
      workspace_.emit(Unary{Unary::Kind::bit_not, dst, src, bytes});
      return dst;
    }
    case Op::logical_and:
    case Op::logical_or: {
      const Local a = held(Form::mask, args[0]);
      const Local b = held(Form::mask, args[1]);
      Local dst = fresh_mask();
      workspace_.emit(Binary{binary_kind(expr->op), dst, a, b, bytes});
      return dst;
    }
    default: return comparison(expr);
  }
}

}  // namespace microtile::ascend
