#include "kernels/fold_strip.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/gemm_tile.hpp"

namespace microtile::kernels {
namespace {

namespace T = language;
using T::Buffer;
using T::Expr;

constexpr DType kFolded = DType::e4m3;
constexpr int kNanScale = 255;
constexpr int kUnitScale = 127;
constexpr int kVectorBytes = 16;
/// How many words of codes a thread loads at once to survey them, and how many vectors it folds at once.
constexpr int kWordsInFlight = 16;
constexpr int kVectorsInFlight = 8;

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

/// The bits that are not signs in the word that starts `first_bit` into a block.
Expr magnitude_bits(const DTypeInfo& element, const Expr& word, int first_bit) {
  std::uint64_t mask = 0;
  for (int bit = 0; bit < info(word.dtype()).bits; ++bit) {
    if ((first_bit + bit + 1) % element.bits != 0) mask |= std::uint64_t{1} << bit;
  }
  return word & T::cast(word.dtype(), static_cast<std::int64_t>(mask));
}

/// Whether any byte of a word is a NaN or an infinity of an 8-bit type.
Expr has_special(const DTypeInfo& element, const Expr& word) {
  const auto in_each_byte = [&](std::uint64_t byte) {
    return T::cast(word.dtype(), static_cast<std::int64_t>(byte * 0x0101010101010101));
  };
  const Expr all_set =
      in_each_byte(element.specials == Specials::ieee ? 0x80 - (1 << element.mantissa_bits) : 0x7F);
  // Only a byte that lacks none of those bits borrows.
  return ((((word & all_set) ^ all_set) - in_each_byte(1)) & in_each_byte(0x80)) != 0;
}

/// Fragments of [rows, lanes, n] hold what each thread has of its own, and those of [rows, 1] what a row's
/// threads have agreed on.
class Tracer : FoldStrip {
 public:
  Tracer(const FoldStrip& strip, Expr batch, Expr first_row)
      : FoldStrip(strip), batch_(std::move(batch)), first_row_(std::move(first_row)) {}

  void trace(const T::Element& mark) const {
    if (output == Output::scales) survey_scales();
    survey_blocks();
    switch (output) {
      case Output::codes: write_codes(); break;
      case Output::interleaved_codes: write_interleaved_codes(); break;
      case Output::scales: write_scales(); break;
    }
    for (const auto& [i, one] : T::Parallel({rows(), 1})) {
      const Expr top = T::reinterpret(format().scale, T::cast(DType::uint8, top_(i, 0)));
      factors(batch_, first_row_ + i) = top * std::ldexp(1.0F, -fold_shift(format()));
    }
    judge(mark);
  }

 private:
  const Format& format() const { return q.dtype().format(); }
  Buffer per_thread(const char* name, DType dtype = DType::int32, int count = 1) const {
    return T::alloc_fragment({rows(), lanes, count}, dtype, name);
  }
  Buffer per_row(const char* name, DType dtype = DType::int32) const {
    return T::alloc_fragment({rows(), 1}, dtype, name);
  }
  Expr scale_byte(const Expr& i, const Expr& block) const {
    return T::reinterpret(DType::uint8, q.scales()(batch_, first_row_ + i, block));
  }
  int scales_in_a_word() const { return values.dtype().bits() / 8; }
  Expr scale_word(const Expr& i, const Expr& index) const {
    return T::cast(DType::uint32,
                   scale_words ? scale_words(batch_, first_row_ + i, index) : scale_byte(i, index));
  }
  int words_in_a_block() const { return format().block * q.dtype().bits() / code_words.dtype().bits(); }

  /// Finds the largest and the least scale of each row, whatever the codes.
  void survey_scales() const {
    const int run = kVectorBytes / scales_in_a_word();
    const int step = std::max(reach / scales_in_a_word(), lanes * run);
    const Expr length = (scale_words ? scale_words : q.scales()).shape(2);
    const Buffer largest = per_thread("largest", DType::uint32, run);
    const Buffer least = per_thread("least", DType::uint32, run);
    T::clear(largest);
    T::fill(least, ~0U);
    for (const Expr& start : T::Serial(0, length, step)) {
      for (const Expr& offset : T::Unroll(0, step, lanes * run)) {
        const Buffer loaded = per_thread("loaded", DType::uint32, run);
        for (const auto& [i, lane, j] : T::Parallel({rows(), lanes, run})) {
          const Expr index = start + offset + lane * run + j;
          loaded(i, lane, j) = scale_word(i, index);
          Expr high = largest(i, lane, j);
          Expr low = least(i, lane, j);
          // Words order as their top bytes do.
          for (int byte = 0; byte < scales_in_a_word(); ++byte) {
            const Expr word = loaded(i, lane, j) << (24 - 8 * byte);
            high = T::max(high, word);
            low = T::min(low, word);
          }
          largest(i, lane, j) = high;
          least(i, lane, j) = T::if_then_else(index < length, low, least(i, lane, j));
        }
      }
    }
    const Buffer high = per_thread("high", DType::uint32);
    const Buffer low = per_thread("low", DType::uint32);
    T::reduce_max(largest, high);
    T::reduce_min(least, low);
    for (const auto& [i, lane, one] : T::Parallel({rows(), lanes, 1})) {
      highs_(i, lane, 0) = high(i, lane, 0) >> 24;
      lows_(i, lane, 0) = low(i, lane, 0) >> 24;
    }
    T::reduce_max(highs_, any_top_, {.dim = 1});
    T::reduce_min(lows_, any_bottom_, {.dim = 1});
  }

  /// Whether it could matter which blocks of a row are zero. It cannot if the scales are so close that any
  /// choice of them suits FP8 and stays clear of its subnormals, and if the row's factor times any other is
  /// finite.
  Expr needs_codes(const Expr& i) const {
    if (output != Output::scales) return 1;
    const int span = precision == Precision::fast ? fold_exponents(format()) - 1 - info(kFolded).mantissa_bits
                                                  : static_cast<int>(most_mean_drop(format()));
    return any_top_(i, 0) - any_bottom_(i, 0) > span ||
           any_top_(i, 0) > kUnitScale + 2 * fold_shift(format());
  }

  /// The scale of the block whose words a thread has: that of a NaN if it is not finite, and else -1 if it is
  /// zero.
  Expr counted_scale(const Buffer& words, const Expr& i, const Expr& lane, const Expr& block,
                     const Expr& scale) const {
    const DTypeInfo& element = info(format().element);
    const int width = code_words.dtype().bits();
    Expr magnitudes = 0;
    Expr is_special = scale == kNanScale;
    for (int j = 0; j < words_in_a_block(); ++j) {
      Expr bits = magnitude_bits(element, words(i, lane, j), j * width);
      if (width == 8) {
        // The last byte of a row holds bits that belong to no element.
        const Expr spare = q.shape(2) % 8 * (8 - element.bits) % 8;
        const Expr is_last = block * words_in_a_block() + j + 1 == code_words.shape(2);
        bits = bits & T::if_then_else(is_last, 0xFF >> spare, 0xFF);
      }
      magnitudes = magnitudes | bits;
      if (element.specials != Specials::none)
        is_special = is_special || has_special(element, words(i, lane, j));
    }
    return T::if_then_else(is_special, kNanScale, T::if_then_else(magnitudes != 0, scale, -1));
  }

  /// Finds each row's top. In the rows that need their codes read, each thread also learns the least and the
  /// mean scale of its non-zero blocks.
  void survey_blocks() const {
    const int run = words_in_a_block();
    const int count = std::max(std::min(kWordsInFlight / run, reach / lanes), 1);
    for (const Buffer& statistic : {highs_, sums_, counts_}) T::clear(statistic);
    T::fill(lows_, kNanScale);
    for (const Expr& start : T::Serial(0, q.scales().shape(2), count * lanes)) {
      std::vector<std::pair<Buffer, Buffer>> blocks;
      for (int n = 0; n < count; ++n) {
        const auto& [words, scales] =
            blocks.emplace_back(per_thread("words", code_words.dtype().dtype(), run), per_thread("scales"));
        for (const auto& [i, lane, j] : T::Parallel({rows(), lanes, run})) {
          const T::If is_needed(needs_codes(i));
          words(i, lane, j) = code_words(batch_, first_row_ + i, (start + n * lanes + lane) * run + j);
        }
        for (const auto& [i, lane, one] : T::Parallel({rows(), lanes, 1})) {
          const T::If is_needed(needs_codes(i));
          scales(i, lane, 0) = scale_byte(i, start + n * lanes + lane);
        }
      }
      for (const auto& [i, lane, one] : T::Parallel({rows(), lanes, 1})) {
        const T::If is_needed(needs_codes(i));
        for (int n = 0; n < count; ++n) {
          const auto& [words, scales] = blocks[n];
          const T::Element scale = scales(i, lane, 0);
          scale = counted_scale(words, i, lane, start + n * lanes + lane, scale);
          highs_(i, lane, 0) = T::max(highs_(i, lane, 0), scale);
          lows_(i, lane, 0) = T::min(lows_(i, lane, 0), scale & kNanScale);
          sums_(i, lane, 0) += T::max(scale, 0);
          counts_(i, lane, 0) += T::if_then_else(scale >= 0, 1, 0);
        }
      }
    }
    T::reduce_max(highs_, top_, {.dim = 1});
    if (output != Output::scales) return;
    for (const auto& [i, one] : T::Parallel({rows(), 1}))
      top_(i, 0) = T::if_then_else(needs_codes(i), top_(i, 0), any_top_(i, 0));
  }

  /// An all-zero block may lie above the top.
  Expr drop(const Expr& i, const Expr& scale) const { return T::min(scale - top_(i, 0), 0); }

  void write_scales() const {
    const int run = kVectorBytes / scales_in_a_word();
    const int new_top = kUnitScale + fold_shift(format());
    const Buffer moved = per_thread("moved", DType::uint32, run);
    for (const Expr& start : T::Persistent(0, values.shape(2), lanes * run)) {
      for (const auto& [i, lane, j] : T::Parallel({rows(), lanes, run})) {
        const Expr index = start + lane * run + j;
        // Where no byte can leave its range, one sum serves them all.
        moved(i, lane, j) = scale_word(i, index) + T::cast(DType::uint32, new_top - top_(i, 0)) * 0x01010101U;
        if (const T::If may_leave{needs_codes(i)}) {
          const Expr old = scale_word(i, index);
          Expr word = 0U;
          for (int byte = 0; byte < scales_in_a_word(); ++byte) {
            const Expr scale = T::cast(DType::int32, old >> 8 * byte & 0xFF);
            const Expr lowest = 1 - fold_exponents(format());
            word = word | T::cast(DType::uint32, new_top + T::max(drop(i, scale), lowest)) << 8 * byte;
          }
          moved(i, lane, j) = word;
        }
        values(batch_, first_row_ + i, index) = T::cast(values.dtype().dtype(), moved(i, lane, j));
      }
    }
  }

  Expr folded(const Expr& i, const Expr& block, const Expr& column) const {
    const DTypeInfo& real = info(DType::float32);
    const Expr exponent = T::max(drop(i, scale_byte(i, block)) + (fold_shift(format()) + real.bias), 0);
    return q.data()(batch_, first_row_ + i, column) *
           T::reinterpret(DType::float32, exponent << real.mantissa_bits);
  }

  void write_codes() const {
    const int size = format().block;
    const int columns = std::min(reach * size, lanes * kVectorsInFlight * kVectorBytes);
    for (const Expr& start : T::Persistent(0, values.shape(2), columns)) {
      for (const auto& [i, j] : T::Parallel({rows(), columns}))
        values(batch_, first_row_ + i, start + j) = folded(i, start / size + j / size, start + j);
    }
  }

  /// A thread folds whole blocks, whose pieces meet those of their neighbours through shared memory.
  void write_interleaved_codes() const {
    const int size = format().block;
    const int in_span = kInterleavedSpan / size;
    const int piece = kVectorBytes / in_span;
    const int pieces = size / piece;
    const int vectors = lanes * size / kVectorBytes;
    const Buffer codes = per_thread("codes", kFolded, size);
    const Buffer spans = T::alloc_shared({rows(), lanes / in_span, kInterleavedSpan}, kFolded, "spans");
    const Buffer mixed = T::alloc_fragment({rows(), vectors, kVectorBytes}, kFolded, "mixed");
    for (const Expr& start : T::Persistent(0, values.shape(2), lanes * size)) {
      for (const auto& [i, lane, j] : T::Parallel({rows(), lanes, size})) {
        codes(i, lane, j) = folded(i, start / size + lane, start + lane * size + j);
        spans(i, lane / in_span, lane % in_span * size + j) = codes(i, lane, j);
      }
      for (int block = 0; block < in_span; ++block) {
        for (const auto& [i, vector, j] : T::Parallel({rows(), vectors, piece}))
          mixed(i, vector, block * piece + j) =
              spans(i, vector / pieces, block * size + vector % pieces * piece + j);
      }
      for (const auto& [i, vector, j] : T::Parallel({rows(), vectors, kVectorBytes}))
        values(batch_, first_row_ + i, start + vector * kVectorBytes + j) = mixed(i, vector, j);
    }
  }

  /// Adds up by how much each row's blocks lie above the lowest mean that it may have.
  void judge(const T::Element& mark) const {
    const Buffer margins = per_thread("margins", DType::float32);
    const Buffer margin = per_row("margin", DType::float32);
    const Buffer least = T::alloc_fragment({1}, DType::float32, "least_margin");
    for (const auto& [i, lane, one] : T::Parallel({rows(), lanes, 1})) {
      const Expr top = top_(i, 0);
      const Expr count = counts_(i, lane, 0);
      const Expr is_wide =
          folds_exactly(format()) ? top - lows_(i, lane, 0) >= fold_exponents(format()) : Expr(0);
      const Expr own = precision == Precision::fast
                           ? 0.0F
                           : (sums_(i, lane, 0) - top * count) + most_mean_drop(format()) * count;
      margins(i, lane, 0) =
          T::if_then_else(top == kNanScale || is_wide, -std::numeric_limits<float>::infinity(), own);
    }
    T::reduce_sum(margins, margin, {.dim = 1});
    T::reduce_min(margin, least, {.dim = 0});
    mark = T::cast(mark.dtype(), least(0) < 0.0F);
  }

  Expr batch_;
  Expr first_row_;
  Buffer any_top_ = per_row("any_top");
  Buffer any_bottom_ = per_row("any_bottom");
  Buffer top_ = per_row("top");
  Buffer highs_ = per_thread("highs");
  Buffer lows_ = per_thread("lows");
  Buffer sums_ = per_thread("sums");
  Buffer counts_ = per_thread("counts");
};

}  // namespace

bool can_fold(const Format& format) {
  return info(format.scale).encoding == Encoding::exponent &&
         info(format.element).encoding == Encoding::floating;
}

bool folds_exactly(const Format& format) {
  return can_fold(format) && info(format.element).bits < info(kFolded).bits;
}

void FoldStrip::compute(const Expr& batch, const Expr& first_row, const T::Element& mark) const {
  Tracer(*this, batch, first_row).trace(mark);
}

}  // namespace microtile::kernels
