#include "kernels/gemm_program.hpp"

namespace microtile::kernels {
namespace {

/// Rows past the edge of a tile cost next to nothing on the CPU, so few shapes serve every M.
GemmTiles choose_tiles(const GemmProblem& problem, int num_cores) {
  const std::int64_t rows = problem.total_rows;
  // A large tile decodes each operand fewer times, but every thread needs several to finish with the others.
  // The two have one depth and so give the same bits, whatever the number of threads.
  const auto either = [&](const GemmTiles& large, const GemmTiles& small) {
    const std::int64_t count =
        problem.total_matrices * ceildiv(rows, large.m) * ceildiv(shape_of(problem.b)[1], large.n);
    return count >= std::int64_t{4} * num_cores ? large : small;
  };
  // With few rows the weights are decoded in registers, again for every four rows, which the narrowest codes
  // bear longest. A tile is as deep as those rows can be and stay in the first cache.
  if (rows <= 1) return either({.m = 1, .n = 256, .k = 4096}, {.m = 1, .n = 64, .k = 4096});
  if (rows <= (type_of(problem.b).bits() <= 4 ? 16 : 8))
    return either({.m = 16, .n = 256, .k = 1024}, {.m = 16, .n = 64, .k = 1024});
  constexpr GemmTiles kMedium{.m = 64, .n = 128, .k = 256};
  return rows <= kMedium.m ? kMedium : either({.m = 256, .n = 256, .k = 256}, kMedium);
}

}  // namespace

void gemm_cpu(const Queue& queue, const GemmProblem& problem) {
  launch_gemm(queue, problem, choose_tiles(problem, queue.num_cores()));
}

}  // namespace microtile::kernels
