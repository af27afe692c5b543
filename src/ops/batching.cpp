#include "ops/batching.hpp"

#include <utility>

#include "runtime/shapes.hpp"

namespace microtile::ops {
namespace {

/// An array lined up with the leading axes.
struct Walk {
  const Tensor& array;
  Use use;
  /// How many of its axes follow its rows.
  int trailing = 1;

  std::int64_t own_stride(int depth) const {
    const int axis = array.rank() - 1 - trailing - depth;
    return axis < 0 || array.shape()[axis] == 1 ? 0 : array.strides()[axis];
  }
  std::int64_t stride(const Axis& axis) const {
    return axis.extent == 1 || (use == Use::weights && axis.depth == 0) ? 0 : own_stride(axis.depth);
  }
  std::int64_t row_stride(const Piece& piece) const {
    return use == Use::weights ? own_stride(0) : stride(piece.rows);
  }
  std::int64_t offset(const Piece& piece) const {
    std::int64_t total = 0;
    for (const Axis& loop : piece.loops) total += loop.index * stride(loop);
    return total;
  }
};

/// Flat scales have no row stride: like weights, they are taken a matrix at a time.
Walk walk_tiles(const Tensor& tiles) { return {tiles, Use::weights, 2}; }

std::int64_t matrix_bytes(const Tensor& tiles) {
  const auto last = tiles.shape().rbegin();
  return last[0] * last[1] * last[2];
}

void constrain(Axes& axes, const Walk& walk) {
  for (std::size_t i = 1; i < axes.size(); ++i) {
    if (walk.stride(axes[i]) != walk.stride(axes[i - 1]) * axes[i - 1].extent) axes[i].fuses_inward = false;
  }
}

void add_array(Axes& axes, const Walk& walk) {
  constrain(axes, walk);
  if (walk.use != Use::weights) return;
  for (Axis& axis : axes) {
    if (walk.stride(axis) == 0) continue;
    axis.selects_weights = true;
    axis.may_be_rows = false;
  }
}

/// Removes and returns the longest axis that may play a part; an axis of length one if none may.
Axis take_longest(Axes& axes, bool Axis::*may) {
  auto longest = axes.end();
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    if ((*axis).*may && (longest == axes.end() || axis->extent > longest->extent)) longest = axis;
  }
  if (longest == axes.end()) return {};
  const Axis taken = *longest;
  axes.erase(longest);
  return taken;
}

/// Counts like an odometer; false once it has rolled over.
bool advance(Axes& loops) {
  for (Axis& loop : loops) {
    if (++loop.index < loop.extent) return true;
    loop.index = 0;
  }
  return false;
}

std::int64_t num_matrices(const Piece& piece, Use use) {
  return use == Use::rows || piece.batch.selects_weights ? piece.batch.extent : 1;
}

std::int64_t num_rows(const Piece& piece, Use use, const Shape& shape) {
  return use == Use::rows ? piece.rows.extent : shape[shape.size() - 2];
}

Tensor unowned_view(const Tensor& tensor, Shape shape, Shape strides, std::int64_t offset) {
  return {tensor.address(offset), tensor.dtype(), std::move(shape), std::move(strides), tensor.device()};
}

}  // namespace

std::int64_t Piece::first_row() const {
  std::int64_t row = 0;
  for (const Axis& loop : loops) row += loop.index * loop.step;
  return row;
}

Tensor Piece::of(const Tensor& tensor, Use use) const {
  const Walk walk{tensor, use};
  return unowned_view(
      tensor, {num_matrices(*this, use), num_rows(*this, use, tensor.shape()), tensor.shape().back()},
      {walk.stride(batch), walk.row_stride(*this), tensor.strides().back()}, walk.offset(*this));
}

ScaledTensor Piece::of(const ScaledTensor& q, Use use, std::optional<Tensor> factor) const {
  const std::int64_t matrices = num_matrices(*this, use);
  const auto scales = [&] {
    if (q.scale_layout() == ScaleLayout::row_major) return of(q.scales(), use);
    const Tensor tiles = scale_tiles(q);
    return unowned_view(tiles, {matrices * matrix_bytes(tiles)}, {1}, walk_tiles(tiles).offset(*this));
  };
  return {of(q.data(), use),
          scales(),
          q.format(),
          {matrices, num_rows(*this, use, q.shape()), q.shape().back()},
          {std::move(factor), q.scale_layout()}};
}

std::optional<Tensor> Piece::factor_of(const ScaledTensor& q, Use use) const {
  if (!q.global_scale()) return std::nullopt;
  const Walk walk{*q.global_scale(), use, 0};
  return unowned_view(walk.array, {num_matrices(*this, use), num_rows(*this, use, q.shape())},
                      {walk.stride(batch), walk.row_stride(*this)}, walk.offset(*this));
}

Batching::Batching(const Shape& result) {
  const int leading = static_cast<int>(result.size()) - 1;
  std::int64_t step = 1;
  for (int depth = 0; depth < leading; ++depth) {
    const std::int64_t extent = result[leading - 1 - depth];
    if (extent > 1) axes_.push_back({depth, extent, step});
    step *= extent;
  }
}

void Batching::add(const Tensor& tensor, Use use) { add_array(axes_, {tensor, use}); }

void Batching::add(const ScaledTensor& q, Use use) {
  add(q.data(), use);
  if (q.global_scale()) add_array(axes_, {*q.global_scale(), use, 0});
  if (q.scale_layout() == ScaleLayout::row_major) return add(q.scales(), use);

  // A flat layout fixes where one matrix ends, and that the next follows it directly.
  const Tensor tiles = scale_tiles(q);
  const Walk walk = walk_tiles(tiles);
  if (use == Use::weights) return add_array(axes_, walk);
  constrain(axes_, walk);
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    Axis& axis = axes_[i];
    if (axis.depth == 0) continue;
    axis.may_be_rows = false;
    if (i > 0 && axes_[i - 1].depth == 0) axis.fuses_inward = false;
    if (walk.stride(axis) != matrix_bytes(tiles)) axis.may_be_batch = false;
  }
}

void Batching::loop_over_repeats(const Shape& shape) {
  for (Axis& axis : axes_) {
    const int own = static_cast<int>(shape.size()) - 2 - axis.depth;
    if (own < 0 || shape[own] == 1) axis.may_be_batch = false;
  }
}

void Batching::for_each(const Queue& queue, const std::function<void(const Piece&)>& launch) const {
  Piece piece;
  for (const Axis& axis : axes_) {
    if (axis.fuses_inward && !piece.loops.empty()) {
      piece.loops.back().extent *= axis.extent;
    } else {
      piece.loops.push_back(axis);
    }
  }
  piece.rows = take_longest(piece.loops, &Axis::may_be_rows);
  piece.batch = take_longest(piece.loops, &Axis::may_be_batch);
  if (!piece.loops.empty()) {
    queue.note("the operands' leading axes do not fit one batch of matrices, so the host loops over some");
  }
  do {
    launch(piece);
  } while (advance(piece.loops));
}

}  // namespace microtile::ops
