#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "microtile/types.hpp"

namespace microtile {

class CompiledKernel;

/// What the compiler made of one tile program.
struct KernelReport {
  std::string name;
  /// The compile-time constants it was traced with, such as its tile sizes.
  std::string constants;
  /// One line for each way that data is moved or multiplied, naming the instruction or micro-kernel.
  std::vector<std::string> instructions;
  /// Why the kernel misses a faster path.
  std::vector<std::string> notes;
  // Zero on the CPU.
  int threads = 0;
  int shared_bytes = 0;
  int stages = 0;
  /// What the assembler gave each thread, and the bytes that it stores to memory for want of registers.
  /// Absent on the CPU, in an Explanation, and where the target's compiler is missing.
  std::optional<int> registers;
  std::optional<int> spill_bytes;
};

/// What an operation would run.
struct Explanation {
  Target target = Target::cpu;
  std::vector<KernelReport> kernels;
  /// The same kernels, for their source and machine code.
  std::vector<std::shared_ptr<const CompiledKernel>> compiled;
  /// Why this plan was chosen over a faster one.
  std::vector<std::string> notes;
  /// The most memory in use at once beyond the operands and the output.
  std::int64_t scratch_bytes = 0;
};

std::string to_string(const KernelReport& report);
std::string to_string(const Explanation& explanation);

}  // namespace microtile
