#include "kernels/fold.hpp"

#include <cmath>

namespace microtile::kernels {
namespace {

namespace T = language;
using T::Buffer;
using T::Expr;

constexpr DType kFolded = DType::e4m3;
constexpr int kStripRows = 4;
constexpr int kColumns = 4096;
constexpr int kNanScale = 255;

int least_exponent(const DTypeInfo& real) { return 1 - real.bias - real.mantissa_bits; }

/// The exponent that takes a format's largest value to the top of E4M3.
int fold_shift(const Format& format) {
  return std::ilogb(info(kFolded).largest / info(format.element).largest);
}

/// How many exponents the non-zero blocks of one row may span.
int fold_exponents(const Format& format) {
  return fold_shift(format) + least_exponent(info(format.element)) - least_exponent(info(kFolded)) + 1;
}

/// FP8 units keep 13 bits below the largest term of a sum. Products lose bits to that once their blocks lie,
/// on average, about this many binades below the row's largest.
float most_mean_drop(const Format& format) { return info(format.element).mantissa_bits == 1 ? 3.0F : 2.5F; }

/// The code of an element type's largest finite magnitude.
int largest_code(const DTypeInfo& element) {
  const int all_ones = (1 << (element.bits - 1)) - 1;
  if (element.specials == Specials::ieee) return all_ones - (1 << element.mantissa_bits);
  return element.specials == Specials::nan ? all_ones - 1 : all_ones;
}

Expr scale_of(const Format& format, const Expr& byte) {
  return T::reinterpret(format.scale, T::cast(DType::uint8, byte));
}

void fold_program(std::span<const Buffer> arguments, bool marks_uneven) {
  const Buffer& q = arguments[0];
  const Buffer& factor = arguments[1];
  const Buffer& codes = arguments[2];
  const Buffer& factors = arguments[3];
  const Buffer& marks = arguments[4];
  const Buffer& any_mark = arguments[5];
  const Format& format = q.dtype().format();
  const int blocks = kColumns / format.block;

  const T::Kernel block({q.shape(0), T::ceildiv(q.shape(1), kStripRows)});
  const Expr batch = block[0];
  const Expr first_row = block[1] * kStripRows;
  const Buffer magnitudes = T::alloc_fragment({kStripRows, kColumns}, DType::int32, "magnitudes");
  const Buffer peaks = T::alloc_fragment({kStripRows, blocks}, DType::int32, "peaks");
  const Buffer highs = T::alloc_fragment({kStripRows, blocks}, DType::int32, "highs");
  const Buffer lows = T::alloc_fragment({kStripRows, blocks}, DType::int32, "lows");
  const Buffer sums = T::alloc_fragment({kStripRows, blocks}, DType::float32, "sums");
  const Buffer counts = T::alloc_fragment({kStripRows, blocks}, DType::float32, "counts");
  const Buffer sum = T::alloc_fragment({kStripRows}, DType::float32, "sum");
  const Buffer count = T::alloc_fragment({kStripRows}, DType::float32, "count");
  const Buffer top = T::alloc_fragment({kStripRows}, DType::int32, "top");
  const Buffer bottom = T::alloc_fragment({kStripRows}, DType::int32, "bottom");
  const auto scale_byte = [&](const Expr& row, const Expr& index) {
    return T::reinterpret(DType::uint8, q.scales()(batch, first_row + row, index));
  };

  // The largest, the least and the mean scale among the non-zero blocks of each row.
  for (const Buffer& statistic : {highs, sums, counts}) T::clear(statistic);
  T::fill(lows, kNanScale);
  for (const Expr& start : T::Serial(0, q.shape(2), kColumns)) {
    for (const auto& [i, j] : T::Parallel({kStripRows, kColumns})) {
      const Expr code = T::reinterpret(DType::uint8, q.data()(batch, first_row + i, start + j));
      magnitudes(i, j) = code & ((1 << (q.dtype().bits() - 1)) - 1);
    }
    T::reduce_max(magnitudes, peaks);
    for (const auto& [i, j] : T::Parallel({kStripRows, blocks})) {
      const Expr scale = scale_byte(i, start / format.block + j);
      const Expr is_finite = scale != kNanScale && peaks(i, j) <= largest_code(info(format.element));
      highs(i, j) = T::max(
          highs(i, j), T::if_then_else(is_finite, T::if_then_else(peaks(i, j) != 0, scale, 0), kNanScale));
      lows(i, j) = T::min(lows(i, j), T::if_then_else(peaks(i, j) != 0, scale, kNanScale));
      sums(i, j) += T::if_then_else(peaks(i, j) != 0, scale, 0);
      counts(i, j) += T::if_then_else(peaks(i, j) != 0, 1.0F, 0.0F);
    }
  }
  T::reduce_max(highs, top);
  T::reduce_min(lows, bottom);
  T::reduce_sum(sums, sum);
  T::reduce_sum(counts, count);

  for (const auto& [i] : T::Parallel({kStripRows})) {
    const Expr row = first_row + i;
    const Expr too_wide = folds_exactly(format) ? top(i) - bottom(i) >= fold_exponents(format) : Expr(0);
    const Expr is_uneven = marks_uneven ? sum(i) < (top(i) - most_mean_drop(format)) * count(i) : Expr(0);
    const Expr mark = top(i) == kNanScale || too_wide || is_uneven;
    // Writes past an edge are dropped, so unmarked rows cost no atomic.
    T::atomic_max(marks(batch, T::if_then_else(mark, row / TileFilter::kRows, -1)), 1);
    T::atomic_max(any_mark(T::if_then_else(mark, 0, -1)), 1);
    const Expr power = scale_of(format, top(i)) * std::ldexp(1.0F, -fold_shift(format));
    factors(batch, row) = factor ? power * factor(batch, row) : power;
  }
  for (const Expr& start : T::Serial(0, codes.shape(2), kColumns)) {
    for (const auto& [i, j] : T::Parallel({kStripRows, kColumns})) {
      // An all-zero block may lie above the top.
      const Expr drop = T::min(scale_byte(i, start / format.block + j / format.block) - top(i), 0);
      const Expr exponent = T::max(drop + (fold_shift(format) + info(DType::float32).bias), 0);
      const Expr power = T::reinterpret(DType::float32, exponent << info(DType::float32).mantissa_bits);
      codes(batch, first_row + i, start + j) = q.data()(batch, first_row + i, start + j) * power;
    }
  }
}

/// Usually there is nothing to do, which a few blocks find out sooner than one for each tile.
void dequantize_program(std::span<const Buffer> arguments) {
  constexpr int kBlocksPerCore = 4;
  const Buffer& q = arguments[0];
  const Buffer& out = arguments[1];
  const Expr down = T::ceildiv(out.shape(1), kStripRows);
  const Expr blocks = T::num_cores() * kBlocksPerCore;
  const T::Kernel block({blocks});
  const T::If is_needed(arguments[2](0) != 0);
  for (const Expr& strip : T::Persistent(block[0], out.shape(0) * down, blocks)) {
    for (const Expr& start : T::Serial(0, out.shape(2), kColumns)) {
      const std::vector<Expr> origin = {strip / down, strip % down * kStripRows, start};
      T::dequantize(q.slice(origin, {kStripRows, kColumns}), out.at(origin));
    }
  }
}

}  // namespace

bool can_fold(const Format& format) {
  return info(format.scale).encoding == Encoding::exponent &&
         info(format.element).encoding == Encoding::floating;
}

bool folds_exactly(const Format& format) {
  return can_fold(format) && info(format.element).bits < info(kFolded).bits;
}

Folded fold(const Queue& queue, const ScaledTensor& q, const std::optional<Tensor>& factor,
            Precision precision, const Tensor& marks, const Tensor& any_mark) {
  const Shape& shape = q.shape();
  Folded folded{queue.scratch({shape[0], shape[1], round_up(shape[2], Folded::kPadding)}, kFolded),
                queue.scratch({shape[0], shape[1]}, DType::float32)};
  const auto body = [=](std::span<const Buffer> arguments) {
    fold_program(arguments, precision != Precision::fast);
  };
  queue.launch({"fold", "precision=" + std::string(name(precision)), body}, {{"q", q},
                                                                             {"factor", factor},
                                                                             {"codes", folded.codes},
                                                                             {"factors", folded.factors},
                                                                             {"marks", marks},
                                                                             {"any_mark", any_mark}});
  return folded;
}

void dequantize_if_marked(const Queue& queue, const ScaledTensor& q, const Tensor& out,
                          const Tensor& any_mark) {
  queue.launch({"dequantize_if_marked", "", dequantize_program},
               {{"q", q}, {"out", out}, {"any_mark", any_mark}});
}

}  // namespace microtile::kernels
