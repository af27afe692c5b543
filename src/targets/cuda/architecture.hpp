// What sets NVIDIA's GPUs apart for the one code generator.
#pragma once

#include <string_view>

#include "ir/instruction.hpp"

namespace microtile::cuda {

struct Architecture {
  /// The target whose code it is, and what that is assembled for.
  std::string_view name;
  std::string_view machine;
  /// The first NVRTC that knows its instructions, as 10 * major + minor.
  int least_nvrtc;
  int shared_bytes;
  const ir::MatrixUnit& (*matrix_unit)();
  /// Whether TMA can deliver to other blocks of a cluster without a call into the system.
  bool multicasts;
  /// Shuffles stand in for the block-scaled instruction.
  bool models_scaled_mma = false;

  /// If not, it multiplies by warpgroups, asynchronously and from shared memory.
  bool multiplies_by_warps() const { return matrix_unit().instructions.front().takes_only_registers(); }
};

const ir::MatrixUnit& sm90_matrix_unit();
const ir::MatrixUnit& sm120_matrix_unit();

inline constexpr Architecture kSm90{"sm90", "sm_90a", 120, 227 * 1024, sm90_matrix_unit, true};
inline constexpr Architecture kSm120{"sm120", "sm_120a", 128, 99 * 1024, sm120_matrix_unit, false};
/// Lets a Hopper run all of an SM120 kernel but one instruction.
inline constexpr Architecture kSm120OnSm90{
    kSm120.name,       kSm90.machine, kSm120.least_nvrtc, kSm120.shared_bytes, kSm120.matrix_unit,
    kSm120.multicasts, true};

}  // namespace microtile::cuda
