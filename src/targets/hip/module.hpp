#pragma once

#include "targets/module.hpp"

namespace microtile::hip {

/// Lowers a verified kernel for CDNA4. The source declares its LDS statically.
Module generate_gfx950(ir::Kernel kernel, const PassObserver& observer = {});

}  // namespace microtile::hip
