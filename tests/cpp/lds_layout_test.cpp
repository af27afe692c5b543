// gfx950's layouts of shared tiles, checked by enumeration.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "targets/hip/codegen/emitter.hpp"

namespace microtile::hip {
namespace {

using namespace ir;

SharedLayout layout_of(int rows, int row_bytes) {
  return lds_layout(make_tile("tile", DType::uint8, Space::shared, {rows, row_bytes}));
}

int address(const SharedLayout& layout, int row, int byte) {
  return static_cast<int>(as_constant(layout.address(0, row, byte)).value());
}

/// ds_read_b128 serves each half of a wave in two groups of lanes.
int group_of(int lane) {
  const int place = lane % 32;
  return lane / 32 * 2 + (place < 4 || (place >= 12 && place < 16) || (place >= 20 && place < 28) ? 0 : 1);
}

/// The most lanes of a group that meet in one of the 64 banks, as a wave reads an operand 16 bytes at a time.
int worst_conflict(const SharedLayout& layout, const MmaSide& side) {
  const int bits = side.type.bits();
  const int step_bytes = side.data.shape()[1] * bits / 8;
  int worst = 0;
  for (int first_row = 0; first_row < layout.rows; first_row += side.data.shape()[0]) {
    for (int first_byte = 0; first_byte + step_bytes <= layout.row_bytes; first_byte += step_bytes) {
      for (int reg = 0; reg < side.data.num_registers(); reg += 128 / bits) {
        std::array<std::array<int, 64>, 4> lanes{};
        for (int lane = 0; lane < kWaveSize; ++lane) {
          const std::vector<int> at = side.data.coordinates(lane, reg);
          const int bank = address(layout, first_row + at[0], first_byte + at[1] * bits / 8) / 4 % 64;
          worst = std::max(worst, ++lanes[group_of(lane)][bank]);
        }
      }
    }
  }
  return worst;
}

TEST(LdsLayout, OperandsAreReadWithoutBankConflicts) {
  for (const MmaInstruction& row : gfx950_matrix_unit().instructions) {
    // Six-bit codes are read 8 bytes at a time.
    if (row.first.type != row.second.type || row.first.type.bits() == 6) continue;
    for (const int row_bytes : {64, 128, 192, 256, 512}) {
      if (row_bytes < row.k * row.first.type.bits() / 8) continue;
      SharedLayout layout = layout_of(64, row_bytes);
      EXPECT_EQ(worst_conflict(layout, row.first), 1) << row.first.type.name() << ", " << row_bytes;
      layout.swizzled = false;
      EXPECT_GT(worst_conflict(layout, row.first), 1) << row.first.type.name() << ", " << row_bytes;
    }
  }
}

TEST(LdsLayout, PositionUndoesAddress) {
  std::vector<SharedLayout> layouts;
  for (const int row_bytes : {8, 32, 48, 64, 96, 256}) layouts.push_back(layout_of(24, row_bytes));
  for (const ScaleLayout order : {ScaleLayout::amd_32x8, ScaleLayout::nvidia_128x4, ScaleLayout::ascend_zz}) {
    layouts.push_back(layout_of(256, 16));
    layouts.back().order = order;
  }
  for (const SharedLayout& layout : layouts) {
    for (int distance = 0; distance < layout.bytes(); ++distance) {
      const auto [row, byte] = layout.position(distance);
      ASSERT_LT(row->integer, layout.rows);
      ASSERT_LT(byte->integer, layout.row_bytes);
      ASSERT_EQ(as_constant(layout.address(0, row, byte)), distance) << layout.row_bytes;
    }
  }
}

}  // namespace
}  // namespace microtile::hip
