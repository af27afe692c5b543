#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>
#include <unordered_map>

#include "ir/printer.hpp"
#include "targets/lines.hpp"

namespace microtile::simt {

std::string c_type(DType dtype);

/// CUDA or HIP C++ under construction.
class Source : public Lines {
 public:
  /// Gives the text of a load.
  using LoadPrinter = std::function<std::string(const ir::Expr&)>;
  Source(LoadPrinter print_load, const ir::Location& where);

  /// Runs `body` in an unrolled loop from zero; a loop of one iteration is left out.
  void unroll(const std::string& index, int stop, int step, const std::function<void(const ir::Expr&)>& body);

  /// An expression that prints as `text`, which is an identifier of the generator's own or a postfix
  /// expression.
  ir::Expr verbatim(std::string text, DType dtype = DType::int32, std::int64_t multiple_of = 1,
                    ir::Interval range = ir::kAnyValue);
  /// Declares a constant, unless `value` is as short as its name.
  ir::Expr define(const std::string& name, const ir::Expr& value);
  /// Declares a constant for each part of `value` that it uses twice, and returns what is left.
  ir::Expr share(const ir::Expr& value);

  std::string text(const ir::Expr& expr) { return text(expr, 0); }
  const std::string& name(const ir::Buffer& buffer) { return names_.of(buffer); }
  std::string fresh_name(const std::string& hint) { return names_.fresh(hint); }

 private:
  std::string text(const ir::Expr& expr, int outer_precedence);
  std::string cast_text(const ir::Expr& expr);

  LoadPrinter print_load_;
  ir::Names names_;
  /// Holding the nodes keeps their addresses from being reused.
  std::unordered_map<const ir::ExprNode*, ir::Expr> verbatim_;
};

}  // namespace microtile::simt
