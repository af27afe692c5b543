#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "targets/cpu/coded_region.hpp"

namespace microtile::cpu {
namespace {

/// This many columns' panels stay in the second cache, while strips of `a` pass through the first.
constexpr int kBlockColumns = 256;

bool all_finite(const float* values, std::int64_t stride, int count) {
  for (int i = 0; i < count; ++i) {
    if (!std::isfinite(values[i * stride])) return false;
  }
  return true;
}

Register accumulator_of(Planner& planner, const ir::Mma& mma) {
  Register acc = planner.layout.storage(mma.acc.buffer);
  acc.offset += mma.acc.origin[0]->integer * mma.acc.shape[0] * mma.acc.shape[1] * 4;
  return acc;
}

Step plan_integers(Planner& planner, const ir::Mma& mma) {
  ScratchLayout scratch;
  const std::int64_t depth = mma.a.shape[1];
  scratch.add(mma.a.shape[0] * depth);
  const std::int64_t b_scratch = scratch.add(mma.b.shape[0] * depth);
  planner.layout.need(scratch);
  planner.report("mma int8 x int8: dot products in int32");
  return [a = RegionLocator(planner, mma.a), b = RegionLocator(planner, mma.b),
          acc = accumulator_of(planner, mma), depth, b_scratch, clear = mma.clear](Frame& frame) {
    const Rows left = a.window(frame).read(frame.scratch);
    const Rows right = b.window(frame).read(frame.scratch + b_scratch);
    // Unsigned, so that sums wrap as a matrix unit's do.
    auto* sum = frame.at<std::uint32_t>(acc);
    for (int row = 0; row < a.shape()[kRowAxis]; ++row) {
      for (int column = 0; column < b.shape()[kRowAxis]; ++column, ++sum) {
        const auto* x = reinterpret_cast<const std::int8_t*>(left[row]);
        const auto* y = reinterpret_cast<const std::int8_t*>(right[column]);
        *sum = std::inner_product(x, x + depth, y, clear ? 0U : *sum);
      }
    }
  };
}

/// `Kind` is DotProduct or PanelProduct.
template <class Kind>
class MmaStep {
 public:
  MmaStep(Planner& planner, const ir::Mma& mma, std::shared_ptr<const Kind> product,
          ScratchLayout scratch = {})
      : product_(std::move(product)),
        limits_(product_->limits()),
        rows_(mma.a.shape[0]),
        columns_(mma.b.shape[0]),
        clear_(mma.clear),
        max_depth_(std::clamp<int>(round_up(mma.a.shape[1], kGroup), limits_.min_depth, limits_.max_depth)),
        a_(planner, mma.a, scratch, limits_.rows * max_depth_),
        b_(planner, mma.b, scratch, limits_.columns * max_depth_),
        acc_(accumulator_of(planner, mma)),
        strip_(scratch.add(product_->strip_bytes(max_depth_))) {
    if constexpr (std::is_same_v<Kind, PanelProduct>) {
      const std::int64_t num_panels = ceildiv(std::min(columns_, kBlockColumns), limits_.columns);
      panels_ = scratch.add(num_panels * product_->panel_bytes(max_depth_));
    }
    planner.layout.need(scratch);
    planner.report(fmt::format("mma {} x {}: {} {}", a_.type().name(), b_.type().name(),
                               planner.kernels.name(), product_->describe()));
  }

  void operator()(Frame& frame) const {
    const Accumulator acc{frame.at<float>(acc_), columns_, rows_, columns_};
    if (clear_) std::fill_n(acc.data, std::int64_t{rows_} * columns_, 0.0F);
    const CodedWindow a = a_.window(frame);
    const CodedWindow b = b_.window(frame);
    const auto depth =
        static_cast<int>(round_up(std::max(a.codes.columns().end, b.codes.columns().end), kGroup));
    const auto multiply = [&](int row, int rows, int column, int columns) {
      for (int k = 0; rows > 0 && columns > 0 && k < depth; k += max_depth_) {
        const int length = std::clamp(depth - k, limits_.min_depth, max_depth_);
        add_product(*product_, frame, a.part(row, rows, k, length), b.part(column, columns, k, length),
                    acc.part(row, rows, column, columns));
      }
    };

    // Rows past an edge are zero, and add nothing unless they meet an infinity or NaN. Any such value has by
    // then left its mark on the first row or column of the sums.
    const int rows = a.codes.rows().end;
    const int columns = b.codes.rows().end;
    multiply(0, rows, 0, columns);
    if (rows < rows_ && (rows == 0 || !all_finite(acc.data, 1, columns)))
      multiply(rows, rows_ - rows, 0, columns);
    if (columns < columns_ && (columns == 0 || !all_finite(acc.data, acc.stride, rows))) {
      multiply(0, rows, columns, columns_ - columns);
    }
  }

 private:
  void add_product(const DotProduct& product, const Frame& frame, const CodedWindow& a, const CodedWindow& b,
                   Accumulator acc) const {
    const int depth = a.codes.columns().size;
    std::uint8_t* strip = frame.scratch + strip_;
    for (int row = 0; row < acc.rows; row += limits_.rows) {
      const int rows = std::min(acc.rows - row, limits_.rows);
      product.make_strip(a.part(row, rows, 0, depth).read(), rows, depth, strip);
      for (int column = 0; column < acc.columns; column += limits_.columns) {
        const int columns = std::min(acc.columns - column, limits_.columns);
        product.multiply(strip, b.part(column, columns, 0, depth).read(), depth,
                         acc.part(row, rows, column, columns));
      }
    }
  }

  void add_product(const PanelProduct& product, const Frame& frame, const CodedWindow& a,
                   const CodedWindow& b, Accumulator acc) const {
    const int depth = a.codes.columns().size;
    const int width = limits_.columns;
    const std::int64_t panel_bytes = product.panel_bytes(depth);
    std::uint8_t* strip = frame.scratch + strip_;
    for (int first = 0; first < acc.columns; first += kBlockColumns) {
      const int num_panels = static_cast<int>(ceildiv(std::min(acc.columns - first, kBlockColumns), width));
      const auto panel = [&](int index) { return frame.scratch + panels_ + index * panel_bytes; };
      for (int index = 0; index < num_panels; ++index) {
        b.part(first + (index + 1) * width, width, 0, depth).prefetch();
        product.make_panel(b.part(first + index * width, width, 0, depth).read(), depth, panel(index));
      }
      // The next strip arrives a few rows at a time, behind the arithmetic.
      const int rows_ahead = static_cast<int>(ceildiv(limits_.rows, num_panels));
      for (int row = 0; row < acc.rows; row += limits_.rows) {
        const int rows = std::min(acc.rows - row, limits_.rows);
        product.make_strip(a.part(row, rows, 0, depth).read(), rows, depth, strip);
        for (int index = 0; index < num_panels; ++index) {
          if (index * rows_ahead < limits_.rows)
            a.part(row + limits_.rows + index * rows_ahead, rows_ahead, 0, depth).prefetch();
          const int column = first + index * width;
          product.multiply(strip, panel(index), depth,
                           acc.part(row, rows, column, std::min(acc.columns - column, width)));
        }
      }
    }
  }

  std::shared_ptr<const Kind> product_;
  Product::Limits limits_;
  int rows_;
  int columns_;
  bool clear_;
  int max_depth_;
  CodedRegion a_;
  CodedRegion b_;
  Register acc_;
  // Offsets in scratch.
  std::int64_t strip_;
  std::int64_t panels_ = 0;
};

}  // namespace

Step plan(Planner& planner, const ir::Mma& mma) {
  if (mma.acc.buffer->type == DType::int32) return plan_integers(planner, mma);
  return std::visit(
      [&](const auto& product) -> Step { return MmaStep(planner, mma, product); },
      planner.kernels.product(mma.a.buffer->type, mma.b.buffer->type, mma.a.shape[0], mma.a.shape[1]));
}

}  // namespace microtile::cpu
