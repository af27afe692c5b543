#include "kernels/folded_gemm.hpp"

#include <fmt/format.h>

#include <bit>
#include <cstdlib>

#include "kernels/fold_strip.hpp"
#include "kernels/folded_plans.hpp"
#include "kernels/hopper_plans.hpp"
#include "kernels/hopper_tiles.hpp"
#include "kernels/scratch.hpp"
#include "microtile/error.hpp"

namespace microtile::kernels {
namespace {

/// A marked row makes a product slower than it would have been in 16 bits, so a small gain is not worth
/// taking.
constexpr double kLeastSpeedup = 1.04;
/// Past a power of two at which FP8 pays, the 16-bit plan would win a few sizes back at the price of more
/// kernels.
constexpr double kLeastSpeedupOnceTaken = 0.87;

/// What MICROTILE_FP8 asks for.
enum class Wish : std::uint8_t { fastest, never, packed, folded };

Wish wish() {
  const char* variable = std::getenv("MICROTILE_FP8");
  const std::string_view text = variable != nullptr ? variable : "";
  if (text.empty()) return Wish::fastest;
  if (text == "never") return Wish::never;
  if (text == "packed") return Wish::packed;
  if (text == "folded") return Wish::folded;
  throw ValueError(fmt::format("MICROTILE_FP8 is '{}': it must be never, packed or folded", text));
}

/// Empty if the operands' values suit FP8.
std::string_view obstacle(const GemmProblem& problem) {
  for (const Operand* operand : {&problem.a, &problem.b}) {
    const Format& format = type_of(*operand).format();
    if (!can_fold(format))
      return "runs on the 16-bit tensor cores: E4M3 cannot hold the values of NVFP4 or MXINT8";
    if (!folds_exactly(format) && problem.precision != Precision::fast)
      return R"(runs on the 16-bit tensor cores: MXFP8 folds into E4M3 only at precision="fast")";
  }
  if (problem.precision == Precision::highest)
    return R"(runs on the 16-bit tensor cores: precision is "highest")";
  return {};
}

/// The plan that is wished for, or else the fastest. None if they would take too much memory.
std::optional<FoldedPlan> best_plan(const GemmProblem& problem, Wish wanted, int cores) {
  std::optional<FoldedPlan> best;
  for (const Weights weights : {Weights::packed, Weights::folded}) {
    if (weights == Weights::packed && (wanted == Wish::folded || !can_stay_packed(problem))) continue;
    if (!is_affordable(problem, folding_bytes(problem, weights))) continue;
    const FoldedPlan plan = plan_folding(problem, weights, cores);
    if (!best || (wanted == Wish::fastest && plan.time < best->time)) best = plan;
  }
  return best;
}

/// Over the 16-bit plan, with its launch that widens `a`.
double speedup(const GemmProblem& problem, const FoldedPlan& plan, int cores) {
  HopperSetting setting(problem, cores, true);
  setting.a = DType::bfloat16;
  const double widening = 700 + 0.0005 * static_cast<double>(a_rows(problem) * depth(problem));
  return (widening + hopper_time(setting, problem.total_rows)) / plan.time;
}

bool pays(const GemmProblem& problem, const FoldedPlan& plan, int cores) {
  const double here = speedup(problem, plan, cores);
  if (here >= kLeastSpeedup || here < kLeastSpeedupOnceTaken) return here >= kLeastSpeedup;
  GemmProblem fewer = problem;
  fewer.total_rows =
      static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(problem.total_rows)));
  const auto earlier =
      fewer.total_rows > kStreamingRows ? best_plan(fewer, Wish::fastest, cores) : std::nullopt;
  return earlier && speedup(fewer, *earlier, cores) >= kLeastSpeedup;
}

void launch(const Queue& queue, const GemmProblem& problem, const FoldedPlan& plan) {
  auto [narrow, exact, any_mark, filter] = fold(queue, problem, plan.weights, plan.tiles.block_rows());
  // The packed operand takes the tile's short side.
  GemmTiles shape = plan.exact_shape;
  if (!type_of(exact.b).is_scaled()) std::swap(shape.m, shape.n);
  const GemmTiles exact_tiles = with_hopper_pipeline(exact, shape).value();
  if (!filter) {
    queue.note("if a row has a NaN, or scales too far apart for FP8, everything is computed in bfloat16");
    return launch_either_gemm(queue, any_mark, narrow, plan.tiles, exact, exact_tiles);
  }
  queue.note(
      "tiles that hold a row with a NaN, or with scales too far apart for FP8, are left to the bfloat16 "
      "kernel");
  launch_gemm(queue, narrow, with_hopper_pipeline(narrow, plan.tiles).value(), filter);
  filter->takes_marked = true;
  launch_gemm(queue, exact, exact_tiles, filter);
}

}  // namespace

bool try_gemm_folded(const Queue& queue, const GemmProblem& problem) {
  const auto decline = [&](std::string_view reason) {
    queue.note(reason);
    return false;
  };
  constexpr std::string_view kTooSmall =
      "runs on the 16-bit tensor cores: folding into E4M3 would not pay at this size";
  if (const std::string_view reason = obstacle(problem); !reason.empty()) return decline(reason);
  const Wish wanted = wish();
  if (wanted == Wish::never) return decline("runs on the 16-bit tensor cores: MICROTILE_FP8 is 'never'");
  // So few rows wait for the weights and not for the tensor cores.
  if (problem.total_rows <= kStreamingRows || depth(problem) == 0) return decline(kTooSmall);

  const int cores = queue.num_cores();
  const std::optional<FoldedPlan> best = best_plan(problem, wanted, cores);
  if (!best) {
    return decline(
        "runs on the 16-bit tensor cores: folding into E4M3 would take more memory than a 16-bit copy of the "
        "operands");
  }
  if (wanted == Wish::fastest && !pays(problem, *best, cores)) return decline(kTooSmall);
  launch(queue, problem, *best);
  return true;
}

}  // namespace microtile::kernels
