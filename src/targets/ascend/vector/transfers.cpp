#include "targets/ascend/vector/transfers.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace microtile::ascend {
namespace {

/// The indices of a window's axis that exist and are wanted.
struct Present {
  Expr first;
  Expr end;
};

Expr is_less(const Expr& a, const Expr& b) {
  if (a->range.high < b->range.low) return ir::constant(DType::boolean, 1);
  return a->range.low >= b->range.high ? ir::constant(DType::boolean, 0) : a < b;
}

class Transfer {
 public:
  Transfer(Workspace& workspace, const Window& window)
      : workspace_(workspace), window_(window), size_(bytes_of(1, window.array->type.dtype())) {
    const auto merit = [&](int axis) {
      return std::pair(window.array->tiling[axis].empty(), window.axes[axis].extent);
    };
    for (int axis = 0; axis < window.array.rank(); ++axis) {
      const Window::Axis& along = window.axes[axis];
      Expr first = clamped(-along.origin, 0, along.extent);
      Expr end = clamped(window.array->shape[axis] - along.origin, 0, along.extent);
      if (!ir::is_constant(along.first, 0)) first = max(first, along.first);
      if (!ir::is_constant(along.end, along.extent)) end = min(end, along.end);
      present_.push_back({workspace.define("first", first), workspace.define("end", end)});
      if (axis != window.line && along.extent > 1 && (rows_axis_ < 0 || merit(axis) >= merit(rows_axis_)))
        rows_axis_ = axis;
    }
    if (rows_axis_ >= 0 && (window.line < 0 || window.axes[window.line].extent == 1))
      workspace.note(fmt::format("{} moves an element at a time: what is used of it is not contiguous",
                                 window.array->name));
  }

  Expr lacks_any() const {
    Expr lacks = ir::constant(DType::boolean, 0);
    for (std::size_t axis = 0; axis < present_.size(); ++axis) {
      lacks = lacks || is_less(window_.axes[axis].first, present_[axis].first) ||
              is_less(present_[axis].end, window_.axes[axis].end);
    }
    return lacks;
  }

  using Issue = std::function<void(const Local&, const Global&, const Runs&)>;
  void by_rows(const Issue& issue) {
    Expr has_any = ir::constant(DType::boolean, 1);
    for (const Present& part : present_) has_any = has_any && is_less(part.first, part.end);
    workspace_.branch(has_any, [&] { walk({}, {1, size_, 1, line_pitch(), Expr(std::int64_t{0})}, issue); });
  }

  void by_elements(const Issue& issue) {
    rows_axis_ = -1;
    takes_lines_ = false;
    by_rows(issue);
  }

 private:
  int line_pitch() const {
    return whole_blocks(window_.line < 0 ? size_ : window_.axes[window_.line].extent * size_);
  }

  /// Visits the stretches of an axis in which its stride is constant, by their starts and lengths.
  void for_each_stretch(int axis, const std::function<void(const Expr&, const Expr&)>& visit) {
    const Present& part = present_[axis];
    const AxisTiling& tiling = window_.array->tiling[axis];
    if (tiling.empty()) return visit(part.first, part.end - part.first);
    const int length = tiling[0].extent;
    const Expr lead =
        workspace_.define("lead", cast(DType::int32, floormod(window_.axes[axis].origin, length)));
    workspace_.loop("group", (part.first + lead) / length, ceildiv(part.end + lead, Expr(length)), 1,
                    [&](const Expr& group) {
                      const Expr start = group * length - lead;
                      const Expr first = axis == window_.line ? start : max(start, part.first);
                      visit(first, min(start + length, part.end) - first);
                    });
  }

  /// Chooses the start along each axis in turn.
  void walk(std::vector<Expr> offsets, Runs runs, const Issue& issue) {
    const Buffer& array = window_.array;
    const int axis = static_cast<int>(offsets.size());
    if (axis == array.rank()) {
      Local local = window_.at;
      for (int along = 0; along < axis; ++along) {
        local = local + offsets[along] * window_.axes[along].pitch;
        offsets[along] = window_.axes[along].origin + offsets[along];
      }
      Global global = element_of(array, offsets);
      global.array = workspace_.argument_of(array);
      return issue(local, global, runs);
    }
    offsets.emplace_back();
    const auto walk_from = [&](const Expr& offset) {
      offsets.back() = offset;
      walk(offsets, runs, issue);
    };
    if (axis == window_.line && takes_lines_) {
      return for_each_stretch(axis, [&](const Expr& first, const Expr& length) {
        runs.bytes = length * size_;
        walk_from(first);
      });
    }
    if (window_.axes[axis].extent == 1) return walk_from(0);
    if (axis != rows_axis_)
      return workspace_.loop("index", present_[axis].first, present_[axis].end, 1, walk_from);
    const bool is_tiled = !array->tiling[axis].empty();
    const Expr pitch =
        is_tiled ? Expr(std::int64_t{array->tiling[axis][0].stride} * size_) : pitch_of(array, axis);
    runs.most_rows = window_.axes[axis].extent;
    runs.ub_pitch = window_.axes[axis].pitch;
    // The stride of an axis of one index may be anything.
    runs.global_pitch = is_tiled ? pitch : max(pitch, 0);
    for_each_stretch(axis, [&](const Expr& first, const Expr& length) {
      if (is_tiled || array->signature.ascending) {
        runs.rows = length;
        return walk_from(first);
      }
      // Rows that descend go one by one.
      runs.rows = if_then_else(pitch < 0, 1, length);
      workspace_.loop("index", first, first + if_then_else(pitch < 0, length, 1), 1, walk_from);
    });
  }

  Workspace& workspace_;
  const Window& window_;
  int size_;
  std::vector<Present> present_;
  int rows_axis_ = -1;
  bool takes_lines_ = true;
};

/// Zeroes the wanted lines.
void clear(Workspace& workspace, const Window& window) {
  const int size = bytes_of(1, window.array->type.dtype());
  int bytes = whole_blocks(window.line < 0 ? size : window.axes[window.line].extent * size);
  std::vector<Window::Axis> rest;
  for (int axis = window.array.rank() - 1; axis >= 0; --axis) {
    const Window::Axis& along = window.axes[axis];
    if (axis == window.line || along.extent == 1) continue;
    if (along.pitch == bytes && ir::is_constant(along.first, 0) && ir::is_constant(along.end, along.extent)) {
      bytes *= along.extent;
    } else {
      rest.push_back(along);
    }
  }
  const std::function<void(std::size_t, const Local&)> clear_from = [&](std::size_t axis, const Local& at) {
    if (axis == rest.size()) return workspace.emit(Splat{at.as(DType::int32), 0, bytes / 4});
    workspace.loop("index", rest[axis].first, rest[axis].end, 1,
                   [&](const Expr& index) { clear_from(axis + 1, at + index * rest[axis].pitch); });
  };
  clear_from(0, window.at);
}

}  // namespace

Line line_of(const Buffer& array) {
  if (array->signature.unit_axis >= 0) return {array->signature.unit_axis};
  for (int axis = 0; axis < array.rank(); ++axis) {
    const AxisTiling& tiling = array->tiling[axis];
    const int unit = std::max(array->type.bits() / 8, 1);
    if (!tiling.empty() && tiling[0].stride == 1 && tiling[0].extent * unit % kBlockBytes == 0)
      return {axis, tiling[0].extent};
  }
  return {};
}

void load_window(Workspace& workspace, const Window& window) {
  Transfer transfer(workspace, window);
  workspace.branch(transfer.lacks_any(), [&] { clear(workspace, window); });
  workspace.together([&] {
    transfer.by_rows([&](const Local& dst, const Global& src, const Runs& runs) {
      workspace.emit(LoadRows{dst.as(DType::uint8), src.as(DType::uint8), runs});
    });
  });
}

void store_window(Workspace& workspace, const Window& window, ir::Update update) {
  Transfer transfer(workspace, window);
  if (update == ir::Update::atomic_max) {
    return transfer.by_elements([&](const Local& src, const Global& dst, const Runs& /*runs*/) {
      const Expr value = ir::variable("element", dst.dtype);
      workspace.emit(ReadScalar{value, src.as(dst.dtype)});
      workspace.emit(AtomicMax{dst, value});
    });
  }
  const bool adds = update == ir::Update::atomic_add;
  const DType element = window.array->type.dtype();
  const DType dtype = !adds ? DType::uint8 : is_integer(element) ? DType::int32 : element;
  workspace.together([&] {
    transfer.by_rows([&](const Local& src, const Global& dst, const Runs& runs) {
      workspace.emit(StoreRows{dst.as(dtype), src.as(dtype), runs, adds});
    });
  });
}

}  // namespace microtile::ascend
