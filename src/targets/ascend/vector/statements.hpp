#pragma once

#include "targets/ascend/vector/box.hpp"
#include "targets/ascend/vector/workspace.hpp"

namespace microtile::ascend {

void lower_map(Workspace& workspace, ir::Map map);
void lower_reduce(Workspace& workspace, const ir::Reduce& reduce);

/// A map at the points of a box. The columns run along the destination's contiguous axis, and the rows along
/// another.
struct Strip {
  Box box;
  Buffer dst;
  std::vector<Expr> indices;
  Expr value;
  ir::Update update;
  /// All must hold.
  std::vector<Expr> conditions;
};
void lower_strip(Workspace& workspace, const Strip& strip);

}  // namespace microtile::ascend
