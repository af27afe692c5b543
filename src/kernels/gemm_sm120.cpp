#include <fmt/format.h>

#include "kernels/gemm_native.hpp"

namespace microtile::kernels {
namespace {

std::string obstacle(const Format& a, const Format& b) {
  for (const Format* format : {&a, &b}) {
    if (info(format->element).encoding != Encoding::floating)
      return fmt::format("the block-scaled instruction does not take {}", format->name);
  }
  if (a.scale == b.scale && a.block == b.block) return {};
  return fmt::format("the block-scaled instruction takes one kind of scale, and {} and {} differ", a.name,
                     b.name);
}

}  // namespace

GemmTiles choose_sm120_tiles(const Queue& queue, const GemmProblem& problem) {
  return choose_native_tiles(queue, problem,
                             {.obstacle = obstacle,
                              .shared_bytes = 99 * 1024,
                              .threads = 256,
                              .wanted_stages = 3,
                              .most_stages = 6,
                              .scales_per_step = 4,
                              .persistent = true});
}

}  // namespace microtile::kernels
