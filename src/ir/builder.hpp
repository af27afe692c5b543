#pragma once

#include <string>
#include <vector>

#include "ir/kernel.hpp"
#include "ir/reads.hpp"

namespace microtile::ir {

/// Collects the statements that this thread traces while it lives.
class Builder {
 public:
  Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  /// Null outside a trace.
  static Builder* find();
  static Builder& current();

  /// Adds a statement that may not stand inside Parallel. `what` names it.
  void add(Stmt stmt, std::string_view what);
  /// Takes a For, an If, or a Map that has only its box.
  void open(Stmt scope);
  void close();

  /// Notes that the program takes an element's value here.
  void read(const Expr& load);
  /// Each store is a Map of its own, over the box of the open Parallels.
  void store(const Expr& element, const Expr& value, Update update);
  bool in_parallel() const { return !box().axes.empty(); }
  /// The traced statements.
  Block finish();

  Kernel kernel;
  bool has_grid = false;
  /// The line of the latest call that named one.
  Location latest{};

 private:
  struct Scope {
    Stmt stmt;
    /// A loop inside Parallel goes around its stores, and a condition there becomes part of each.
    bool has_body;
  };

  /// The axes and the condition of a store made now.
  Map box() const;
  Block& block();
  void check_grid(Location where);

  Builder* outer_;
  std::vector<Scope> scopes_;
  Reads reads_;
};

}  // namespace microtile::ir
