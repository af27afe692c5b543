#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ir/kernel.hpp"
#include "microtile/small_vector.hpp"

namespace microtile {

/// What a launch passes to a Module's entry point, and how many blocks it has.
class Parameters {
 public:
  /// The kernel must outlive this.
  explicit Parameters(const ir::Kernel& kernel);

  /// Throws a ValueError past 2^31 - 1.
  unsigned count_blocks(std::span<const ir::ArrayRef> arrays, int num_cores) const;
  /// Sets `values` to the addresses of the parameters.
  void bind(std::span<const ir::ArrayRef> arrays, const int& num_cores,
            std::vector<const void*>& values) const;

 private:
  struct Parameter {
    /// Where its value lies among the bytes of the launch's arrays.
    std::size_t offset;
    const ir::ExprNode* variable = nullptr;
  };
  // Each launch computes its grid, so the nodes of that are numbered and put in order once. The core count
  // is number zero.
  struct Input {
    int result;
    std::size_t offset;
  };
  struct Step {
    const ir::ExprNode* node;
    std::array<int, 3> operands{};
    int result = 0;
  };

  int number(const ir::Expr& expr, std::vector<const ir::ExprNode*>& numbered);

  const ir::Kernel& kernel_;
  std::vector<Parameter> parameters_;
  /// Has a place for every node.
  SmallVector<std::int64_t, 32> constants_;
  std::vector<Input> inputs_;
  std::vector<Step> steps_;
  std::vector<int> extents_;
};

}  // namespace microtile
