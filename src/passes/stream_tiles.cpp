#include "passes/passes.hpp"
#include "passes/run_ahead.hpp"

namespace microtile::passes {

using namespace ir;

Kernel stream_tiles(Kernel kernel, const CopyPredicate& is_bulk) {
  Block body = rewrite(kernel.body, [&](Stmt stmt) -> Block {
    auto* loop = stmt.as<For>();
    if (loop == nullptr || !loop->stages) return {std::move(stmt)};
    Channel channel{static_cast<int>(kernel.rings.size()), {}, {Role::compute}, {Role::compute}};
    bool has_bulk_copy = false;
    for (std::size_t index = 0; index < loop->body.size(); ++index) {
      // A tile that is converted from another would have to wait for its source.
      if (!may_run_ahead(kernel, *loop, index, {})) continue;
      channel.tiles.push_back(filled_tile(loop->body[index]));
      const auto* copy = loop->body[index].as<Copy>();
      has_bulk_copy |= copy != nullptr && is_bulk(*copy);
    }
    // Threads wait for their own copies whenever they make them.
    if (!has_bulk_copy) return {std::move(stmt)};
    loop->ring = channel.ring;
    kernel.rings.push_back({*loop->stages});
    kernel.channels.push_back(std::move(channel));
    return {std::move(stmt)};
  });
  kernel.body = {{RoleBody{Role::compute, std::move(body)}, kernel.where}};
  return kernel;
}

}  // namespace microtile::passes
