// Tiles follow from what fits. No timing stands behind them.
#include "kernels/gemm_program.hpp"

namespace microtile::kernels {
namespace {

/// One step of both operands. In L1 it is what L0A and L0B hold twice over, and UB has less room.
constexpr int kStepBytesInL1 = 96 * 1024;
constexpr int kStepBytesInUb = 32 * 1024;
/// Scales move in pairs.
constexpr int kLeastDepth = 64;

/// Whether the cube core is likely to take both operands as they are stored.
bool needs_no_conversion(Type a, Type b) {
  if (!a.is_scaled() || !b.is_scaled()) return a == b;
  const auto is_native = [](Type type) {
    return type.format().scale == DType::e8m0 && info(type.dtype()).encoding == Encoding::floating;
  };
  return is_native(a) && is_native(b) && a.bits() == b.bits() && a.bits() != 6;
}

}  // namespace

GemmTiles choose_ascend950_tiles(const GemmProblem& problem, int num_cores) {
  const Type a = type_of(problem.a);
  const Type b = type_of(problem.b);
  const bool is_direct = needs_no_conversion(a, b);
  // The sums must fit UB too, for an epilogue, and a quantized result takes further copies of them.
  const bool quantizes = type_of(problem.out).is_scaled();
  GemmTiles tiles{.m = problem.total_rows <= 16                ? 16
                       : problem.total_rows <= 64 || quantizes ? 64
                                                               : 128,
                  .n = is_direct && !quantizes ? 256 : 128,
                  .k = 256,
                  .stages = 2};
  const std::int64_t count = problem.total_matrices * ceildiv(problem.total_rows, tiles.m) *
                             ceildiv(shape_of(problem.b)[1], tiles.n);
  if (count < num_cores) tiles.n = 64;

  const auto bytes = [&] { return tiles.k * (tiles.m * a.bits() + tiles.n * b.bits()) / 8; };
  while (tiles.k > kLeastDepth && bytes() > (is_direct ? kStepBytesInL1 : kStepBytesInUb)) tiles.k /= 2;
  return tiles;
}

}  // namespace microtile::kernels
