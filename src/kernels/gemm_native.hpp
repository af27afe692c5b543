// The plan for GPUs whose matrix units take block-scaled operands. It is one kernel with no pre-pass: what
// the unit cannot take is decoded in registers.
#pragma once

#include <string>

#include "kernels/gemm_program.hpp"

namespace microtile::kernels {

struct NativeGpu {
  /// Why no instruction multiplies these two formats; empty if one does.
  std::string (*obstacle)(const Format& a, const Format& b);
  int shared_bytes;
  /// How many threads compute a tile of the full size.
  int threads;
  /// A smaller tile gets as many threads as can have this many sums each.
  int least_sums = 32;
  /// The step along K is shortened until this many stages fit, and the ring is no deeper than `most_stages`.
  int wanted_stages;
  /// If fewer than this fit even then, the tile gets fewer rows.
  int least_stages = 2;
  int most_stages;
  /// A step covers this many scales of a row if it can, since they are fetched together.
  int scales_per_step;
  bool persistent;
};

GemmTiles choose_native_tiles(const Queue& queue, const GemmProblem& problem, const NativeGpu& gpu);

}  // namespace microtile::kernels
