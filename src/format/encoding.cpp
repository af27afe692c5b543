#include "format/encoding.hpp"

#include <cmath>
#include <limits>

namespace microtile {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

constexpr std::int32_t power_of_two_bits(int exponent) {
  return (exponent + kFloatBias) << kFloatMantissaBits;
}

float decode_floating(const DTypeInfo& type, int code) {
  const int all_ones = (1 << (type.bits - 1)) - 1;
  const int magnitude = code & all_ones;
  const int exponent = magnitude >> type.mantissa_bits;
  const int mantissa = magnitude & ((1 << type.mantissa_bits) - 1);
  float value = 0;
  if (type.specials == Specials::ieee && exponent == all_ones >> type.mantissa_bits) {
    value = mantissa == 0 ? std::numeric_limits<float>::infinity() : kNan;
  } else if (type.specials == Specials::nan && magnitude == all_ones) {
    value = kNan;
  } else {
    const int significand = exponent == 0 ? mantissa : mantissa + (1 << type.mantissa_bits);
    value =
        std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - type.bias - type.mantissa_bits);
  }
  return code > all_ones ? -value : value;
}

}  // namespace

FloatEncoder::FloatEncoder(const DTypeInfo& type)
    : dropped_bits_(kFloatMantissaBits - type.mantissa_bits),
      sign_(1 << (type.bits - 1)),
      rebias_and_round_((1 << (dropped_bits_ - 1)) - 1 - power_of_two_bits(-type.bias)),
      ceiling_(type.bits <= 8 ? float_bits(type.largest) : power_of_two_bits(type.max_exponent + 1)),
      least_normal_(power_of_two_bits(1 - type.bias)),
      step_aligner_(float_from_bits(power_of_two_bits(1 - type.bias + dropped_bits_))) {}

FixedEncoder::FixedEncoder(const DTypeInfo& type)
    : mask_((1 << type.bits) - 1),
      ceiling_(power_of_two_bits(type.bits - 1 - type.mantissa_bits)),
      step_aligner_(float_from_bits(power_of_two_bits(kFloatMantissaBits - type.mantissa_bits))) {}

float decode(DType dtype, std::uint32_t code) {
  const DTypeInfo& type = info(dtype);
  if (type.bits == 32) return std::bit_cast<float>(code);
  const int num_codes = 1 << type.bits;
  const auto low = static_cast<int>(code & (num_codes - 1));
  if (type.encoding == Encoding::floating) return decode_floating(type, low);
  if (type.encoding == Encoding::exponent) {
    return low == num_codes - 1 ? kNan : std::ldexp(1.0F, low - type.bias);
  }
  return std::ldexp(static_cast<float>(low < num_codes / 2 ? low : low - num_codes), -type.mantissa_bits);
}

ByteTable decode_all(DType dtype) {
  ByteTable values{};
  for (std::uint32_t code = 0; code < values.size(); ++code) values[code] = decode(dtype, code);
  return values;
}

std::uint32_t encode(DType dtype, float value) {
  const DTypeInfo& type = info(dtype);
  if (type.bits == 32) return std::bit_cast<std::uint32_t>(value);
  if (type.encoding == Encoding::floating) return FloatEncoder(type)(value);
  if (type.encoding == Encoding::fixed) return FixedEncoder(type)(value);
  return static_cast<std::uint32_t>(magnitude_bits(value) >> kFloatMantissaBits);
}

}  // namespace microtile
