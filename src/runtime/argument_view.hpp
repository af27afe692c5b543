// A launch's arguments by reference, since it is done with them on return and copying tensors is a tenth of
// its time.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "microtile/kernel.hpp"

namespace microtile::runtime {

/// As an Argument, but it must not outlive its tensor.
struct ArgumentView {
  ArgumentView(std::string_view name, std::monostate /*left_out*/) : name(name) {}
  ArgumentView(std::string_view name, const Tensor& tensor)
      : name(name), value(&tensor), device(tensor.device()) {}
  ArgumentView(std::string_view name, const ScaledTensor& tensor)
      : name(name), value(&tensor), device(tensor.device()) {}
  ArgumentView(std::string_view name, const Fractal& matrix)
      : name(name), value(&matrix), device(device_of(matrix.array())) {}
  template <class... Values>
  ArgumentView(std::string_view name, const std::variant<Values...>& any)
      : ArgumentView(std::visit([&](const auto& value) { return ArgumentView(name, value); }, any)) {}
  template <class Value>
  ArgumentView(std::string_view name, const std::optional<Value>& operand)
      : ArgumentView(operand ? ArgumentView(name, *operand) : ArgumentView(name, std::monostate())) {}

  std::string_view name;
  std::variant<std::monostate, const Tensor*, const ScaledTensor*, const Fractal*> value;
  /// Absent if the argument was left out.
  std::optional<Device> device;
};

/// For parameters only: a list such as `{{"x", x.T()}}` lasts as long as the call that it is written in.
struct ArgumentViews : SmallVector<ArgumentView, 12> {
  ArgumentViews(std::initializer_list<ArgumentView> views) : SmallVector(views) {}
  ArgumentViews(const std::vector<Argument>& arguments) {
    for (const Argument& argument : arguments) push_back({argument.name, argument.value});
  }
};

}  // namespace microtile::runtime
