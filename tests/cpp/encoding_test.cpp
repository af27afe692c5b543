#include "format/encoding.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

#include "format/scale_recipe.hpp"

namespace microtile {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

float below(float value) { return std::nextafter(value, 0.0F); }
float above(float value) { return std::nextafter(value, kInfinity); }

/// A floating type as its definition gives it.
struct Ladder {
  DType dtype;
  float least;
  int steps_per_binade;
  float largest;
  std::uint32_t sign;

  /// Every finite magnitude, in the order of the codes.
  std::vector<float> magnitudes() const {
    std::vector<float> values{0};
    for (float step = least; values.back() < largest;) {
      if (values.back() == 2 * (static_cast<double>(step) * steps_per_binade)) step *= 2;
      values.push_back(values.back() + step);
    }
    return values;
  }
};

constexpr std::array kLadders{Ladder{DType::e2m1, 0.5F, 2, 6, 0x8},
                              Ladder{DType::e2m3, 0.125F, 8, 7.5F, 0x20},
                              Ladder{DType::e3m2, 0.0625F, 4, 28, 0x20},
                              Ladder{DType::e4m3, 0x1p-9F, 8, 448, 0x80},
                              Ladder{DType::e5m2, 0x1p-16F, 4, 57344, 0x80},
                              Ladder{DType::float16, 0x1p-24F, 1024, 65504, 0x8000},
                              Ladder{DType::bfloat16, 0x1p-133F, 128, 0x1.FEp127F, 0x8000}};

TEST(Encoding, EveryFiniteCodeDecodesAndEveryMidpointRoundsToEven) {
  for (const Ladder& ladder : kLadders) {
    SCOPED_TRACE(name(ladder.dtype));
    const std::vector<float> values = ladder.magnitudes();
    for (std::uint32_t code = 0; code < values.size(); ++code) {
      ASSERT_EQ(decode(ladder.dtype, code), values[code]);
      ASSERT_EQ(float_bits(decode(ladder.dtype, code | ladder.sign)), float_bits(-values[code]));
      ASSERT_EQ(encode(ladder.dtype, values[code]), code);
      ASSERT_EQ(encode(ladder.dtype, -values[code]), code | ladder.sign);
      if (code == 0) continue;
      const float middle = values[code - 1] / 2 + values[code] / 2;
      ASSERT_EQ(encode(ladder.dtype, below(middle)), code - 1);
      ASSERT_EQ(encode(ladder.dtype, middle), code & ~1U);
      ASSERT_EQ(encode(ladder.dtype, above(middle)), code);
    }
  }
}

TEST(Encoding, NarrowTypesSaturateAndWideOnesOverflow) {
  EXPECT_EQ(encode(DType::e2m1, 7), 0x7);
  EXPECT_EQ(encode(DType::e4m3, 1000), 0x7E);
  EXPECT_EQ(encode(DType::e5m2, -kInfinity), 0xFB);
  EXPECT_EQ(encode(DType::float16, below(65520)), 0x7BFF);
  EXPECT_EQ(encode(DType::float16, 65520), 0x7C00);
  EXPECT_EQ(encode(DType::float16, -1e30F), 0xFC00);
  EXPECT_EQ(encode(DType::bfloat16, std::numeric_limits<float>::max()), 0x7F80);
}

TEST(Encoding, SpecialCodes) {
  for (const DType dtype : {DType::e4m3, DType::e5m2, DType::float16, DType::bfloat16, DType::e8m0}) {
    EXPECT_TRUE(std::isnan(decode(dtype, encode(dtype, kNan)))) << name(dtype);
  }
  EXPECT_TRUE(std::isnan(decode(DType::e4m3, 0xFF)));
  EXPECT_EQ(decode(DType::e5m2, 0xFC), -kInfinity);
  EXPECT_EQ(decode(DType::e8m0, 0), 0x1p-127F);
  EXPECT_EQ(decode(DType::e8m0, 254), 0x1p127F);
}

TEST(Encoding, FixedPointUsesItsMostNegativeCode) {
  for (int steps = -128; steps < 128; ++steps) {
    const auto value = static_cast<float>(steps);
    EXPECT_EQ(decode(DType::fixed8, steps & 0xFF), value / 64);
    EXPECT_EQ(encode(DType::fixed8, value / 64), steps & 0xFF);
    EXPECT_EQ(encode(DType::fixed8, (value - 0.5F) / 64), steps & 0xFE);
  }
  EXPECT_EQ(encode(DType::fixed8, 1.999F), 0x7F);
  EXPECT_EQ(encode(DType::fixed8, -9), 0x80);
}

int scale_code(DType element, ScaleRule rule, float largest) {
  return ExponentRecipe(info(element), rule)(largest).code;
}

TEST(ScaleRecipe, EachRuleStepsUpAtItsThreshold) {
  struct Case {
    DType element;
    int code_at_one;
    float even;
    float rceil;
  };
  for (const Case& c :
       {Case{DType::e2m1, 125, 1.75F, 1.5F}, Case{DType::e3m2, 123, 1.875F, 1.75F},
        Case{DType::e2m3, 125, 1.9375F, 1.875F}, Case{DType::e4m3, 119, 1.9375F, 1.75F},
        Case{DType::e5m2, 112, 1.875F, 1.75F}, Case{DType::fixed8, 127, 2 - 0x1p-7F, 127.0F / 64}}) {
    SCOPED_TRACE(name(c.element));
    EXPECT_EQ(scale_code(c.element, ScaleRule::floor, below(1)), c.code_at_one - 1);
    EXPECT_EQ(scale_code(c.element, ScaleRule::floor, below(2)), c.code_at_one);
    EXPECT_EQ(scale_code(c.element, ScaleRule::ceil, 1), c.code_at_one);
    EXPECT_EQ(scale_code(c.element, ScaleRule::ceil, above(1)), c.code_at_one + 1);
    EXPECT_EQ(scale_code(c.element, ScaleRule::even, below(c.even)), c.code_at_one);
    EXPECT_EQ(scale_code(c.element, ScaleRule::even, c.even), c.code_at_one + 1);
    EXPECT_EQ(scale_code(c.element, ScaleRule::rceil, below(c.rceil)), c.code_at_one);
    EXPECT_EQ(scale_code(c.element, ScaleRule::rceil, above(above(c.rceil))), c.code_at_one + 1);
  }
}

TEST(ScaleRecipe, EndsOfTheRange) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  for (const ScaleRule rule : {ScaleRule::floor, ScaleRule::ceil, ScaleRule::even, ScaleRule::rceil}) {
    const ExponentRecipe recipe(info(DType::e2m1), rule);
    EXPECT_EQ(recipe(0).code, 0);
    EXPECT_EQ(recipe(0x1p-140F).multiplier, 0x1p127F);
    EXPECT_EQ(recipe(kInfinity).code, 255);
    EXPECT_TRUE(std::isnan(recipe(kNan).multiplier));
  }
  EXPECT_EQ(scale_code(DType::e2m1, ScaleRule::even, kLargest), 255);
  EXPECT_EQ(scale_code(DType::fixed8, ScaleRule::ceil, kLargest), 254);
  EXPECT_EQ(ExponentRecipe(info(DType::fixed8), ScaleRule::floor)(kLargest).multiplier, 0x1p-127F);
  EXPECT_EQ(scale_code(DType::e2m1, ScaleRule::rceil, 6 * 0x1p-127F), 0);
  EXPECT_EQ(scale_code(DType::e2m1, ScaleRule::rceil, 7 * 0x1p-127F), 1);
}

TEST(ScaleRecipe, TwoLevels) {
  const Format& nvfp4 = parse_format("nvfp4");
  EXPECT_EQ(TwoLevelRecipe(nvfp4, 0.5F)(9).code, 0x44);
  EXPECT_EQ(TwoLevelRecipe(nvfp4, 0.5F)(9).multiplier, 2.0F / 3);
  EXPECT_EQ(TwoLevelRecipe(nvfp4, 1.0F / 448)(12).code, 0x7E);
  EXPECT_EQ(TwoLevelRecipe(nvfp4, 1)(kInfinity).code, 0x7E);
  EXPECT_EQ(TwoLevelRecipe(nvfp4, 1)(kNan).code, 0x7F);
  for (const float factor : {1.0F, 0x1p-140F, 0.0F}) {
    const BlockScale zeros = TwoLevelRecipe(nvfp4, factor)(0);
    EXPECT_EQ(zeros.code, 0x08);
    EXPECT_EQ(0 * zeros.multiplier, 0);
  }
}

}  // namespace
}  // namespace microtile
