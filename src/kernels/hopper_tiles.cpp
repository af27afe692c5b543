// Enumerates tiles, sizes their pipelines to shared memory, and keeps the few that serve every M best. Times
// are in nanoseconds, fitted to an H100.
#include "kernels/hopper_tiles.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace microtile::kernels {
namespace {

using Axis = GemmTiles::Axis;

/// Each takes a second or so to compile, when a call first needs it.
constexpr std::size_t kMostKernels = 8;
/// A tile of up to this many rows is bound by the weights that stream through it.
constexpr int kStreamingRows = 64;
constexpr int kShortestRows = 8;
constexpr int kTallestRows = 256;
constexpr int kWarpgroupRows = 64;
constexpr int kWarpgroupThreads = 128;
/// What is left for tiles after barriers and the epilogue's vectors.
constexpr int kSharedBytes = 224 * 1024;
/// With less, the next kernel's blocks would double up on some cores while others idle.
constexpr int kLeastRingBytes = 116 * 1024;
/// More only delays each core's first tile.
constexpr int kWeightBytesInFlight = 64 * 1024;
/// TMA moves rows of at least this much.
constexpr int kPieceBytes = 16;
constexpr int kStoreRowBytes = 128;
constexpr double kMemoryBytesPerNanosecond = 2950;

/// All that the choice depends on, but M.
struct Setting {
  Type a;
  Type b;
  Type out;
  Precision precision;
  std::int64_t matrices;
  std::int64_t channels;
  std::int64_t depth;
  int cores;
  bool may_split_k;
  bool has_factors;

  bool operator==(const Setting&) const = default;
};

bool streams(const GemmTiles& tiles) { return tiles.m <= kStreamingRows; }

/// Tiles, and how long they take for any M.
struct Candidate {
  GemmTiles tiles;
  /// The sizes of M that it may serve.
  std::int64_t least_rows;
  std::int64_t most_rows;
  std::int64_t blocks_in_a_row;
  int blocks_in_a_wave;
  /// A wave's time in its loop and outside it, and that of reading the weights once.
  double loop;
  double overhead;
  double reading;

  double time(std::int64_t rows) const {
    if (rows < least_rows || rows > most_rows) return std::numeric_limits<double>::infinity();
    const std::int64_t down = ceildiv(rows, tiles.block_rows());
    const auto waves = static_cast<double>(ceildiv(down * blocks_in_a_row, blocks_in_a_wave));
    const bool multicasts = tiles.split_axis != Axis::k;
    // Blocks that start at different times share less in L2, and a cluster's loads serve two.
    double looping = loop * waves * (multicasts ? 0.985 : tiles.persistent ? 1 : 0.99 + 0.01 * waves);
    // TMA is slow to fill the rows past an edge. It need not if the tile backs up, or is the only one and has
    // its box trimmed.
    if (down == 1 ? multicasts : !tiles.backs_up)
      looping += 0.7 * loop * static_cast<double>(down * tiles.block_rows() - rows) / tiles.block_rows();
    constexpr double kLaunch = 1500;
    return kLaunch + waves * overhead + std::max(looping, reading) + 0.1 * std::min(looping, reading);
  }
};

class Enumerator : Setting {
 public:
  explicit Enumerator(const Setting& setting) : Setting(setting) {}

  std::vector<Candidate> candidates() const {
    std::vector<Candidate> found;
    for (GemmTiles tiles : shapes()) {
      const bool splits_k = may_split_k && tiles.split_axis == Axis::k;
      const int most_splits = !splits_k ? tiles.splits : streams(tiles) ? 8 : b.is_scaled() ? 4 : 2;
      for (; tiles.splits <= most_splits; tiles.splits *= 2) {
        if (const auto sized = with_pipeline(tiles)) found.push_back(rated(*sized));
      }
    }
    return found;
  }

  /// Takes the longest step along K that leaves enough stages.
  std::optional<GemmTiles> with_pipeline(GemmTiles tiles) const {
    const int sums_bytes = tiles.m * tiles.n * 4;
    const int k_splits = tiles.splits_along(Axis::k);
    int room = kSharedBytes - ((out.is_scaled() ? 1 : 0) + (shares_out_k(tiles) ? 2 : 0)) * sums_bytes;
    // The other splits' sums arrive where the ring was.
    if ((k_splits - 1) * sums_bytes > room) return std::nullopt;
    // Straight from registers, the rows of such a result would be written in halves of a sector.
    if (!streams(tiles) && terms(a) + terms(b) == 0 && !out.is_scaled() && k_splits == 1) {
      tiles.store_n = kStoreRowBytes * 8 / out.bits();
      room -= 2 * tiles.m * kStoreRowBytes;
    }
    tiles.k = longest_step(tiles);
    const int least_stages = tiles.threads > 0 && tiles.m == 8 ? 2 : 3;
    while (tiles.k > 32 && least_stages * stage_bytes(tiles) > room) tiles.k /= 2;
    const int fitting = room / stage_bytes(tiles);
    if (fitting < 2 || (tiles.splits > 1 && tiles.k < 64)) return std::nullopt;
    if (streams(tiles)) {
      const std::int64_t wanted = std::max(ceildiv(kLeastRingBytes, stage_bytes(tiles)),
                                           ceildiv(kWeightBytesInFlight, tiles.n * row_bytes(b, tiles.k)));
      tiles.stages = std::min({std::max(static_cast<int>(wanted), 3), fitting, 8});
    }
    tiles.persistent = k_splits == 1;
    // With tensor factors too, the tallest tile's epilogue would spill.
    tiles.backs_up = b.is_scaled() && !out.is_scaled() && tiles.m >= kStreamingRows &&
                     (tiles.m < kTallestRows || !has_factors);
    return tiles;
  }

 private:
  /// How many bfloat16 terms the compiler makes of an operand; none if the tensor cores take it as it is.
  int terms(Type type) const {
    if (type == DType::bfloat16 || (a == b && !type.is_scaled() && type != DType::float32)) return 0;
    if (type == DType::float32) return precision == Precision::fast ? 1 : 3;
    return type == DType::float16 ? 2 : 1;
  }

  /// Whether `b` is the operand that is spread over the warpgroups, and converted in registers if it has to
  /// be.
  bool b_leads(const GemmTiles& tiles) const {
    if (tiles.m < kWarpgroupRows) return true;
    return terms(b) > 0 && (terms(a) == 0 || tiles.m <= tiles.n);
  }

  // The compiler's two ways to decode faster for few rows.
  bool reorders_k(const GemmTiles& tiles) const {
    return b.is_scaled() && terms(a) == 0 && streams(tiles) && 2 * tiles.m <= tiles.n;
  }
  bool shares_out_k(const GemmTiles& tiles) const {
    return b.is_scaled() && tiles.n == kWarpgroupRows && tiles.m < kStreamingRows;
  }

  bool has_aligned_scales() const { return b.is_scaled() && depth % (b.format().block * kPieceBytes) == 0; }

  std::vector<GemmTiles> shapes() const {
    // A sum that is promoted to float32 takes a second set of registers, and a quantized result a tile of its
    // own.
    const bool has_room =
        precision != Precision::highest && !out.is_scaled() && terms(a) == 0 && terms(b) <= 1;
    std::vector<GemmTiles> shapes;
    for (int rows = kShortestRows; rows <= kStreamingRows; rows *= 2) {
      shapes.insert(shapes.end(), {{rows, 128}, {rows, 64}});
      // Four warpgroups leave too few other warps to copy scales, and no registers to promote many sums.
      if (has_room && has_aligned_scales() && (rows <= 16 || !b.format().two_level))
        shapes.push_back({.m = rows, .n = 256, .threads = 4 * kWarpgroupThreads});
    }
    shapes.push_back({128, 128});
    // Neighbours fetch the larger operand once for both.
    if (has_room && terms(b) == 0) shapes.push_back({.m = 128, .n = 256, .splits = 2, .split_axis = Axis::m});
    if (has_room && terms(b) > 0) {
      shapes.push_back({.m = kTallestRows, .n = 128, .splits = 2, .split_axis = Axis::n});
      for (const int rows : {96, 160, 192, 224, kTallestRows}) shapes.push_back({rows, 128});
    }
    return shapes;
  }

  static int row_bytes(Type type, int k) {
    return k * type.bits() / 8 + (type.is_scaled() ? std::max(k / type.format().block, kPieceBytes) : 0);
  }

  int stage_bytes(const GemmTiles& tiles) const {
    const int converted = b_leads(tiles) ? terms(a) * tiles.m : terms(b) * tiles.n;
    return tiles.m * row_bytes(a, tiles.k) + tiles.n * row_bytes(b, tiles.k) + converted * tiles.k * 2;
  }

  int longest_step(const GemmTiles& tiles) const {
    if (b.bits() > 8) return streams(tiles) ? 128 : 64;
    if (!streams(tiles)) return 128;
    // Threads that convert `a` or copy scales pay for each step, and so do warpgroups that take half of it.
    if (terms(a) > 0) return b.bits() == 4 && tiles.m <= 16 ? 512 : 256;
    const bool is_long = !has_aligned_scales() ? b.bits() == 4 && tiles.m <= 32
                         : tiles.n == 256      ? b.bits() == 4 && tiles.m == 8
                                               : b.bits() < 8 && tiles.m <= 16 && tiles.n == 64;
    return is_long ? 512 : 256;
  }

  /// For one instruction of 16 k, with the decoding of its operand.
  double instruction_time(const GemmTiles& tiles) const {
    const double time = (reorders_k(tiles) ? 18.5 : 20.3) + 0.228 * (b_leads(tiles) ? tiles.m : tiles.n);
    // More warpgroups fill each other's gaps, and share the work of reordering.
    // Narrow tiles also repeat the conversion of `a` more often.
    if (tiles.n == kWarpgroupRows && terms(a) > 0) return time * 1.5;
    if (tiles.n == kWarpgroupRows) return time * (tiles.m <= 16 ? 1 : 1.12);
    return time * (tiles.threads > 0 ? 0.83 : 1);
  }

  Candidate rated(const GemmTiles& tiles) const {
    const int k_splits = tiles.splits_along(Axis::k);
    const int instructions = (b_leads(tiles) ? tiles.n : tiles.m) / kWarpgroupRows * tiles.k / 16;
    const auto steps = static_cast<double>(ceildiv(ceildiv(depth, tiles.k), k_splits));
    const double sums = tiles.m * tiles.n / 128.0;
    // Clusters of more than two cannot use every core.
    const int usable = tiles.splits > 2 ? cores * 17 / 20 : cores;
    // Each height of streaming tile keeps its sizes to itself, so that one of each outlasts the thinning.
    // Several of the tallest streaming tiles let a small product reach every core.
    const bool repeats = !streams(tiles) || (tiles.m == kStreamingRows && b.is_scaled());
    return {.tiles = tiles,
            .least_rows = tiles.m == kShortestRows ? 0 : (streams(tiles) ? tiles.m / 2 : kStreamingRows) + 1,
            .most_rows = repeats ? std::numeric_limits<std::int64_t>::max() : tiles.m,
            .blocks_in_a_row = matrices * ceildiv(channels, tiles.block_columns()),
            .blocks_in_a_wave = std::max(usable / tiles.splits, 1),
            .loop = steps * (35 + instructions * instruction_time(tiles)),
            .overhead = 600 + 5 * sums + (k_splits > 1 ? 1000 + 12 * sums * (k_splits - 1) : 0),
            .reading = static_cast<double>(matrices * channels) * static_cast<double>(depth) * b.bits() / 8 /
                       kMemoryBytesPerNanosecond};
  }
};

Setting setting_of(const GemmProblem& problem, int cores, bool may_split_k) {
  const Shape& b = shape_of(problem.b);
  return {type_of(problem.a),
          type_of(problem.b),
          type_of(problem.out),
          problem.precision,
          problem.total_matrices,
          b[1],
          std::min(shape_of(problem.a)[2], b[2]),
          cores,
          may_split_k,
          problem.a_factor || problem.b_factor};
}

/// Drops the candidate that a sweep of M would miss least, until few enough are left.
std::vector<Candidate> thinned(std::vector<Candidate> candidates) {
  struct Sample {
    std::int64_t rows;
    double weight;
  };
  std::vector<Sample> samples;
  // Decoding is the commonest use, then come powers of two. The sizes just past those are the hardest.
  for (std::int64_t rows = 1; rows <= 8192; rows *= 2) {
    samples.push_back({rows, rows <= kStreamingRows ? 10.0 : 4.0});
    if (rows >= kStreamingRows && rows < 8192)
      samples.insert(samples.end(), {{rows + 1, 1}, {rows * 5 / 4, 1}, {rows * 3 / 2, 2}, {rows * 7 / 4, 1}});
  }
  std::vector<std::vector<double>> log_times;
  for (const Candidate& candidate : candidates) {
    std::vector<double>& row = log_times.emplace_back();
    for (const Sample& sample : samples) row.push_back(std::log(candidate.time(sample.rows)));
  }
  while (candidates.size() > kMostKernels) {
    std::vector<double> losses(candidates.size());
    for (std::size_t at = 0; at < samples.size(); ++at) {
      std::size_t best = 0;
      double second = std::numeric_limits<double>::infinity();
      for (std::size_t index = 1; index < candidates.size(); ++index) {
        second = std::min(second, std::max(log_times[index][at], log_times[best][at]));
        if (log_times[index][at] < log_times[best][at]) best = index;
      }
      losses[best] += samples[at].weight * (second - log_times[best][at]);
    }
    const auto least = std::min_element(losses.begin(), losses.end()) - losses.begin();
    candidates.erase(candidates.begin() + least);
    log_times.erase(log_times.begin() + least);
  }
  return candidates;
}

/// Remembered, since a model multiplies by the same few shapes again and again.
const std::vector<Candidate>& candidates_for(const Setting& setting) {
  constexpr std::size_t kMostRemembered = 64;
  thread_local std::vector<std::pair<Setting, std::vector<Candidate>>> known;
  const auto found =
      std::find_if(known.begin(), known.end(), [&](const auto& entry) { return entry.first == setting; });
  if (found != known.end()) return found->second;
  if (known.size() == kMostRemembered) known.erase(known.begin());
  return known.emplace_back(setting, thinned(Enumerator(setting).candidates())).second;
}

}  // namespace

std::optional<GemmTiles> with_hopper_pipeline(const GemmProblem& problem, const GemmTiles& shape) {
  return Enumerator(setting_of(problem, 1, false)).with_pipeline(shape);
}

GemmTiles choose_hopper_tiles(const GemmProblem& problem, int cores, bool may_split_k) {
  const Candidate* best = nullptr;
  double least = std::numeric_limits<double>::infinity();
  for (const Candidate& candidate : candidates_for(setting_of(problem, cores, may_split_k))) {
    const double time = candidate.time(problem.total_rows);
    if (best == nullptr || time < least) best = &candidate, least = time;
  }
  return best->tiles;
}

}  // namespace microtile::kernels
