// Enumerates tiles, and sizes their pipelines to shared memory.
#include "kernels/hopper_tiles.hpp"

#include <algorithm>

namespace microtile::kernels {
namespace {

using Axis = GemmTiles::Axis;

constexpr int kShortestRows = 8;
constexpr int kTallestRows = 256;
constexpr int kWarpgroupThreads = 128;
/// What is left for tiles after barriers and the epilogue's vectors.
constexpr int kSharedBytes = 224 * 1024;
/// With less, the next kernel's blocks would double up on some cores while others idle.
constexpr int kLeastRingBytes = 116 * 1024;
/// More only delays each core's first tile.
constexpr int kWeightBytesInFlight = 64 * 1024;
constexpr int kStoreRowBytes = 128;

class Enumerator : HopperSetting {
 public:
  explicit Enumerator(const HopperSetting& setting) : HopperSetting(setting) {}

  std::vector<GemmTiles> candidates() const {
    std::vector<GemmTiles> found;
    for (GemmTiles tiles : shapes()) {
      const bool splits_k = may_split && tiles.split_axis == Axis::k;
      const int most_splits = !splits_k ? tiles.splits : streams(tiles) ? 8 : b.is_scaled() ? 4 : 2;
      for (; tiles.splits <= most_splits; tiles.splits += tiles.splits < 4 ? 1 : 4) {
        if (const auto sized = with_pipeline(tiles)) found.push_back(*sized);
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
    if (k_splits > 1 && sums_bytes > room) return std::nullopt;
    // Straight from registers, the rows of such a result would be written in halves of a sector.
    if (!streams(tiles) && terms(a) + terms(b) == 0 && !out.is_scaled() && k_splits == 1) {
      tiles.store_n = kStoreRowBytes * 8 / out.bits();
      room -= 2 * tiles.m * kStoreRowBytes;
    }
    tiles.k = longest_step(tiles);
    const int least_stages = tiles.n == 256 && tiles.m == 8 ? 2 : 3;
    while (tiles.k > 32 && least_stages * stage_bytes(tiles) > room) tiles.k /= 2;
    const int fitting = room / stage_bytes(tiles);
    if (fitting < 2 || (tiles.splits > 1 && tiles.k < 64)) return std::nullopt;
    if (streams(tiles)) {
      const std::int64_t wanted = std::max(ceildiv(kLeastRingBytes, stage_bytes(tiles)),
                                           ceildiv(kWeightBytesInFlight, tiles.n * row_bytes(b, tiles.k)));
      tiles.stages = std::min({std::max(static_cast<int>(wanted), shares_out_k(tiles) ? 4 : 3), fitting, 8});
    }
    // Four warpgroups that share out K hide more of its decoding, unless they have many sums to add.
    if (may_be_wide() && shares_out_k(tiles) && b.bits() < 8 && tiles.m <= (b.bits() == 4 ? 8 : 16))
      tiles.threads = 4 * kWarpgroupThreads;
    tiles.persistent = k_splits == 1;
    // With tensor factors too, the tallest tile's epilogue would spill.
    tiles.backs_up = b.is_scaled() && !out.is_scaled() && tiles.m >= kStreamingRows &&
                     (tiles.m < kTallestRows || !has_factors);
    return tiles;
  }

 private:
  /// A sum that is promoted to float32 takes a second set of registers, and a quantized result a tile of its
  /// own.
  bool has_room() const {
    return precision != Precision::highest && !out.is_scaled() && terms(a) == 0 && terms(b) <= 1;
  }
  /// More than two warpgroups leave too few other warps to copy scales.
  bool may_be_wide() const { return has_room() && has_aligned_scales(); }

  static GemmTiles with_warpgroups(int rows, int count) {
    return {.m = rows, .n = count * kWarpgroupRows, .threads = count * kWarpgroupThreads};
  }

  /// Streaming tiles come first, by height.
  std::vector<GemmTiles> shapes() const {
    std::vector<GemmTiles> shapes;
    const auto add_widths = [&](int rows) {
      shapes.insert(shapes.end(), {{rows, 128}, {rows, 64}});
      if (may_be_wide()) shapes.push_back(with_warpgroups(rows, 3));
      // Four have no registers to promote many sums.
      if (may_be_wide() && (rows <= 16 || !b.format().two_level)) shapes.push_back(with_warpgroups(rows, 4));
    };
    for (int rows = kShortestRows; rows <= kStreamingRows; rows *= 2) add_widths(rows);
    shapes.push_back({128, 128});
    // Neighbours fetch the larger operand once for both.
    if (has_room() && terms(b) == 0)
      shapes.push_back({.m = 128, .n = 256, .splits = 2, .split_axis = Axis::m});
    if (has_room() && terms(b) > 0) {
      shapes.push_back({.m = kTallestRows, .n = 128, .splits = 2, .split_axis = Axis::n});
      // 72 and 136 serve the sizes just past a power of two.
      add_widths(72);
      shapes.push_back({kReorderedRows, kWarpgroupRows});
      for (const int rows : {80, 96, 112, 136, 144, 152, 160, 176, 192, 208, 224, kTallestRows})
        shapes.push_back({rows, 128});
    }
    if (may_be_wide()) {
      for (const int rows : {96, 128, 136, 160}) shapes.push_back(with_warpgroups(rows, 3));
      // These would spill with promoted sums, and with longer codes.
      if (!b.format().two_level) shapes.push_back(with_warpgroups(kReorderedRows, 3));
      if (b.bits() == 4) shapes.push_back(with_warpgroups(192, 3));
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
    if (!streams(tiles)) return tiles.m <= kReorderedRows && has_aligned_scales() ? 256 : 128;
    // Threads that convert `a` or copy scales pay for each step, and so do warpgroups that take half of it.
    if (terms(a) > 0) return b.bits() == 4 && tiles.m <= 16 ? 512 : 256;
    // The widest tile has room for only two such steps, which are slow to get going.
    constexpr std::int64_t kLongDepth = 8192;
    const bool is_long = !has_aligned_scales() ? b.bits() == 4 && tiles.m <= 32
                         : tiles.n == 256
                             ? b.bits() == 4 && tiles.m == 8 && depth >= kLongDepth * tiles.splits
                             : b.bits() < 8 && tiles.m <= 16 && tiles.n == 64;
    return is_long ? 512 : 256;
  }
};

}  // namespace

std::vector<GemmTiles> hopper_candidates(const HopperSetting& setting) {
  return Enumerator(setting).candidates();
}

std::optional<GemmTiles> with_hopper_pipeline(const GemmProblem& problem, const GemmTiles& shape) {
  return Enumerator({problem, 1, false}).with_pipeline(shape);
}

}  // namespace microtile::kernels
