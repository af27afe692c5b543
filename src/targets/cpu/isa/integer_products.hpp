// Products of 4-bit weights and a type whose elements are whole numbers of one step. A block's products are
// summed exactly, as bytes, and only that sum meets the two scales in float32.
//
// Byte instructions want one operand unsigned, so the weights are raised by a bias. What that adds to a
// block's sum depends on `a` alone: it is the sum that `a` would have with weights of zero.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "format/encoding.hpp"
#include "targets/cpu/isa/vectors.hpp"

namespace microtile::cpu {

/// What the dot and the panel product share: the strip, and the arithmetic of one span, which is kLanes
/// blocks.
template <class Isa, int Block, DType Scale>
class IntegerSpans {
 public:
  using Floats = typename Isa::Floats;
  using Integers = typename Isa::Integers;
  using Bytes = typename Isa::Bytes;
  using Sums = typename Isa::Sums;
  static constexpr int kLanes = Isa::kLanes;
  static constexpr int kBlock = Block;
  static constexpr int kSpan = kLanes * Block;

  /// One row's part of a strip. The rows of a span follow each other.
  struct Span {
    /// The even elements, which meet the weights' low nibbles, and then the odd ones.
    std::array<std::array<std::uint8_t, kSpan / 2>, 2> elements;
    // By lane: what cancels the bias, and the scale times kHeadroom.
    std::array<float, kLanes> corrections;
    std::array<float, kLanes> scales;
  };

  /// The lane in which `sum_blocks` leaves each block.
  static constexpr std::array<int, kLanes> kLaneOf = [] {
    constexpr int kPerQuad = kGroup / Block;
    constexpr int kPerVector = kLanes / 4 * kPerQuad;
    std::array<int, kLanes> lanes{};
    for (int b = 0; b < kLanes; ++b)
      lanes[b] = b % kPerVector / kPerQuad * 4 + b / kPerVector * kPerQuad + b % kPerQuad;
    return lanes;
  }();

  IntegerSpans(Type a, Type b)
      : a_bits_(a.bits()), unit_(decode(a.dtype(), 1) * decode(b.dtype(), 1) / kHeadroom) {
    const float bias = info(b.dtype()).largest;
    for (std::size_t i = 0; i < sizeof(Bytes); ++i) {
      a_steps_[i] = static_cast<int>(decode(a.dtype(), i % 16) / decode(a.dtype(), 1));
      b_steps_[i] = static_cast<int>((decode(b.dtype(), i % 16) + bias) / decode(b.dtype(), 1));
    }
  }

  /// What a sum of scaled blocks counts.
  float unit() const { return unit_; }
  MICROTILE_INLINE Bytes b_steps() const { return load<Isa, Bytes>(b_steps_.data()); }

  /// The low and the high nibbles, through a table.
  MICROTILE_INLINE static std::array<Bytes, 2> expand(Bytes table, Bytes codes) {
    return {Isa::look_up(table, codes & 15), Isa::look_up(table, Bytes(Integers(codes) >> 4) & 15)};
  }

  /// From the low byte of each lane.
  MICROTILE_INLINE static Floats decode_scales(Integers bytes) {
    if constexpr (Scale == DType::e8m0) {
      // The top bit of the mantissa turns zero into 2^-127, and infinity into NaN.
      const Integers bits = bytes << kFloatMantissaBits;
      const Integers top = Integers{} + (1 << (kFloatMantissaBits - 1));
      return Floats((bits > top ? bits : top) | (bits == kInfinityBits));
    } else {
      static_assert(Scale == DType::e4m3);
      const Integers magnitude = bytes & 0x7F;
      const Floats value = Floats(magnitude << 20 | (bytes & 0x80) << 24) * 0x1p120F;
      return Floats(Integers(value) | (magnitude == 0x7F));
    }
  }

  /// A span's scales, each in its block's lane.
  MICROTILE_INLINE static Floats load_scales(const std::uint8_t* scales) {
    return decode_scales(
        Integers(Isa::look_up(Isa::load_lane_bytes(scales), load<Isa, Bytes>(kScaleOrder.data()))));
  }

  /// For each row, the sum of each block of `Count` vectors of codes, before its correction.
  template <int NumRows, int First = 0, int Count = Block / 8>
  MICROTILE_INLINE static std::array<Sums, NumRows> sum_blocks(const Span* rows, Bytes table,
                                                               const std::uint8_t* codes) {
    std::array<Sums, NumRows> sums{};
    if constexpr (Count == 1) {
      constexpr std::size_t kOffset = First * sizeof(Bytes);
      const std::array<Bytes, 2> weights = expand(table, load<Isa, Bytes>(codes + kOffset));
      MICROTILE_UNROLL
      for (int i = 0; i < NumRows; ++i) {
        MICROTILE_UNROLL
        for (int half = 0; half < 2; ++half)
          sums[i] =
              Isa::multiply_bytes(weights[half], load<Isa, Bytes>(&rows[i].elements[half][kOffset]), sums[i]);
      }
    } else {
      const auto x = sum_blocks<NumRows, First, Count / 2>(rows, table, codes);
      const auto y = sum_blocks<NumRows, First + Count / 2, Count / 2>(rows, table, codes);
      MICROTILE_UNROLL
      for (int i = 0; i < NumRows; ++i)
        sums[i] = Sums(Isa::evens(Floats(x[i]), Floats(y[i]))) + Sums(Isa::odds(Floats(x[i]), Floats(y[i])));
    }
    return sums;
  }

  /// The first product is exact. The sum is zero under any finite scales if the block's is.
  MICROTILE_INLINE static Floats add_scaled(Sums block, Floats a_scale, Floats b_scale, Floats sum) {
    return Isa::multiply_add(__builtin_convertvector(Isa::total(block), Floats) * a_scale, b_scale, sum);
  }

  /// A last span that is not whole is filled with zeros, before its elements if `ends_flush` and else after
  /// them.
  MICROTILE_VECTOR void make_strip(CodedRows a, int num_rows, int depth, bool ends_flush,
                                   std::uint8_t* strip) const {
    for (int i = 0; i < num_rows; ++i) {
      Span* span = reinterpret_cast<Span*>(strip) + i;
      int k = 0;
      for (; k + kSpan <= depth; k += kSpan, span += num_rows)
        make_span(a.codes[i] + k * a_bits_ / 8, a.scales[i] + k / Block, *span);
      if (k == depth) continue;
      std::array<std::uint8_t, kSpan> codes{};
      std::array<std::uint8_t, kLanes> scales{};
      const int start = ends_flush ? k + kSpan - depth : 0;
      std::copy_n(a.codes[i] + k * a_bits_ / 8, (depth - k) * a_bits_ / 8, &codes[start * a_bits_ / 8]);
      std::copy_n(a.scales[i] + k / Block, (depth - k) / Block, &scales[start / Block]);
      make_span(codes.data(), scales.data(), *span);
    }
  }

 private:
  /// A block's sum is under 2^16, so times this and any scale it is still finite. Under the least scale it is
  /// still exact. The product of the two scales would be neither.
  static constexpr float kHeadroom = 0x1p-16F;
  static constexpr std::array<std::uint8_t, kSpan / 2> kZeroCodes{};
  static constexpr auto kScaleOrder = [] {
    std::array<std::uint8_t, 4 * kLanes> order{};
    order.fill(255);
    for (int b = 0; b < kLanes; ++b) order[4 * kLaneOf[b]] = b;
    return order;
  }();

  MICROTILE_INLINE void make_span(const std::uint8_t* codes, const std::uint8_t* scales, Span& span) const {
    if (a_bits_ == 8) {
#pragma omp simd
      for (int i = 0; i < kSpan / 2; ++i) {
        span.elements[0][i] = codes[2 * i];
        span.elements[1][i] = codes[2 * i + 1];
      }
    } else {
      MICROTILE_UNROLL
      for (std::size_t i = 0; i < kSpan / 2; i += sizeof(Bytes)) {
        const auto elements = expand(load<Isa, Bytes>(a_steps_.data()), load<Isa, Bytes>(codes + i));
        store<Isa>(&span.elements[0][i], elements[0]);
        store<Isa>(&span.elements[1][i], elements[1]);
      }
    }
    store<Isa>(span.corrections.data(), -sum_blocks<1>(&span, b_steps(), kZeroCodes.data())[0]);
    store<Isa>(span.scales.data(), load_scales(scales) * kHeadroom);
  }

  int a_bits_;
  float unit_;
  // How many steps each 4-bit code is, in every quad.
  std::array<std::uint8_t, 4 * kLanes> a_steps_{};
  std::array<std::uint8_t, 4 * kLanes> b_steps_{};
};

/// A lane is a block. Rows of `b` are read one at a time, so adjacent ones are a single stream.
template <class Isa, class Spans>
class IntegerDot final : public DotProduct {
 public:
  explicit IntegerDot(const Spans& spans) : spans_(spans) {}

  std::string describe() const override { return "dot, of integers in registers"; }
  Limits limits() const override { return {kDotRows, kDotColumns, kSpan, kDotDepth}; }
  std::int64_t strip_bytes(int depth) const override {
    return kDotRows * ceildiv(depth, kSpan) * sizeof(Span);
  }
  void make_strip(CodedRows a, int num_rows, int depth, std::uint8_t* strip) const override {
    spans_.make_strip(a, num_rows, depth, true, strip);
  }
  void multiply(const std::uint8_t* strip, CodedRows b, int depth, Accumulator acc) const override {
    multiply_rows<kDotRows>(reinterpret_cast<const Span*>(strip), b, depth, acc);
  }

 private:
  using Span = typename Spans::Span;
  using Floats = typename Isa::Floats;
  using Sums = typename Isa::Sums;
  static constexpr int kSpan = Spans::kSpan;
  static constexpr int kRowsAhead = 2;

  template <int NumRows>
  MICROTILE_VECTOR void multiply_rows(const Span* strip, CodedRows b, std::size_t depth,
                                      Accumulator acc) const {
    if constexpr (NumRows > 1) {
      if (acc.rows < NumRows) return multiply_rows<NumRows - 1>(strip, b, depth, acc);
    }
    const auto table = spans_.b_steps();
    for (int column = 0; column < acc.columns; ++column) {
      std::array<Floats, NumRows> sums{};
      const Span* rows = strip;
      for (std::size_t next = 0; next < depth; next += kSpan, rows += NumRows) {
        // The last span backs up to end with the row, over elements that are zero in the strip.
        const std::size_t k = std::min(next, depth - kSpan);
        const std::uint8_t* codes = b.codes[column] + k / 2;
        const std::uint8_t* scales = b.scales[column] + k / Spans::kBlock;
        MICROTILE_UNROLL
        for (int byte = 0; byte < kSpan / 2; byte += kCacheLine)
          __builtin_prefetch(codes + kRowsAhead * b.codes.stride + byte);
        __builtin_prefetch(scales + kRowsAhead * b.scales.stride);
        const auto blocks = Spans::template sum_blocks<NumRows>(rows, table, codes);
        const Floats b_scales = Spans::load_scales(scales);
        MICROTILE_UNROLL
        for (int i = 0; i < NumRows; ++i) {
          sums[i] = Spans::add_scaled(blocks[i] + load<Isa, Sums>(rows[i].corrections.data()),
                                      load<Isa>(rows[i].scales.data()), b_scales, sums[i]);
        }
      }
      MICROTILE_UNROLL
      for (int i = 0; i < NumRows; ++i)
        acc.data[i * acc.stride + column] += Isa::sum_lanes(sums[i]) * spans_.unit();
    }
  }

  Spans spans_;
};

/// A lane is a row of `b`, of which it takes four elements at a time.
template <class Isa, class Spans>
class IntegerPanels final : public PanelProduct {
 public:
  explicit IntegerPanels(const Spans& spans) : spans_(spans) {}

  std::string describe() const override {
    return fmt::format("{}x{} multiply, on panels of integers", kRows, kColumns);
  }
  Limits limits() const override { return {kRows, kColumns, kGroup, kDepth}; }
  std::int64_t strip_bytes(int depth) const override {
    return kRows * ceildiv(depth, Spans::kSpan) * sizeof(Span);
  }
  std::int64_t panel_bytes(int depth) const override { return depth / kBlock * sizeof(PanelBlock); }
  void make_strip(CodedRows a, int num_rows, int depth, std::uint8_t* strip) const override {
    spans_.make_strip(a, num_rows, depth, false, strip);
  }

  MICROTILE_VECTOR void make_panel(CodedRows b, int depth, std::uint8_t* panel) const override {
    auto* blocks = reinterpret_cast<PanelBlock*>(panel);
    for (int side = 0; side < 2; ++side) {
      place_codes({b.codes[side * kLanes], b.codes.stride}, depth, side, blocks);
      place_scales({b.scales[side * kLanes], b.scales.stride}, depth / kBlock, side, blocks);
    }
  }

  void multiply(const std::uint8_t* strip, const std::uint8_t* panel, int depth,
                Accumulator acc) const override {
    multiply_rows<kRows>(reinterpret_cast<const Span*>(strip), reinterpret_cast<const PanelBlock*>(panel),
                         depth / kBlock, acc);
  }

 private:
  using Span = typename Spans::Span;
  using Floats = typename Isa::Floats;
  using Bytes = typename Isa::Bytes;
  using Sums = typename Isa::Sums;
  static constexpr int kLanes = Isa::kLanes;
  static constexpr int kBlock = Spans::kBlock;
  static constexpr int kRows = 6;
  static constexpr int kColumns = 2 * kLanes;
  static constexpr int kDepth = 512;
  /// The 32-bit words that a block's codes take.
  static constexpr int kWords = kBlock / 8;

  struct PanelBlock {
    /// By word, nibble and column.
    std::array<std::array<std::array<std::uint32_t, kColumns>, 2>, kWords> elements;
    std::array<float, kColumns> scales;
  };

  MICROTILE_INLINE void place_codes(Rows codes, int depth, int side, PanelBlock* blocks) const {
    const Bytes table = spans_.b_steps();
    for (int k = 0; k < depth; k += kGroup, blocks += kGroup / kBlock) {
      const auto words = load_columns<Isa>({codes.data + k / 2, codes.stride});
      MICROTILE_UNROLL
      for (int word = 0; word < 4; ++word) {
        const auto nibbles = Spans::expand(table, Bytes(words[word]));
        auto& out = blocks[word / kWords].elements[word % kWords];
        store<Isa>(&out[0][side * kLanes], nibbles[0]);
        store<Isa>(&out[1][side * kLanes], nibbles[1]);
      }
    }
  }

  MICROTILE_INLINE static void place_scales(Rows scales, int num_blocks, int side, PanelBlock* blocks) {
    constexpr int kQuad = 16;
    for (int first = 0; first < num_blocks; first += kQuad) {
      const int count = std::min(num_blocks - first, kQuad);
      Rows rows{scales.data + first, scales.stride};
      std::array<std::uint8_t, kLanes * kQuad> padded;
      if (count < kQuad) {
        padded.fill(0);
        for (int j = 0; j < kLanes; ++j) std::copy_n(rows[j], count, &padded[j * kQuad]);
        rows = {padded.data(), kQuad};
      }
      const auto words = load_columns<Isa>(rows);
      for (int b = 0; b < count; ++b) {
        const auto bytes = (typename Isa::Integers(words[b / 4]) >> b % 4 * 8) & 0xFF;
        store<Isa>(&blocks[first + b].scales[side * kLanes], Spans::decode_scales(bytes));
      }
    }
  }

  MICROTILE_INLINE static Floats broadcast_word(const void* word) {
    return Isa::broadcast(load<Isa, float>(word));
  }

  template <int NumRows>
  MICROTILE_VECTOR void multiply_rows(const Span* strip, const PanelBlock* panel, unsigned num_blocks,
                                      Accumulator acc) const {
    if constexpr (NumRows > 1) {
      if (acc.rows < NumRows) return multiply_rows<NumRows - 1>(strip, panel, num_blocks, acc);
    }
    prefetch_tile<Isa, NumRows>(acc);
    RegisterTile<Isa, NumRows> totals{};
    for (unsigned b = 0; b < num_blocks; ++b, ++panel) {
      const Span* rows = strip + b / kLanes * NumRows;
      const int lane = Spans::kLaneOf[b % kLanes];
      RegisterTile<Isa, NumRows, Sums> sums;
      MICROTILE_UNROLL
      for (int i = 0; i < NumRows; ++i)
        sums[i][0] = sums[i][1] = Sums(broadcast_word(&rows[i].corrections[lane]));
      MICROTILE_UNROLL
      for (int step = 0; step < 2 * kWords; ++step) {
        const auto& weights = panel->elements[step / 2][step % 2];
        const Bytes left = load<Isa, Bytes>(&weights[0]);
        const Bytes right = load<Isa, Bytes>(&weights[kLanes]);
        MICROTILE_UNROLL
        for (int i = 0; i < NumRows; ++i) {
          const auto four = Bytes(
              broadcast_word(rows[i].elements[step % 2].data() + b % kLanes * (kBlock / 2) + step / 2 * 4));
          sums[i][0] = Isa::multiply_bytes(left, four, sums[i][0]);
          sums[i][1] = Isa::multiply_bytes(right, four, sums[i][1]);
        }
      }
      MICROTILE_UNROLL
      for (int i = 0; i < NumRows; ++i) {
        const Floats a_scale = Isa::broadcast(rows[i].scales[lane]);
        MICROTILE_UNROLL
        for (int side = 0; side < 2; ++side)
          totals[i][side] = Spans::add_scaled(sums[i][side], a_scale,
                                              load<Isa>(&panel->scales[side * kLanes]), totals[i][side]);
      }
    }
    add_tile<Isa, NumRows>(totals, spans_.unit(), acc);
  }

  Spans spans_;
};

/// Nothing, if the pair does not suit.
template <class Isa>
std::optional<AnyProduct> make_integer_product(Type a, Type b, int rows, int depth) {
  if (!a.is_scaled() || !b.is_scaled() || b.dtype() != DType::e2m1) return std::nullopt;
  if (a.dtype() != DType::e2m1 && a.dtype() != DType::fixed8) return std::nullopt;
  const auto both_have = [&](int block, DType scale) {
    return a.format().block == block && b.format().block == block && a.format().scale == scale &&
           b.format().scale == scale;
  };
  const auto choose = [&]<class Spans>(const Spans& spans) -> AnyProduct {
    const int most_dot_rows = depth >= 4 * Spans::kSpan ? 3 * kDotRows : kDotRows;
    if (rows <= most_dot_rows && depth >= Spans::kSpan)
      return std::make_shared<IntegerDot<Isa, Spans>>(spans);
    return std::make_shared<IntegerPanels<Isa, Spans>>(spans);
  };
  if (both_have(32, DType::e8m0)) return choose(IntegerSpans<Isa, 32, DType::e8m0>(a, b));
  if (both_have(16, DType::e4m3)) return choose(IntegerSpans<Isa, 16, DType::e4m3>(a, b));
  return std::nullopt;
}

}  // namespace microtile::cpu
