#include "passes/passes.hpp"

namespace microtile::passes {

using namespace ir;

Kernel split_scaled_copies(Kernel kernel) {
  kernel.body = rewrite(std::move(kernel.body), [](Stmt stmt) -> Block {
    const auto* copy = stmt.as<Copy>();
    if (copy == nullptr || !copy->src.buffer->type.is_scaled() || !copy->dst.buffer->type.is_scaled()) {
      return {std::move(stmt)};
    }
    return {{Copy{data_region(copy->src), data_region(copy->dst)}, stmt.where},
            {Copy{scales_region(copy->src), scales_region(copy->dst)}, stmt.where}};
  });
  return kernel;
}

}  // namespace microtile::passes
