#pragma once

#include <optional>
#include <string>

#include "ir/buffer.hpp"
#include "runtime/argument_view.hpp"

namespace microtile::runtime {

/// What a kernel may assume of one argument.
struct ArgumentSignature {
  /// Null for a dense argument.
  const Format* format = nullptr;
  /// None if the argument was left out; else the array, or the data, the scales and perhaps the factor.
  int num_arrays = 0;
  /// Blocks run along the second-last axis, and the arrays are those of the transpose.
  bool turned = false;
  std::array<ir::ArraySignature, 3> arrays;

  bool operator==(const ArgumentSignature& other) const;
};

/// A call's arguments, split into what its kernel is compiled for and what that is launched with.
struct BoundArguments {
  SmallVector<ArgumentSignature, 12> signature;
  SmallVector<ir::ArrayRef, 16> arrays;
};

/// Keeps out of the signature what `target` has no use for, so that it compiles fewer kernels.
BoundArguments bind_arguments(const ArgumentViews& arguments, Target target);

/// The buffer that stands for an argument in a tile program.
ir::Buffer make_buffer(const std::string& name, const ArgumentSignature& signature);

/// An argument's own name, or else one from its position.
std::string name_of(const ArgumentViews& arguments, std::size_t index);

void check_arguments_are_on(Device device, std::string_view kernel, const ArgumentViews& arguments);
/// The device that all arguments are on; absent if all were left out.
std::optional<Device> common_device(std::string_view kernel, const ArgumentViews& arguments);

std::string to_string(const ArgumentSignature& signature);

}  // namespace microtile::runtime
