#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/kernel.hpp"
#include "microtile/report.hpp"

namespace microtile::cuda {

/// A tiled tensor map over one of the kernel's arrays, of the array's rank (2 or more), with bytes as its
/// elements. The box spans the last three axes, and what lies past an edge reads as zero.
struct TensorMapSpec {
  int array;
  int box_layers;
  int box_rows;
  int box_bytes;
  /// Swizzled as widely as the box: 32, 64 or 128 bytes.
  bool swizzled;
  bool operator==(const TensorMapSpec&) const = default;
};

/// Self-contained CUDA source for one kernel, and how to launch it.
///
/// The entry point is extern "C". Its parameters are: for each array its pointer, then each variable of its
/// shape, then each variable of its strides, as wide as their types; the core count as an int; the tensor
/// maps by value. The grid is one-dimensional, `splits` blocks for each point of the kernel's grid, in
/// clusters of `splits`. The kernel waits for its predecessor itself, so it may be launched with programmatic
/// stream serialisation.
struct Module {
  std::string entry;
  std::string source;
  /// The end of `source`: the entry point, without the device headers.
  std::string body;
  /// For each line of `body`, the line of the tile program that it stems from.
  std::vector<ir::Location> locations;
  /// As lowered.
  ir::Kernel kernel;
  std::vector<TensorMapSpec> tensor_maps;
  /// Its threads and shared bytes are those of the launch.
  KernelReport report;
};

/// Sees the kernel after each pass.
using PassObserver = std::function<void(std::string_view pass, const ir::Kernel&)>;

/// Lowers a verified kernel for Hopper. The source must be compiled for sm_90a, as C++17, with --fmad=false
/// and -default-device.
Module generate_sm90(ir::Kernel kernel, const PassObserver& observer = {});

}  // namespace microtile::cuda
