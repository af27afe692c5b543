#include "passes/passes.hpp"

namespace microtile::passes {

using namespace ir;

Kernel split_scaled_copies(Kernel kernel) {
  kernel.body = rewrite(std::move(kernel.body), [](Stmt stmt) -> Block {
    const auto* copy = stmt.as<Copy>();
    if (copy == nullptr || !copy->src.buffer->type.is_scaled() || !copy->dst.buffer->type.is_scaled()) {
      return {std::move(stmt)};
    }
    Block parts;
    for (const auto part : {data_region, scales_region}) {
      parts.push_back({Copy{.src = part(copy->src),
                            .dst = part(copy->dst),
                            .skips_missing_layers = copy->skips_missing_layers},
                       stmt.where});
    }
    return parts;
  });
  return kernel;
}

}  // namespace microtile::passes
