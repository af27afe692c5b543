#include "kernels/expert_strips.hpp"

#include <algorithm>
#include <utility>

namespace microtile::kernels {
namespace {

namespace T = language;
using T::Expr;

/// Each checkpoint holds two registers for the life of a block.
constexpr int kMostCheckpoints = 8;
constexpr int kLeastSpacing = 4;

Expr choose(const char* name, const Expr& condition, const Expr& then_value, const Expr& else_value) {
  return T::let(name, T::if_then_else(condition, then_value, else_value));
}

/// An offset past the last reads as zero, and so gives `low`.
Expr clamped_offset(const Experts& experts, const Expr& expert, const Expr& low, const Expr& high) {
  return T::cast(experts.rows.dtype(), T::max(T::min(experts.offsets(expert), high), low));
}

}  // namespace

Expr Experts::strips_between(const Expr& row, const Expr& end_row) const {
  return T::ceildiv(T::max(end_row - row, 0), strip_rows);
}

CountedStrips::CountedStrips(Experts experts)
    : experts_(std::move(experts)),
      spacing_(std::max(static_cast<int>(experts_.capacity) / kMostCheckpoints, kLeastSpacing)) {
  Cursor cursor{0, 0, 0};
  for (int expert = 0; expert < experts_.capacity; ++expert) {
    if (expert % spacing_ == 0) checkpoints_.push_back(cursor);
    cursor = next(cursor);
  }
  count_ = T::let("strips", cursor.number + experts_.strips_between(cursor.row, experts_.rows));
}

Expr CountedStrips::most(const Experts& experts) {
  // Each expert may end in a partial strip, and no strip is empty.
  return T::min(experts.rows / experts.strip_rows + experts.offsets.shape(0) + 1, experts.rows);
}

Expr CountedStrips::end_row(const Cursor& at) const {
  return clamped_offset(experts_, at.expert, at.row, experts_.rows);
}

CountedStrips::Cursor CountedStrips::next(const Cursor& at) const {
  const Expr row = T::let("next_row", end_row(at));
  // This is unrolled for each expert, and ordered rows need no clamp, nor a division that allows for a sign.
  const Expr rows = row.dtype() == DType::int32 ? T::cast(DType::uint32, row - at.row) : row - at.row;
  const Expr strips = T::cast(row.dtype(), T::ceildiv(rows, experts_.strip_rows));
  return {at.expert + 1, row, T::let("next_strip", at.number + strips)};
}

Strips CountedStrips::find(const Expr& number) const {
  Cursor found = checkpoints_.front();
  const auto move_up_to = [&](const Cursor& later) {
    const Expr is_reached = later.number <= number;
    found = {choose("expert", is_reached, later.expert, found.expert),
             choose("expert_row", is_reached, later.row, found.row),
             choose("expert_strip", is_reached, later.number, found.number)};
  };
  for (std::size_t index = 1; index < checkpoints_.size(); ++index) move_up_to(checkpoints_[index]);
  Cursor cursor = found;
  for (int step = 0; step < spacing_; ++step) {
    cursor = next(cursor);
    move_up_to(cursor);
  }
  const Expr end = choose("end_row", found.expert < experts_.offsets.shape(0), end_row(found), experts_.rows);
  return {found.expert, found.row, end, found.number};
}

SearchedStrips::SearchedStrips(Experts experts) : experts_(std::move(experts)) {
  const Expr has_few_rows = experts_.rows <= experts_.offsets.shape(0);
  firsts_ = T::if_then_else(has_few_rows, 0, experts_.offsets.shape(0) + 1);
  window_rows_ = T::if_then_else(has_few_rows, 1, experts_.strip_rows);
}

Expr SearchedStrips::count() const { return firsts_ + T::ceildiv(experts_.rows, window_rows_); }

Strips SearchedStrips::find(const Expr& number) const {
  const Expr is_first = number < firsts_;
  const Expr window = T::let("window", (number - firsts_) * window_rows_);
  // Each offset is clamped between those that led to it, so experts lie apart even if offsets are out of
  // order.
  Expr expert = 0;
  Expr low = 0;
  Expr high = experts_.rows;
  for (auto step = static_cast<int>(experts_.capacity); step > 0; step /= 2) {
    const Expr probe = expert + (step - 1);
    const Expr end = choose("probed_end", probe < experts_.offsets.shape(0),
                            clamped_offset(experts_, probe, low, high), high);
    const Expr is_later = T::if_then_else(is_first, probe < number, end <= window);
    low = choose("low_row", is_later, end, low);
    high = choose("high_row", is_later, high, end);
    expert = choose("expert", is_later, expert + step, expert);
  }
  const Expr row = T::let("strip_row", low + experts_.strips_between(low, window) * experts_.strip_rows);
  const Expr exists = is_first || (row < window + window_rows_ && (row > low || firsts_ == 0));
  return {expert, row, choose("end_row", exists, T::min(row + experts_.strip_rows, high), row), number};
}

}  // namespace microtile::kernels
