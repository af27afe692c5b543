#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "ir/kernel.hpp"

namespace microtile::ir {

/// Gives each variable and buffer a name of its own that is a C identifier, whatever the user called it.
class Names {
 public:
  explicit Names(std::unordered_set<std::string> reserved = {}) : taken_(std::move(reserved)) {}
  const std::string& of(const Expr& variable) { return of(variable.get(), variable->name); }
  const std::string& of(const Buffer& buffer) { return of(buffer.get(), buffer->name); }
  std::string fresh(const std::string& hint);

 private:
  const std::string& of(const void* node, const std::string& hint);

  std::unordered_set<std::string> taken_;
  std::unordered_map<const void*, std::string> names_;
};

/// The C spelling of an operator, or the name of a function.
std::string_view spelling(Op op);
/// C's precedence of an infix operator, higher binding tighter; zero for any other node.
int precedence(Op op);
std::string_view name(Role role);

std::string to_string(const Kernel& kernel);
std::string to_string(const Expr& expr);

}  // namespace microtile::ir
