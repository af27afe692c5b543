// Micro-kernels for x86-64 processors with AVX-512 and its byte dot products (VNNI).
#include "targets/cpu/micro_kernels.hpp"

#ifdef __x86_64__

// GCC 12 warns about the vectors that its own intrinsics leave undefined.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#define MICROTILE_VECTOR [[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma,f16c")]]
#include "targets/cpu/isa/vector_kernels.hpp"

namespace microtile::cpu {
namespace {

template <int BlocksPerGroup>
class NibbleReader;

struct Avx512 {
  static constexpr std::string_view kName = "avx512";
  static constexpr int kLanes = 16;
  static constexpr int kRegisters = 32;
  static constexpr int kStripRows = 12;
  using Floats [[gnu::vector_size(64)]] = float;
  using Integers [[gnu::vector_size(64)]] = std::int32_t;
  using Words [[gnu::vector_size(64)]] = std::int16_t;
  using Bytes [[gnu::vector_size(64)]] = std::uint8_t;
  using Sums [[gnu::vector_size(64)]] = std::uint32_t;

  MICROTILE_INLINE static __m128i load_16_bytes(const void* source) {
    return _mm_loadu_si128(static_cast<const __m128i*>(source));
  }
  MICROTILE_INLINE static __m256i load_32_bytes(const void* source) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(source));
  }

  MICROTILE_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) {
    return _mm512_fmadd_ps(a, b, sum);
  }
  MICROTILE_INLINE static Floats broadcast(float value) { return _mm512_set1_ps(value); }
  MICROTILE_INLINE static float sum_lanes(Floats v) { return _mm512_reduce_add_ps(v); }
  MICROTILE_INLINE static std::int32_t max_lane(Integers v) { return _mm512_reduce_max_epi32(__m512i(v)); }

  MICROTILE_INLINE static Floats evens(Floats x, Floats y) { return _mm512_shuffle_ps(x, y, 0x88); }
  MICROTILE_INLINE static Floats odds(Floats x, Floats y) { return _mm512_shuffle_ps(x, y, 0xDD); }
  MICROTILE_INLINE static Floats load_quads(Rows rows) {
    __m512i quads = _mm512_castsi128_si512(load_16_bytes(rows[0]));
    quads = _mm512_inserti32x4(quads, load_16_bytes(rows[1]), 1);
    quads = _mm512_inserti32x4(quads, load_16_bytes(rows[2]), 2);
    return Floats(_mm512_inserti32x4(quads, load_16_bytes(rows[3]), 3));
  }

  MICROTILE_INLINE static Floats load_float16(const std::uint8_t* codes) {
    return _mm512_cvtph_ps(load_32_bytes(codes));
  }
  MICROTILE_INLINE static Floats load_bfloat16(const std::uint8_t* codes) {
    return Floats(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_32_bytes(codes)), 16));
  }
  MICROTILE_INLINE static Integers load_int8(const std::uint8_t* codes) {
    return Integers(_mm512_cvtepi8_epi32(load_16_bytes(codes)));
  }
  MICROTILE_INLINE static Words load_int8_as_words(const std::uint8_t* codes) {
    return Words(_mm512_cvtepi8_epi16(load_32_bytes(codes)));
  }
  MICROTILE_INLINE static Words load_sixes(const std::uint8_t* codes, std::size_t /*part*/) {
    // The second load starts 4 bytes early, to stay within the group.
    const __m512i bytes = _mm512_inserti64x4(_mm512_broadcast_i32x4(load_16_bytes(codes)),
                                             _mm256_broadcastsi128_si256(load_16_bytes(codes + 8)), 1);
    const __m256i first = load_32_bytes(kSixesOrder.data());
    const __m512i order =
        _mm512_inserti64x4(_mm512_castsi256_si512(first), _mm256_add_epi8(first, _mm256_set1_epi8(4)), 1);
    return Words(_mm512_mullo_epi16(_mm512_shuffle_epi8(bytes, order), _mm512_set1_epi64(kSixesLifts)));
  }
  MICROTILE_INLINE static void widen_float16(Words halves, Floats& low, Floats& high) {
    low = _mm512_cvtph_ps(_mm512_castsi512_si256(__m512i(halves)));
    high = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(__m512i(halves), 1));
  }

  MICROTILE_INLINE static Bytes look_up(Bytes tables, Bytes indices) {
    return Bytes(_mm512_shuffle_epi8(__m512i(tables), __m512i(indices)));
  }
  MICROTILE_INLINE static Bytes load_lane_bytes(const std::uint8_t* bytes) {
    return Bytes(_mm512_broadcast_i32x4(load_16_bytes(bytes)));
  }
  MICROTILE_INLINE static Sums multiply_bytes(Bytes small, Bytes signed_bytes, Sums sums) {
    return Sums(_mm512_dpbusd_epi32(__m512i(sums), __m512i(small), __m512i(signed_bytes)));
  }
  MICROTILE_INLINE static Integers total(Sums sums) { return Integers(sums); }

  MICROTILE_VECTOR static bool encode_natively(DType dtype, const float* values, int count,
                                               std::uint8_t* codes) {
    if (dtype != DType::float16) return false;
    for (; count > 0; count -= kLanes, values += kLanes, codes += sizeof(__m256i)) {
      const __mmask16 mask = (1U << std::min(count, int{kLanes})) - 1;
      _mm256_mask_storeu_epi16(
          codes, mask, _mm512_cvtps_ph(_mm512_maskz_loadu_ps(mask, values), _MM_FROUND_TO_NEAREST_INT));
    }
    return true;
  }

  template <class Use>
  static auto with_reader(Type type, const Use& use) {
    return with_native_reader<Avx512, NibbleReader>(type, use);
  }
};

/// The 16 products of an element and one scale fill a vector, which the codes permute.
template <int BlocksPerGroup>
class NibbleReader {
 public:
  static constexpr std::string_view kName = "permutation";
  static constexpr int kBits = 4;

  explicit NibbleReader(Type type) {
    const ByteTable elements = decode_all(type.dtype());
    const ByteTable scales = scale_values(type);
    for (std::size_t i = 0; i < products_.size(); ++i) products_[i] = elements[i % 16] * scales[i / 16];
  }

  MICROTILE_INLINE void read(const std::uint8_t* codes, const std::uint8_t* scales,
                             Group<Avx512>& out) const {
    read_permuted(codes, scales, out);
    reorder(_mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15), out);
  }

  /// Leaves the two halves of each run of 16 elements interleaved.
  MICROTILE_INLINE void read_permuted(const std::uint8_t* codes, const std::uint8_t* scales,
                                      Group<Avx512>& out) const {
    const __m512i shifts = _mm512_setr_epi32(0, 0, 4, 4, 8, 8, 12, 12, 16, 16, 20, 20, 24, 24, 28, 28);
    MICROTILE_UNROLL
    for (std::size_t v = 0; v < out.size(); ++v) {
      const __m512i indices =
          _mm512_srlv_epi32(_mm512_set1_epi64(load<Avx512, std::int64_t>(codes + 8 * v)), shifts);
      const std::size_t scale = scales[v * BlocksPerGroup / 2];
      out[v] = _mm512_permutexvar_ps(indices, load<Avx512>(&products_[16 * scale]));
    }
  }

  MICROTILE_INLINE static void permute(Group<Avx512>& group) {
    reorder(_mm512_setr_epi32(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15), group);
  }

 private:
  MICROTILE_INLINE static void reorder(__m512i order, Group<Avx512>& group) {
    MICROTILE_UNROLL
    for (Avx512::Floats& vector : group) vector = _mm512_permutexvar_ps(order, vector);
  }

  alignas(kCacheLine) std::array<float, 256 * 16> products_{};
};

}  // namespace

const MicroKernels* avx512_kernels() {
  static const VectorKernels<Avx512> kernels;
  const bool is_supported = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
  return is_supported ? &kernels : nullptr;
}

}  // namespace microtile::cpu

#else

const microtile::cpu::MicroKernels* microtile::cpu::avx512_kernels() { return nullptr; }

#endif
