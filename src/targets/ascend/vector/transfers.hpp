// Boxes of arrays, to and from UB.
#pragma once

#include "targets/ascend/vector/box.hpp"
#include "targets/ascend/vector/workspace.hpp"

namespace microtile::ascend {

/// A box of an array of 8 bits or more, and its place in UB. It may reach past any edge, but for the start of
/// its line.
struct Window {
  struct Axis {
    Expr origin;
    int extent = 1;
    /// In UB.
    int pitch = 0;
    /// The part that is wanted, as int32. Along the line it starts at zero.
    Expr first = 0;
    Expr end = 1;
  };
  Buffer array;
  std::vector<Axis> axes;
  /// The axis whose elements are neighbours on both sides, or -1. Then each has a block of UB to itself.
  int line;
  Local at;
};

/// The axis along which an array's elements are neighbours, or -1, and what must divide a line's origin.
struct Line {
  int axis = -1;
  int alignment = 1;
};
Line line_of(const Buffer& array);

/// What lies past an edge becomes zero, and so does the rest of each line's last block.
void load_window(Workspace& workspace, const Window& window);
void store_window(Workspace& workspace, const Window& window, ir::Update update);

/// Rewrites the expressions of one strip so that lanes can evaluate them: it loads what they read of arrays
/// into tiles, and leaves to the scalar unit the int64 values that all points share.
class Stager {
 public:
  /// A strip `is_masked` if some of its points do nothing.
  Stager(Workspace& workspace, const Box& box, bool is_masked)
      : workspace_(workspace), box_(box), is_masked_(is_masked) {}

  Expr staged(const Expr& expr);
  /// Of a value that all points share.
  Expr scalar(const Expr& expr);

 private:
  Expr stage_load(const Expr& load);

  Workspace& workspace_;
  const Box& box_;
  bool is_masked_;
  /// It keeps the nodes alive.
  std::unordered_map<const ir::ExprNode*, std::pair<Expr, Expr>> done_;
  std::vector<std::pair<Expr, Expr>> loads_;
};

}  // namespace microtile::ascend
