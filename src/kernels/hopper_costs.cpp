#include "kernels/hopper_costs.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/gemm_parts.hpp"

namespace microtile::kernels {
namespace {

using Axis = GemmTiles::Axis;

constexpr double kLaunch = 1900;
/// A block that takes a core over from another starts with an empty pipeline.
constexpr double kRestart = 1500;
constexpr double kStep = 50;
constexpr double kMemoryBytesPerNanosecond = 3040;

/// A cluster lies within one group of cores, and the groups differ in size, from card to card as well.
int clusters_that_fit(int cores, int splits) {
  constexpr int kMeasuredCores = 132;
  constexpr std::array kMeasuredClusters = {132, 66, 39, 30, 22, 17, 15, 15};
  return std::max(kMeasuredClusters.at(splits - 1) * cores / kMeasuredCores, 1);
}

/// For one instruction of 16 k, with the decoding of its operand.
double instruction_time(const HopperSetting& setting, const GemmTiles& tiles) {
  const int length = setting.b_leads(tiles) ? tiles.m : tiles.n;
  const double in_order = 21.6 + 0.211 * length;
  // Narrow tiles repeat the conversion of `a` more often.
  if (tiles.n == kWarpgroupRows && setting.terms(setting.a) > 0) return in_order * 1.5;
  if (tiles.n == kWarpgroupRows && !setting.b.is_scaled()) return in_order;
  // More warpgroups fill each other's gaps, and share the work of reordering.
  if (tiles.n == kWarpgroupRows) return (15.2 + 0.35 * tiles.m) * (tiles.threads > 0 ? 0.88 : 1);
  if (!setting.reorders_k(tiles)) return in_order * (tiles.threads > 0 ? 0.976 : 1);
  if (tiles.threads == 0) return std::max(15.6 + 0.257 * length, 18.8);
  if (tiles.n == 192) return 15.6 + 0.209 * length;
  return std::max(14.8 + 0.209 * length, tiles.k < 512 ? 18.2 : 0);
}

bool copies_scales(const HopperSetting& setting) {
  return setting.b.is_scaled() && !setting.has_aligned_scales();
}

double loop_time(const HopperSetting& setting, const GemmTiles& tiles) {
  const int instructions = (setting.b_leads(tiles) ? tiles.n : tiles.m) / kWarpgroupRows * tiles.k / 16;
  const std::int64_t steps = ceildiv(ceildiv(setting.depth, tiles.k), tiles.splits_along(Axis::k));
  double time = instruction_time(setting, tiles);
  // The threads that copy scales compete with those that decode, and set the pace for the shortest tiles.
  if (streams(tiles) && copies_scales(setting)) time = std::max(1.11 * time, 23.0);
  return static_cast<double>(steps) * (kStep + instructions * time);
}

double overhead_time(const HopperSetting& setting, const GemmTiles& tiles) {
  const double sums = tiles.m * tiles.n / 128.0;
  const int others = tiles.splits_along(Axis::k) - 1;
  const double summing = (copies_scales(setting) ? 1200 : 450) + 3.5 * sums * others;
  const double pairing = copies_scales(setting) ? 1200 : 300;
  return 500 + 6 * sums + (others > 0 ? summing : tiles.splits > 1 ? pairing : 0);
}

double weight_bytes_in_a_row(const HopperSetting& setting) {
  const double scales = setting.b.is_scaled() ? 1.0 / setting.b.format().block : 0;
  return static_cast<double>(setting.depth) * (setting.b.bits() / 8.0 + scales);
}

/// A little more than the longer of two times that overlap, and more if they are close.
double overlapped(double one, double other) {
  return std::sqrt(std::sqrt(one * one * one * one + other * other * other * other));
}

}  // namespace

RatedTiles::RatedTiles(const HopperSetting& setting, const GemmTiles& tiles)
    : tiles_(tiles),
      matrices_(setting.matrices),
      // Several of the tallest streaming tiles let a small product reach every core.
      most_rows_(!streams(tiles) || (tiles.m == kStreamingRows && setting.b.is_scaled())
                     ? std::numeric_limits<std::int64_t>::max()
                     : tiles.m),
      may_be_cut_(setting.may_split && can_cut(setting.matrices, setting.out)),
      blocks_in_a_wave_(clusters_that_fit(setting.cores, tiles.splits)),
      loop_(loop_time(setting, tiles)),
      overhead_(overhead_time(setting, tiles)),
      filling_(0.125 * static_cast<double>(setting.depth) / tiles.splits_along(Axis::k)),
      reading_(static_cast<double>(setting.matrices) * weight_bytes_in_a_row(setting) /
               kMemoryBytesPerNanosecond) {}

double RatedTiles::time(std::int64_t rows, std::int64_t columns) const {
  if (rows > most_rows_) return kNever;
  const std::int64_t down = ceildiv(rows, tiles_.block_rows());
  const std::int64_t blocks = matrices_ * down * ceildiv(columns, tiles_.block_columns());
  const auto waves = static_cast<double>(ceildiv(blocks, blocks_in_a_wave_));
  // Idle cores leave their power to the others, which the tallest tiles are short of.
  const double idle = waves - static_cast<double>(blocks) / blocks_in_a_wave_;
  const double relief = streams(tiles_) ? 0 : 0.0007 * tiles_.m * idle;
  // A cluster's loads serve two, and blocks that start at different times share less in L2.
  const bool multicasts = tiles_.split_axis != Axis::k;
  const double sharing = multicasts ? 0.98 : tiles_.persistent ? 1 : 1 + 0.006 * std::min(waves - 1, 12.0);
  double looping = loop_ * (waves - relief) * sharing;
  // TMA is slow to fill the rows past an edge. It need not if the tile backs up, or is the only one and has
  // its box trimmed.
  if (down == 1 ? multicasts : !tiles_.backs_up)
    looping += 0.7 * loop_ * static_cast<double>(down * tiles_.block_rows() - rows) / tiles_.block_rows();
  // The box of a short tile is never trimmed.
  constexpr int kLeastTrimmedRows = 32;
  if (tiles_.m < kLeastTrimmedRows)
    looping = std::max(looping, waves * filling_ * static_cast<double>(tiles_.m - rows));
  return kLaunch + waves * overhead_ + (tiles_.persistent ? 0 : (waves - 1) * kRestart) +
         overlapped(looping, reading_ * static_cast<double>(columns));
}

double RatedTiles::added_time(std::int64_t rows, std::int64_t columns) const {
  constexpr double kLeastGain = 700;
  return time(rows, columns) + kLeastGain;
}

std::int64_t RatedTiles::before_last_wave(std::int64_t blocks) const {
  return (blocks - 1) / blocks_in_a_wave_ * blocks_in_a_wave_;
}

SmallVector<std::int64_t, 3> RatedTiles::row_cuts(std::int64_t rows, std::int64_t columns) const {
  SmallVector<std::int64_t, 3> cuts;
  if (!may_be_cut_ || rows > most_rows_) return cuts;
  const std::int64_t down = ceildiv(rows, tiles_.block_rows());
  const std::int64_t across = ceildiv(columns, tiles_.block_columns());
  for (const std::int64_t kept :
       {down - 1, down - 2, std::min(before_last_wave(down * across) / across, down - 3)}) {
    if (kept > 0) cuts.push_back(kept * tiles_.block_rows());
  }
  return cuts;
}

std::int64_t RatedTiles::column_cut(std::int64_t rows, std::int64_t columns) const {
  if (!may_be_cut_ || rows > most_rows_) return 0;
  const std::int64_t down = ceildiv(rows, tiles_.block_rows());
  const std::int64_t kept = before_last_wave(down * ceildiv(columns, tiles_.block_columns())) / down;
  return kept * tiles_.block_columns() / kColumnCutUnit * kColumnCutUnit;
}

}  // namespace microtile::kernels
