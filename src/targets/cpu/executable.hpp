#pragma once

#include <memory>
#include <span>

#include "ir/kernel.hpp"
#include "microtile/report.hpp"

namespace microtile::cpu {

/// A kernel prepared for direct execution. Several threads may run it at once.
class Executable {
 public:
  /// Takes a verified kernel, as traced.
  explicit Executable(ir::Kernel kernel);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  /// Returns when every block has finished.
  void run(std::span<const ir::ArrayRef> arrays) const;
  KernelReport report() const;

 private:
  struct Plan;
  std::unique_ptr<const Plan> plan_;
};

/// How many threads a kernel's blocks are spread over.
int num_threads();

}  // namespace microtile::cpu
