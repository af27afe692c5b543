#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ir/kernel.hpp"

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
  /// Where in the launch's arrays a parameter's value lies.
  struct Parameter {
    enum class Field : std::uint8_t { data, shape, stride };
    int array;
    Field field;
    int axis = 0;
    const ir::ExprNode* variable = nullptr;

    const void* address(std::span<const ir::ArrayRef> arrays) const;
  };

  /// One node of the grid's expressions, whose operands are earlier steps.
  struct Step {
    const ir::ExprNode* node;
    std::array<int, 3> operands{};
    /// For a variable other than the core count.
    std::optional<Parameter> source;
  };

  int add_step(const ir::Expr& expr);

  const ir::Kernel& kernel_;
  std::vector<Parameter> parameters_;
  /// Each launch evaluates these in order, which takes no table of variables and visits no node twice.
  std::vector<Step> steps_;
  /// The steps that give the grid's extents.
  std::vector<int> extents_;
};

}  // namespace microtile
