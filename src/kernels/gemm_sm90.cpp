// Hopper's plans. Every product runs on the one GEMM program; a plan says which operands are converted
// beforehand and not in the kernel.
#include <fmt/format.h>

#include "kernels/convert.hpp"
#include "kernels/folded_gemm.hpp"
#include "kernels/gemm_parts.hpp"
#include "kernels/hopper_plans.hpp"
#include "kernels/scratch.hpp"

namespace microtile::kernels {
namespace {

/// From how many rows a pre-pass over the weights pays.
constexpr int kWideningRows = 65;

void launch_plan(const Queue& queue, const GemmProblem& problem, const HopperPlan& plan) {
  if (plan.size() == 1) return launch_gemm(queue, problem, plan[0].tiles);
  for (const HopperPart& part : plan) {
    queue.note(fmt::format("rows {}:{} of columns {}:{} have a launch of their own, so that fewer cores idle",
                           part.first_row, part.end_row, part.first_column, part.end_column));
    const GemmProblem strip = columns_of(problem, part.first_column, part.end_column);
    for (const GemmProblem& piece : rows_of(strip, part.first_row, part.end_row))
      launch_gemm(queue, piece, part.tiles);
  }
}

}  // namespace

void gemm_sm90(const Queue& queue, const GemmProblem& problem) {
  const Type a = type_of(problem.a);
  const Type b = type_of(problem.b);
  if (a.is_scaled() && b.is_scaled() && try_gemm_folded(queue, problem)) return;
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
  launch_plan(queue, planned, plan_for_hopper(planned, queue.num_cores()));
}

}  // namespace microtile::kernels
