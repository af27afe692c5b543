// Micro-kernels for x86-64 processors with AVX2, FMA and F16C.
#include "targets/cpu/micro_kernels.hpp"

#ifdef __x86_64__

#include <immintrin.h>

#include <cmath>

#define MICROTILE_VECTOR [[gnu::target("avx2,fma,f16c")]]
#include "targets/cpu/vector_kernels.hpp"

namespace microtile::cpu {
namespace {

MICROTILE_INLINE __m128i load_16_bytes(const void* source) {
  return _mm_loadu_si128(static_cast<const __m128i*>(source));
}

/// The same 16 bytes in both halves, since byte shuffles do not cross between them.
MICROTILE_INLINE __m256i load_twice(const void* source) {
  return _mm256_broadcastsi128_si256(load_16_bytes(source));
}

struct Avx2 {
  static constexpr std::string_view kName = "avx2";
  static constexpr int kLanes = 8;
  static constexpr int kStripRows = 6;
  using Floats [[gnu::vector_size(32)]] = float;
  using Integers [[gnu::vector_size(32)]] = std::int32_t;

  MICROTILE_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) {
    return _mm256_fmadd_ps(a, b, sum);
  }
  MICROTILE_INLINE static Floats broadcast(float value) { return _mm256_set1_ps(value); }

  MICROTILE_INLINE static float sum_lanes(Floats v) {
    const __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
  }

  MICROTILE_INLINE static std::int32_t max_lane(Integers v) {
    const auto eight = reinterpret_cast<__m256i>(v);
    const __m128i four = _mm_max_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
    const __m128i two = _mm_max_epi32(four, _mm_shuffle_epi32(four, 0x4E));
    return _mm_cvtsi128_si32(_mm_max_epi32(two, _mm_shuffle_epi32(two, 0xB1)));
  }

  MICROTILE_INLINE static void transpose(const float* in, std::int64_t in_stride, float* out,
                                         std::int64_t out_stride) {
    MICROTILE_UNROLL
    for (int half = 0; half < 2; ++half, in += 4, out += 4 * out_stride) {
      // The loads pair rows i and i + 4, which leaves a 4 x 4 transposition in each half of a vector.
      std::array<Floats, 4> rows;
      MICROTILE_UNROLL
      for (int i = 0; i < 4; ++i) rows[i] = _mm256_loadu2_m128(in + (i + 4) * in_stride, in + i * in_stride);
      const __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]);
      const __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]);
      const __m256 high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
      const __m256 high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
      _mm256_storeu_ps(out, _mm256_shuffle_ps(low01, low23, 0x44));
      _mm256_storeu_ps(out + out_stride, _mm256_shuffle_ps(low01, low23, 0xEE));
      _mm256_storeu_ps(out + 2 * out_stride, _mm256_shuffle_ps(high01, high23, 0x44));
      _mm256_storeu_ps(out + 3 * out_stride, _mm256_shuffle_ps(high01, high23, 0xEE));
    }
  }

  MICROTILE_VECTOR static bool encode_natively(DType dtype, const float* values, int count,
                                               std::uint8_t* codes) {
    if (dtype != DType::float16) return false;
    for (; count >= kLanes; count -= kLanes, values += kLanes, codes += sizeof(__m128i)) {
      const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(values), _MM_FROUND_TO_NEAREST_INT);
      std::memcpy(codes, &halves, sizeof halves);
    }
    for (; count > 0; --count, ++values, codes += 2) {
      const __m128i half = _mm_cvtps_ph(_mm_load_ss(values), _MM_FROUND_TO_NEAREST_INT);
      std::memcpy(codes, &half, 2);
    }
    return true;
  }

  static std::shared_ptr<const Decoder> decoder(Type type);
};

template <DType Half>
struct HalfReader {
  static constexpr std::string_view kName = Half == DType::float16 ? "vcvtph2ps" : "shift";
  static constexpr int kBits = 16;

  explicit HalfReader(Type /*type*/) {}

  MICROTILE_INLINE void read(const std::uint8_t* codes, const std::uint8_t* /*scales*/,
                             Group<Avx2>& out) const {
    MICROTILE_UNROLL
    for (std::size_t v = 0; v < out.size(); ++v) {
      const __m128i halves = load_16_bytes(codes + 16 * v);
      if constexpr (Half == DType::float16) {
        out[v] = _mm256_cvtph_ps(halves);
      } else {
        out[v] = _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
      }
    }
  }
};

/// A 4-bit element times its scale is a bfloat16. Each scale byte has two 16-entry tables, of the low and the
/// high bytes of those products, so decoding is byte shuffles with no arithmetic.
template <int BlocksPerGroup>
class NibbleReader {
 public:
  static constexpr std::string_view kName = "vpshufb";
  static constexpr int kBits = 4;

  explicit NibbleReader(Type type) {
    const ByteTable elements = decode_all(type.dtype());
    const ByteTable scales = scale_values(type);
    for (std::size_t scale = 0; scale < scales.size(); ++scale) {
      for (std::size_t code = 0; code < 16; ++code) {
        const std::int32_t product = float_bits(elements[code] * scales[scale]);
        products_[scale].low[code] = static_cast<std::uint8_t>(product >> 16);
        products_[scale].high[code] = static_cast<std::uint8_t>(product >> 24);
      }
    }
  }

  MICROTILE_INLINE void read(const std::uint8_t* codes, const std::uint8_t* scales, Group<Avx2>& out) const {
    // Lane d of a pair of output vectors comes from one 16-bit word, which holds elements d and d + 8.
    const __m256i order = _mm256_setr_epi8(0, 4, 0, 4, 1, 5, 1, 5, 8, 12, 8, 12, 9, 13, 9, 13,  //
                                           2, 6, 2, 6, 3, 7, 3, 7, 10, 14, 10, 14, 11, 15, 11, 15);
    const __m256i bytes = _mm256_shuffle_epi8(load_twice(codes), order);
    expand(_mm256_blend_epi16(bytes, _mm256_srli_epi16(bytes, 4), 0xAA), scales, out);
  }

  /// Leaves each run of 16 elements transposed, as a 4 x 4 matrix, which saves two shuffles.
  MICROTILE_INLINE void read_permuted(const std::uint8_t* codes, const std::uint8_t* scales,
                                      Group<Avx2>& out) const {
    expand(_mm256_srlv_epi32(load_twice(codes), _mm256_setr_epi32(0, 0, 0, 0, 4, 4, 4, 4)), scales, out);
  }

  MICROTILE_INLINE static void permute(Group<Avx2>& group) {
    const __m256i order = _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7);
    MICROTILE_UNROLL
    for (std::size_t v = 0; v < group.size(); v += 2) {
      const __m256 first = _mm256_permutevar8x32_ps(group[v], order);
      const __m256 second = _mm256_permutevar8x32_ps(group[v + 1], order);
      group[v] = _mm256_shuffle_ps(first, second, 0x44);
      group[v + 1] = _mm256_shuffle_ps(first, second, 0xEE);
    }
  }

 private:
  using Table = std::array<std::uint8_t, 16>;
  struct alignas(32) Products {
    Table low;
    Table high;
  };

  /// Decodes the low nibble of every byte.
  MICROTILE_INLINE void expand(__m256i nibbles, const std::uint8_t* scales, Group<Avx2>& out) const {
    const __m256i indices = _mm256_and_si256(nibbles, _mm256_set1_epi8(15));
    const Products& first = products_[scales[0]];
    const Products& last = products_[scales[BlocksPerGroup - 1]];
    widen(_mm256_unpacklo_epi8(look_up(first.low, indices), look_up(first.high, indices)), out[0], out[1]);
    widen(_mm256_unpackhi_epi8(look_up(last.low, indices), look_up(last.high, indices)), out[2], out[3]);
  }

  MICROTILE_INLINE static __m256i look_up(const Table& table, __m256i indices) {
    return _mm256_shuffle_epi8(load_twice(table.data()), indices);
  }

  MICROTILE_INLINE static void widen(__m256i pairs, Avx2::Floats& low, Avx2::Floats& high) {
    low = _mm256_castsi256_ps(_mm256_slli_epi32(pairs, 16));
    high = _mm256_castsi256_ps(_mm256_and_si256(pairs, _mm256_set1_epi32(-0x10000)));
  }

  std::array<Products, 256> products_{};
};

/// A float of 6 or 8 bits becomes a float16 when its fields move into place, which also gets its subnormals
/// right. The difference in bias joins the scale.
template <int Bits, Specials Kind>
class MinifloatReader {
 public:
  static constexpr std::string_view kName = "vcvtph2ps";
  static constexpr int kBits = Bits;

  explicit MinifloatReader(Type type)
      : scales_(scale_values(type)),
        rebias_(std::ldexp(1.0F, info(DType::float16).bias - info(type.dtype()).bias)) {
    const int missing_exponent_bits = 5 - (Bits - 1 - info(type.dtype()).mantissa_bits);
    const int magnitude = (0x7FFF >> (16 - Bits)) << (16 - Bits - missing_exponent_bits);
    shift_[0] = static_cast<std::uint16_t>(missing_exponent_bits);
    fields_.fill(static_cast<std::uint16_t>(0x8000 | magnitude));
    for (std::size_t scale = 0; scale < scales_.size(); ++scale) {
      multipliers_[scale] = scales_[scale] * rebias_;
      if (std::isinf(multipliers_[scale])) first_overflow_ = std::min(first_overflow_, scale);
    }
  }

  MICROTILE_INLINE void read(const std::uint8_t* codes, const std::uint8_t* scales, Group<Avx2>& out) const {
    MICROTILE_UNROLL
    for (std::size_t half = 0; half < 2; ++half) {
      if constexpr (Kind == Specials::ieee) {
        const __m128i bytes = load_16_bytes(codes + 16 * half);
        out[2 * half] = _mm256_cvtph_ps(_mm_unpacklo_epi8(_mm_setzero_si128(), bytes));
        out[2 * half + 1] = _mm256_cvtph_ps(_mm_unpackhi_epi8(_mm_setzero_si128(), bytes));
      } else {
        const __m256i halves = to_float16(codes, half);
        out[2 * half] = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
        out[2 * half + 1] = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
      }
    }
    const float* multipliers = multipliers_.data();
    if (Kind != Specials::ieee && *scales >= first_overflow_) [[unlikely]] {
      multipliers = scales_.data();
      MICROTILE_UNROLL
      for (Avx2::Floats& vector : out) vector *= rebias_;
    }
    MICROTILE_UNROLL
    for (Avx2::Floats& vector : out) vector *= multipliers[*scales];
  }

 private:
  /// The first or the second 16 codes of a group.
  MICROTILE_INLINE __m256i to_float16(const std::uint8_t* codes, std::size_t half) const {
    if constexpr (Bits == 8) {
      // With four exponent bits, bit 14 is left a copy of the sign. Adding one to the code flips that bit
      // only for NaN, which is when it should be set.
      const __m256i words = _mm256_slli_epi16(_mm256_cvtepi8_epi16(load_16_bytes(codes + 16 * half)), 7);
      const __m256i next = _mm256_add_epi16(words, _mm256_set1_epi16(0x80));
      return _mm256_xor_si256(words, _mm256_and_si256(next, _mm256_set1_epi16(0x4000)));
    } else {
      // Each word takes the two bytes around its code, and a product lifts the code to the top. The second
      // load starts 4 bytes early, to stay within the group.
      const __m256i order = _mm256_setr_epi8(0, 1, 0, 1, 1, 2, 1, 2, 3, 4, 3, 4, 4, 5, 4, 5,  //
                                             6, 7, 6, 7, 7, 8, 7, 8, 9, 10, 9, 10, 10, 11, 10, 11);
      const __m256i skipped = _mm256_set1_epi8(static_cast<char>(4 * half));
      const __m256i words =
          _mm256_shuffle_epi8(load_twice(codes + 8 * half), _mm256_add_epi8(order, skipped));
      const __m256i lifted = _mm256_mullo_epi16(words, _mm256_set1_epi64x(0x0001'0040'0010'0400));
      return _mm256_and_si256(_mm256_sra_epi16(lifted, load_16_bytes(shift_.data())),
                              load_twice(fields_.data()));
    }
  }

  ByteTable scales_;
  ByteTable multipliers_{};
  float rebias_;
  /// From this scale byte up, the bias and the scale may have to be applied one after the other.
  std::size_t first_overflow_ = 256;
  std::array<std::uint16_t, 8> shift_{};
  std::array<std::uint16_t, 8> fields_{};
};

class FixedReader {
 public:
  static constexpr std::string_view kName = "vcvtdq2ps";
  static constexpr int kBits = 8;

  explicit FixedReader(Type type) : steps_(scale_values(type)) {
    for (float& step : steps_) step *= decode(type.dtype(), 1);
  }

  MICROTILE_INLINE void read(const std::uint8_t* codes, const std::uint8_t* scales, Group<Avx2>& out) const {
    MICROTILE_UNROLL
    for (std::size_t v = 0; v < out.size(); ++v) {
      out[v] = _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(codes + 8 * v))) * steps_[*scales];
    }
  }

 private:
  ByteTable steps_;
};

std::shared_ptr<const Decoder> Avx2::decoder(Type type) {
  const int blocks = std::max(scales_per_group(type), 1);
  if (type.dtype() == DType::e2m1 && blocks == 2) return make_decoder<Avx2, NibbleReader<2>>(type);
  if (blocks > 1) return portable_kernels()->decoder(type);
  switch (type.dtype()) {
    case DType::float32: return make_decoder<Avx2, Float32Reader<Avx2>>(type);
    case DType::float16: return make_decoder<Avx2, HalfReader<DType::float16>>(type);
    case DType::bfloat16: return make_decoder<Avx2, HalfReader<DType::bfloat16>>(type);
    case DType::e5m2: return make_decoder<Avx2, MinifloatReader<8, Specials::ieee>>(type);
    case DType::e4m3: return make_decoder<Avx2, MinifloatReader<8, Specials::nan>>(type);
    case DType::e2m3:
    case DType::e3m2: return make_decoder<Avx2, MinifloatReader<6, Specials::none>>(type);
    case DType::e2m1: return make_decoder<Avx2, NibbleReader<1>>(type);
    case DType::fixed8: return make_decoder<Avx2, FixedReader>(type);
    default: return portable_kernels()->decoder(type);
  }
}

}  // namespace

const MicroKernels* avx2_kernels() {
  static const VectorKernels<Avx2> kernels;
  // F16C is older than AVX2 on every processor that has both, and not every compiler can ask for it.
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &kernels : nullptr;
}

}  // namespace microtile::cpu

#else

const microtile::cpu::MicroKernels* microtile::cpu::avx2_kernels() { return nullptr; }

#endif
