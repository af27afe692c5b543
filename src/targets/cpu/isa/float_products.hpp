// Products of any two types, whose elements are decoded to float32.
#pragma once

#include <fmt/format.h>

#include "targets/cpu/isa/readers.hpp"

namespace microtile::cpu {

template <class Isa, class Reader>
class FloatDot final : public DotProduct {
 public:
  /// A tile of one row has a faster order of additions to itself.
  FloatDot(Type a, Type b, const Reader& reader, bool is_one_row)
      : a_decoder_(make_decoder<Isa>(a)),
        reader_(reader),
        scales_per_group_(scales_per_group(b)),
        is_one_row_(is_one_row) {}

  std::string describe() const override {
    return fmt::format("dot, decoding in registers ({})", Reader::kName);
  }
  Limits limits() const override { return {kDotRows, kDotColumns, kGroup, kDotDepth}; }
  std::int64_t strip_bytes(int depth) const override { return kDotRows * depth * sizeof(float); }

  /// Rows are interleaved vector by vector: rows a power of two apart would contend for one bank of the
  /// cache.
  MICROTILE_VECTOR void make_strip(CodedRows a, int num_rows, int depth, std::uint8_t* strip) const override {
    alignas(kCacheLine) std::array<float, kDotDepth> row;
    for (int i = 0; i < num_rows; ++i) {
      a_decoder_->decode(a.codes[i], a.scales[i], depth, row.data());
      std::uint8_t* out = strip + i * sizeof(Floats);
      for (int k = 0; k < depth; k += kGroup) {
        Group<Isa> group;
        MICROTILE_UNROLL
        for (std::size_t v = 0; v < group.size(); ++v) group[v] = load<Isa>(&row[k + v * Isa::kLanes]);
        if constexpr (kPermutes) Reader::permute(group);
        MICROTILE_UNROLL
        for (std::size_t v = 0; v < group.size(); ++v, out += num_rows * sizeof(Floats))
          store<Isa>(out, group[v]);
      }
    }
  }

  void multiply(const std::uint8_t* strip, CodedRows b, int depth, Accumulator acc) const override {
    const auto* a = reinterpret_cast<const float*>(strip);
    if (is_one_row_) return dot_rows<1, 4, 2>(a, b.codes, b.scales, depth, acc);
    // Enough sums to hide the latency of a multiply-add, and few enough to stay in registers.
    constexpr int kColumns = Isa::kRegisters / 8;
    switch (acc.rows) {
      case 1: return dot_rows<1, 4>(a, b.codes, b.scales, depth, acc);
      case 2: return dot_rows<2, 4>(a, b.codes, b.scales, depth, acc);
      case 3: return dot_rows<3, kColumns>(a, b.codes, b.scales, depth, acc);
      default: return dot_rows<kDotRows, kColumns>(a, b.codes, b.scales, depth, acc);
    }
  }

 private:
  using Floats = typename Isa::Floats;
  static constexpr std::int64_t kGroupBytes = packed_bytes(kGroup, Reader::kBits);
  /// A reader may be faster in an order of its own, which a dot product is free to take.
  static constexpr bool kPermutes = requires { &Reader::read_permuted; };

  template <int NumRows, int NumColumns, int NumPartials = 1>
  MICROTILE_VECTOR void dot_rows(const float* a, Rows codes, Rows scales, std::int64_t depth,
                                 Accumulator acc) const {
    std::uint8_t any_scale = 0;
    if (scales_per_group_ == 0) scales = {&any_scale, 0};
    const std::int64_t ahead = codes.stride * NumColumns;
    for (int column = 0; column < acc.columns; column += NumColumns) {
      std::array<const std::uint8_t*, NumColumns> column_codes{};
      std::array<const std::uint8_t*, NumColumns> column_scales{};
      MICROTILE_UNROLL
      for (int j = 0; j < NumColumns; ++j) {
        // Past the last column, repeat it.
        column_codes[j] = codes[std::min(column + j, acc.columns - 1)];
        column_scales[j] = scales[std::min(column + j, acc.columns - 1)];
      }
      std::array<std::array<std::array<Floats, NumPartials>, NumColumns>, NumRows> sums{};
      std::int64_t byte = 0;
      std::int64_t scale = 0;
      for (const float* x = a; x != a + depth * NumRows;
           x += std::int64_t{kGroup} * NumRows, byte += kGroupBytes, scale += scales_per_group_) {
        MICROTILE_UNROLL
        for (int j = 0; j < NumColumns; ++j) {
          // Rows are too short for the hardware's prefetcher to get going.
          __builtin_prefetch(column_codes[j] + byte + ahead);
          Group<Isa> group;
          if constexpr (kPermutes) {
            reader_.read_permuted(column_codes[j] + byte, column_scales[j] + scale, group);
          } else {
            reader_.read(column_codes[j] + byte, column_scales[j] + scale, group);
          }
          MICROTILE_UNROLL
          for (std::size_t v = 0; v < group.size(); ++v) {
            MICROTILE_UNROLL
            for (int i = 0; i < NumRows; ++i) {
              Floats& sum = sums[i][j][v % NumPartials];
              sum = Isa::multiply_add(load<Isa>(x + (v * NumRows + i) * Isa::kLanes), group[v], sum);
            }
          }
        }
      }
      MICROTILE_UNROLL
      for (int j = 0; j < NumColumns; ++j) {
        if (column + j >= acc.columns) continue;
        MICROTILE_UNROLL
        for (int i = 0; i < NumRows; ++i) {
          MICROTILE_UNROLL
          for (int partial = 1; partial < NumPartials; ++partial) sums[i][j][0] += sums[i][j][partial];
          acc.data[i * acc.stride + column + j] += Isa::sum_lanes(sums[i][j][0]);
        }
      }
    }
  }

  std::shared_ptr<const Decoder> a_decoder_;
  Reader reader_;
  int scales_per_group_;
  bool is_one_row_;
};

template <class Isa>
class FloatPanels final : public PanelProduct {
 public:
  FloatPanels(Type a, Type b) : a_decoder_(make_decoder<Isa>(a)), b_decoder_(make_decoder<Isa>(b)) {}

  std::string describe() const override {
    return fmt::format("{}x{} multiply, on decoded panels ({})", Isa::kStripRows, kColumns,
                       b_decoder_->name());
  }
  Limits limits() const override { return {Isa::kStripRows, kColumns, kGroup, kDepth}; }
  std::int64_t strip_bytes(int /*depth*/) const override { return Isa::kStripRows * sizeof(Row); }
  std::int64_t panel_bytes(int depth) const override { return kColumns * depth * sizeof(float); }

  void make_strip(CodedRows a, int num_rows, int depth, std::uint8_t* strip) const override {
    for (int i = 0; i < num_rows; ++i)
      a_decoder_->decode(a.codes[i], a.scales[i], depth, strip + i * sizeof(Row));
  }

  MICROTILE_VECTOR void make_panel(CodedRows b, int depth, std::uint8_t* panel) const override {
    alignas(kCacheLine) std::array<Row, kLanes> rows;
    for (int first = 0; first < kColumns; first += kLanes) {
      for (int j = 0; j < kLanes; ++j)
        b_decoder_->decode(b.codes[first + j], b.scales[first + j], depth, rows[j].data());
      auto* out = reinterpret_cast<float*>(panel) + first;
      for (int k = 0; k < depth; k += 4) {
        const auto columns = load_columns<Isa>({reinterpret_cast<std::uint8_t*>(&rows[0][k]), sizeof(Row)});
        MICROTILE_UNROLL
        for (int i = 0; i < 4; ++i, out += kColumns) store<Isa>(out, columns[i]);
      }
    }
  }

  void multiply(const std::uint8_t* strip, const std::uint8_t* panel, int depth,
                Accumulator acc) const override {
    multiply_rows<Isa::kStripRows>(reinterpret_cast<const float*>(strip),
                                   reinterpret_cast<const float*>(panel), depth, acc);
  }

 private:
  using Floats = typename Isa::Floats;
  static constexpr int kLanes = Isa::kLanes;
  static constexpr int kColumns = 2 * kLanes;
  static constexpr int kDepth = 256;
  /// A cache line of padding spreads the rows over the cache's sets.
  static constexpr int kRowStride = kDepth + kCacheLine / sizeof(float);
  using Row = std::array<float, kRowStride>;

  template <int NumRows>
  MICROTILE_VECTOR static void multiply_rows(const float* strip, const float* panel, int depth,
                                             Accumulator acc) {
    if constexpr (NumRows > 1) {
      if (acc.rows < NumRows) return multiply_rows<NumRows - 1>(strip, panel, depth, acc);
    }
    prefetch_tile<Isa, NumRows>(acc);
    RegisterTile<Isa, NumRows> sums{};
#pragma GCC unroll 4
    for (const float* end = strip + depth; strip != end; ++strip, panel += kColumns) {
      const Floats left = load<Isa>(panel);
      const Floats right = load<Isa>(panel + kLanes);
      MICROTILE_UNROLL
      for (int i = 0; i < NumRows; ++i) {
        const Floats element = Isa::broadcast(strip[i * kRowStride]);
        sums[i][0] = Isa::multiply_add(element, left, sums[i][0]);
        sums[i][1] = Isa::multiply_add(element, right, sums[i][1]);
      }
    }
    add_tile<Isa, NumRows>(sums, 1, acc);
  }

  std::shared_ptr<const Decoder> a_decoder_;
  std::shared_ptr<const Decoder> b_decoder_;
};

template <class Isa>
AnyProduct make_float_product(Type a, Type b, int rows, int depth) {
  // Every dot product ends with a sum across lanes, which only a long one repays.
  if (rows > (depth >= 512 ? 4 * kDotRows : kDotRows)) return std::make_shared<FloatPanels<Isa>>(a, b);
  return Isa::with_reader(b, [&]<class Reader>(const Reader& reader) -> AnyProduct {
    return std::make_shared<FloatDot<Isa, Reader>>(a, b, reader, rows == 1);
  });
}

}  // namespace microtile::cpu
