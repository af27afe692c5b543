// An expression names an element, and a statement reads it when it runs. But a program that has put an
// element in a variable expects the value that it had then. So each read is traced as a copy into a fragment,
// which stays only if the element may be overwritten before the value is used.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/kernel.hpp"

namespace microtile::ir {

class Reads {
 public:
  /// Returns the statement that keeps the value. `box` has the axes and the condition under which it is read.
  Stmt add(const Expr& load, const Map& box, Location where);
  /// Each statement is noted as it is traced, a loop before its body.
  void note(const Stmt& stmt);
  void end_loop() { loops_.pop_back(); }
  /// Drops the copies that are not needed, and uses the others.
  Block finish(Block body) const;

 private:
  struct Read {
    Expr load;
    Buffer copy;
    /// The value, from the copy.
    Expr kept;
    int time;
    int last_use = -1;
    bool is_overwritten = false;
    bool is_needed = false;
  };

  std::unordered_map<const ExprNode*, Read> reads_;
  /// When each open loop began.
  std::vector<int> loops_;
  int clock_ = 0;
};

}  // namespace microtile::ir
