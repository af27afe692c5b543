#include "kernels/gemm_program.hpp"

namespace microtile::kernels {

void gemm(const Queue& queue, const GemmProblem& problem) {
  switch (queue.target()) {
    case Target::cpu: return gemm_cpu(queue, problem);
    case Target::sm120: return gemm_sm120(queue, problem);
    case Target::gfx950: return gemm_gfx950(queue, problem);
    default: return gemm_sm90(queue, problem);
  }
}

}  // namespace microtile::kernels
