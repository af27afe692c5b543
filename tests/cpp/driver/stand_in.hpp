// A stand-in for libcuda, with host memory for device memory. It enforces the driver's rules on contexts,
// graph capture and tensor maps. Devices 0 and 1 are Hoppers, device 2 is older, and device 3 is an SM120.
#pragma once

#include <functional>

#include "../stand_ins/common.hpp"
#include "targets/cuda/driver.hpp"

namespace stand_in {

/// What it writes into a tensor map.
struct TensorMap {
  void* data;
  std::array<std::uint64_t, 4> shape;
  std::array<std::uint64_t, 3> strides;
  std::array<std::uint32_t, 4> box;
  int swizzle;
};

struct State : Common {
  std::function<void(const microtile::cuda::LaunchConfig&, void** parameters)> on_launch;
};

State& state();
/// The device whose context is current on this thread, or -1.
int current_device();

}  // namespace stand_in
