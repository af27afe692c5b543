#include "targets/parameters.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <limits>

#include "ir/evaluate.hpp"
#include "microtile/error.hpp"

namespace microtile {
namespace {

static_assert(std::endian::native == std::endian::little,
              "an int32 parameter is read from an int64's address");

const void* address(std::span<const ir::ArrayRef> arrays, std::size_t offset) {
  return std::as_bytes(arrays).data() + offset;
}

}  // namespace

Parameters::Parameters(const ir::Kernel& kernel) : kernel_(kernel) {
  const auto add_variables = [&](std::size_t offset, const std::vector<ir::Expr>& values) {
    for (const ir::Expr& value : values) {
      if (value->op == ir::Op::variable) parameters_.push_back({offset, value.get()});
      offset += sizeof(std::int64_t);
    }
  };
  for (std::size_t array = 0; array < kernel.arrays.size(); ++array) {
    const std::size_t start = array * sizeof(ir::ArrayRef);
    parameters_.push_back({start + offsetof(ir::ArrayRef, data)});
    add_variables(start + offsetof(ir::ArrayRef, shape), kernel.arrays[array]->shape);
    add_variables(start + offsetof(ir::ArrayRef, strides), kernel.arrays[array]->strides);
  }
  std::vector<const ir::ExprNode*> numbered = {kernel.num_cores.get()};
  constants_.push_back(0);
  for (const ir::Expr& extent : kernel.grid) extents_.push_back(number(extent, numbered));
}

int Parameters::number(const ir::Expr& expr, std::vector<const ir::ExprNode*>& numbered) {
  const auto known = std::find(numbered.begin(), numbered.end(), expr.get());
  if (known != numbered.end()) return static_cast<int>(known - numbered.begin());
  Step step{expr.get()};
  for (std::size_t arg = 0; arg < expr->args.size(); ++arg)
    step.operands.at(arg) = number(expr->args[arg], numbered);
  step.result = static_cast<int>(numbered.size());
  numbered.push_back(expr.get());
  constants_.push_back(expr->integer);

  const auto is_source = [&](const Parameter& parameter) { return parameter.variable == expr.get(); };
  if (const auto source = std::find_if(parameters_.begin(), parameters_.end(), is_source);
      source != parameters_.end()) {
    inputs_.push_back({step.result, source->offset});
  } else if (expr->op != ir::Op::constant) {
    steps_.push_back(step);
  }
  return step.result;
}

unsigned Parameters::count_blocks(std::span<const ir::ArrayRef> arrays, int num_cores) const {
  auto values = constants_;
  values.front() = num_cores;
  for (const Input& input : inputs_)
    values[input.result] = *static_cast<const std::int64_t*>(address(arrays, input.offset));
  for (const Step& step : steps_)
    values[step.result] = ir::evaluate_node(*step.node, [&](int arg) { return values[step.operands[arg]]; });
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
                 [&](const Parameter& parameter) { return address(arrays, parameter.offset); });
  values.back() = &num_cores;
}

}  // namespace microtile
