#pragma once

#include <stdexcept>

namespace microtile {

/// An argument has a shape, value or device that the call cannot take.
struct ValueError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// An argument has an element type or kind that the call cannot take.
struct TypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// A tile program breaks a rule of the language or of its target.
struct CompileError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The device, its driver or its compiler is missing, unsupported or reported a failure.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A simulator found a fault in a kernel, such as a race, a deadlock or a read of uninitialised memory.
struct SimulationError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace microtile
