#include "targets/ascend/emit/unit.hpp"

#include <fmt/ranges.h>

#include <utility>

namespace microtile::ascend {
namespace {

constexpr std::size_t kLongLine = 110;

/// Writes `head(items`, with a line for each array if they are long, and gives the last line instead of
/// writing it.
std::string fill_lines(Lines& out, const std::string& head, const ParameterList& parameters,
                       const std::vector<std::string>& items) {
  std::string line = fmt::format("{}({})", head, fmt::join(items, ", "));
  if (line.size() <= kLongLine) return line;
  line = head + "(";
  for (std::size_t index = 0; index < items.size(); ++index) {
    const bool starts_array =
        index == 0 || index >= parameters.size() || !parameters[index].variable.defined();
    if (index > 0) line += ",";
    if (starts_array || line.size() + items[index].size() > kLongLine) {
      out.paste(std::exchange(line, starts_array ? "    " : "        "));
    } else {
      line += " ";
    }
    line += items[index];
  }
  return line + ")";
}

}  // namespace

const std::string& name_of(const Parameter& parameter, Names& names) {
  return parameter.variable.defined() ? names.of(parameter.variable) : names.of(parameter.array);
}

ParameterList all_parameters(const ir::Kernel& kernel) {
  ParameterList parameters;
  for (const Buffer& array : kernel.arrays) {
    parameters.push_back({.array = array});
    for (const auto* values : {&array->shape, &array->strides}) {
      for (const Expr& value : *values) {
        if (value->op == ir::Op::variable) parameters.push_back({.variable = value});
      }
    }
  }
  parameters.push_back({.variable = kernel.num_cores});
  return parameters;
}

void open_function(Lines& out, Names& names, const std::string& head, const ParameterList& parameters,
                   std::string_view pointer_type, const std::string& last) {
  std::vector<std::string> declarations;
  for (const Parameter& parameter : parameters) {
    const Expr& variable = parameter.variable;
    declarations.push_back(fmt::format("{} {}",
                                       variable.defined() ? scalar_type(variable.dtype()) : pointer_type,
                                       name_of(parameter, names)));
  }
  if (!last.empty()) declarations.push_back(last);
  out.open(fill_lines(out, head, parameters, declarations));
}

void write_call(Lines& out, Names& names, const std::string& callee, const ParameterList& arguments) {
  std::vector<std::string> values;
  for (const Parameter& argument : arguments) values.push_back(name_of(argument, names));
  out.line("{};", fill_lines(out, callee, arguments, values));
}

}  // namespace microtile::ascend
