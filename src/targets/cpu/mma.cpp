#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "targets/cpu/coded_region.hpp"

namespace microtile::cpu {
namespace {

// With few rows of `a`, each row of `b` is decoded in registers and used at once.
constexpr int kDotDepth = 4096;
constexpr int kDotColumns = 16;
// With many, a block of `b` is decoded into panels that stay in the second cache, while strips of `a` pass
// through the first.
constexpr int kPanelDepth = 256;
constexpr int kBlockColumns = 256;

/// Depends on the tile's shape alone, because the two ways add in different orders.
bool prefers_dot(int rows, int depth) {
  // Every dot product ends with a sum across lanes, which only a long one repays.
  return rows <= kDotRows || (rows <= 4 * kDotRows && depth >= 512);
}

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

class MmaStep {
 public:
  MmaStep(Planner& planner, const ir::Mma& mma, ScratchLayout scratch = {})
      : kernels_(&planner.kernels),
        rows_(mma.a.shape[0]),
        columns_(mma.b.shape[0]),
        clear_(mma.clear),
        by_dot_(prefers_dot(rows_, mma.a.shape[1])),
        max_depth_(
            std::min(static_cast<int>(round_up(mma.a.shape[1], kGroup)), by_dot_ ? kDotDepth : kPanelDepth)),
        a_step_(by_dot_ ? kDotRows : kernels_->strip_rows()),
        b_step_(by_dot_ ? kDotColumns : kernels_->panel_columns()),
        a_(planner, mma.a, scratch, a_step_ * max_depth_),
        b_(planner, mma.b, scratch, b_step_ * max_depth_),
        a_decoder_(kernels_->decoder(a_.type())),
        b_decoder_(kernels_->decoder(b_.type())),
        acc_(accumulator_of(planner, mma)) {
    const auto floats = [&](std::int64_t rows) {
      return scratch.add(rows * max_depth_ * std::int64_t{sizeof(float)});
    };
    strip_ = floats(a_step_);
    decoded_ = floats(by_dot_ ? a_step_ : b_step_);
    if (!by_dot_) panels_ = floats(round_up(std::min(columns_, kBlockColumns), b_step_));
    planner.layout.need(scratch);
    const std::string how =
        by_dot_ ? fmt::format("dot, decoding in registers ({})", b_decoder_->name())
                : fmt::format("{}x{} multiply, on decoded panels ({})", a_step_, b_step_, b_decoder_->name());
    planner.report(
        fmt::format("mma {} x {}: {} {}", a_.type().name(), b_.type().name(), kernels_->name(), how));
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
        const int length = std::min(depth - k, max_depth_);
        const CodedWindow left = a.part(row, rows, k, length);
        const CodedWindow right = b.part(column, columns, k, length);
        const Accumulator sums = acc.part(row, rows, column, columns);
        by_dot_ ? multiply_by_dot(frame, left, right, sums) : multiply_by_panels(frame, left, right, sums);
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
  static float* floats_at(const Frame& frame, std::int64_t offset) {
    return reinterpret_cast<float*>(frame.scratch + offset);
  }

  static void decode_rows(const Decoder& decoder, const CodedWindow& window, int row, int rows,
                          float* values) {
    const int depth = window.codes.columns().size;
    const CodedRows in = window.part(row, rows, 0, depth).read();
    for (int i = 0; i < rows; ++i, values += depth) decoder.decode(in.codes[i], in.scales[i], depth, values);
  }

  void multiply_by_dot(const Frame& frame, const CodedWindow& a, const CodedWindow& b,
                       Accumulator acc) const {
    const int depth = a.codes.columns().size;
    const auto dot = rows_ == 1 ? &Decoder::dot_row : &Decoder::dot;
    float* strip = floats_at(frame, strip_);
    for (int row = 0; row < acc.rows; row += a_step_) {
      const int rows = std::min(acc.rows - row, a_step_);
      decode_rows(*a_decoder_, a, row, rows, floats_at(frame, decoded_));
      b_decoder_->arrange(floats_at(frame, decoded_), rows, depth, strip);
      for (int column = 0; column < acc.columns; column += b_step_) {
        const int columns = std::min(acc.columns - column, b_step_);
        const CodedRows in = b.part(column, columns, 0, depth).read();
        (*b_decoder_.*dot)(strip, in.codes, in.scales, depth, acc.part(row, rows, column, columns));
      }
    }
  }

  void multiply_by_panels(const Frame& frame, const CodedWindow& a, const CodedWindow& b,
                          Accumulator acc) const {
    const int depth = a.codes.columns().size;
    float* strip = floats_at(frame, strip_);
    float* decoded = floats_at(frame, decoded_);
    for (int first = 0; first < acc.columns; first += kBlockColumns) {
      const int last = std::min(first + kBlockColumns, acc.columns);
      const auto panel = [&](int column) {
        return floats_at(frame, panels_) + std::int64_t{column - first} * depth;
      };
      for (int column = first; column < last; column += b_step_) {
        b.part(column + b_step_, b_step_, 0, depth).prefetch();
        decode_rows(*b_decoder_, b, column, b_step_, decoded);
        kernels_->transpose(decoded, depth, panel(column));
      }
      for (int row = 0; row < acc.rows; row += a_step_) {
        const int rows = std::min(acc.rows - row, a_step_);
        decode_rows(*a_decoder_, a, row, rows, strip);
        for (int column = first; column < last; column += b_step_) {
          // The next strip arrives a row at a time, behind the arithmetic.
          if (const int ahead = (column - first) / b_step_; ahead < a_step_)
            a.part(row + a_step_ + ahead, 1, 0, depth).prefetch();
          kernels_->multiply(strip, panel(column), depth,
                             acc.part(row, rows, column, std::min(last - column, b_step_)));
        }
      }
    }
  }

  const MicroKernels* kernels_;
  int rows_;
  int columns_;
  bool clear_;
  bool by_dot_;
  /// How much of K, and how many rows of each operand, one call of a micro-kernel takes.
  int max_depth_;
  int a_step_;
  int b_step_;
  CodedRegion a_;
  CodedRegion b_;
  std::shared_ptr<const Decoder> a_decoder_;
  std::shared_ptr<const Decoder> b_decoder_;
  Register acc_;
  // Offsets in scratch.
  std::int64_t strip_ = 0;
  std::int64_t decoded_ = 0;
  std::int64_t panels_ = 0;
};

}  // namespace

Step plan(Planner& planner, const ir::Mma& mma) {
  if (mma.acc.buffer->type == DType::int32) return plan_integers(planner, mma);
  return MmaStep(planner, mma);
}

}  // namespace microtile::cpu
