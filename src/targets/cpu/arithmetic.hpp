// The language's arithmetic on one value. Nothing here traps or is undefined: both sides of a select are
// evaluated, so any operand can turn up.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "format/encoding.hpp"

namespace microtile::cpu::arithmetic {

/// The type in which sums and products of T wrap.
template <class T>
using Wrapping =
    typename std::conditional_t<std::integral<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

template <class T>
T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <class T>
T subtract(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T>
T multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <class T>
T negate(T a) {
  return static_cast<T>(-static_cast<Wrapping<T>>(a));
}

template <class T>
T divide(T a, T b) {
  if constexpr (std::integral<T>) {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return negate(a);
  }
  return static_cast<T>(a / b);
}

template <std::integral T>
T remainder(T a, T b) {
  return b == 0 ? 0 : subtract(a, multiply(divide(a, b), b));
}

template <class T>
T absolute(T a) {
  if constexpr (std::floating_point<T>) return std::abs(a);
  if constexpr (std::signed_integral<T>) return a < 0 ? negate(a) : a;
  return a;
}

/// NaN if either is; -0 is less than +0.
template <class T>
T minimum(T a, T b) {
  if constexpr (std::floating_point<T>) {
    // The two choices differ only for zeros and NaN, and then the union of their bits is the answer.
    return std::bit_cast<T>(std::bit_cast<std::uint32_t>(a < b ? a : b) |
                            std::bit_cast<std::uint32_t>(b < a ? b : a));
  } else {
    return a < b ? a : b;
  }
}

template <class T>
T maximum(T a, T b) {
  if constexpr (std::floating_point<T>) {
    return -minimum(-a, -b);
  } else {
    return a < b ? b : a;
  }
}

template <std::integral T>
bool shifts_everything_out(T count) {
  return static_cast<Wrapping<T>>(count) >= 8 * sizeof(T);
}

template <std::integral T>
T shift_left(T a, T count) {
  return shifts_everything_out(count) ? 0 : static_cast<T>(static_cast<Wrapping<T>>(a) << count);
}

template <std::integral T>
T shift_right(T a, T count) {
  return static_cast<T>(shifts_everything_out(count) ? a >> (8 * sizeof(T) - 1) >> 1 : a >> count);
}

/// The highest power comes first.
template <std::size_t Size>
float polynomial(const std::array<float, Size>& coefficients, float x) {
  float sum = coefficients[0];
#pragma GCC unroll 16
  for (std::size_t i = 1; i < Size; ++i) sum = sum * x + coefficients[i];
  return sum;
}

/// Within 1.5 units in the last place. Unlike the C library's it has no branches, so it vectorises.
inline float erf(float x) {
  // Least-squares fits at Chebyshev nodes: erf(x) / x - 1 in x^2 up to 1, and 1 - erf(x) in x - 2.5 from
  // there to 4.
  constexpr std::array kNear{7.88249745e-05F, -0.000801885501F, 0.00518931216F, -0.0268543288F,
                             0.112835974F,    -0.37612626F,     0.128379166F};
  constexpr std::array kFar{3.5129915e-07F,   -8.9013713e-07F, -3.46265369e-06F, 1.57192717e-05F,
                            -7.75644548e-06F, -8.1100472e-05F, 0.000253424165F,  -0.000258730113F,
                            -0.000544533832F, 0.00279755471F,  -0.00611658767F,  0.00862260442F,
                            -0.00835021213F,  0.0054456885F,   -0.00217827852F,  0.000406952371F};
  const std::int32_t magnitude = magnitude_bits(x);
  const std::int32_t is_near = mask_if_less(magnitude, float_bits(1));
  const std::int32_t is_nan = mask_if_less(kInfinityBits, magnitude);
  const std::int32_t is_inside = mask_if_less(magnitude, float_bits(4));
  const float a = float_from_bits((magnitude & is_inside) | (float_bits(4) & ~is_inside));
  const std::int32_t near = float_bits(a + a * polynomial(kNear, a * a));
  const std::int32_t far = float_bits(1 - polynomial(kFar, a - 2.5F));
  return float_from_bits((near & is_near) | (far & ~is_near) | is_nan | (float_bits(x) ^ magnitude));
}

/// Integers wrap. Reals become integers by truncation, with saturation, and NaN becomes zero.
template <class To, class From>
To convert(From value) {
  if constexpr (std::floating_point<From> && std::integral<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

}  // namespace microtile::cpu::arithmetic
