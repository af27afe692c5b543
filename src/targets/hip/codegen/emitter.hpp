// What gfx950 adds to the code generator that all GPUs share.
#pragma once

#include <string>

#include "ir/instruction.hpp"
#include "targets/hip/module.hpp"
#include "targets/simt/emitter.hpp"

namespace microtile::hip {

constexpr int kWaveSize = 64;

using simt::Emitter;
using simt::Source;

/// The whole translation unit.
std::string emit_kernel(Emitter& emitter, const std::string& entry);

const ir::MatrixUnit& gfx950_matrix_unit();
void emit_mma(Emitter& emitter, const ir::Mma& mma);
/// Whether a map fills the scale operands of a matrix instruction from LDS that has them in whole words.
bool loads_scale_words(const ir::Kernel& kernel, const ir::Map& map);
void emit_scale_words(Emitter& emitter, const ir::Map& map);

/// The layout of a shared tile, with a swizzle for LDS's 64 banks.
ir::SharedLayout lds_layout(const ir::Buffer& tile);

bool fits_direct_load(const ir::Copy& copy);
/// Why a plain copy of an array into a whole shared tile cannot bypass the registers; else empty.
std::string direct_load_obstacle(const ir::Copy& copy);
/// How many instructions every wave issues for a copy. Some issue one more.
int count_direct_loads(const ir::Copy& copy, int threads);
void emit_direct_load(Emitter& emitter, const ir::Copy& copy);

}  // namespace microtile::hip
