// Micro-kernels for 64-bit Arm processors with NEON and its byte dot products.
#include "targets/cpu/micro_kernels.hpp"

#ifdef __aarch64__

#include <arm_neon.h>
#include <sys/auxv.h>

#include "targets/cpu/isa/vector_kernels.hpp"

namespace microtile::cpu {
namespace {

template <int BlocksPerGroup>
class NibbleReader;

struct Neon {
  static constexpr std::string_view kName = "neon";
  static constexpr int kLanes = 4;
  static constexpr int kRegisters = 32;
  static constexpr int kStripRows = 8;
  using Floats = float32x4_t;
  using Integers = int32x4_t;
  using Words = int16x8_t;
  using Bytes = uint8x16_t;
  using Sums = Integers;

  MICROTILE_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) { return vfmaq_f32(sum, a, b); }
  MICROTILE_INLINE static Floats broadcast(float value) { return vdupq_n_f32(value); }
  MICROTILE_INLINE static float sum_lanes(Floats v) { return vaddvq_f32(v); }
  MICROTILE_INLINE static std::int32_t max_lane(Integers v) { return vmaxvq_s32(v); }

  MICROTILE_INLINE static Floats evens(Floats x, Floats y) { return vuzp1q_f32(x, y); }
  MICROTILE_INLINE static Floats odds(Floats x, Floats y) { return vuzp2q_f32(x, y); }
  MICROTILE_INLINE static Floats load_quads(Rows rows) { return load<Neon>(rows.data); }

  MICROTILE_INLINE static Floats load_float16(const std::uint8_t* codes) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(codes)));
  }
  MICROTILE_INLINE static Floats load_bfloat16(const std::uint8_t* codes) {
    return Floats(vshll_n_u16(vreinterpret_u16_u8(vld1_u8(codes)), 16));
  }
  MICROTILE_INLINE static Integers load_int8(const std::uint8_t* codes) {
    return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u8(vget_low_u8(load_lane_bytes(codes))))));
  }
  MICROTILE_INLINE static Words load_int8_as_words(const std::uint8_t* codes) {
    return vmovl_s8(vreinterpret_s8_u8(vld1_u8(codes)));
  }
  MICROTILE_INLINE static Words load_sixes(const std::uint8_t* codes, std::size_t part) {
    // The second load starts 4 bytes early, to stay within the group.
    const Bytes order = vld1q_u8(&kSixesOrder[16 * (part % 2)]) + static_cast<std::uint8_t>(4 * (part / 2));
    const uint16x8_t words = vreinterpretq_u16_u8(look_up(vld1q_u8(codes + 8 * (part / 2)), order));
    return Words(vmulq_u16(words, vreinterpretq_u16_s64(vdupq_n_s64(kSixesLifts))));
  }
  MICROTILE_INLINE static void widen_float16(Words halves, Floats& low, Floats& high) {
    low = vcvt_f32_f16(vget_low_f16(vreinterpretq_f16_s16(halves)));
    high = vcvt_high_f32_f16(vreinterpretq_f16_s16(halves));
  }

  MICROTILE_INLINE static Bytes look_up(Bytes tables, Bytes indices) { return vqtbl1q_u8(tables, indices); }
  MICROTILE_INLINE static Bytes load_lane_bytes(const std::uint8_t* bytes) {
    return Bytes(vdupq_n_u32(load<Neon, std::uint32_t>(bytes)));
  }
  MICROTILE_INLINE static Sums multiply_bytes(Bytes small, Bytes signed_bytes, Sums sums) {
    // Older versions of Clang hide the intrinsic unless the whole file is built for it.
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(small), "w"(signed_bytes));
    return sums;
  }
  MICROTILE_INLINE static Integers total(Sums sums) { return sums; }

  static bool encode_natively(DType dtype, const float* values, int count, std::uint8_t* codes) {
    if (dtype != DType::float16) return false;
    for (; count >= kLanes; count -= kLanes, values += kLanes, codes += sizeof(float16x4_t))
      store<Neon>(codes, vcvt_f16_f32(vld1q_f32(values)));
    for (; count > 0; --count, ++values, codes += 2) store<Neon>(codes, static_cast<float16_t>(*values));
    return true;
  }

  template <class Use>
  static auto with_reader(Type type, const Use& use) {
    return with_native_reader<Neon, NibbleReader>(type, use);
  }
};

template <int BlocksPerGroup>
class NibbleReader {
 public:
  static constexpr std::string_view kName = "byte shuffles";
  static constexpr int kBits = 4;

  explicit NibbleReader(Type type) : products_(nibble_products(type)) {}

  MICROTILE_INLINE void read(const std::uint8_t* codes, const std::uint8_t* scales, Group<Neon>& out) const {
    const uint8x16_t bytes = vld1q_u8(codes);
    const uint8x16x2_t indices = vzipq_u8(bytes & 15, bytes >> 4);
    MICROTILE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const NibbleProducts& products = products_[scales[half * BlocksPerGroup / 2]];
      const uint8x16x2_t halves = vzipq_u8(vqtbl1q_u8(vld1q_u8(products.low.data()), indices.val[half]),
                                           vqtbl1q_u8(vld1q_u8(products.high.data()), indices.val[half]));
      MICROTILE_UNROLL
      for (int i = 0; i < 2; ++i) {
        const uint16x8_t words = vreinterpretq_u16_u8(halves.val[i]);
        out[4 * half + 2 * i] = Neon::Floats(vshll_n_u16(vget_low_u16(words), 16));
        out[4 * half + 2 * i + 1] = Neon::Floats(vshll_high_n_u16(words, 16));
      }
    }
  }

 private:
  std::array<NibbleProducts, 256> products_;
};

}  // namespace

const MicroKernels* neon_kernels() {
  static const VectorKernels<Neon> kernels;
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? &kernels : nullptr;
}

}  // namespace microtile::cpu

#else

const microtile::cpu::MicroKernels* microtile::cpu::neon_kernels() { return nullptr; }

#endif
