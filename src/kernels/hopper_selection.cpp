// A local search over sets of kernels. Times are kept as logarithms, so that a tenth lost counts alike at any
// M.
#include "kernels/hopper_selection.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <numeric>

namespace microtile::kernels {
namespace {

/// Each takes a second or so to compile, when a call first needs it.
constexpr std::size_t kMostKernels = 8;

/// Sizes of M in one doubling, as eighths of the power of two below them, plus some rows.
struct Size {
  int eighths;
  int extra_rows;
  /// The round size whose rate it should nearly keep.
  int neighbour;
  float weight;
};
/// Round sizes are the commonest. Those just past them are the hardest.
constexpr std::array<Size, 7> kSizes = {{{8, 1, 8, 1},
                                         {9, 1, 8, 1},
                                         {10, 1, 8, 1},
                                         {12, 0, 12, 2},
                                         {12, 1, 12, 1},
                                         {14, 1, 16, 1},
                                         {16, 0, 16, 4}}};
/// From the tallest streaming tile up to 8192 rows.
constexpr int kDoublings = 7;
constexpr std::size_t kNumSamples = kDoublings * kSizes.size();

using Times = std::array<float, kNumSamples>;
using Indices = std::vector<std::size_t>;

struct Sample {
  std::int64_t rows;
  float weight;
  /// A time beyond this is a cliff, and has the penalty added to its weight.
  float limit;
  float penalty;
};

/// Of `first` alone, or with `second` on the last rows or columns.
double pair_time(const RatedTiles& first, const RatedTiles& second, std::int64_t rows, std::int64_t columns) {
  double time = first.time(rows, columns);
  if (const std::int64_t cut = first.column_cut(rows, columns); cut > 0)
    time = std::min(time, first.time(rows, cut) + second.added_time(rows, columns - cut));
  for (const std::int64_t cut : first.row_cuts(rows, columns))
    time = std::min(time, first.time(cut, columns) + second.added_time(rows - cut, columns));
  return time;
}

/// With one launch of the best of all tiles.
double least_time(const std::vector<RatedTiles>& streaming, const std::vector<RatedTiles>& tall,
                  std::int64_t rows, std::int64_t columns) {
  double least = streaming.back().time(rows, columns);
  if (rows <= kStreamingRows) return least;
  for (const RatedTiles& one : tall) least = std::min(least, one.time(rows, columns));
  return least;
}

class Search {
 public:
  Search(std::int64_t columns, const std::vector<RatedTiles>& streaming, const std::vector<RatedTiles>& tall)
      : tiles_(streaming), num_streaming_(streaming.size()) {
    std::array<double, kNumSamples> least_times{};
    for (std::size_t at = 0; at < kNumSamples; ++at) {
      const Size& size = kSizes[at % kSizes.size()];
      const std::int64_t eighth = std::int64_t{kStreamingRows / 8} << (at / kSizes.size());
      const std::int64_t rows = eighth * size.eighths + size.extra_rows;
      const std::int64_t neighbour = eighth * size.neighbour;
      // Against the neighbour's least time, or slowing the neighbour would level a cliff.
      const double level = least_time(streaming, tall, neighbour, columns) * static_cast<double>(rows) /
                           static_cast<double>(neighbour);
      // A large batch of decoding, and prefill, may lose next to nothing.
      const bool is_guarded = rows == 256 || rows == 4096;
      const auto limit = static_cast<float>(std::log(level / (is_guarded ? 0.98 : 0.82)));
      samples_[at] = {rows, size.weight, limit, is_guarded ? 100.0F : 16.0F};
      least_times[at] = least_time(streaming, tall, rows, columns);
    }
    // Few are ever close to the best, and the search is much shorter without the others.
    std::copy_if(tall.begin(), tall.end(), std::back_inserter(tiles_), [&](const RatedTiles& one) {
      for (std::size_t at = 0; at < kNumSamples; ++at) {
        if (one.time(samples_[at].rows, columns) <= 1.12 * least_times[at]) return true;
      }
      return false;
    });
    pair_times_.reserve(tiles_.size() * tiles_.size());
    for (const RatedTiles& first : tiles_) {
      for (const RatedTiles& second : tiles_) {
        Times& times = pair_times_.emplace_back();
        for (std::size_t at = 0; at < kNumSamples; ++at)
          times[at] = std::log(static_cast<float>(pair_time(first, second, samples_[at].rows, columns)));
      }
    }
  }

  /// Tiles that are good only together are missed from some starts, so it starts from each.
  std::vector<RatedTiles> best() const {
    if (tiles_.size() <= kMostKernels) return tiles_;
    Indices best;
    float least = 0;
    for (std::size_t start = num_streaming_; start < tiles_.size(); ++start) {
      const Indices kept = descend_from(start);
      if (const float lost = loss(times_of(kept)); best.empty() || lost < least) best = kept, least = lost;
    }
    std::vector<RatedTiles> chosen;
    chosen.reserve(best.size());
    for (const std::size_t index : best) chosen.push_back(tiles_[index]);
    return chosen;
  }

 private:
  /// Adds the best tiles one at a time, then exchanges each in turn, twice.
  Indices descend_from(std::size_t start) const {
    Indices kept(num_streaming_);
    std::iota(kept.begin(), kept.end(), 0);
    kept.push_back(start);
    while (kept.size() < kMostKernels) kept.push_back(best_addition(kept));
    for (std::size_t turn = 0; turn < 2 * (kMostKernels - num_streaming_); ++turn) {
      kept.erase(kept.begin() + static_cast<std::ptrdiff_t>(num_streaming_));
      kept.push_back(best_addition(kept));
    }
    return kept;
  }

  std::size_t best_addition(const Indices& kept) const {
    const Times before = times_of(kept);
    std::size_t best = 0;
    float least = 0;
    for (std::size_t added = num_streaming_; added < tiles_.size(); ++added) {
      if (std::find(kept.begin(), kept.end(), added) != kept.end()) continue;
      Times times = before;
      improve(times, added, added);
      for (const std::size_t other : kept) {
        improve(times, added, other);
        improve(times, other, added);
      }
      if (const float lost = loss(times); best == 0 || lost < least) best = added, least = lost;
    }
    return best;
  }

  Times times_of(const Indices& kept) const {
    Times times = pair_times_.front();
    for (const std::size_t first : kept) {
      for (const std::size_t second : kept) improve(times, first, second);
    }
    return times;
  }

  void improve(Times& times, std::size_t first, std::size_t second) const {
    const Times& pair = pair_times_[first * tiles_.size() + second];
    for (std::size_t at = 0; at < kNumSamples; ++at) times[at] = std::min(times[at], pair[at]);
  }

  float loss(const Times& times) const {
    float total = 0;
    for (std::size_t at = 0; at < kNumSamples; ++at) {
      const float excess = times[at] - samples_[at].limit;
      total += samples_[at].weight * excess + samples_[at].penalty * std::max(excess, 0.0F);
    }
    return total;
  }

  /// The streaming ones come first.
  std::vector<RatedTiles> tiles_;
  std::size_t num_streaming_;
  std::array<Sample, kNumSamples> samples_{};
  /// By first and second tile.
  std::vector<Times> pair_times_;
};

}  // namespace

std::vector<RatedTiles> select_kernels(const HopperSetting& setting, const std::vector<RatedTiles>& streaming,
                                       const std::vector<RatedTiles>& tall) {
  return Search(setting.channels, streaming, tall).best();
}

}  // namespace microtile::kernels
