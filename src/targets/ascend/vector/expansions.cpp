#include "targets/ascend/vector/expansions.hpp"

#include <bit>
#include <cmath>
#include <initializer_list>
#include <limits>

#include "format/encoding.hpp"
#include "targets/ascend/vector/box.hpp"

namespace microtile::ascend {
namespace {

using ir::Op;

constexpr int kMagnitudeBits = std::numeric_limits<std::int32_t>::max();

Expr bits_of(const Expr& real) { return reinterpret(DType::int32, real); }
Expr real_of(const Expr& bits) { return reinterpret(DType::float32, bits); }
DType code_type(DType dtype) { return info(dtype).bits == 16 ? DType::uint16 : DType::uint8; }

/// The highest power comes first.
Expr polynomial(const Expr& x, std::initializer_list<float> coefficients) {
  Expr sum;
  for (const float coefficient : coefficients)
    sum = sum.defined() ? sum * x + coefficient : Expr(coefficient);
  return sum;
}

Expr with_sign_of(const Expr& x, const Expr& magnitude) {
  return if_then_else(x < 0.0F, -magnitude, magnitude);
}

// PTO has neither of these two. The polynomials are least-squares fits at Chebyshev points.

Expr error_function(const Expr& x) {
  const Expr size = abs(x);
  const Expr ratio = polynomial(x * x, {7.882497e-05F, -0.0008018855F, 0.005189312F, -0.026854329F,
                                        0.11283597F, -0.37612626F, 0.12837917F});
  // The logarithm of 1 - erf, from 1 to 4.
  const Expr tail = polynomial(min(size, 4.0F) - 1.0F,
                               {-6.582861e-08F, 2.5027477e-06F, -3.767699e-05F, 0.0003339921F, -0.002077427F,
                                0.010100299F, -0.041587733F, -0.8431017F, -2.638968F, -1.8496056F});
  return if_then_else(size > 1.0F, with_sign_of(x, 1.0F - exp(tail)), x + x * ratio);
}

Expr hyperbolic_tangent(const Expr& x) {
  const Expr size = abs(x);
  const Expr ratio = polynomial(
      x * x, {0.0022958545F, -0.008346994F, 0.021769967F, -0.053959407F, 0.13333304F, -0.33333334F, 1.0F});
  return if_then_else(size > 0.625F, with_sign_of(x, 1.0F - 2.0F / (exp(size * 2.0F) + 1.0F)), x * ratio);
}

Expr decoded(const Expr& value) {
  const DTypeInfo& type = info(value.dtype());
  if (type.encoding == Encoding::fixed)
    return cast(DType::float32, reinterpret(DType::int8, value)) * std::ldexp(1.0F, -type.mantissa_bits);
  const Expr code = code_of(value);
  if (type.encoding == Encoding::exponent) {
    const Expr power = real_of(max(code << kFloatMantissaBits, 1 << (kFloatMantissaBits - 1)));
    return if_then_else(code != 255, power, std::numeric_limits<float>::quiet_NaN());
  }
  // Placed in a float32, the fields of a code differ from its value only by the bias.
  const int exponent_bits = type.bits - 1 - type.mantissa_bits;
  const int fields = ~kMagnitudeBits | ((1 << (kFloatMantissaBits + exponent_bits)) - 1);
  return real_of(code << (32 - type.bits) >> (8 - exponent_bits) & fields) *
         std::ldexp(1.0F, kFloatBias - type.bias);
}

/// For a type with no NaN.
Expr encoded(DType dtype, const Expr& x) {
  const DTypeInfo& type = info(dtype);
  if (type.encoding == Encoding::fixed)
    return reinterpret(dtype, ir::converted(DType::int8, x * std::ldexp(1.0F, type.mantissa_bits)));
  const int dropped = kFloatMantissaBits - type.mantissa_bits;
  const int least_normal = kFloatBias + 1 - type.bias;
  const Expr magnitude = min(bits_of(abs(x)), float_bits(type.largest));
  const Expr binade = max(magnitude >> kFloatMantissaBits, least_normal);
  // Added to a number whose last place is the type's step, the magnitude becomes a count of steps.
  const Expr aligner = (binade + dropped) << kFloatMantissaBits;
  const Expr steps = bits_of(real_of(magnitude) + real_of(aligner)) - aligner;
  const Expr sign = cast(DType::int32, reinterpret(DType::uint32, x) >> 31 << (type.bits - 1));
  return with_code(dtype, ((binade - least_normal) << type.mantissa_bits) + steps + sign);
}

/// The scalar unit runs this one.
Expr truncated_to_int64(const Expr& x) {
  constexpr int kImplied = 1 << kFloatMantissaBits;
  constexpr int kMostPlaces = 62 - kFloatMantissaBits;
  using Limits = std::numeric_limits<std::int64_t>;
  const Expr bits = bits_of(x);
  const Expr places = ((bits & kMagnitudeBits) >> kFloatMantissaBits) - (kFloatBias + kFloatMantissaBits);
  const Expr size = cast(DType::int64, (bits & (kImplied - 1)) + kImplied)
                        << clamped(places, 0, kMostPlaces) >>
                    clamped(-places, 0, 31);
  const Expr limit = if_then_else(bits < 0, Limits::min(), Limits::max());
  return if_then_else((bits & kMagnitudeBits) > kInfinityBits, 0,
                      if_then_else(places > kMostPlaces, limit, if_then_else(bits < 0, -size, size)));
}

Expr truncated(DType dtype, const Expr& x) {
  if (dtype == DType::int32) return {};
  if (dtype == DType::int64) return truncated_to_int64(x);
  if (dtype == DType::uint32) {
    constexpr float kHalf = 0x1p31F;
    return if_then_else(x >= kHalf, cast(dtype, cast(DType::int32, x - kHalf)) + (1U << 31),
                        cast(dtype, max(cast(DType::int32, x), 0)));
  }
  return ir::converted(dtype, cast(DType::int32, x));
}

Expr expanded_cast(DType to, const Expr& value) {
  const DType from = value.dtype();
  if (to == DType::boolean) return value != 0;
  if (from == DType::float32 && is_integer(to)) return truncated(to, value);
  if (from == DType::float32 && value->op == Op::constant)
    return with_code(to, static_cast<int>(encode(to, value->real)));
  if (from == DType::float32) return converts_directly(to) ? Expr() : encoded(to, value);
  if (is_real(from)) return converts_directly(from) ? Expr() : decoded(value);
  if (to != DType::float32 || from != DType::uint32 || fits(value, DType::int32)) return {};
  // Both halves convert exactly, so only their sum rounds.
  const auto real = [](const Expr& half) { return cast(DType::float32, half); };
  return real(value >> 16) * 0x1p16F + real(value & 0xFFFFU);
}

}  // namespace

bool converts_directly(DType dtype) {
  return dtype == DType::float16 || dtype == DType::bfloat16 || dtype == DType::e4m3 || dtype == DType::e5m2;
}

Expr code_of(const Expr& value) {
  if (value.dtype() == DType::boolean) return cast(DType::int32, value);
  return cast(DType::int32, reinterpret(code_type(value.dtype()), value));
}

Expr with_code(DType dtype, const Expr& code) { return reinterpret(dtype, cast(code_type(dtype), code)); }

Expr zero_of(DType dtype) {
  return is_real(dtype) && dtype != DType::float32 ? with_code(dtype, 0) : cast(dtype, Expr(0));
}

Expr unpacked(DType dtype, const Expr& index, const std::function<Expr(const Expr&)>& byte_at) {
  const int bits = info(dtype).bits;
  const Expr first = cast(DType::int32, index) * bits;
  Expr bytes = cast(DType::int32, byte_at(first >> 3));
  // For a code that lies in one byte this is that byte again, and its bits are dropped.
  if (8 % bits != 0) bytes = bytes + (byte_at((first + (bits - 1)) >> 3) << 8);
  return with_code(dtype, bytes >> (first & 7) & ((1 << bits) - 1));
}

Expr packed_byte(DType dtype, const Expr& index, const std::function<Expr(const Expr&)>& code_at) {
  const int bits = info(dtype).bits;
  const Expr first = index * 8 / bits;
  return cast(DType::uint8, (code_at(first) + (code_at(first + 1) << bits)) >> index * 8 % bits);
}

Expr expanded(const Expr& expr) {
  if (expr->args.empty()) return {};
  const Expr& a = expr->args.front();
  const Expr& b = expr->args.back();
  const auto divisor = static_cast<std::uint64_t>(ir::as_constant(b).value_or(0));
  const bool takes_bits = std::has_single_bit(divisor) && divisor <= kMagnitudeBits && a->range.low >= 0;
  switch (expr->op) {
    case Op::cast: return expanded_cast(expr.dtype(), a);
    case Op::within: return cast(expr.dtype(), a);
    case Op::negate: return a * -1.0F;
    case Op::rsqrt: return 1.0F / sqrt(a);
    case Op::erf: return error_function(a);
    case Op::tanh: return hyperbolic_tangent(a);
    case Op::bit_xor: return (a | b) - (a & b);
    case Op::div: return takes_bits ? a >> std::countr_zero(divisor) : Expr();
    case Op::mod: return takes_bits ? a & (b - 1) : a - a / b * b;
    default: return {};
  }
}

}  // namespace microtile::ascend
