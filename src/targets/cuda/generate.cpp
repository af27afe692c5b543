#include "microtile/error.hpp"
#include "targets/cuda/module.hpp"

namespace microtile::cuda {

Module generate_sm90(ir::Kernel kernel) {
  throw CompileError(kernel.name + ": this build cannot generate code for sm90");
}

}  // namespace microtile::cuda
