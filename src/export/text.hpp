// C++ spellings of users' text and numbers.
#pragma once

#include <string>
#include <string_view>

#include "ir/printer.hpp"

namespace microtile::exported {

/// A string literal in printable ASCII, for any bytes.
std::string string_literal(std::string_view bytes);

/// Gives a constant of the language its own type again.
std::string literal(const ir::Expr& constant);
std::string literal(DType dtype);

/// Identifiers that follow users' names, and are neither keywords nor likely macros.
class Identifiers {
 public:
  Identifiers();
  std::string fresh(const std::string& hint);

 private:
  ir::Names names_;
};

}  // namespace microtile::exported
