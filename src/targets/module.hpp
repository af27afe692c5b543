#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/kernel.hpp"
#include "microtile/report.hpp"

namespace microtile {

/// Self-contained source for one kernel, and how to launch it.
///
/// The entry point is extern "C". Its parameters are: for each array its pointer, then each variable of its
/// shape, then each variable of its strides, as wide as their types; then the core count as an int. The grid
/// is one-dimensional, with `splits` blocks for each point of the kernel's grid.
struct Module {
  std::string entry;
  std::string source;
  /// The end of `source`: the entry point, without the device headers.
  std::string body;
  /// For each line of `body`, the line of the tile program that it stems from.
  std::vector<ir::Location> locations;
  /// As lowered.
  ir::Kernel kernel;
  /// Its threads and shared bytes are those of the launch.
  KernelReport report;
};

/// Sees the kernel after each pass.
using PassObserver = std::function<void(std::string_view pass, const ir::Kernel&)>;

}  // namespace microtile
