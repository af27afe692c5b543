// Expressions become straight-line code, in which one instruction serves a whole run of a Map's points.
#pragma once

#include <unordered_map>

#include "targets/cpu/lane_ops.hpp"
#include "targets/cpu/planner.hpp"

namespace microtile::cpu {

struct Code {
  std::vector<std::function<void(Frame&, int num_lanes)>> instructions;

  void run(Frame& frame, int num_lanes = 1) const {
    for (const auto& instruction : instructions) instruction(frame, num_lanes);
  }
};

/// The elements of a buffer that the lanes address.
struct Access {
  int view;
  /// One for each of the buffer's own axes.
  std::vector<Register> indices;
  /// Whether each lane has indices of its own. If not, they are those of the first lane.
  bool scattered = false;
  /// The axis of the view along which each lane lies one past the last.
  int run_axis = kColumnAxis;

  Index index(const Frame& frame, int lane = 0) const {
    Index index{};
    const std::size_t first = index.size() - indices.size();
    for (std::size_t axis = 0; axis < indices.size(); ++axis)
      index[first + axis] = frame.integer(indices[axis], lane);
    return index;
  }
};

class ExpressionCompiler {
 public:
  /// For values that a whole block shares.
  explicit ExpressionCompiler(Planner& planner) : planner_(planner) {}
  /// The lanes take consecutive values of `lane_axis`, starting from its variable.
  ExpressionCompiler(Planner& planner, ir::Expr lane_axis, int max_lanes, std::vector<ir::Expr> row_axes);

  /// The value in the first lane.
  Register scalar(const ir::Expr& expr);
  Register lanes(const ir::Expr& expr);
  Access access(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices);

  /// What does not depend on the row axes, and what does.
  Code invariant;
  Code per_row;

 private:
  struct Dependence {
    bool on_lane = false;
    bool on_row = false;
  };

  Dependence dependence(const ir::Expr& expr);
  /// Whether each lane's value is one more than the last.
  bool counts_lanes(const ir::Expr& expr);
  Access first_lane(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices);
  Code& code_for(const ir::Expr& expr) { return dependence(expr).on_row ? per_row : invariant; }
  void emit(const ir::Expr& expr, LaneOp op, const std::vector<Register>& operands, Register result,
            bool all_lanes);
  void emit_operation(const ir::Expr& expr, Register result, bool all_lanes);

  Planner& planner_;
  ir::Expr lane_axis_;
  int max_lanes_ = 1;
  std::vector<ir::Expr> row_axes_;
  // Expressions outlive the compiler, so their nodes are unique keys.
  std::unordered_map<const ir::ExprNode*, Dependence> dependences_;
  std::unordered_map<const ir::ExprNode*, Register> scalars_;
  std::unordered_map<const ir::ExprNode*, Register> lanes_;
};

/// Finds a plain region while its block runs.
class RegionLocator {
 public:
  RegionLocator(Planner& planner, const ir::Region& region);

  int view() const { return origin_.view; }
  const Index& shape() const { return shape_; }
  Index origin(Frame& frame) const;
  /// One matrix of the region.
  Window window(Frame& frame, int layer = 0) const;

 private:
  Code code_;
  Access origin_;
  Index shape_{1, 1, 1, 1};
};

}  // namespace microtile::cpu
