#include "targets/ascend/emit/unit.hpp"

#include <utility>

namespace microtile::ascend {
namespace {

constexpr std::size_t kLongLine = 110;

/// Writes `head(items`, on more lines if they are long, and gives the last of those instead of writing it.
std::string fill_lines(Lines& out, const std::string& head, const std::vector<std::string>& items) {
  std::string line = head + "(";
  for (const std::string& item : items) {
    const bool is_first = &item == &items.front();
    if (!is_first) line += ",";
    if (line.size() + item.size() > kLongLine) {
      out.paste(std::exchange(line, "    "));
    } else if (!is_first) {
      line += " ";
    }
    line += item;
  }
  return line + ")";
}

const std::string& name_of(const Parameter& parameter, Names& names) {
  return parameter.variable.defined() ? names.of(parameter.variable) : names.of(parameter.array);
}

}  // namespace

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
  out.open(fill_lines(out, head, declarations));
}

void write_call(Lines& out, Names& names, const std::string& callee, const ParameterList& arguments) {
  std::vector<std::string> values;
  for (const Parameter& argument : arguments) values.push_back(name_of(argument, names));
  out.line("{};", fill_lines(out, callee, values));
}

}  // namespace microtile::ascend
