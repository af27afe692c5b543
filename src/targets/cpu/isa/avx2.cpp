// Micro-kernels for x86-64 processors with AVX2, FMA and F16C.
#include "targets/cpu/micro_kernels.hpp"

#ifdef __x86_64__

#include <immintrin.h>

#define MICROTILE_VECTOR [[gnu::target("avx2,fma,f16c")]]
#include "targets/cpu/isa/vector_kernels.hpp"

namespace microtile::cpu {
namespace {

MICROTILE_INLINE __m128i load_16_bytes(const void* source) {
  return _mm_loadu_si128(static_cast<const __m128i*>(source));
}

/// The same 16 bytes in both halves, since byte shuffles do not cross between them.
MICROTILE_INLINE __m256i load_twice(const void* source) {
  return _mm256_broadcastsi128_si256(load_16_bytes(source));
}

template <int BlocksPerGroup>
class NibbleReader;

struct Avx2 {
  static constexpr std::string_view kName = "avx2";
  static constexpr int kLanes = 8;
  static constexpr int kRegisters = 16;
  static constexpr int kStripRows = 6;
  using Floats [[gnu::vector_size(32)]] = float;
  using Integers [[gnu::vector_size(32)]] = std::int32_t;
  using Words [[gnu::vector_size(32)]] = std::int16_t;
  using Bytes [[gnu::vector_size(32)]] = std::uint8_t;
  /// Each lane is two halves of 16 bits, which saves widening every product. They may wrap on the way.
  using Sums [[gnu::vector_size(32)]] = std::uint16_t;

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

  MICROTILE_INLINE static Floats evens(Floats x, Floats y) { return _mm256_shuffle_ps(x, y, 0x88); }
  MICROTILE_INLINE static Floats odds(Floats x, Floats y) { return _mm256_shuffle_ps(x, y, 0xDD); }
  MICROTILE_INLINE static Floats load_quads(Rows rows) {
    return Floats(_mm256_set_m128i(load_16_bytes(rows[1]), load_16_bytes(rows[0])));
  }

  MICROTILE_INLINE static Floats load_float16(const std::uint8_t* codes) {
    return _mm256_cvtph_ps(load_16_bytes(codes));
  }
  MICROTILE_INLINE static Floats load_bfloat16(const std::uint8_t* codes) {
    return Floats(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_16_bytes(codes)), 16));
  }
  MICROTILE_INLINE static Integers load_int8(const std::uint8_t* codes) {
    return Integers(_mm256_cvtepi8_epi32(_mm_loadu_si64(codes)));
  }
  MICROTILE_INLINE static Words load_int8_as_words(const std::uint8_t* codes) {
    return Words(_mm256_cvtepi8_epi16(load_16_bytes(codes)));
  }
  MICROTILE_INLINE static Words load_sixes(const std::uint8_t* codes, std::size_t part) {
    // The second load starts 4 bytes early, to stay within the group.
    const Bytes order = load<Avx2, Bytes>(kSixesOrder.data()) + static_cast<std::uint8_t>(4 * part);
    const __m256i words = _mm256_shuffle_epi8(load_twice(codes + 8 * part), __m256i(order));
    return Words(_mm256_mullo_epi16(words, _mm256_set1_epi64x(kSixesLifts)));
  }
  MICROTILE_INLINE static void widen_float16(Words halves, Floats& low, Floats& high) {
    low = _mm256_cvtph_ps(_mm256_castsi256_si128(__m256i(halves)));
    high = _mm256_cvtph_ps(_mm256_extracti128_si256(__m256i(halves), 1));
  }

  MICROTILE_INLINE static Bytes look_up(Bytes tables, Bytes indices) {
    return Bytes(_mm256_shuffle_epi8(__m256i(tables), __m256i(indices)));
  }
  MICROTILE_INLINE static Bytes load_lane_bytes(const std::uint8_t* bytes) {
    return Bytes(_mm256_broadcastq_epi64(_mm_loadu_si64(bytes)));
  }
  MICROTILE_INLINE static Sums multiply_bytes(Bytes small, Bytes signed_bytes, Sums sums) {
    sums += Sums(_mm256_maddubs_epi16(__m256i(small), __m256i(signed_bytes)));
    // Free to reorder integer additions, GCC would make all the products first and spill them.
    asm volatile("" : "+x"(sums));
    return sums;
  }
  MICROTILE_INLINE static Integers total(Sums sums) {
    return Integers(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1)));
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

  template <class Use>
  static auto with_reader(Type type, const Use& use) {
    return with_native_reader<Avx2, NibbleReader>(type, use);
  }
};

template <int BlocksPerGroup>
class NibbleReader {
 public:
  static constexpr std::string_view kName = "byte shuffles";
  static constexpr int kBits = 4;

  explicit NibbleReader(Type type) : products_(nibble_products(type)) {}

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
  /// Decodes the low nibble of every byte.
  MICROTILE_INLINE void expand(__m256i nibbles, const std::uint8_t* scales, Group<Avx2>& out) const {
    const __m256i indices = _mm256_and_si256(nibbles, _mm256_set1_epi8(15));
    const NibbleProducts& first = products_[scales[0]];
    const NibbleProducts& last = products_[scales[BlocksPerGroup - 1]];
    widen(_mm256_unpacklo_epi8(look_up(first.low, indices), look_up(first.high, indices)), out[0], out[1]);
    widen(_mm256_unpackhi_epi8(look_up(last.low, indices), look_up(last.high, indices)), out[2], out[3]);
  }

  MICROTILE_INLINE static __m256i look_up(const std::array<std::uint8_t, 16>& table, __m256i indices) {
    return _mm256_shuffle_epi8(load_twice(table.data()), indices);
  }

  MICROTILE_INLINE static void widen(__m256i pairs, Avx2::Floats& low, Avx2::Floats& high) {
    low = _mm256_castsi256_ps(_mm256_slli_epi32(pairs, 16));
    high = _mm256_castsi256_ps(_mm256_and_si256(pairs, _mm256_set1_epi32(-0x10000)));
  }

  std::array<NibbleProducts, 256> products_;
};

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
