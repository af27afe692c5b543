#include "targets/parameters.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "microtile/error.hpp"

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
      if (value->op != ir::Op::variable) continue;
      parameters_.push_back({array, field, axis, value.get()});
      const auto uses_value = [&](const ir::Expr& extent) { return ir::uses(extent, value); };
      if (std::any_of(kernel.grid.begin(), kernel.grid.end(), uses_value)) {
        grid_parameters_.push_back(parameters_.back());
      }
    }
  };
  for (int array = 0; array < std::ssize(kernel.arrays); ++array) {
    parameters_.push_back({array, Parameter::Field::data});
    add_variables(array, Parameter::Field::shape, kernel.arrays[array]->shape);
    add_variables(array, Parameter::Field::stride, kernel.arrays[array]->strides);
  }
}

unsigned Parameters::count_blocks(std::span<const ir::ArrayRef> arrays, int num_cores) const {
  ir::Bindings bindings{{kernel_.num_cores.get(), num_cores}};
  for (const Parameter& parameter : grid_parameters_) {
    bindings.emplace(parameter.variable, *static_cast<const std::int64_t*>(parameter.address(arrays)));
  }
  // A double cannot overflow here, and is exact as far as the limit.
  double blocks = kernel_.splits;
  for (const ir::Expr& extent : kernel_.grid) {
    blocks *= static_cast<double>(std::max<std::int64_t>(ir::evaluate(extent, bindings), 0));
  }
  constexpr int kMaxBlocks = std::numeric_limits<int>::max();
  if (blocks > kMaxBlocks) {
    throw ValueError(fmt::format("{}: the grid has {:.0f} blocks, but a launch takes at most {}",
                                 kernel_.name, blocks, kMaxBlocks));
  }
  return static_cast<unsigned>(blocks);
}

void Parameters::bind(std::span<const ir::ArrayRef> arrays, const int& num_cores,
                      std::vector<const void*>& values) const {
  values.clear();
  for (const Parameter& parameter : parameters_) values.push_back(parameter.address(arrays));
  values.push_back(&num_cores);
}

}  // namespace microtile
