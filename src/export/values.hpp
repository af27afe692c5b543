#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "export/text.hpp"
#include "ir/kernel.hpp"

namespace microtile::exported {

/// Spells a traced program's buffers, regions and expressions in the public language.
class Values {
 public:
  /// `name` is what the program calls the argument or tile.
  void declare(const ir::Buffer& buffer, const std::string& name);
  void declare(const ir::Expr& variable, std::string text);
  bool knows(const ir::Buffer& buffer) const { return handles_.contains(buffer.get()); }

  /// Begins a statement that evaluates `roots`. Returns declarations for the parts that occur twice or are
  /// long, by which `text` then refers to them.
  std::vector<std::string> begin_statement(const std::vector<ir::Expr>& roots, Identifiers& identifiers);

  std::string text(const ir::Expr& expr) const;
  /// As `text`, but of type Expr for certain, and not a number or an Element.
  std::string converted(const ir::Expr& expr) const;
  std::string text(const ir::Region& region) const;
  std::string list(const std::vector<ir::Expr>& values) const;
  std::string element(const ir::Buffer& buffer, std::vector<ir::Expr> indices) const;

 private:
  /// How the program reaches a buffer that statements name.
  struct Handle {
    std::string text;
    /// The program sees it with the last two axes swapped.
    bool turned = false;
    /// It is the tensor factor of `text`.
    bool is_factor = false;
  };

  void declare_stored(const ir::Buffer& buffer, const Handle& handle);
  std::string operand(const ir::Expr& parent, int index) const;

  std::unordered_map<const ir::BufferNode*, Handle> handles_;
  std::unordered_map<const ir::ExprNode*, std::string> variables_;
  std::unordered_map<const ir::ExprNode*, std::string> temporaries_;
};

}  // namespace microtile::exported
