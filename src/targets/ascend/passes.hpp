// From a tile program to source, in this order.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "targets/ascend/lowering.hpp"
#include "targets/module.hpp"

namespace microtile::ascend {

/// Leaves no Mma that clears, no real block-wide variable, and no map that changes nothing.
ir::Kernel simplify(ir::Kernel kernel);

/// Places the tiles, and turns statements into instructions.
Program lower(ir::Kernel kernel, Dialect dialect, Allowance allowance);

/// Gives every area an address. Those that are never in use together may share one. Throws a CompileError if
/// a memory is too small.
void allocate(const Program& program);

/// Inserts the flags, semaphores and barriers that give concurrent pipes the meaning of the sequence.
void synchronise(Program& program);

struct Generated {
  Module module;
  std::vector<AreaPtr> areas;
  /// The program after each of the passes that follow those on the kernel.
  std::vector<std::pair<std::string, std::string>> listings;
};
Generated generate(Dialect dialect, ir::Kernel kernel, const PassObserver& observer);

}  // namespace microtile::ascend
