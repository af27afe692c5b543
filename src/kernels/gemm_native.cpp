// Tiles follow from what fits. No timing stands behind them.
#include "kernels/gemm_native.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace microtile::kernels {
namespace {

constexpr int kFullSide = 128;
constexpr int kLeastSide = 32;
constexpr int kLeastDepth = 32;
constexpr int kLongestDepth = 256;
/// For barriers, alignment and the epilogue's vectors.
constexpr int kReservedBytes = 2560;

class Chooser {
 public:
  Chooser(const GemmProblem& problem, const NativeGpu& gpu, bool is_native)
      : problem_(problem), gpu_(gpu), is_native_(is_native), types_{type_of(problem.a), type_of(problem.b)} {}

  GemmTiles choose(int cores) const {
    GemmTiles tiles{.m = kFullSide, .n = kFullSide, .persistent = gpu_.persistent};
    // Terms and promoted sums take registers, and a quantized result a tile of its own.
    if (problem_.precision == Precision::highest || most_terms() > 1 || type_of(problem_.out).is_scaled())
      tiles.m /= 2;
    while (tiles.m > kLeastSide && tiles.m / 2 >= problem_.total_rows) tiles.m /= 2;
    // A small product needs small tiles to reach every core.
    if (count(tiles) < cores) {
      tiles.m = std::min(tiles.m, kFullSide / 2);
      tiles.n /= 2;
    }
    tiles.k = kLeastDepth;
    if (fitting(tiles) < 2) tiles.n /= 2;
    tiles.threads = std::min(gpu_.threads, tiles.m * tiles.n / gpu_.least_sums);

    // Decoding is unrolled over the step.
    tiles.k = is_native_ ? kLongestDepth : kLongestDepth / 2;
    while (tiles.k > kLeastDepth && fitting(tiles) < (tiles.k > scales_depth() ? gpu_.wanted_stages : 2))
      tiles.k /= 2;
    while (tiles.m > kLeastSide && fitting(tiles) < gpu_.least_stages) tiles.m /= 2;
    tiles.stages = std::min(fitting(tiles), gpu_.most_stages);
    return tiles;
  }

 private:
  /// How many bfloat16 terms the compiler makes of an operand; none if the unit takes it as it is.
  int terms(Type type) const {
    if (is_native_ || type == DType::bfloat16) return 0;
    if (type == DType::float32) return problem_.precision == Precision::fast ? 1 : 3;
    return type != DType::float16 ? 1 : types_[0] == types_[1] ? 0 : 2;
  }
  int most_terms() const { return std::max(terms(types_[0]), terms(types_[1])); }

  std::int64_t count(const GemmTiles& tiles) const {
    return problem_.total_matrices * ceildiv(problem_.total_rows, tiles.m) *
           ceildiv(shape_of(problem_.b)[1], tiles.n);
  }

  int scales_depth() const {
    int block = 0;
    for (const Type type : types_) block = std::max(block, type.is_scaled() ? type.format().block : 0);
    return block * gpu_.scales_per_step;
  }

  int fitting(const GemmTiles& tiles) const {
    const auto row_bytes = [&](Type type) {
      return tiles.k * type.bits() / 8 + (type.is_scaled() ? tiles.k / type.format().block : 0);
    };
    const int gathered = type_of(problem_.out).is_scaled() ? tiles.m * tiles.n * 4 : 0;
    // Only one operand is converted in registers. The other, which is the shorter, gets tiles for its terms.
    const int copies = terms(types_[0]) > 0 && terms(types_[1]) > 0 ? most_terms() : 0;
    const int converted = copies * std::min(tiles.m, tiles.n) * tiles.k * 2;
    return (gpu_.shared_bytes - kReservedBytes - gathered) /
           (tiles.m * row_bytes(types_[0]) + tiles.n * row_bytes(types_[1]) + converted);
  }

  const GemmProblem& problem_;
  const NativeGpu& gpu_;
  bool is_native_;
  std::array<Type, 2> types_;
};

}  // namespace

GemmTiles choose_native_tiles(const Queue& queue, const GemmProblem& problem, const NativeGpu& gpu) {
  const Type a = type_of(problem.a);
  const Type b = type_of(problem.b);
  const std::string obstacle = a.is_scaled() && b.is_scaled()
                                   ? gpu.obstacle(a.format(), b.format())
                                   : "the block-scaled instruction takes no dense operand";
  if (!obstacle.empty() && (a.is_scaled() || b.is_scaled()))
    queue.note("decodes to bfloat16 and runs on the 16-bit matrix unit: " + obstacle);
  note_terms(queue, problem);
  return Chooser(problem, gpu, obstacle.empty()).choose(queue.num_cores());
}

}  // namespace microtile::kernels
