// A local search over sets of kernels. Times are kept as logarithms, so that a tenth lost counts alike at any
// M.
#include "kernels/hopper_selection.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/hopper_tiles.hpp"

namespace microtile::kernels {
namespace {

/// Each takes a second or so to compile, when a call first needs it.
constexpr std::size_t kMostKernels = 8;

/// How much the time for a size of M counts.
struct Care {
  float weight;
  /// Below this share of its neighbour's best rate, the penalty is added to the weight.
  double least_rate;
  float penalty;
};

constexpr Care kOneToken{10, 0.98, 1000};
constexpr Care kDecoding{10, 0.83, 100};
/// A large batch of decoding, and prefill.
constexpr Care kTypical{4, 0.98, 100};
constexpr Care kPowerOfTwo{4, 0.86, 16};
constexpr Care kHalfway{2, 0.86, 16};
constexpr Care kOdd{1, 0.82, 16};

struct Size {
  std::int64_t rows;
  /// The nearest round size, or itself.
  std::int64_t neighbour;
  Care care;
};

constexpr std::size_t kNumSamples = 54;

constexpr std::array<Size, kNumSamples> kSizes = [] {
  std::array<Size, kNumSamples> sizes = {
      {{1, 1, kOneToken}, {17, 16, kOdd}, {24, 24, kHalfway}, {25, 24, kOdd}, {32, 32, kDecoding}}};
  std::size_t at = 5;
  for (std::int64_t low = kStreamingRows; low < 8192; low *= 2) {
    const std::int64_t middle = low * 3 / 2;
    const std::int64_t high = low * 2;
    for (const std::int64_t rows : {low, low * 9 / 8, low * 5 / 4}) sizes.at(at++) = {rows + 1, low, kOdd};
    sizes.at(at++) = {middle, middle, kHalfway};
    sizes.at(at++) = {middle + 1, middle, kOdd};
    sizes.at(at++) = {low * 7 / 4 + 1, high, kOdd};
    sizes.at(at++) = {high, high, high == 256 || high == 4096 ? kTypical : kPowerOfTwo};
  }
  return sizes;
}();
static_assert(kSizes.back().rows > 0);

using Times = std::array<float, kNumSamples>;
using Indices = std::vector<std::size_t>;

/// The best streaming tile of each height, from the shortest, and all the others.
std::vector<RatedTiles> rated_candidates(const HopperSetting& setting) {
  std::vector<RatedTiles> found;
  for (const GemmTiles& tiles : hopper_candidates(setting)) {
    const RatedTiles rated(setting, tiles);
    const auto time = [&](const RatedTiles& of) { return of.time(tiles.m, setting.channels); };
    if (!streams(tiles) || found.empty() || found.back().tiles().m != tiles.m) {
      found.push_back(rated);
    } else if (time(rated) < time(found.back())) {
      found.back() = rated;
    }
  }
  return found;
}

/// Every other streaming height may give its place to a tall tile. A product that may not be split, such as a
/// grouped one, has no use for more of those.
bool is_always_kept(const HopperSetting& setting, const GemmTiles& tiles) {
  return streams(tiles) && (tiles.m == 16 || tiles.m == kStreamingRows || !setting.may_split);
}

/// Few rows go to a streaming tile, whole.
double single_time(const RatedTiles& rated, std::int64_t rows, std::int64_t columns) {
  return rows > kStreamingRows || (streams(rated.tiles()) && rows <= rated.tiles().m)
             ? rated.time(rows, columns)
             : kNever;
}

/// Of `first` alone, or with `second` on the last rows or columns.
double pair_time(const RatedTiles& first, const RatedTiles& second, std::int64_t rows, std::int64_t columns) {
  double time = single_time(first, rows, columns);
  if (rows <= kStreamingRows) return time;
  if (const std::int64_t cut = first.column_cut(rows, columns); cut > 0)
    time = std::min(time, first.time(rows, cut) + second.added_time(rows, columns - cut));
  for (const std::int64_t cut : first.row_cuts(rows, columns))
    time = std::min(time, first.time(cut, columns) + second.added_time(rows - cut, columns));
  return time;
}

class Search {
 public:
  explicit Search(const HopperSetting& setting) {
    const std::int64_t columns = setting.channels;
    const std::vector<RatedTiles> candidates = rated_candidates(setting);
    const auto least_time = [&](std::int64_t rows) {
      double least = kNever;
      for (const RatedTiles& one : candidates) least = std::min(least, single_time(one, rows, columns));
      return least;
    };
    std::array<double, kNumSamples> least_times{};
    for (std::size_t at = 0; at < kNumSamples; ++at) {
      const auto& [rows, neighbour, care] = kSizes[at];
      // Against the neighbour's least time, or slowing the neighbour would level a cliff.
      const double level = least_time(neighbour) * static_cast<double>(rows) / static_cast<double>(neighbour);
      limits_[at] = static_cast<float>(std::log(level / care.least_rate));
      least_times[at] = least_time(rows);
    }
    // Few are ever close to the best, and the search is much shorter without the others.
    for (const RatedTiles& one : candidates) {
      bool is_close = streams(one.tiles());
      for (std::size_t at = 0; at < kNumSamples && !is_close; ++at)
        is_close = single_time(one, kSizes[at].rows, columns) <= 1.12 * least_times[at];
      if (!is_close) continue;
      tiles_.push_back(one);
      if (is_always_kept(setting, one.tiles())) std::swap(tiles_[num_fixed_++], tiles_.back());
    }
    pair_times_.reserve(tiles_.size() * tiles_.size());
    for (const RatedTiles& first : tiles_) {
      for (const RatedTiles& second : tiles_) {
        Times& times = pair_times_.emplace_back();
        for (std::size_t at = 0; at < kNumSamples; ++at)
          times[at] = std::log(static_cast<float>(pair_time(first, second, kSizes[at].rows, columns)));
      }
    }
  }

  /// Tiles that are good only together are missed from some starts, so it starts from each.
  std::vector<RatedTiles> best() const {
    if (tiles_.size() <= kMostKernels) return tiles_;
    Indices best;
    float least = 0;
    for (std::size_t start = num_fixed_; start < tiles_.size(); ++start) {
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
    Indices kept(num_fixed_);
    std::iota(kept.begin(), kept.end(), 0);
    kept.push_back(start);
    while (kept.size() < kMostKernels) kept.push_back(best_addition(kept));
    for (std::size_t turn = 0; turn < 2 * (kMostKernels - num_fixed_); ++turn) {
      kept.erase(kept.begin() + static_cast<std::ptrdiff_t>(num_fixed_));
      kept.push_back(best_addition(kept));
    }
    return kept;
  }

  std::size_t best_addition(const Indices& kept) const {
    const Times before = times_of(kept);
    std::size_t best = 0;
    float least = 0;
    for (std::size_t added = num_fixed_; added < tiles_.size(); ++added) {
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
      const float excess = times[at] - limits_[at];
      total += kSizes[at].care.weight * excess + kSizes[at].care.penalty * std::max(excess, 0.0F);
    }
    return total;
  }

  /// Those that are always kept come first.
  std::vector<RatedTiles> tiles_;
  std::size_t num_fixed_ = 0;
  /// Where the penalties start.
  Times limits_{};
  /// By first and second tile.
  std::vector<Times> pair_times_;
};

}  // namespace

std::vector<RatedTiles> select_kernels(const HopperSetting& setting) {
  std::vector<RatedTiles> kept = Search(setting).best();
  std::stable_sort(kept.begin(), kept.end(), [](const RatedTiles& one, const RatedTiles& other) {
    return one.tiles().m < other.tiles().m;
  });
  return kept;
}

}  // namespace microtile::kernels
