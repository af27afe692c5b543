// The tile program that folds a few rows of one operand.
#pragma once

#include "runtime/queue.hpp"

namespace microtile::kernels {

bool can_fold(const Format& format);
/// Whether all of a format's values fit E4M3 when shifted by a power of two.
bool folds_exactly(const Format& format);

/// The constants of a strip's work.
struct StripRecipe {
  static constexpr int kThreads = 256;

  enum class Output : std::uint8_t {
    codes,
    /// See `interleaved`.
    interleaved_codes,
    /// Bytes under which the operand's own codes have the values that the others would store.
    scales,
  };

  Output output;
  Precision precision;
  /// How many threads share a row, and how many of its blocks they load at a time.
  int lanes;
  int reach;

  int rows() const { return kThreads / lanes; }
};

struct FoldStrip : StripRecipe {
  /// The operand, [B, rows, K].
  language::Buffer q;
  /// Its codes as uint8 or int64. Its scales as unsigned integers, which may be absent.
  language::Buffer code_words, scale_words;
  /// E4M3 codes, or scales in the type of `scale_words`. Then float32 [B, rows].
  language::Buffer values, factors;

  /// Sets `mark` to whether a row does not suit FP8. The values and the factor of such a row mean nothing.
  void compute(const language::Expr& batch, const language::Expr& first_row,
               const language::Element& mark) const;
};

}  // namespace microtile::kernels
