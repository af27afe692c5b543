// Between float32 and the codes of every real type. The encoders have no branches, so loops over them
// vectorise.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "microtile/types.hpp"

namespace microtile {

constexpr int kFloatMantissaBits = 23;
constexpr int kFloatBias = 127;
constexpr std::int32_t kInfinityBits = 0x7F800000;

constexpr std::int32_t float_bits(float value) { return std::bit_cast<std::int32_t>(value); }
constexpr float float_from_bits(std::int32_t bits) { return std::bit_cast<float>(bits); }
/// Orders magnitudes as integers, with NaN above infinity.
constexpr std::int32_t magnitude_bits(float value) { return float_bits(value) & 0x7FFFFFFF; }

/// All ones if a < b, for numbers that are not negative. Given a conditional, a compiler would move float
/// operations under it and then refuse to vectorise them.
constexpr std::int32_t mask_if_less(std::int32_t a, std::int32_t b) { return (a - b) >> 31; }

/// Exact. Bits above the type's width are ignored.
float decode(DType dtype, std::uint32_t code);

using ByteTable = std::array<float, 256>;
/// The value of every byte, for a type of 8 bits or fewer.
ByteTable decode_all(DType dtype);

/// Rounds to nearest even. Types of 8 bits or fewer saturate, and those without NaN turn it into some finite
/// code. A type that is only an exponent takes that of `value`.
std::uint32_t encode(DType dtype, float value);

/// `encode` for a floating type narrower than float32.
class FloatEncoder {
 public:
  explicit FloatEncoder(const DTypeInfo& type);

  std::uint32_t operator()(float value) const {
    const std::int32_t magnitude = magnitude_bits(value);
    const std::int32_t clamped = std::min(magnitude, std::int32_t{ceiling_});
    const std::int32_t odd = (clamped >> dropped_bits_) & 1;
    const std::int32_t normal = (clamped + rebias_and_round_ + odd) >> dropped_bits_;
    // Below the least normal number the step is constant, so an addition rounds to it. That count of steps is
    // the larger of the two exactly where it is the right one.
    const float small = float_from_bits(std::min(clamped, std::int32_t{least_normal_}));
    const std::int32_t subnormal = float_bits(small + step_aligner_) - float_bits(step_aligner_);
    const std::int32_t nan = magnitude > kInfinityBits ? sign_ - 1 : 0;
    return static_cast<std::uint32_t>(std::max(normal, subnormal) | nan |
                                      ((float_bits(value) >> 31) & sign_));
  }

 private:
  int dropped_bits_;
  std::int32_t sign_;
  std::int32_t rebias_and_round_;
  // As float32 bits: the largest number if the type saturates, else what becomes infinity.
  std::int32_t ceiling_;
  std::int32_t least_normal_;
  /// The float32 whose last place is the least subnormal number.
  float step_aligner_;
};

/// `encode` for a two's-complement fixed-point type.
class FixedEncoder {
 public:
  explicit FixedEncoder(const DTypeInfo& type);

  std::uint32_t operator()(float value) const {
    const float magnitude = float_from_bits(std::min(magnitude_bits(value), std::int32_t{ceiling_}));
    const std::int32_t steps = float_bits(magnitude + step_aligner_) - float_bits(step_aligner_);
    const std::int32_t negative = float_bits(value) >> 31;
    return static_cast<std::uint32_t>(std::min((steps ^ negative) - negative, mask_ >> 1) & mask_);
  }

 private:
  std::int32_t mask_;
  /// The magnitude of the most negative number, as float32 bits.
  std::int32_t ceiling_;
  float step_aligner_;
};

}  // namespace microtile
