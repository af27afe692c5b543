// Decoder, written once over an instruction set `Isa` and a `Reader`, which turns one group of codes into
// vectors. A source file defines MICROTILE_VECTOR as the attributes that enable its instructions, then
// includes this header. Every template takes its `Isa`, so that no two sets share an instantiation.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "format/encoding.hpp"
#include "targets/cpu/micro_kernels.hpp"

#ifndef MICROTILE_VECTOR
#define MICROTILE_VECTOR
#endif
// Loops over registers must be unrolled, and their helpers inlined, at every level of optimisation.
#define MICROTILE_INLINE MICROTILE_VECTOR [[gnu::always_inline]] inline
#define MICROTILE_UNROLL _Pragma("GCC unroll 32")

namespace microtile::cpu {

template <class Isa>
using Group = std::array<typename Isa::Floats, kGroup / Isa::kLanes>;

template <class Isa, class Vector = typename Isa::Floats>
MICROTILE_INLINE Vector load(const void* source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Isa>
MICROTILE_INLINE void store(void* destination, typename Isa::Floats vector) {
  std::memcpy(destination, &vector, sizeof vector);
}

/// A plain type reads as if every scale byte meant one.
inline ByteTable scale_values(Type type) {
  if (type.is_scaled()) return decode_all(type.format().scale);
  ByteTable ones{};
  ones.fill(1);
  return ones;
}

inline int scales_per_group(Type type) { return type.is_scaled() ? kGroup / type.format().block : 0; }

template <class Isa>
struct Float32Reader {
  static constexpr std::string_view kName = "load";
  static constexpr int kBits = 32;

  explicit Float32Reader(Type /*type*/) {}

  MICROTILE_INLINE void read(const std::uint8_t* codes, const std::uint8_t* /*scales*/,
                             Group<Isa>& out) const {
    MICROTILE_UNROLL
    for (std::size_t v = 0; v < out.size(); ++v) out[v] = load<Isa>(codes + v * sizeof out[v]);
  }
};

/// Serves any type of 8 bits or fewer, an element at a time.
template <class Isa, int Bits>
class LookupReader {
 public:
  static constexpr std::string_view kName = "table";
  static constexpr int kBits = Bits;

  explicit LookupReader(Type type)
      : elements_(decode_all(type.dtype())),
        scales_(scale_values(type)),
        block_shift_(std::countr_zero(static_cast<unsigned>(kGroup / std::max(scales_per_group(type), 1)))) {}

  MICROTILE_INLINE void read(const std::uint8_t* codes, const std::uint8_t* scales, Group<Isa>& out) const {
    MICROTILE_UNROLL
    for (std::size_t v = 0; v < out.size(); ++v) {
      typename Isa::Floats elements{};
      MICROTILE_UNROLL
      for (int lane = 0; lane < Isa::kLanes; ++lane) {
        const std::size_t bit = (v * Isa::kLanes + lane) * Bits;
        unsigned window = codes[bit / 8];
        if (bit % 8 + Bits > 8) window |= unsigned{codes[bit / 8 + 1]} << 8;
        elements[lane] = elements_[(window >> bit % 8) % (1U << Bits)];
      }
      out[v] = elements * scales_[scales[(v * Isa::kLanes) >> block_shift_]];
    }
  }

 private:
  ByteTable elements_;
  ByteTable scales_;
  int block_shift_;
};

template <class Isa, class Reader>
class VectorDecoder final : public Decoder {
 public:
  explicit VectorDecoder(Type type) : reader_(type), scales_per_group_(scales_per_group(type)) {}

  std::string_view name() const override { return Reader::kName; }

  MICROTILE_VECTOR void decode(const std::uint8_t* codes, const std::uint8_t* scales, int count,
                               void* values) const override {
    const int scale_step = scales_per_group_;
    if (scale_step == 0) scales = &kAnyScale;
    auto* out = static_cast<std::uint8_t*>(values);
    Group<Isa> group;
    for (; count >= kGroup; count -= kGroup, codes += kGroupBytes, scales += scale_step) {
      reader_.read(codes, scales, group);
      MICROTILE_UNROLL
      for (std::size_t v = 0; v < group.size(); ++v, out += sizeof group[0]) store<Isa>(out, group[v]);
    }
    if (count > 0) decode_tail(codes, scales, count, out);
  }

  /// Rows are interleaved vector by vector: rows a power of two apart would contend for one bank of the
  /// cache.
  MICROTILE_VECTOR void arrange(const float* rows, int num_rows, int depth, float* strip) const override {
    const std::int64_t stride = std::int64_t{num_rows} * Isa::kLanes;
    for (std::int64_t i = 0; i < num_rows; ++i) {
      float* out = strip + i * Isa::kLanes;
      for (int k = 0; k < depth; k += kGroup) {
        Group<Isa> group;
        MICROTILE_UNROLL
        for (std::size_t v = 0; v < group.size(); ++v, rows += Isa::kLanes) group[v] = load<Isa>(rows);
        if constexpr (kPermutes) Reader::permute(group);
        MICROTILE_UNROLL
        for (std::size_t v = 0; v < group.size(); ++v, out += stride) store<Isa>(out, group[v]);
      }
    }
  }

  MICROTILE_VECTOR void dot(const float* a, Rows codes, Rows scales, int depth,
                            Accumulator acc) const override {
    // Enough sums to hide the latency of a multiply-add, and few enough to stay in registers.
    switch (acc.rows) {
      case 1: return dot_rows<1, 4>(a, codes, scales, depth, acc);
      case 2: return dot_rows<2, 4>(a, codes, scales, depth, acc);
      case 3: return dot_rows<3, 2>(a, codes, scales, depth, acc);
      default: return dot_rows<kDotRows, 2>(a, codes, scales, depth, acc);
    }
  }

  void dot_row(const float* a, Rows codes, Rows scales, int depth, Accumulator acc) const override {
    dot_rows<1, 4, 2>(a, codes, scales, depth, acc);
  }

 private:
  using Floats = typename Isa::Floats;
  static constexpr std::int64_t kGroupBytes = packed_bytes(kGroup, Reader::kBits);
  static constexpr std::uint8_t kAnyScale = 0;
  /// A reader may be faster in an order of its own, which a dot product is free to take.
  static constexpr bool kPermutes = requires { &Reader::read_permuted; };

  /// Pads the last elements to a group, so that nothing past them is touched.
  void decode_tail(const std::uint8_t* codes, const std::uint8_t* scales, int count, void* values) const {
    std::array<std::uint8_t, kGroupBytes> group_codes{};
    std::array<std::uint8_t, kGroup> group_scales{};
    std::array<float, kGroup> group_values{};
    std::copy_n(codes, packed_bytes(count, Reader::kBits), group_codes.begin());
    std::copy_n(scales, ceildiv(std::int64_t{count} * scales_per_group_, kGroup), group_scales.begin());
    decode(group_codes.data(), group_scales.data(), kGroup, group_values.data());
    std::memcpy(values, group_values.data(), count * sizeof(float));
  }

  template <int NumRows, int NumColumns, int NumPartials = 1>
  MICROTILE_VECTOR void dot_rows(const float* a, Rows codes, Rows scales, std::int64_t depth,
                                 Accumulator acc) const {
    std::uint8_t any_scale = kAnyScale;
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

  Reader reader_;
  int scales_per_group_;
};

template <class Isa, class Reader>
std::shared_ptr<const Decoder> make_decoder(Type type) {
  return std::make_shared<VectorDecoder<Isa, Reader>>(type);
}

}  // namespace microtile::cpu
