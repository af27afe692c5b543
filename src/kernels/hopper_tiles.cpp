// Enumerates tiles, sizes their pipelines to shared memory, and ranks them. The constants are fitted to an
// H100.
#include "kernels/hopper_tiles.hpp"

#include <algorithm>
#include <bit>
#include <vector>

namespace microtile::kernels {
namespace {

using Axis = GemmTiles::Axis;

/// A tile of up to this many rows is bound by the weights that stream through it.
constexpr int kStreamingRows = 64;
/// The compiler reorders K for this many rows, which takes a second copy of their tile.
constexpr int kReorderedRows = 16;
constexpr int kTallestRows = 256;
constexpr int kWarpgroupRows = 64;
constexpr int kWarpgroupThreads = 128;
/// What is left for tiles after barriers and the epilogue's vectors.
constexpr int kSharedBytes = 224 * 1024;
/// More bytes in flight only delay each core's first tile. Fewer than half a core's memory would let the next
/// kernel's blocks double up on some cores while others idle.
constexpr int kStreamingRingBytes = 128 * 1024;
constexpr int kStoreRowBytes = 128;
/// Weights this narrow already take one more kernel for small M, and a sweep of M should compile only a
/// handful.
constexpr int kNarrowChannels = 4096;

class Chooser {
 public:
  Chooser(const GemmProblem& problem, int cores)
      : problem_(problem),
        cores_(cores),
        a_(type_of(problem.a)),
        b_(type_of(problem.b)),
        out_(type_of(problem.out)),
        channels_(shape_of(problem.b)[1]),
        depth_(std::min(shape_of(problem.a)[2], shape_of(problem.b)[2])) {}

  GemmTiles choose(bool may_split_k) const {
    std::optional<GemmTiles> best;
    for (GemmTiles tiles : shapes()) {
      const bool splits_k = may_split_k && tiles.split_axis == Axis::k;
      const int most_splits = !splits_k ? tiles.splits : streams(tiles) ? 8 : 2;
      for (; tiles.splits <= most_splits; tiles.splits *= 2) {
        const auto sized = with_pipeline(tiles);
        if (sized && (!best || clocks(*sized) < clocks(*best))) best = sized;
      }
    }
    GemmTiles tiles = best.value();
    tiles.persistent = tiles.splits_along(Axis::k) == 1;
    // TMA is slow to fill the rows past an edge: a tile that lies half outside takes a third longer. The
    // tallest tile has no register to spare for this.
    tiles.backs_up =
        b_.is_scaled() && !out_.is_scaled() && problem_.total_rows > kStreamingRows && tiles.m < kTallestRows;
    return tiles;
  }

  std::optional<GemmTiles> size(const GemmTiles& shape) const { return with_pipeline(shape); }

 private:
  static bool streams(const GemmTiles& tiles) { return tiles.m <= kStreamingRows; }

  /// How many bfloat16 terms the compiler makes of an operand; none if the tensor cores take it as it is.
  int terms(Type type) const {
    if (type == DType::bfloat16 || (a_ == b_ && !type.is_scaled() && type != DType::float32)) return 0;
    if (type == DType::float32) return problem_.precision == Precision::fast ? 1 : 3;
    return type == DType::float16 ? 2 : 1;
  }

  /// Whether `b` is the operand that is spread over the warpgroups, and converted in registers if it has to
  /// be.
  bool b_leads(const GemmTiles& tiles) const {
    if (tiles.m < kWarpgroupRows) return true;
    return terms(b_) > 0 && (terms(a_) == 0 || tiles.m <= tiles.n);
  }

  std::vector<GemmTiles> shapes() const {
    // A sum that is promoted to float32 takes a second set of registers, and a quantized result a tile of its
    // own.
    const bool has_room =
        problem_.precision != Precision::highest && !out_.is_scaled() && terms(a_) == 0 && terms(b_) <= 1;
    if (problem_.total_rows <= kStreamingRows) {
      const int rows =
          std::max(8, static_cast<int>(std::bit_ceil(static_cast<unsigned>(problem_.total_rows))));
      std::vector<GemmTiles> shapes = {{rows, 128}, {rows, 64}};
      if (has_room && rows <= kReorderedRows)
        shapes.push_back({.m = rows, .n = 256, .threads = 4 * kWarpgroupThreads});
      return shapes;
    }
    std::vector<GemmTiles> shapes = {{128, 128}};
    // A small product needs small tiles to reach every core.
    if (b_.is_scaled()) shapes.insert(shapes.end(), {{kStreamingRows, 128}, {kStreamingRows, 64}});
    // Neighbours fetch the larger operand once for both.
    if (has_room && terms(b_) > 0) {
      shapes.push_back({.m = kTallestRows, .n = 128, .splits = 2, .split_axis = Axis::n});
      if (channels_ > kNarrowChannels)
        shapes.push_back({.m = 192, .n = 128, .splits = 2, .split_axis = Axis::n});
    }
    if (has_room && terms(b_) == 0)
      shapes.push_back({.m = 128, .n = 256, .splits = 2, .split_axis = Axis::m});
    return shapes;
  }

  int stage_bytes(const GemmTiles& tiles) const {
    const auto row_bytes = [&](Type type) {
      return tiles.k * type.bits() / 8 + (type.is_scaled() ? tiles.k / type.format().block : 0);
    };
    const bool leads = b_leads(tiles);
    const bool is_reordered = b_.is_scaled() && tiles.m <= kReorderedRows;
    const int copies = std::max(terms(leads ? a_ : b_), is_reordered ? 1 : 0);
    return tiles.m * row_bytes(a_) + tiles.n * row_bytes(b_) +
           copies * (leads ? tiles.m : tiles.n) * tiles.k * 2;
  }

  /// Takes the longest step along K that leaves enough stages.
  std::optional<GemmTiles> with_pipeline(GemmTiles tiles) const {
    int room =
        kSharedBytes - (tiles.splits_along(Axis::k) - 1 + (out_.is_scaled() ? 1 : 0)) * tiles.m * tiles.n * 4;
    // Straight from registers, the rows of such a result would be written in halves of a sector.
    if (!streams(tiles) && terms(a_) + terms(b_) == 0 && !out_.is_scaled() &&
        tiles.splits_along(Axis::k) == 1) {
      tiles.store_n = kStoreRowBytes * 8 / out_.bits();
      room -= 2 * tiles.m * kStoreRowBytes;
    }
    // At 512, the scales of every format are wide enough for TMA.
    const int streaming_k = b_.bits() == 4 && tiles.m <= kReorderedRows ? 512 : b_.bits() <= 8 ? 256 : 128;
    tiles.k = streams(tiles) ? streaming_k : b_.bits() <= 8 ? 128 : 64;
    const int least_stages = tiles.threads > 0 ? 2 : 3;
    while (tiles.k > 32 && least_stages * stage_bytes(tiles) > room) tiles.k /= 2;
    const int fitting = room / stage_bytes(tiles);
    if (fitting < 2 || (tiles.splits > 1 && tiles.k < 64)) return std::nullopt;
    if (streams(tiles)) {
      const auto wanted = static_cast<int>(ceildiv(kStreamingRingBytes, stage_bytes(tiles)));
      tiles.stages = std::min({std::max(wanted, 3), fitting, 8});
    }
    return tiles;
  }

  std::int64_t count(const GemmTiles& tiles) const {
    return problem_.total_matrices * ceildiv(problem_.total_rows, tiles.block_rows()) *
           ceildiv(channels_, tiles.block_columns());
  }

  double clocks(const GemmTiles& tiles) const {
    const int groups = (b_leads(tiles) ? tiles.n : tiles.m) / kWarpgroupRows;
    const int width = b_leads(tiles) ? tiles.m : tiles.n;
    // For one instruction of 16 k. A lone warpgroup has no other to fill its gaps.
    const double instruction = (40 + 0.375 * width) * (groups == 1 ? 1.2 : groups == 2 ? 1 : 0.95);
    const int k_splits = tiles.splits_along(Axis::k);
    const std::int64_t steps = ceildiv(ceildiv(depth_, tiles.k), k_splits);
    const double per_step = 60 + instruction * groups * tiles.k / 16;
    const double reduction = k_splits > 1 ? 1000 + (k_splits - 1) * tiles.m * tiles.n / 8.0 : 0;
    // Clusters of more than two cannot use every core.
    const int usable = tiles.splits > 2 ? cores_ * 17 / 20 : cores_;
    const std::int64_t waves = ceildiv(count(tiles), std::max(usable / tiles.splits, 1));
    return static_cast<double>(waves) * (static_cast<double>(steps) * per_step + reduction + 2500);
  }

  const GemmProblem& problem_;
  int cores_;
  Type a_;
  Type b_;
  Type out_;
  std::int64_t channels_;
  std::int64_t depth_;
};

}  // namespace

std::optional<GemmTiles> with_hopper_pipeline(const GemmProblem& problem, const GemmTiles& shape) {
  return Chooser(problem, 1).size(shape);
}

GemmTiles choose_hopper_tiles(const GemmProblem& problem, int cores, bool may_split_k) {
  return Chooser(problem, cores).choose(may_split_k);
}

}  // namespace microtile::kernels
