#include "kernels/gemm_program.hpp"

namespace microtile::kernels {

void gemm_sm90(const Queue& queue, const GemmProblem& problem) {
  launch_gemm(queue, problem, {128, 128, 64});
}

}  // namespace microtile::kernels
