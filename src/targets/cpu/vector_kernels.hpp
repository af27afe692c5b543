// MicroKernels, written once over an instruction set; see vector_decoder.hpp. An `Isa` supplies:
//
//   kName, kLanes, kStripRows      its name, its vector width, and the rows of its register tile
//   Floats, Integers               vectors of float and int32, with the compiler's vector operators
//   multiply_add, broadcast, sum_lanes, max_lane, transpose
//   decoder                        the best Decoder that it has for a type
//   encode_natively                casts with an instruction made for the type, if there is one
#pragma once

#include "format/scale_recipe.hpp"
#include "targets/cpu/vector_decoder.hpp"

namespace microtile::cpu {

template <class Isa>
class VectorKernels final : public MicroKernels {
 public:
  std::string_view name() const override { return Isa::kName; }
  std::shared_ptr<const Decoder> decoder(Type type) const override { return Isa::decoder(type); }

  void encode(DType dtype, const float* values, int count, void* codes) const override {
    const DTypeInfo& type = info(dtype);
    auto* bytes = static_cast<std::uint8_t*>(codes);
    if (type.bits == 32) {
      std::memcpy(bytes, values, count * sizeof(float));
    } else if (Isa::encode_natively(dtype, values, count, bytes)) {
      return;
    } else if (type.bits == 16) {
      encode_each<UnalignedHalf>(FloatEncoder(type), values, count, reinterpret_cast<UnalignedHalf*>(bytes));
    } else if (type.encoding == Encoding::exponent) {
      for (int i = 0; i < count; ++i)
        bytes[i] = static_cast<std::uint8_t>(microtile::encode(dtype, values[i]));
    } else if (type.encoding == Encoding::fixed) {
      encode_each(FixedEncoder(type), values, count, bytes);
    } else {
      encode_each(FloatEncoder(type), values, count, bytes);
    }
  }

  void pack(int bits, const std::uint8_t* codes, int count, std::uint8_t* packed) const override {
    if (bits == 4) return pack_words<4>(codes, count, packed);
    pack_words<6>(codes, count, packed);
  }

  void normalize(const Format& format, ScaleRule rule, float factor, float* values, int num_blocks,
                 std::uint8_t* scales) const override {
    if (info(format.scale).encoding == Encoding::exponent) {
      normalize_by(ExponentRecipe(info(format.element), rule), format.block, values, num_blocks, scales);
    } else {
      normalize_by(TwoLevelRecipe(format, factor), format.block, values, num_blocks, scales);
    }
  }

  MICROTILE_VECTOR void rescale(int block, const float* multipliers, int num_blocks,
                                float* values) const override {
    for (int b = 0; b < num_blocks; ++b) {
      const Floats multiplier = Isa::broadcast(multipliers[b]);
      for (int i = 0; i < block; i += kLanes, values += kLanes)
        store<Isa>(values, load<Isa>(values) * multiplier);
    }
  }

  int strip_rows() const override { return Isa::kStripRows; }
  int panel_columns() const override { return kPanelColumns; }

  MICROTILE_VECTOR void transpose(const float* rows, int depth, float* panel) const override {
    for (std::int64_t k = 0; k < depth; k += kLanes) {
      MICROTILE_UNROLL
      for (std::int64_t column = 0; column < kPanelColumns; column += kLanes) {
        Isa::transpose(rows + column * depth + k, depth, panel + k * kPanelColumns + column, kPanelColumns);
      }
    }
  }

  void multiply(const float* strip, const float* panel, int depth, Accumulator acc) const override {
    multiply_rows<Isa::kStripRows>(strip, panel, depth, acc);
  }

 private:
  using Floats = typename Isa::Floats;
  using Integers = typename Isa::Integers;
  struct [[gnu::packed, gnu::may_alias]] UnalignedHalf {
    std::uint16_t code;
  };
  static constexpr int kLanes = Isa::kLanes;
  static constexpr int kPanelColumns = 2 * kLanes;

  template <class Code, class Encoder>
  MICROTILE_VECTOR [[gnu::flatten]] static void encode_each(const Encoder encoder, const float* values,
                                                            int count, Code* codes) {
#pragma omp simd
    for (int i = 0; i < count; ++i) {
      if constexpr (sizeof(Code) == 1) {
        codes[i] = static_cast<std::uint8_t>(encoder(values[i]));
      } else {
        codes[i].code = static_cast<std::uint16_t>(encoder(values[i]));
      }
    }
  }

  template <int Bits>
  MICROTILE_VECTOR static void pack_words(const std::uint8_t* __restrict codes, std::int64_t count,
                                          std::uint8_t* __restrict packed) {
    if constexpr (Bits == 4) {
      for (std::int64_t i = 0; i < count / 2; ++i) packed[i] = codes[2 * i] | codes[2 * i + 1] << 4;
    } else {
      for (std::int64_t i = 0; i < count / 4; ++i) {
        packed[3 * i] = codes[4 * i] | codes[4 * i + 1] << 6;
        packed[3 * i + 1] = codes[4 * i + 1] >> 2 | codes[4 * i + 2] << 4;
        packed[3 * i + 2] = codes[4 * i + 2] >> 4 | codes[4 * i + 3] << 2;
      }
    }
  }

  template <class Recipe>
  MICROTILE_VECTOR [[gnu::flatten]] void normalize_by(const Recipe recipe, int block, float* values,
                                                      int num_blocks, std::uint8_t* scales) const {
    constexpr int kBatch = 64;
    std::array<float, kBatch> numbers;
    std::array<std::int32_t, kBatch> codes;
    for (int first = 0; first < num_blocks; first += kBatch, values += std::int64_t{kBatch} * block) {
      const int count = std::min(num_blocks - first, int{kBatch});
      const float* next = values;
      for (int b = 0; b < count; ++b) {
        Integers largest{};
        for (int i = 0; i < block; i += kLanes, next += kLanes) {
          const Integers magnitudes = load<Isa, Integers>(next) & 0x7FFFFFFF;
          largest = magnitudes > largest ? magnitudes : largest;
        }
        numbers[b] = float_from_bits(Isa::max_lane(largest));
      }
      int any_nan = 0;
      for (int b = 0; b < count; ++b) {
        const BlockScale scale = recipe(numbers[b]);
        codes[b] = scale.code;
        numbers[b] = scale.multiplier;
        any_nan |= magnitude_bits(scale.multiplier) > kInfinityBits ? 1 : 0;
      }
      std::copy_n(codes.begin(), count, scales + first);
      rescale(block, numbers.data(), count, values);
      for (std::int64_t b = 0; any_nan != 0 && b < count; ++b) {
        if (magnitude_bits(numbers[b]) > kInfinityBits) std::fill_n(values + b * block, block, 0.0F);
      }
    }
  }

  template <int NumRows>
  MICROTILE_VECTOR static void multiply_rows(const float* strip, const float* panel, std::int64_t depth,
                                             Accumulator acc) {
    if constexpr (NumRows > 1) {
      if (acc.rows < NumRows) return multiply_rows<NumRows - 1>(strip, panel, depth, acc);
    }
    MICROTILE_UNROLL
    for (int i = 0; i < NumRows; ++i) __builtin_prefetch(acc.data + i * acc.stride);
    std::array<std::array<Floats, 2>, NumRows> sums{};
#pragma GCC unroll 4
    for (std::int64_t k = 0; k < depth; ++k, panel += kPanelColumns) {
      const Floats left = load<Isa>(panel);
      const Floats right = load<Isa>(panel + kLanes);
      MICROTILE_UNROLL
      for (int i = 0; i < NumRows; ++i) {
        const Floats element = Isa::broadcast(strip[i * depth + k]);
        sums[i][0] = Isa::multiply_add(element, left, sums[i][0]);
        sums[i][1] = Isa::multiply_add(element, right, sums[i][1]);
      }
    }
    MICROTILE_UNROLL
    for (int i = 0; i < NumRows; ++i) {
      float* out = acc.data + i * acc.stride;
      if (acc.columns == kPanelColumns) {
        store<Isa>(out, load<Isa>(out) + sums[i][0]);
        store<Isa>(out + kLanes, load<Isa>(out + kLanes) + sums[i][1]);
      } else {
        std::array<float, kPanelColumns> row;
        store<Isa>(row.data(), sums[i][0]);
        store<Isa>(row.data() + kLanes, sums[i][1]);
        for (int j = 0; j < acc.columns; ++j) out[j] += row[j];
      }
    }
  }
};

}  // namespace microtile::cpu
