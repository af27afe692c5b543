#include "kernels/gemm_program.hpp"

namespace microtile::kernels {
namespace {

bool has_adjacent_columns(const Operand& operand) {
  const auto* dense = std::get_if<Tensor>(&operand);
  return (dense != nullptr ? *dense : std::get<ScaledTensor>(operand).data()).strides().back() == 1;
}

/// Whether the micro-kernels multiply these as bytes, which takes a quarter of the cache that float32 does.
bool has_integer_products(const GemmProblem& problem) {
  const Type a = type_of(problem.a);
  const Type b = type_of(problem.b);
  return a.is_scaled() && b.is_scaled() && b.dtype() == DType::e2m1 && a.format().block == b.format().block &&
         (a.dtype() == DType::e2m1 || a.dtype() == DType::fixed8);
}

}  // namespace

// Rows past the edge of a tile cost next to nothing on the CPU, so few shapes serve every M.
GemmTiles choose_cpu_tiles(const GemmProblem& problem, int num_cores) {
  const std::int64_t rows = problem.total_rows;
  // A large tile decodes each operand fewer times, but every thread needs several to finish with the others.
  // They have one depth and so give the same bits, whatever the number of threads.
  const auto either = [&](const GemmTiles& large, const GemmTiles& small) {
    const std::int64_t count =
        problem.total_matrices * ceildiv(rows, large.m) * ceildiv(shape_of(problem.b)[1], large.n);
    return count >= std::int64_t{4} * num_cores ? large : small;
  };
  // With few rows the weights are decoded in registers, again for every four rows, which the narrowest codes
  // bear longest. A tile is as deep as those rows can be and stay in the first cache.
  const bool is_integer = has_integer_products(problem);
  if (rows <= (is_integer ? 12 : type_of(problem.b).bits() <= 4 ? 16 : 8)) {
    const int m = rows == 1 ? 1 : is_integer ? 12 : 16;
    const int k = rows == 1 || is_integer ? 4096 : 1024;
    // Such a tile of weights takes memory only if it has to be gathered.
    if (!has_adjacent_columns(problem.b)) return {m, 32, k};
    return either({m, 256, k}, {m, 64, k});
  }
  const GemmTiles medium{.m = 64, .n = 128, .k = is_integer ? 512 : 256};
  if (rows <= medium.m) return medium;
  return either({.m = 256, .n = 256, .k = medium.k}, either({.m = 128, .n = 256, .k = medium.k}, medium));
}

}  // namespace microtile::kernels
