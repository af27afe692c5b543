#pragma once

#include <cstdint>
#include <vector>

#include "targets/cuda/architecture.hpp"
#include "targets/module.hpp"

namespace microtile::cuda {

/// How much a miss in L2 brings from memory, in lines of 128 bytes. The values are the driver's.
enum class Promotion : std::uint8_t { none = 0, one_line = 2, two_lines = 3 };

/// A tiled tensor map over one of the kernel's arrays, of the array's rank (2 or more), with bytes as its
/// elements. The box spans the last three axes, and what lies past an edge reads as zero.
struct TensorMapSpec {
  int array;
  int box_layers;
  int box_rows;
  int box_bytes;
  /// Swizzled as widely as the box: 32, 64 or 128 bytes.
  bool swizzled;
  /// The box has no more rows than the array. The kernel zeroes the rest of its tiles itself, once.
  bool is_trimmed;
  Promotion promotion;
  bool operator==(const TensorMapSpec&) const = default;
};

/// The tensor maps follow the other parameters, by value. A grid point's blocks are one cluster. The kernel
/// waits for its predecessor itself, so it may be launched with programmatic stream serialisation.
struct Module : microtile::Module {
  std::vector<TensorMapSpec> tensor_maps;
  const Architecture* architecture = &kSm90;
};

/// Lowers a verified kernel. The source must be compiled for the architecture's machine, as C++17, with
/// --fmad=false and -default-device.
Module generate(const Architecture& architecture, ir::Kernel kernel, const PassObserver& observer = {});

}  // namespace microtile::cuda
