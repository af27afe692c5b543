#include "microtile/error.hpp"
#include "targets/hip/module.hpp"

namespace microtile::hip {

Module generate_gfx950(ir::Kernel, const PassObserver&) {
  throw CompileError("target gfx950 has no code generator");
}

}  // namespace microtile::hip
