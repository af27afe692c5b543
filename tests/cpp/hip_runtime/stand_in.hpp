// A stand-in for libamdhip64, with host memory for device memory. It records the calls, and enforces the
// runtime's rules on devices and graph capture. Devices 0 and 1 are gfx950, and device 2 is not.
#pragma once

#include <array>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "../stand_ins/common.hpp"

namespace stand_in {

struct Launch {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned dynamic_shared_bytes;
  void* stream;
  void** parameters;
  void** extra;
};

struct State : Common {
  /// Each as "hipFree on 1", with the calling thread's current device. Queries are left out.
  std::vector<std::string> calls;
  /// The call that is to fail.
  std::string failing;
  std::function<void(const Launch&)> on_launch;
  /// The latest that a module was loaded from, and the latest function asked for.
  const char* image = nullptr;
  std::string entry;
  std::mutex mutex;
};

State& state();

}  // namespace stand_in
