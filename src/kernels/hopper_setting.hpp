// What Hopper's choice of kernels depends on, and what the compiler will make of a tile.
#pragma once

#include <algorithm>

#include "kernels/gemm_program.hpp"

namespace microtile::kernels {

/// A tile of up to this many rows is bound by the weights that stream through it.
inline constexpr int kStreamingRows = 64;
/// The compiler reorders K for a tile of up to this many.
inline constexpr int kReorderedRows = 80;
inline constexpr int kWarpgroupRows = 64;
/// TMA moves rows of at least this much.
inline constexpr int kPieceBytes = 16;

inline bool streams(const GemmTiles& tiles) { return tiles.m <= kStreamingRows; }

/// All of a product but M.
struct HopperSetting {
  HopperSetting(const GemmProblem& problem, int cores, bool may_split)
      : a(type_of(problem.a)),
        b(type_of(problem.b)),
        out(type_of(problem.out)),
        precision(problem.precision),
        matrices(problem.total_matrices),
        channels(shape_of(problem.b)[1]),
        depth(std::min(shape_of(problem.a)[2], shape_of(problem.b)[2])),
        cores(cores),
        may_split(may_split),
        has_factors(problem.a_factor || problem.b_factor) {}

  bool operator==(const HopperSetting&) const = default;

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
    return b.is_scaled() && terms(a) == 0 && tiles.m <= kReorderedRows && 2 * tiles.m <= tiles.n;
  }
  bool shares_out_k(const GemmTiles& tiles) const {
    return b.is_scaled() && tiles.n == kWarpgroupRows && tiles.m < kStreamingRows;
  }

  /// Otherwise threads copy them.
  bool has_aligned_scales() const { return b.is_scaled() && depth % (b.format().block * kPieceBytes) == 0; }

  Type a;
  Type b;
  Type out;
  Precision precision;
  std::int64_t matrices;
  std::int64_t channels;
  std::int64_t depth;
  int cores;
  /// K among blocks, and the result among launches.
  bool may_split;
  bool has_factors;
};

}  // namespace microtile::kernels
