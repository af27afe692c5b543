// The language's arithmetic on one value. Nothing here traps or is undefined: both sides of a select are
// evaluated, so any operand can turn up.
#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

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
