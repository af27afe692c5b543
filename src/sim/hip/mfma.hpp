// gfx950's matrix instructions, as functions of the raw registers of a wave.
#pragma once

#include <array>

#include "sim/core/fault.hpp"
#include "sim/hip/host/wave_calls.hpp"

namespace microtile::sim::hip {

/// Updates each lane's sums. Throws a Fault at `place` for immediates that the hardware does not define.
///
/// How the hardware rounds is not published. Here the exact products and the old sum are added in float64 and
/// rounded once, and a scale of 0xFF is NaN.
void multiply_in_wave(const Place& place, const std::array<Mfma*, kWaveSize>& lanes);

}  // namespace microtile::sim::hip
