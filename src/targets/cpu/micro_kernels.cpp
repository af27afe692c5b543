#include "targets/cpu/micro_kernels.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "microtile/error.hpp"

namespace microtile::cpu {

std::vector<const MicroKernels*> available_micro_kernels() {
  std::vector sets{avx512_kernels(), avx2_kernels(), neon_kernels(), portable_kernels()};
  std::erase(sets, nullptr);
  return sets;
}

const MicroKernels& select_micro_kernels() {
  const char* variable = std::getenv("MICROTILE_CPU");
  const std::string_view wanted = variable != nullptr ? variable : "";
  std::vector<std::string_view> names;
  for (const MicroKernels* kernels : available_micro_kernels()) {
    if (wanted.empty() || wanted == kernels->name()) return *kernels;
    names.push_back(kernels->name());
  }
  throw ValueError(
      fmt::format("MICROTILE_CPU is '{}': this processor runs {}", wanted, fmt::join(names, ", ")));
}

}  // namespace microtile::cpu
