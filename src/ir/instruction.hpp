#pragma once

#include <optional>
#include <span>
#include <string>

#include "ir/layout.hpp"

namespace microtile::ir {

/// How an instruction takes one of its operands.
struct MmaSide {
  Type type;
  /// [rows, k] in registers. A side that has none is read from shared memory.
  RegisterLayout data;
  /// [rows, k / block], for a scaled type. Later steps along K follow in the same words.
  RegisterLayout scales;
  /// If present, each code lies in a byte of its own, this many bits up.
  std::optional<int> byte_shift;
};

/// One row of a target's table of matrix instructions: acc[m, n] += first[m, k] * second[n, k], by a group of
/// `threads`. It may stand for a small block of the hardware's instructions, which share their scale words.
///
/// A tile's fragments repeat these layouts. Their registers count within the instruction first, then along
/// their last axis (for the accumulator, along n), then along their rows.
struct MmaInstruction {
  std::string name;
  MmaSide first;
  MmaSide second;
  DType sum;
  int m;
  int k;
  /// `n` is any multiple of `n_step`: up to `n_max` if the second side is in shared memory, and else by
  /// repeats.
  int n_step;
  int n_max;
  int threads;
  /// [m, n_step].
  RegisterLayout accumulator;
  /// If not zero, the unit sums with too few bits: after this many k its result must move to a float32 sum.
  int promote_every = 0;
  /// Whether it can take an operand of its type, as [rows, k], from where that lies. Null if it takes only
  /// registers.
  bool (*reads)(const Region& operand) = nullptr;
  /// Whether the target has its own way to decode a scaled fragment into the first side.
  bool widens = false;

  bool takes_only_registers() const { return reads == nullptr; }
};

/// A target's matrix instructions, and the threads that it can give them.
struct MatrixUnit {
  /// The first row takes bfloat16. Operands that no row takes as they are, are converted for it.
  std::span<const MmaInstruction> instructions;
  /// The computing threads are a multiple of `thread_step`, up to `max_threads`.
  int thread_step;
  int max_threads;
  /// The registers that each of so many computing threads can have.
  int (*registers)(int threads);
};

}  // namespace microtile::ir
