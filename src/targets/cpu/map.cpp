#include <algorithm>
#include <bit>
#include <mutex>

#include "format/encoding.hpp"
#include "targets/cpu/expression.hpp"

namespace microtile::cpu {
namespace {

/// Enough to amortise an instruction's dispatch, while a long expression's registers stay in the first cache.
constexpr int kMaxLanes = 256;

/// The last axis, which memory usually follows, unless it is too short to be worth a run.
std::size_t choose_lane_axis(const std::vector<int>& shape) {
  constexpr int kShortRun = 8;
  if (shape.back() >= kShortRun) return shape.size() - 1;
  return shape.rend() - std::max_element(shape.rbegin(), shape.rend()) - 1;
}

std::uint32_t combine(ir::Update update, DType dtype, std::uint32_t old, std::uint32_t value) {
  if (dtype == DType::float32) {
    return std::bit_cast<std::uint32_t>(std::bit_cast<float>(old) + std::bit_cast<float>(value));
  }
  if (is_real(dtype)) return encode(dtype, decode(dtype, old) + decode(dtype, value));
  if (update == ir::Update::atomic_add) return old + value;
  if (dtype == DType::uint32) return std::max(old, value);
  return std::max(static_cast<std::int32_t>(old), static_cast<std::int32_t>(value));
}

struct MapStep {
  struct Axis {
    Register variable;
    int extent;
  };

  Axis lane_axis;
  std::vector<Axis> row_axes;
  Code invariant;
  Code per_row;
  Access destination;
  Register values;
  std::optional<Register> conditions;
  ir::Update update;

  void operator()(Frame& frame) const {
    for (int first = 0; first < lane_axis.extent; first += kMaxLanes) {
      const int num_lanes = std::min(lane_axis.extent - first, kMaxLanes);
      frame.set(lane_axis.variable, first);
      invariant.run(frame, num_lanes);
      run_rows(frame, 0, num_lanes);
    }
  }

  void run_rows(Frame& frame, std::size_t axis, int num_lanes) const {
    if (axis == row_axes.size()) {
      per_row.run(frame, num_lanes);
      return update == ir::Update::assign ? assign(frame, num_lanes) : update_atomically(frame, num_lanes);
    }
    for (int row = 0; row < row_axes[axis].extent; ++row) {
      frame.set(row_axes[axis].variable, row);
      run_rows(frame, axis + 1, num_lanes);
    }
  }

  void assign(const Frame& frame, int num_lanes) const {
    const View& view = frame.views[destination.view];
    // A condition is mostly the same along a row, as at the end of a slice.
    const std::ptrdiff_t skipped =
        conditions ? std::count(frame.at(*conditions), frame.at(*conditions) + num_lanes, 0) : 0;
    if (skipped == num_lanes) return;
    if (!destination.scattered && skipped == 0) {
      return view.store_run(destination.index(frame), destination.run_axis, num_lanes, frame.at(values));
    }
    for_each_lane(frame, num_lanes,
                  [&](const Index& index, std::uint64_t value) { view.store(index, value); });
  }

  void update_atomically(const Frame& frame, int num_lanes) const {
    // One lock for a run costs less than an atomic instruction for each element, and takes any alignment.
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    const View& view = frame.views[destination.view];
    for_each_lane(frame, num_lanes, [&](const Index& index, std::uint32_t value) {
      view.store(index, combine(update, values.dtype, static_cast<std::uint32_t>(view.load(index)), value));
    });
  }

  template <class Store>
  void for_each_lane(const Frame& frame, int num_lanes, const Store& store) const {
    const std::int64_t bytes = frame.views[destination.view].unit_bytes();
    for (int lane = 0; lane < num_lanes; ++lane) {
      if (conditions && frame.at(*conditions)[lane] == 0) continue;
      Index index = destination.index(frame, destination.scattered ? lane : 0);
      if (!destination.scattered) index[destination.run_axis] += lane;
      std::uint64_t value = 0;
      std::memcpy(&value, frame.at(values) + lane * bytes, bytes);
      store(index, value);
    }
  }
};

}  // namespace

Step plan(Planner& planner, const ir::Map& map) {
  const std::size_t lane_axis = choose_lane_axis(map.shape);
  MapStep step{.lane_axis = {planner.layout.variable(map.axes[lane_axis]), map.shape[lane_axis]},
               .update = map.update};
  std::vector<ir::Expr> row_axes;
  for (std::size_t axis = 0; axis < map.axes.size(); ++axis) {
    if (axis == lane_axis) continue;
    row_axes.push_back(map.axes[axis]);
    step.row_axes.push_back({planner.layout.variable(map.axes[axis]), map.shape[axis]});
  }
  ExpressionCompiler compiler(planner, map.axes[lane_axis], std::min(map.shape[lane_axis], kMaxLanes),
                              row_axes);
  step.values = compiler.lanes(map.value);
  if (map.condition.defined()) step.conditions = compiler.lanes(map.condition);
  step.destination = compiler.access(map.dst, map.indices);
  step.invariant = std::move(compiler.invariant);
  step.per_row = std::move(compiler.per_row);
  return step;
}

}  // namespace microtile::cpu
