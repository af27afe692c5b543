// Questions about a kernel's stores to global memory.
#pragma once

#include <vector>

#include "passes/passes.hpp"

namespace microtile::passes {

/// The arrays in which two iterations of a loop may assign to one element.
std::vector<ir::Buffer> overwritten_arrays(const ir::For& loop);

/// The arrays that can be left to the copy engine. Nothing orders its stores with the threads' accesses or
/// with each other, and it faults on a negative origin.
std::vector<ir::Buffer> arrays_for_bulk_stores(const ir::Kernel& kernel, const CopyPredicate& is_bulk);

}  // namespace microtile::passes
