// A `Reader` turns one group of a type's codes into vectors of float32. These are the ones that instruction
// sets share, and the Decoder that any of them makes.
#pragma once

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "format/encoding.hpp"
#include "targets/cpu/isa/vectors.hpp"

namespace microtile::cpu {

template <class Isa>
using Group = std::array<typename Isa::Floats, kGroup / Isa::kLanes>;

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

template <class Isa, DType Half>
struct HalfReader {
  static constexpr std::string_view kName = Half == DType::float16 ? "conversion" : "shift";
  static constexpr int kBits = 16;

  explicit HalfReader(Type /*type*/) {}

  MICROTILE_INLINE void read(const std::uint8_t* codes, const std::uint8_t* /*scales*/,
                             Group<Isa>& out) const {
    MICROTILE_UNROLL
    for (std::size_t v = 0; v < out.size(); ++v, codes += 2 * Isa::kLanes)
      out[v] = Half == DType::float16 ? Isa::load_float16(codes) : Isa::load_bfloat16(codes);
  }
};

template <class Isa>
class FixedReader {
 public:
  static constexpr std::string_view kName = "conversion";
  static constexpr int kBits = 8;

  explicit FixedReader(Type type) : steps_(scale_values(type)) {
    for (float& step : steps_) step *= decode(type.dtype(), 1);
  }

  MICROTILE_INLINE void read(const std::uint8_t* codes, const std::uint8_t* scales, Group<Isa>& out) const {
    MICROTILE_UNROLL
    for (std::size_t v = 0; v < out.size(); ++v, codes += Isa::kLanes)
      out[v] = __builtin_convertvector(Isa::load_int8(codes), typename Isa::Floats) * steps_[*scales];
  }

 private:
  ByteTable steps_;
};

// For `load_sixes`: each word takes the two bytes around its code, and a product lifts the code to the top.
constexpr std::array<std::uint8_t, 32> kSixesOrder{0, 1, 0, 1, 1, 2, 1, 2, 3, 4,  3, 4,  4,  5,  4,  5,  //
                                                   6, 7, 6, 7, 7, 8, 7, 8, 9, 10, 9, 10, 10, 11, 10, 11};
constexpr std::int64_t kSixesLifts = 0x0001'0040'0010'0400;

/// A float of 6 or 8 bits becomes a float16 when its fields move into place, which also gets its subnormals
/// right. The difference in bias joins the scale.
template <class Isa, int Bits, Specials Kind>
class MinifloatReader {
 public:
  static constexpr std::string_view kName = "through float16";
  static constexpr int kBits = Bits;

  explicit MinifloatReader(Type type)
      : scales_(scale_values(type)),
        rebias_(std::ldexp(1.0F, info(DType::float16).bias - info(type.dtype()).bias)),
        missing_exponent_bits_(5 - (Bits - 1 - info(type.dtype()).mantissa_bits)) {
    fields_.fill(0x8000 | (0x7FFF >> (16 - Bits)) << (16 - Bits - missing_exponent_bits_));
    for (std::size_t scale = 0; scale < scales_.size(); ++scale) {
      multipliers_[scale] = scales_[scale] * rebias_;
      if (std::isinf(multipliers_[scale])) first_overflow_ = std::min(first_overflow_, scale);
    }
  }

  MICROTILE_INLINE void read(const std::uint8_t* codes, const std::uint8_t* scales, Group<Isa>& out) const {
    MICROTILE_UNROLL
    for (std::size_t v = 0; v < out.size(); v += 2)
      Isa::widen_float16(to_float16(codes, v / 2), out[v], out[v + 1]);
    const float* multipliers = multipliers_.data();
    if (Kind != Specials::ieee && *scales >= first_overflow_) [[unlikely]] {
      multipliers = scales_.data();
      MICROTILE_UNROLL
      for (auto& vector : out) vector *= rebias_;
    }
    MICROTILE_UNROLL
    for (auto& vector : out) vector *= multipliers[*scales];
  }

 private:
  using Words = typename Isa::Words;

  /// One vector's worth of a group.
  MICROTILE_INLINE Words to_float16(const std::uint8_t* codes, std::size_t part) const {
    if constexpr (Bits == 6) {
      return (Isa::load_sixes(codes, part) >> missing_exponent_bits_) & load<Isa, Words>(fields_.data());
    } else {
      const Words bytes = Isa::load_int8_as_words(codes + part * 2 * Isa::kLanes);
      if (Kind == Specials::ieee) return bytes << 8;
      // With four exponent bits, bit 14 is left a copy of the sign. Adding one to the code flips that bit
      // only for NaN, which is when it should be set.
      const Words words = bytes << 7;
      return words ^ ((words + 0x80) & 0x4000);
    }
  }

  ByteTable scales_;
  ByteTable multipliers_{};
  float rebias_;
  int missing_exponent_bits_;
  /// From this scale byte up, the bias and the scale may have to be applied one after the other.
  std::size_t first_overflow_ = 256;
  std::array<std::uint16_t, 2 * Isa::kLanes> fields_{};
};

/// A 4-bit element times its scale is a bfloat16. These are the bytes of the 16 products under one scale, so
/// that decoding is byte shuffles with no arithmetic.
struct alignas(32) NibbleProducts {
  std::array<std::uint8_t, 16> low;
  std::array<std::uint8_t, 16> high;
};

inline std::array<NibbleProducts, 256> nibble_products(Type type) {
  const ByteTable elements = decode_all(type.dtype());
  const ByteTable scales = scale_values(type);
  std::array<NibbleProducts, 256> products{};
  for (std::size_t scale = 0; scale < scales.size(); ++scale) {
    for (std::size_t code = 0; code < 16; ++code) {
      const std::int32_t product = float_bits(elements[code] * scales[scale]);
      products[scale].low[code] = static_cast<std::uint8_t>(product >> 16);
      products[scale].high[code] = static_cast<std::uint8_t>(product >> 24);
    }
  }
  return products;
}

/// Returns `use(reader)` for the best reader of a type. `NibbleReader` is the instruction set's own, and
/// takes the number of blocks in a group.
template <class Isa, template <int> class NibbleReader, class Use>
auto with_native_reader(Type type, const Use& use) {
  const int blocks = std::max(scales_per_group(type), 1);
  if (type.bits() == 4) return blocks == 1 ? use(NibbleReader<1>(type)) : use(NibbleReader<2>(type));
  if (blocks > 1) throw std::logic_error("only 4-bit formats have readers for blocks shorter than a group");
  switch (type.dtype()) {
    case DType::float32: return use(Float32Reader<Isa>(type));
    case DType::float16: return use(HalfReader<Isa, DType::float16>(type));
    case DType::bfloat16: return use(HalfReader<Isa, DType::bfloat16>(type));
    case DType::e5m2: return use(MinifloatReader<Isa, 8, Specials::ieee>(type));
    case DType::e4m3: return use(MinifloatReader<Isa, 8, Specials::nan>(type));
    case DType::e2m3:
    case DType::e3m2: return use(MinifloatReader<Isa, 6, Specials::none>(type));
    case DType::fixed8: return use(FixedReader<Isa>(type));
    default: return use(LookupReader<Isa, 8>(type));
  }
}

template <class Isa, class Reader>
class VectorDecoder final : public Decoder {
 public:
  VectorDecoder(Type type, const Reader& reader)
      : reader_(reader), scales_per_group_(scales_per_group(type)) {}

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

 private:
  static constexpr std::int64_t kGroupBytes = packed_bytes(kGroup, Reader::kBits);
  static constexpr std::uint8_t kAnyScale = 0;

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

  Reader reader_;
  int scales_per_group_;
};

template <class Isa>
std::shared_ptr<const Decoder> make_decoder(Type type) {
  return Isa::with_reader(type, [&]<class Reader>(const Reader& reader) -> std::shared_ptr<const Decoder> {
    return std::make_shared<VectorDecoder<Isa, Reader>>(type, reader);
  });
}

}  // namespace microtile::cpu
