// Names and scalar expressions, which both dialects spell alike.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "ir/printer.hpp"
#include "targets/ascend/memory.hpp"
#include "targets/lines.hpp"

namespace microtile::ascend {

/// The type that holds a scalar: for a real narrower than float, the integer of its code.
std::string scalar_type(DType dtype);
/// The type of a tensor's elements.
std::string element_type(DType dtype, Dialect dialect);
/// An exact quotient, taken term by term where that shows.
Expr quotient(const Expr& value, int divisor);
/// A count of bytes in elements, of which it holds a whole number.
Expr in_elements(const Expr& bytes, DType dtype);

/// Identifiers in lower case, which keeps the user's apart from the vendor's calls and macros.
class Names {
 public:
  Names();
  /// For the whole file.
  std::string fresh(const std::string& hint);
  const std::string& of(const Buffer& array);
  /// For the outermost block that is open.
  std::string in_function(const std::string& hint);
  /// These two are free again when the block that first asks for them ends.
  std::string local(const std::string& hint);
  const std::string& of(const Expr& variable);

  void enter_block() { blocks_.emplace_back(); }
  void leave_block();

 private:
  struct Block {
    std::vector<std::string> names;
    /// Holding the nodes keeps their addresses from being reused.
    std::vector<Expr> variables;
  };

  std::unordered_set<std::string> taken_;
  /// By the blocks of this function that have ended.
  std::unordered_set<std::string> ended_;
  std::vector<Block> blocks_{1};
  std::unordered_map<const ir::ExprNode*, std::string> variables_;
  std::unordered_map<const ir::BufferNode*, std::string> arrays_;
};

/// The body of a function under construction.
class Source : public Lines {
 public:
  /// Gives the text that reads an element of global memory. Code for the host has none.
  using Reader = std::function<std::string(const Global&)>;
  Source(Names& names, const ir::Location& where, Reader read = {});

  /// It may first declare constants, for parts that it needs twice. Throws a CompileError for what the scalar
  /// unit cannot compute.
  std::string text(const Expr& expr);
  /// As `text`, but fit to follow a plus sign.
  std::string term(const Expr& expr);
  /// Declares a constant, unless `value` is a constant or a variable.
  Expr define(const std::string& hint, const Expr& value);
  /// As `define`, but only for a value that would make a line hard to read.
  Expr shorten(const std::string& hint, const Expr& value);
  /// Runs `body` under a condition, which may be constant.
  void when(const Expr& condition, const std::function<void()>& body);
  /// Runs `body` in a loop from zero. A loop of one iteration is left out.
  void repeat(const std::string& index, const Expr& count, const std::function<void(const Expr&)>& body);
  /// Writes `head {`, runs `body`, and closes the block.
  void block(const std::string& head, const std::function<void()>& body);

  /// The variables that the text names.
  const std::unordered_set<const ir::ExprNode*>& variables() const { return variables_; }
  bool computes_reals() const { return computes_reals_; }

 private:
  Expr without_repeats(const Expr& expr);
  std::string print(const Expr& expr, int outer_precedence = 0);
  std::string print_typed(const Expr& expr, int outer_precedence = 0);
  std::string print_load(const Expr& load);
  std::string print_cast(const Expr& expr);
  std::string print_reinterpret(const Expr& expr);
  std::string print_extreme(const Expr& expr);

  Names& names_;
  const ir::Location& where_;
  Reader read_;
  std::unordered_set<const ir::ExprNode*> variables_;
  bool computes_reals_ = false;
};

}  // namespace microtile::ascend
