#include "kernels/gemm_program.hpp"

namespace microtile::kernels {

void gemm(const Queue& queue, const GemmProblem& problem) {
  switch (queue.target()) {
    case Target::cpu: return launch_gemm(queue, problem, choose_cpu_tiles(problem, queue.num_cores()));
    case Target::sm120: return launch_gemm(queue, problem, choose_sm120_tiles(queue, problem));
    case Target::gfx950: return launch_gemm(queue, problem, choose_gfx950_tiles(queue, problem));
    case Target::ascend950:
    case Target::ascend950_pto:
      return launch_gemm(queue, problem, choose_ascend950_tiles(problem, queue.num_cores()));
    default: return gemm_sm90(queue, problem);
  }
}

}  // namespace microtile::kernels
