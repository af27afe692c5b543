// The model of the block-scaled mma.sync, on registers that are filled by hand.
#include "sim/cuda/warp_mma.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

namespace microtile::sim::cuda {
namespace {

using testing::HasSubstr;

struct Warp {
  Warp(MatrixType a_type, MatrixType b_type, ScaleType scale, int k, unsigned scale_word) {
    for (int lane = 0; lane < 32; ++lane) {
      lanes[lane] = {{a_type, a[lane].data(), scale_word, 0, 0},
                     {b_type, b[lane].data(), scale_word, 0, 0},
                     scale,
                     k,
                     d[lane].data()};
    }
  }

  /// Returns the fault, if there is one.
  std::string multiply() const {
    std::array<const WarpMma*, 32> all{};
    for (int lane = 0; lane < 32; ++lane) all[lane] = &lanes[lane];
    try {
      multiply_in_warp({}, all);
    } catch (const Fault& fault) {
      return fault.summary;
    }
    return {};
  }

  std::array<std::array<unsigned, 4>, 32> a{};
  std::array<std::array<unsigned, 2>, 32> b{};
  std::array<std::array<float, 4>, 32> d{};
  std::array<WarpMma, 32> lanes{};
};

constexpr unsigned kUnitScales = 0x7F7F7F7F;

TEST(WarpMma, ReadsOnlyTheSelectedLanesAndBytes) {
  Warp warp(MatrixType::e2m1, MatrixType::e2m1, ScaleType::ue8m0, 64, 0xFFFFFFFF);
  for (int lane = 0; lane < 32; ++lane) {
    WarpMma& own = warp.lanes[lane];
    own.a.lanes = 1;
    own.a.byte = 2;
    own.b.lanes = 3;
    if (lane % 4 >= 2) own.a.scales = 0x7F7FFFFF;
    if (lane % 4 == 3) own.b.scales = 0xFFFF7F7F;
  }
  // Row 11 and column 5 meet at k = 43, in the second block.
  warp.a[13][3] = 0x5 << 12;
  warp.b[21][1] = 0x3 << 12;
  warp.lanes[15].a.scales = 0x817FFFFF;
  warp.lanes[23].b.scales = 0xFFFF827F;
  ASSERT_EQ(warp.multiply(), "");
  for (int lane = 0; lane < 32; ++lane) {
    for (int reg = 0; reg < 4; ++reg)
      EXPECT_EQ(warp.d[lane][reg], lane == 14 && reg == 3 ? 3 * 4 * 1.5 * 8 : 0);
  }
}

TEST(WarpMma, CutsTermsAndRoundsTowardZero) {
  // Beside 2^25, whose last place is 4, a product of 1.5 counts as 1.
  Warp warp(MatrixType::e4m3, MatrixType::e4m3, ScaleType::ue8m0, 32, kUnitScales);
  warp.a[0][0] = 0x003C3C3C;
  warp.b[0][0] = 0x00383838;
  warp.d[0][0] = 0x1p25F;
  ASSERT_EQ(warp.multiply(), "");
  EXPECT_EQ(warp.d[0][0], 0x1p25F);
  warp.a[0][0] = 0x3C3C3C3C;
  warp.b[0][0] = 0x38383838;
  ASSERT_EQ(warp.multiply(), "");
  EXPECT_EQ(warp.d[0][0], 0x1p25F + 4);
}

TEST(WarpMma, ANanScalePoisonsZeros) {
  Warp warp(MatrixType::e2m1, MatrixType::e2m1, ScaleType::ue4m3, 64, 0x38383838);
  warp.lanes[0].a.scales = 0x7F383838;
  ASSERT_EQ(warp.multiply(), "");
  EXPECT_TRUE(std::isnan(warp.d[3][1]));
  EXPECT_EQ(warp.d[3][2], 0);
}

TEST(WarpMma, RejectsWhatTheHardwareDoesNotDefine) {
  const auto fault = [](MatrixType type, ScaleType scale, int k, auto edit) {
    Warp warp(type, type, scale, k, kUnitScales);
    edit(warp);
    return warp.multiply();
  };
  constexpr MatrixType kNibbles = MatrixType::e2m1;
  EXPECT_THAT(fault(kNibbles, ScaleType::ue8m0, 64, [](Warp& warp) { warp.lanes[0].a.byte = 1; }),
              HasSubstr("selectors {1, 0} for the scales of a"));
  EXPECT_THAT(fault(kNibbles, ScaleType::ue4m3, 64, [](Warp& warp) { warp.lanes[0].b.byte = 2; }),
              HasSubstr("selectors {2, 0} for the scales of b"));
  EXPECT_THAT(fault(kNibbles, ScaleType::ue8m0, 32, [](Warp& warp) { warp.lanes[0].a.lanes = 2; }),
              HasSubstr("selectors {0, 2} for the scales of a"));
  EXPECT_THAT(fault(kNibbles, ScaleType::ue8m0, 32, [](Warp& warp) { warp.a[7][2] = 0x0200; }),
              HasSubstr("the byte 0x02 holds e2m1 and has padding bits set"));
  EXPECT_THAT(fault(MatrixType::e3m2, ScaleType::ue8m0, 32, [](Warp& warp) { warp.b[9][1] = 0x41; }),
              HasSubstr("padding bits"));
  EXPECT_THAT(fault(kNibbles, ScaleType::ue4m3, 64, [](Warp& warp) { warp.lanes[4].b.scales = 0xB8; }),
              HasSubstr("the scale 0xb8 is negative"));
  EXPECT_THAT(fault(MatrixType::e4m3, ScaleType::ue8m0, 64, [](Warp&) {}), HasSubstr("no block-scaled form"));
}

}  // namespace
}  // namespace microtile::sim::cuda
