#include <fmt/format.h>

#include "kernels/gemm_native.hpp"

namespace microtile::kernels {
namespace {

std::string obstacle(const Format& a, const Format& b) {
  for (const Format* format : {&a, &b}) {
    if (info(format->element).encoding != Encoding::floating)
      return fmt::format("the scaled MFMA takes floating-point elements, and {} has integers", format->name);
    if (format->scale != DType::e8m0)
      return fmt::format("the scaled MFMA takes E8M0 scales, and {} has {}", format->name,
                         name(format->scale));
  }
  return {};
}

bool has_amd_scales(const Operand& operand) {
  const auto* scaled = std::get_if<ScaledTensor>(&operand);
  return scaled != nullptr && scaled->scale_layout() == ScaleLayout::amd_32x8;
}

}  // namespace

GemmTiles choose_gfx950_tiles(const Queue& queue, const GemmProblem& problem) {
  // With fewer than three stages, a wait leaves no load under way.
  return choose_native_tiles(
      queue, problem,
      {.obstacle = obstacle,
       .shared_bytes = 160 * 1024,
       .threads = 256,
       .least_sums = 16,
       .wanted_stages = 3,
       .least_stages = 3,
       .most_stages = 4,
       .scales_per_step = has_amd_scales(problem.a) || has_amd_scales(problem.b) ? 8 : 4,
       .persistent = false});
}

}  // namespace microtile::kernels
