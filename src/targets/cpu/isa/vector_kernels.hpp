// MicroKernels, written once over an instruction set; see vectors.hpp.
#pragma once

#include "format/scale_recipe.hpp"
#include "targets/cpu/isa/float_products.hpp"
#include "targets/cpu/isa/integer_products.hpp"

namespace microtile::cpu {

template <class Isa>
class VectorKernels final : public MicroKernels {
 public:
  std::string_view name() const override { return Isa::kName; }
  std::shared_ptr<const Decoder> decoder(Type type) const override { return make_decoder<Isa>(type); }

  AnyProduct product(Type a, Type b, int rows, int depth) const override {
    if constexpr (requires { typename Isa::Sums; }) {
      if (auto product = make_integer_product<Isa>(a, b, rows, depth)) return *product;
    }
    return make_float_product<Isa>(a, b, rows, depth);
  }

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

  void quantize(const Quantization& how, const void* values, int count, std::uint8_t* codes,
                std::uint8_t* scales, std::span<const std::uint8_t> upcoming) const override {
    const DTypeInfo& element = info(how.format.element);
    const int block = how.format.block;
    const auto* floats = static_cast<const std::uint8_t*>(values);
    for (int first = 0; first < count; first += kBatch) {
      Batch batch{floats + first * sizeof(float), block, std::min(count - first, int{kBatch}) / block};
      if (info(how.format.scale).encoding == Encoding::exponent) {
        choose_scales(ExponentRecipe(element, how.rule), batch, scales + first / block);
      } else {
        choose_scales(TwoLevelRecipe(how.format, how.factor), batch, scales + first / block);
      }
      if (element.encoding == Encoding::fixed) {
        encode_batch(FixedEncoder(element), batch, upcoming);
      } else {
        encode_batch(FloatEncoder(element), batch, upcoming);
      }
      std::uint8_t* packed = codes + packed_bytes(first, element.bits);
      if (element.bits < 8) {
        pack(element.bits, batch.codes.data(), batch.num_blocks * block, packed);
      } else {
        std::copy_n(batch.codes.begin(), batch.num_blocks * block, packed);
      }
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

  MICROTILE_VECTOR float largest_magnitude(const float* values, std::int64_t count) const override {
    const std::int64_t whole = count - count % kLanes;
    std::int32_t largest = largest_magnitude_bits(reinterpret_cast<const std::uint8_t*>(values), whole);
    for (std::int64_t i = whole; i < count; ++i) largest = std::max(largest, magnitude_bits(values[i]));
    return float_from_bits(largest);
  }

 private:
  using Floats = typename Isa::Floats;
  using Integers = typename Isa::Integers;
  struct [[gnu::packed, gnu::may_alias]] UnalignedHalf {
    std::uint16_t code;
  };
  static constexpr int kLanes = Isa::kLanes;
  /// Quantization passes over this many values several times, while they are in the first cache.
  static constexpr int kBatch = 1024;
  /// As many codes as fill a vector.
  static constexpr int kRun = 4 * kLanes;

  struct Batch {
    Batch(const std::uint8_t* values, int block, int num_blocks)
        : values(values), block(block), num_blocks(num_blocks) {}

    const std::uint8_t* values;
    int block;
    int num_blocks;
    /// One for each block, which is at least a vector long.
    std::array<float, kBatch / kLanes> multipliers;
    /// One to a byte.
    alignas(kCacheLine) std::array<std::uint8_t, kBatch> codes;
  };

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

  /// `count` is in whole vectors.
  MICROTILE_INLINE static std::int32_t largest_magnitude_bits(const std::uint8_t* values,
                                                              std::int64_t count) {
    Integers largest{};
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < count; i += kLanes) {
      const Integers magnitudes = load<Isa, Integers>(values + i * sizeof(float)) & 0x7FFFFFFF;
      largest = magnitudes > largest ? magnitudes : largest;
    }
    return Isa::max_lane(largest);
  }

  /// Leaves each block's largest magnitude in place of its multiplier.
  template <int Block>
  MICROTILE_INLINE static void measure_blocks(Batch& batch) {
    const std::uint8_t* values = batch.values;
    for (int b = 0; b < batch.num_blocks; ++b, values += Block * sizeof(float))
      batch.multipliers[b] = float_from_bits(largest_magnitude_bits(values, Block));
  }

  template <class Recipe>
  MICROTILE_VECTOR [[gnu::flatten]] static void choose_scales(const Recipe recipe, Batch& batch,
                                                              std::uint8_t* scales) {
    const int count = batch.num_blocks;
    float* numbers = batch.multipliers.data();
    batch.block == kGroup ? measure_blocks<kGroup>(batch) : measure_blocks<kGroup / 2>(batch);
    std::array<std::int32_t, kBatch / kLanes> codes;
    for (int b = 0; b < count; ++b) {
      const BlockScale scale = recipe(numbers[b]);
      codes[b] = scale.code;
      numbers[b] = scale.multiplier;
    }
    std::copy_n(codes.begin(), count, scales);
  }

  /// Drops from `upcoming` what it has fetched.
  template <class Encoder>
  MICROTILE_VECTOR [[gnu::flatten]] static void encode_batch(const Encoder encoder, Batch& batch,
                                                             std::span<const std::uint8_t>& upcoming) {
    const int count = batch.num_blocks * batch.block;
    const int block_shift = std::countr_zero(static_cast<unsigned>(batch.block));
    std::size_t fetched = 0;
    for (int first = 0; first < count; first += kRun) {
      if (fetched < upcoming.size()) {
        MICROTILE_UNROLL
        for (std::size_t i = 0; i < kRun * sizeof(float); i += kCacheLine)
          __builtin_prefetch(upcoming.data() + fetched + i);
        fetched += kRun * sizeof(float);
      }
      std::array<float, kRun> run;
      MICROTILE_UNROLL
      for (int v = 0; v < 4; ++v) {
        // Past the last vector, repeat it.
        const int i = std::min(first + v * kLanes, count - kLanes);
        store<Isa>(&run[v * kLanes],
                   load<Isa>(batch.values + i * sizeof(float)) * batch.multipliers[i >> block_shift]);
      }
      std::array<std::uint32_t, kRun> codes;
#pragma omp simd
      for (int i = 0; i < kRun; ++i) codes[i] = encoder(run[i]);
      // In one loop with the encoder, GCC would narrow each field of a code on its own.
      std::copy(codes.begin(), codes.end(), &batch.codes[first]);
    }
    upcoming = upcoming.subspan(std::min(fetched, upcoming.size()));
    for (int b = 0; b < batch.num_blocks; ++b) {
      if (std::isnan(batch.multipliers[b])) std::fill_n(&batch.codes[b * batch.block], batch.block, 0);
    }
  }
};

}  // namespace microtile::cpu
