#include "targets/cpu/expression.hpp"

#include <algorithm>

#include "format/encoding.hpp"

namespace microtile::cpu {

using ir::Expr;
using ir::Op;

ExpressionCompiler::ExpressionCompiler(Planner& planner, Expr lane_axis, int max_lanes,
                                       std::vector<Expr> row_axes)
    : planner_(planner),
      lane_axis_(std::move(lane_axis)),
      max_lanes_(max_lanes),
      row_axes_(std::move(row_axes)) {}

ExpressionCompiler::Dependence ExpressionCompiler::dependence(const Expr& expr) {
  if (const auto known = dependences_.find(expr.get()); known != dependences_.end()) return known->second;
  Dependence result{.on_lane = expr.get() == lane_axis_.get()};
  for (const Expr& axis : row_axes_) result.on_row |= expr.get() == axis.get();
  for (const Expr& arg : expr->args) {
    const Dependence inner = dependence(arg);
    result.on_lane |= inner.on_lane;
    result.on_row |= inner.on_row;
  }
  return dependences_[expr.get()] = result;
}

bool ExpressionCompiler::counts_lanes(const Expr& expr) {
  const auto shifts = [&](int counted, int offset) {
    return !dependence(expr->args[offset]).on_lane && counts_lanes(expr->args[counted]);
  };
  // Unsigned and narrow sums may wrap on purpose.
  if (expr.dtype() != DType::int32 && expr.dtype() != DType::int64) return false;
  switch (expr->op) {
    case Op::add: return shifts(0, 1) || shifts(1, 0);
    case Op::sub: return shifts(0, 1);
    case Op::cast: return counts_lanes(expr->args[0]);
    default: return expr.get() == lane_axis_.get();
  }
}

void ExpressionCompiler::emit(const Expr& expr, LaneOp op, const std::vector<Register>& operands,
                              Register result, bool all_lanes) {
  std::array<Register, 3> in{};
  std::copy(operands.begin(), operands.end(), in.begin());
  code_for(expr).instructions.emplace_back(
      [op = std::move(op), in, result, all_lanes](Frame& frame, int num_lanes) {
        op({frame.at(in[0]), frame.at(in[1]), frame.at(in[2])}, all_lanes ? num_lanes : 1, frame.at(result));
      });
}

void ExpressionCompiler::emit_operation(const Expr& expr, Register result, bool all_lanes) {
  std::vector<Register> operands;
  for (const Expr& arg : expr->args) operands.push_back(all_lanes ? lanes(arg) : scalar(arg));
  emit(expr, lane_op(expr->op, operands.back().dtype, result.dtype, planner_.kernels), operands, result,
       all_lanes);
}

Register ExpressionCompiler::scalar(const Expr& expr) {
  if (expr->op == Op::variable) return planner_.layout.variable(expr);
  if (const auto known = scalars_.find(expr.get()); known != scalars_.end()) return known->second;
  if (expr->op == Op::constant) {
    const std::int64_t bits = is_real(expr.dtype()) ? float_bits(expr->real) : expr->integer;
    return scalars_[expr.get()] = planner_.layout.constant(expr.dtype(), bits);
  }
  const Register result = planner_.layout.scalar(expr.dtype());
  if (expr->op == Op::load) {
    Access from = first_lane(expr->buffer, expr->args);
    code_for(expr).instructions.emplace_back(
        [from = std::move(from), result](Frame& frame, int /*num_lanes*/) {
          frame.set(result, static_cast<std::int64_t>(frame.views[from.view].load(from.index(frame))));
        });
  } else {
    emit_operation(expr, result, false);
  }
  return scalars_[expr.get()] = result;
}

Register ExpressionCompiler::lanes(const Expr& expr) {
  if (const auto known = lanes_.find(expr.get()); known != lanes_.end()) return known->second;
  const Register result = planner_.layout.lanes(expr.dtype(), max_lanes_);
  if (!dependence(expr).on_lane) {
    emit(expr, broadcast_op(result.dtype), {scalar(expr)}, result, true);
  } else if (expr->op == Op::variable) {
    emit(expr, ramp_op(result.dtype), {scalar(expr)}, result, true);
  } else if (expr->op == Op::load) {
    Access from = access(expr->buffer, expr->args);
    code_for(expr).instructions.emplace_back([from = std::move(from), result](Frame& frame, int num_lanes) {
      const View& view = frame.views[from.view];
      if (!from.scattered)
        return view.load_run(from.index(frame), from.run_axis, num_lanes, frame.at(result));
      for (int lane = 0; lane < num_lanes; ++lane) {
        const std::uint64_t value = view.load(from.index(frame, lane));
        std::memcpy(frame.at(result) + std::int64_t{lane} * view.unit_bytes(), &value, view.unit_bytes());
      }
    });
  } else {
    emit_operation(expr, result, true);
  }
  return lanes_[expr.get()] = result;
}

Access ExpressionCompiler::first_lane(const ir::Buffer& buffer, const std::vector<Expr>& indices) {
  Access access{planner_.layout.view(buffer)};
  for (const Expr& index : indices) access.indices.push_back(scalar(index));
  return access;
}

Access ExpressionCompiler::access(const ir::Buffer& buffer, const std::vector<Expr>& indices) {
  if (!lane_axis_.defined()) return first_lane(buffer, indices);
  const auto varies = [&](const Expr& index) { return dependence(index).on_lane; };
  const auto varying = std::find_if(indices.begin(), indices.end(), varies);
  if (std::count_if(indices.begin(), indices.end(), varies) == 1 && counts_lanes(*varying)) {
    Access run = first_lane(buffer, indices);
    run.run_axis = ir::kMaxRank - static_cast<int>(indices.end() - varying);
    return run;
  }
  Access scattered{.view = planner_.layout.view(buffer), .scattered = true};
  for (const Expr& index : indices) scattered.indices.push_back(lanes(index));
  return scattered;
}

RegionLocator::RegionLocator(Planner& planner, const ir::Region& region) {
  ExpressionCompiler compiler(planner);
  origin_ = compiler.access(region.buffer, region.origin);
  code_ = std::move(compiler.invariant);
  std::copy_backward(region.shape.begin(), region.shape.end(), shape_.end());
}

Index RegionLocator::origin(Frame& frame) const {
  code_.run(frame);
  return origin_.index(frame);
}

Window RegionLocator::window(Frame& frame, int layer) const {
  Index first = origin(frame);
  first[kLayerAxis] += layer;
  return {frame.views[view()], first, static_cast<int>(shape_[kRowAxis]),
          static_cast<int>(shape_[kColumnAxis])};
}

}  // namespace microtile::cpu
