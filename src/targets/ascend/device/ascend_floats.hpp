// Reals on the scalar unit. One that is narrower than float is kept as its code.
namespace mt {

template <class To, class From>
__aicore__ inline To bit_cast(From value) {
  union {
    From from;
    To to;
  } bits{value};
  return bits.to;
}

__aicore__ inline float abs(float x) { return bit_cast<float>(bit_cast<uint32_t>(x) & 0x7FFFFFFFu); }
__aicore__ inline float with_sign(float magnitude, uint32_t sign) {
  return bit_cast<float>(bit_cast<uint32_t>(magnitude) | (sign & 0x80000000u));
}
// The two choices differ only for zeros and NaN, and then the union of their bits is the answer.
__aicore__ inline float min(float a, float b) {
  return bit_cast<float>(bit_cast<uint32_t>(a < b ? a : b) | bit_cast<uint32_t>(b < a ? b : a));
}
__aicore__ inline float max(float a, float b) { return -min(-a, -b); }

// From 2^23 on, floats are whole.
__aicore__ inline float round(float x) {
  return abs(x) < 0x1p23f ? with_sign(abs(x) + 0x1p23f - 0x1p23f, bit_cast<uint32_t>(x)) : x;
}
__aicore__ inline float floor(float x) { return round(x) > x ? round(x) - 1.0f : round(x); }

// Saturates, and takes NaN to zero. The scalar unit converts only to signed types.
template <class T>
__aicore__ inline T truncate(float x) {
  constexpr bool is_signed = T(-1) < T(0);
  constexpr int64_t most = int64_t(~uint64_t{0} >> (64 - 8 * sizeof(T) + is_signed));
  constexpr int64_t least = is_signed ? -most - 1 : 0;
  if (x != x) return 0;
  return T(x <= float(least) ? least : x >= float(most) ? most : int64_t(x));
}

__aicore__ inline float power_of_two(int exponent) { return bit_cast<float>((exponent + 127) << 23); }

// `Largest` is the code of the largest finite magnitude. The next is infinity, unless it is the last.
template <int Bits, int MantissaBits, int Bias, uint32_t Largest>
struct Real {
  static constexpr uint32_t kOnes = (1u << (Bits - 1)) - 1;
  static constexpr int kDropped = 23 - MantissaBits;

  __aicore__ static inline float decode(uint32_t code) {
    const uint32_t magnitude = code & kOnes;
    uint32_t bits = (magnitude << kDropped) + ((127 - Bias) << 23);
    if (magnitude > Largest) {
      bits = magnitude == Largest + 1 && magnitude != kOnes ? 0x7F800000u : 0x7FC00000u;
    } else if (Bias != 127 && magnitude >> MantissaBits == 0) {
      bits = bit_cast<uint32_t>(float(int32_t(magnitude)) * power_of_two(1 - Bias - MantissaBits));
    }
    return with_sign(bit_cast<float>(bits), code << (32 - Bits));
  }

  // To nearest even. Types of 8 bits or fewer saturate.
  __aicore__ static inline uint32_t encode(float x) {
    const uint32_t bits = bit_cast<uint32_t>(abs(x));
    uint32_t code = kOnes;
    if (Bias != 127 && abs(x) < power_of_two(1 - Bias)) {
      code = int32_t(round(abs(x) * power_of_two(Bias + MantissaBits - 1)));
    } else if (x == x) {
      const uint32_t rounded = bits + (1u << (kDropped - 1)) - 1 + (bits >> kDropped & 1);
      code = min((rounded - ((127 - Bias) << 23)) >> kDropped, Largest + (Bits > 8));
    }
    return code | bit_cast<uint32_t>(x) >> 31 << (Bits - 1);
  }
};
using float16 = Real<16, 10, 15, 0x7BFF>;
using bfloat16 = Real<16, 7, 127, 0x7F7F>;
using e4m3 = Real<8, 3, 7, 0x7E>;
using e5m2 = Real<8, 2, 15, 0x7B>;
using e2m3 = Real<6, 3, 1, 0x1F>;
using e3m2 = Real<6, 2, 3, 0x1F>;
using e2m1 = Real<4, 1, 1, 0x7>;

struct fixed8 {
  __aicore__ static inline float decode(uint8_t code) { return float(int32_t(int8_t(code))) / 64.0f; }
  __aicore__ static inline uint8_t encode(float x) { return uint8_t(truncate<int8_t>(round(x * 64.0f))); }
};
struct e8m0 {
  __aicore__ static inline float decode(uint32_t code) {
    return bit_cast<float>(code == 255 ? 0x7FC00000u : max(code << 23, 0x00400000u));
  }
};

}  // namespace mt
