// Hopper's plans. Every product runs on the one GEMM program; a plan says which operands are converted
// beforehand and not in the kernel.
#include "kernels/convert.hpp"
#include "kernels/folded_gemm.hpp"
#include "kernels/hopper_tiles.hpp"
#include "kernels/scratch.hpp"

namespace microtile::kernels {
namespace {

/// From how many rows a pre-pass over the weights pays.
constexpr int kWideningRows = 65;

}  // namespace

void gemm_sm90(const Queue& queue, const GemmProblem& problem) {
  const Type a = type_of(problem.a);
  const Type b = type_of(problem.b);
  if (a.is_scaled() && b.is_scaled()) {
    const std::string obstacle = fold_obstacle(problem);
    if (obstacle.empty()) return gemm_folded(queue, problem);
    queue.note("runs on the 16-bit tensor cores: " + obstacle);
  }
  note_terms(queue, problem);

  // Only one operand can be converted in registers. Converting the other in the kernel is repeated for every
  // tile.
  GemmProblem planned = problem;
  const auto widen = [&](Operand& operand) {
    const Tensor wide = wide_scratch(queue, problem, operand);
    dequantize(queue, std::get<ScaledTensor>(operand), wide);
    operand = wide;
  };
  if (a.is_scaled()) {
    widen(planned.a);
  } else if (b.is_scaled() && a != DType::bfloat16 && problem.total_rows >= kWideningRows) {
    widen(planned.b);
  }
  launch_gemm(queue, planned, choose_hopper_tiles(planned, queue.num_cores()));
}

}  // namespace microtile::kernels
