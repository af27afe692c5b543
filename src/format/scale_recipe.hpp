// How a block's scale follows from its largest magnitude. Quantized bytes depend on the order of these
// float32 operations, which is torchao's. Like the encoders, the recipes have no branches.
#pragma once

#include <algorithm>
#include <cstdint>

#include "format/encoding.hpp"

namespace microtile {

struct BlockScale {
  std::int32_t code;
  /// Takes the block's values into the element's range. NaN if the scale is: such a block gets zero codes.
  float multiplier;
};

/// For a scale that is only an exponent.
class ExponentRecipe {
 public:
  ExponentRecipe(const DTypeInfo& element, ScaleRule rule) : max_exponent_(element.max_exponent) {
    constexpr std::int32_t kAnyMantissa = (1 << kFloatMantissaBits) - 1;
    switch (rule) {
      case ScaleRule::floor: break;
      case ScaleRule::ceil: carry_ = kAnyMantissa; break;
      case ScaleRule::even:
        carry_ = 1 << (kFloatMantissaBits - 1 - element.mantissa_bits);
        least_poisoned_ -= carry_;
        break;
      case ScaleRule::rceil:
        ratio_ = 1 / element.largest;
        carry_ = kAnyMantissa;
        max_exponent_ = 0;
        largest_at_zero_ = kLeastScaleBits;
        break;
    }
  }

  BlockScale operator()(float largest) const {
    const std::int32_t bits = std::min(magnitude_bits(largest * ratio_), std::int32_t{kInfinityBits});
    const std::int32_t exponent = ((bits + carry_) >> kFloatMantissaBits) - max_exponent_;
    const std::int32_t code =
        std::min(std::max(exponent, 0), 2 * kFloatBias) & mask_if_less(largest_at_zero_, bits);
    const std::int32_t reciprocal =
        std::max((2 * kFloatBias - code) << kFloatMantissaBits, std::int32_t{kLeastScaleBits});
    const std::int32_t poison = ~mask_if_less(magnitude_bits(largest), least_poisoned_);
    return {(code | poison) & 0xFF, float_from_bits(reciprocal | poison)};
  }

 private:
  /// 2^-127, a subnormal.
  static constexpr std::int32_t kLeastScaleBits = 1 << (kFloatMantissaBits - 1);

  int max_exponent_;
  float ratio_ = 1;
  /// Added to the bits of the magnitude, so that it carries into the exponent where the rule rounds up.
  std::int32_t carry_ = 0;
  std::int32_t largest_at_zero_ = 0;
  std::int32_t least_poisoned_ = kInfinityBits;
};

/// For a scale with a mantissa, under a tensor factor. A factor of one gives the one-level recipe.
class TwoLevelRecipe {
 public:
  TwoLevelRecipe(const Format& format, float factor)
      : scale_(info(format.scale)),
        encoder_(scale_),
        largest_element_(info(format.element).largest),
        factor_(factor) {}

  BlockScale operator()(float largest) const {
    // An all-zero block takes the least scale even where the factor is zero too.
    const std::int32_t wanted =
        float_bits(largest / largest_element_ / factor_) & mask_if_less(0, magnitude_bits(largest));
    const std::int32_t poison = mask_if_less(kInfinityBits, magnitude_bits(float_from_bits(wanted)));
    const std::int32_t rebias = (kFloatBias - scale_.bias) << kFloatMantissaBits;
    const std::int32_t normal = std::max(wanted, rebias + (1 << kFloatMantissaBits));
    const auto code = static_cast<std::int32_t>(encoder_(float_from_bits((normal | poison) & 0x7FFFFFFF)));
    const float scale = float_from_bits((code << (kFloatMantissaBits - scale_.mantissa_bits)) + rebias);
    // Zero times an infinite multiplier would be NaN.
    const std::int32_t multiplier = float_bits(1 / factor_ / scale);
    const std::int32_t overflow = magnitude_bits(float_from_bits(multiplier)) == kInfinityBits ? 1 : 0;
    return {code, float_from_bits((multiplier - overflow) | poison)};
  }

 private:
  DTypeInfo scale_;
  FloatEncoder encoder_;
  float largest_element_;
  float factor_;
};

}  // namespace microtile
