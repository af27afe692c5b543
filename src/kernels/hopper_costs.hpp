// How long a launch takes, in nanoseconds, by a model that is fitted to an H100.
#pragma once

#include <limits>

#include "kernels/hopper_setting.hpp"
#include "microtile/small_vector.hpp"

namespace microtile::kernels {

inline constexpr double kNever = std::numeric_limits<double>::infinity();

class RatedTiles {
 public:
  RatedTiles(const HopperSetting& setting, const GemmTiles& tiles);

  const GemmTiles& tiles() const { return tiles_; }
  /// For so much of each matrix of the result. Infinite if the tile cannot serve that many rows.
  double time(std::int64_t rows, std::int64_t columns) const;
  /// The same after another launch. It includes what the launch must gain to be worth the host's time.
  double added_time(std::int64_t rows, std::int64_t columns) const;

  /// Where these tiles might stop, to leave their last rows, or their last wave, to another launch.
  SmallVector<std::int64_t, 3> row_cuts(std::int64_t rows, std::int64_t columns) const;
  /// Zero if there is none.
  std::int64_t column_cut(std::int64_t rows, std::int64_t columns) const;

 private:
  std::int64_t before_last_wave(std::int64_t blocks) const;

  GemmTiles tiles_;
  std::int64_t matrices_;
  std::int64_t most_rows_;
  bool may_be_cut_;
  /// With all their splits.
  int blocks_in_a_wave_;
  /// A wave's time in its loop and outside it.
  double loop_;
  double overhead_;
  /// That of filling a missing row of `a` with zeros, and of reading the weights of one column.
  double filling_;
  double reading_;
};

}  // namespace microtile::kernels
