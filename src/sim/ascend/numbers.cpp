#include "sim/ascend/numbers.hpp"

#include <cmath>
#include <cstring>

#include "format/encoding.hpp"

namespace microtile::sim::ascend {
namespace {

static_assert(static_cast<DType>(Element::s64) == DType::int64 &&
              static_cast<DType>(Element::e5m2) == DType::e5m2 &&
              static_cast<DType>(Element::e2m1) == DType::e2m1 &&
              static_cast<DType>(Element::e8m0) == DType::e8m0);

template <DType Type>
const float* table() {
  static const std::vector<float> values = [] {
    std::vector<float> all(1 << info(Type).bits);
    for (std::size_t code = 0; code < all.size(); ++code) all[code] = decode(Type, code);
    return all;
  }();
  return values.data();
}

const float* table_of(Element type) {
  switch (type) {
    case Element::f16: return table<DType::float16>();
    case Element::e4m3: return table<DType::e4m3>();
    case Element::e5m2: return table<DType::e5m2>();
    case Element::e2m1: return table<DType::e2m1>();
    case Element::e8m0: return table<DType::e8m0>();
    default: return nullptr;
  }
}

/// Whether a magnitude goes up, given what is `kept` of it and the `rest`, which has `half` as its half.
bool rounds_up(Rounding rounding, bool is_negative, std::uint32_t kept, std::uint32_t rest,
               std::uint32_t half) {
  switch (rounding) {
    case Rounding::floor: return rest != 0 && is_negative;
    case Rounding::ceil: return rest != 0 && !is_negative;
    case Rounding::nearest_away: return rest >= half;
    case Rounding::trunc: return false;
    case Rounding::odd: return rest != 0 && kept % 2 == 0;
    default: return rest + kept % 2 > half;
  }
}

}  // namespace

Modes::Modes(unsigned long long control) {
  const auto is_set = [&](int bit) { return (control >> bit & 1) != 0; };
  saturates = !is_set(ctrl::kGlobalModes) || !is_set(ctrl::kPassesSpecials);
  keeps_fp8_nan = is_set(ctrl::kKeepsFp8Nan);
  casts_wrap = is_set(ctrl::kGlobalModes) && is_set(ctrl::kCastsWrap);
}

std::vector<float> to_floats(Element type, std::span<const std::uint32_t> codes) {
  std::vector<float> values(codes.size());
  const auto convert = [&](const auto& each) {
    std::transform(codes.begin(), codes.end(), values.begin(), each);
  };
  if (type == Element::f32) {
    convert([](std::uint32_t code) { return std::bit_cast<float>(code); });
  } else if (type == Element::bf16) {
    convert([](std::uint32_t code) { return std::bit_cast<float>(code << 16); });
  } else if (const float* known = table_of(type)) {
    convert([known](std::uint32_t code) { return known[code]; });
  } else {
    convert([bits = bits_of(type), has_sign = is_signed(type)](std::uint32_t code) {
      return static_cast<float>(integer_of(code, bits, has_sign));
    });
  }
  return values;
}

void from_floats(Element type, std::span<const float> values, Rounding rounding, const Modes& modes,
                 std::span<std::uint32_t> codes) {
  if (type == Element::f32) {
    std::transform(values.begin(), values.end(), codes.begin(),
                   [](float x) { return std::bit_cast<std::uint32_t>(x); });
    return;
  }
  const DTypeInfo format = info(dtype_of(type));
  const std::uint32_t ones = (1U << (format.bits - 1)) - 1;
  const std::uint32_t largest = format.specials == Specials::ieee  ? ones - (1U << format.mantissa_bits)
                                : format.specials == Specials::nan ? ones - 1
                                                                   : ones;
  const bool saturates = modes.saturates || format.specials == Specials::none;
  const std::uint32_t nan = !saturates || (format.bits == 8 && modes.keeps_fp8_nan) ? ones : 0;
  // Past the largest code lies infinity, or else NaN.
  const std::uint32_t overflow = saturates ? largest : largest + 1;
  for (std::size_t index = 0; index < values.size(); ++index) {
    const std::int32_t magnitude = magnitude_bits(values[index]);
    const bool is_negative = float_bits(values[index]) < 0;
    const int own_field = magnitude >> kFloatMantissaBits;
    const std::uint32_t significand = (magnitude & 0x7FFFFF) | (own_field != 0 ? 1 << kFloatMantissaBits : 0);
    const int field = std::max(own_field, 1) - kFloatBias + format.bias;
    const int dropped = std::min(kFloatMantissaBits - format.mantissa_bits + std::max(1 - field, 0), 30);
    const std::uint32_t kept = significand >> dropped;
    const std::uint32_t half = 1U << (dropped - 1);
    std::uint32_t code = ((std::max(field, 1) - 1) << format.mantissa_bits) + kept +
                         (rounds_up(rounding, is_negative, kept, significand & (2 * half - 1), half) ? 1 : 0);
    if (code > largest || magnitude == kInfinityBits) {
      const bool stops = magnitude != kInfinityBits && !rounds_up(rounding, is_negative, 1, 3, 2);
      code = stops ? largest : overflow;
    }
    codes[index] = magnitude > kInfinityBits ? nan : code | (is_negative ? ones + 1 : 0);
  }
}

double round_to_whole(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::floor: return std::floor(value);
    case Rounding::ceil: return std::ceil(value);
    case Rounding::nearest_away: return std::round(value);
    case Rounding::trunc: return std::trunc(value);
    default: return std::nearbyint(value);
  }
}

}  // namespace microtile::sim::ascend
