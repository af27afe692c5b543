// Which statements of a pipelined loop may be executed before their turn.
#pragma once

#include <vector>

#include "ir/kernel.hpp"

namespace microtile::passes {

/// The plain shared tile that a statement overwrites whole, if any.
ir::Buffer filled_tile(const ir::Stmt& stmt);

/// Statement `index` of a loop may run ahead if it fills a whole shared tile, which nothing else writes and
/// only later statements of the iteration read, from constant arguments or the tiles `streamed`.
bool may_run_ahead(const ir::Kernel& kernel, const ir::For& loop, std::size_t index,
                   const std::vector<ir::Buffer>& streamed);

/// Drops the Lets that nothing after them uses.
ir::Block without_dead_lets(ir::Block block);

}  // namespace microtile::passes
