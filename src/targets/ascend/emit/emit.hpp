#pragma once

#include "targets/ascend/program.hpp"
#include "targets/module.hpp"

namespace microtile::ascend {

/// Source for the vendor's compiler, from a program that is allocated and synchronised. The module's entry
/// point is the host launcher: it takes a Module's parameters and then a stream.
Module emit(const Program& program, Dialect dialect);

}  // namespace microtile::ascend
