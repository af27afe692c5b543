#include "kernels/gemm_program.hpp"

namespace microtile::kernels {
namespace {

/// Rows past the edge of a tile cost next to nothing on the CPU, so few shapes serve every M.
GemmTiles choose_tiles(std::int64_t rows, std::int64_t columns, std::int64_t matrices, int num_cores) {
  // The weights stream past once. A tile is as deep as its rows of `a` can be and stay in the first cache.
  if (rows <= 1) return {.m = 1, .n = 64, .k = 4096};
  if (rows <= 16) return {.m = 16, .n = 64, .k = 1024};
  // Large tiles decode each operand fewer times, but every thread needs several to finish with the others.
  constexpr GemmTiles kLarge{.m = 256, .n = 256, .k = 256};
  const std::int64_t large_tiles = matrices * ceildiv(rows, kLarge.m) * ceildiv(columns, kLarge.n);
  if (rows > 64 && large_tiles >= std::int64_t{4} * num_cores) return kLarge;
  // The same depth, so that the bits do not depend on the number of threads.
  return {.m = 64, .n = 128, .k = kLarge.k};
}

}  // namespace

void gemm_cpu(const Queue& queue, const GemmProblem& problem) {
  launch_gemm(
      queue, problem,
      choose_tiles(problem.total_rows, shape_of(problem.b)[1], problem.total_matrices, queue.num_cores()));
}

}  // namespace microtile::kernels
