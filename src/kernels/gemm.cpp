#include "kernels/gemm_program.hpp"

namespace microtile::kernels {

void gemm(const Queue& queue, const GemmProblem& problem) {
  switch (queue.target()) {
    case Target::cpu: return gemm_cpu(queue, problem);
    case Target::sm90:
    case Target::sim_sm90: return gemm_sm90(queue, problem);
  }
}

}  // namespace microtile::kernels
