#include "targets/parameters.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "ir/evaluate.hpp"
#include "microtile/error.hpp"
#include "microtile/small_vector.hpp"

namespace microtile {

static_assert(std::endian::native == std::endian::little,
              "an int32 parameter is read from an int64's address");

const void* Parameters::Parameter::address(std::span<const ir::ArrayRef> arrays) const {
  const ir::ArrayRef& ref = arrays[array];
  if (field == Field::data) return &ref.data;
  return field == Field::shape ? &ref.shape[axis] : &ref.strides[axis];
}

Parameters::Parameters(const ir::Kernel& kernel) : kernel_(kernel) {
  const auto add_variables = [&](int array, Parameter::Field field, const std::vector<ir::Expr>& values) {
    for (int axis = 0; axis < std::ssize(values); ++axis) {
      const ir::Expr& value = values[axis];
      if (value->op == ir::Op::variable) parameters_.push_back({array, field, axis, value.get()});
    }
  };
  for (int array = 0; array < std::ssize(kernel.arrays); ++array) {
    parameters_.push_back({array, Parameter::Field::data});
    add_variables(array, Parameter::Field::shape, kernel.arrays[array]->shape);
    add_variables(array, Parameter::Field::stride, kernel.arrays[array]->strides);
  }
  for (const ir::Expr& extent : kernel.grid) extents_.push_back(add_step(extent));
}

int Parameters::add_step(const ir::Expr& expr) {
  for (int known = 0; known < std::ssize(steps_); ++known) {
    if (steps_[known].node == expr.get()) return known;
  }
  Step step{expr.get()};
  for (std::size_t arg = 0; arg < expr->args.size(); ++arg) step.operands.at(arg) = add_step(expr->args[arg]);
  for (const Parameter& parameter : parameters_) {
    if (parameter.variable == expr.get()) step.source = parameter;
  }
  steps_.push_back(step);
  return static_cast<int>(steps_.size()) - 1;
}

unsigned Parameters::count_blocks(std::span<const ir::ArrayRef> arrays, int num_cores) const {
  SmallVector<std::int64_t, 64> values(steps_.size());
  for (std::size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index];
    if (step.source) {
      values[index] = *static_cast<const std::int64_t*>(step.source->address(arrays));
    } else if (step.node == kernel_.num_cores.get()) {
      values[index] = num_cores;
    } else {
      values[index] = ir::evaluate_node(*step.node, [&](int arg) { return values[step.operands[arg]]; });
    }
  }
  // A double cannot overflow here, and is exact as far as the limit.
  double blocks = kernel_.splits;
  for (const int extent : extents_) blocks *= static_cast<double>(std::max<std::int64_t>(values[extent], 0));
  constexpr int kMaxBlocks = std::numeric_limits<int>::max();
  if (blocks > kMaxBlocks) {
    throw ValueError(fmt::format("{}: the grid has {:.0f} blocks, but a launch takes at most {}",
                                 kernel_.name, blocks, kMaxBlocks));
  }
  return static_cast<unsigned>(blocks);
}

void Parameters::bind(std::span<const ir::ArrayRef> arrays, const int& num_cores,
                      std::vector<const void*>& values) const {
  values.resize(parameters_.size() + 1);
  std::transform(parameters_.begin(), parameters_.end(), values.begin(),
                 [&](const Parameter& parameter) { return parameter.address(arrays); });
  values.back() = &num_cores;
}

}  // namespace microtile
