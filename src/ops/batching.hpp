// Kernels take [batch, rows, columns]; operands have any rank and any strides.
//
// An operation runs over the leading axes of its result: all but the last. Neighbouring axes fuse where every
// operand's strides allow. The longest that remains becomes the rows, the next the batch, and the host loops
// over any others. A contiguous [2, 8, 64] is thus one [1, 16, 64], and its view [:, 3:] is one [2, 5, 64].
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "runtime/queue.hpp"

namespace microtile::ops {

/// How an operand meets the leading axes, against which it broadcasts.
enum class Use : std::uint8_t {
  /// Each of its rows goes with one row of the result.
  rows,
  /// Each of its matrices goes, whole, with one matrix of the result.
  weights,
};

/// One leading axis, or several fused.
struct Axis {
  /// How many leading axes follow it: zero for the result's rows. Fused axes take the innermost's.
  int depth = 0;
  std::int64_t extent = 1;
  /// How many of the result's rows one index stands for.
  std::int64_t step = 1;
  /// Where the host's loop stands.
  std::int64_t index = 0;
  bool fuses_inward = true;
  bool may_be_rows = true;
  bool may_be_batch = true;
  bool selects_weights = false;
};

using Axes = SmallVector<Axis, 4>;

/// The share of the operands that one launch takes. Scaled operands have their blocks along the last axis.
/// Its views do not keep their memory alive: counting references is slow, and the operands outlast them.
struct Piece {
  Axis batch;
  Axis rows;
  Axes loops;

  /// The number of its first row among all the result's.
  std::int64_t first_row() const;
  Tensor of(const Tensor& tensor, Use use = Use::rows) const;
  /// Takes `factor` in place of its own.
  ScaledTensor of(const ScaledTensor& q, Use use = Use::rows, std::optional<Tensor> factor = {}) const;
  /// The tensor factor as [batch, rows], if there is one.
  std::optional<Tensor> factor_of(const ScaledTensor& q, Use use = Use::rows) const;
};

class Batching {
 public:
  explicit Batching(const Shape& result);

  void add(const Tensor& tensor, Use use = Use::rows);
  void add(const ScaledTensor& q, Use use = Use::rows);
  /// Keeps out of the batch every axis along which an operand of this shape is broadcast.
  void loop_over_repeats(const Shape& shape);

  /// Covers the result, which is not empty, once.
  void for_each(const Queue& queue, const std::function<void(const Piece&)>& launch) const;

 private:
  /// Those longer than one, innermost first.
  Axes axes_;
};

}  // namespace microtile::ops
