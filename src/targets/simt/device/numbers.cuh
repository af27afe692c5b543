// Conversions between number types, and runs of numbers in registers.
namespace mt {

template <class T>
struct Traits {
  static constexpr int bits = 8 * sizeof(T);
  static DEVICE u32 code(T value) { return u32(value) & (~0u >> (32 - bits)); }
  static DEVICE T make(u32 code) { return T(code); }
};
template <>
struct Traits<float> {
  static constexpr int bits = 32;
  static DEVICE u32 code(float value) { return __float_as_uint(value); }
  static DEVICE float make(u32 code) { return __uint_as_float(code); }
};
template <int Bits, int MantissaBits, int Bias>
struct Traits<Real<Bits, MantissaBits, Bias>> {
  static constexpr int bits = Bits;
  static DEVICE u32 code(Real<Bits, MantissaBits, Bias> value) { return value.code; }
  static DEVICE Real<Bits, MantissaBits, Bias> make(u32 code) { return {code & ((1u << Bits) - 1)}; }
};

template <class To, class From>
DEVICE To reinterpret(From value) {
  return Traits<To>::make(Traits<From>::code(value));
}

template <class T>
DEVICE T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
DEVICE T max(T a, T b) {
  return a < b ? b : a;
}

DEVICE int negate(int x) {
  u32 inverse = ~u32(x);
#ifdef __CUDA_ARCH__
  // ptxas 13.0 drops the sign in max(a, max(b, -c)) for sm_90, so it must not see a negation.
  asm("not.b32 %0, %1;" : "=r"(inverse) : "r"(x));
#endif
  return int(inverse + 1);
}

// Hides where an integer came from, at no cost in instructions. NVRTC takes quadratic time over a long chain
// of values that depend on memory, and learns nothing from it.
template <class T>
DEVICE T opaque(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 4) asm("" : "+r"(value));
  if constexpr (sizeof(T) == 8) asm("" : "+l"(value));
#endif
  return value;
}

DEVICE float power_of_two(int exponent) { return __uint_as_float((exponent + 127) << 23); }

// Placed in a float, the fields of a code are its value times 2^(Bias - 127), subnormals included.
template <int Bits, int MantissaBits, int Bias>
DEVICE float decode(Real<Bits, MantissaBits, Bias> x) {
  const int top = x.code << (32 - Bits);
  const u32 fields =
      top >> (9 - Bits + MantissaBits) & (0x80000000 | ((1u << (Bits - 1)) - 1) << (23 - MantissaBits));
  return __uint_as_float(fields) * power_of_two(127 - Bias);
}
DEVICE float decode(bfloat16 x) { return __uint_as_float(x.code << 16); }
DEVICE float decode(e4m3 x) { return decode(float16{e4m3_pair_to_float16(x.code)}); }
DEVICE float decode(e5m2 x) { return decode(float16{x.code << 8}); }
// The float 2^17 has a last place of 1/64.
DEVICE float decode(fixed8 x) { return __uint_as_float(x.code ^ 0x48000080) - 131074.0f; }
DEVICE float decode(e8m0 x) {
  return __uint_as_float(x.code == 255 ? 0x7FFFFFFF : max(x.code << 23, 0x00400000u));
}

// Each returns two codes side by side, rounded to nearest even. The first argument only names the type.
template <int Bits, int MantissaBits, int Bias>
DEVICE u32 encode_pair(Real<Bits, MantissaBits, Bias>, float low, float high) {
  const auto encode = [](float x) {
    const float largest =
        (2 - power_of_two(-MantissaBits)) * power_of_two((1 << (Bits - 1 - MantissaBits)) - 1 - Bias);
    const float magnitude = fminf(fabsf(x), largest);
    // Adding a number whose last place is the type's step does the rounding.
    const float binade =
        __uint_as_float(__float_as_uint(fmaxf(magnitude, power_of_two(1 - Bias))) & 0x7F800000);
    const float rounder = power_of_two(23 - MantissaBits);
    const float rounded = fmaf(binade, -rounder, fmaf(binade, rounder, magnitude));
    return __float_as_uint(rounded * power_of_two(Bias - 127)) >> (23 - MantissaBits) |
           __float_as_uint(x) >> 31 << (Bits - 1);
  };
  return encode(low) | encode(high) << Bits;
}
DEVICE u32 encode_pair(fixed8, float low, float high) {
  const auto encode = [](float x) {
    return __float_as_uint(fminf(fmaxf(x, -2.0f), 127.0f / 64) + 196608.0f) & 0xFF;
  };
  return encode(low) | encode(high) << 8;
}

template <class T>
DEVICE T encode(float x) {
  return Traits<T>::make(encode_pair(T{}, x, 0));
}

// Truncates and saturates, and takes NaN to zero.
template <class T>
DEVICE T narrow(float x) {
  if constexpr (sizeof(T) == 8) {
    return x == x ? truncate<T>(x) : 0;
  } else if constexpr (sizeof(T) == 4) {
    return truncate<T>(x);
  } else {
    constexpr int least = T(-1) < 0 ? -(1 << (Traits<T>::bits - 1)) : 0;
    return T(min(max(truncate<int>(x), least), least + (1 << Traits<T>::bits) - 1));
  }
}

// N numbers packed from the low bit up. Indices must be constants once loops are unrolled.
template <class T, int N>
struct Run {
  static constexpr int bits = Traits<T>::bits;
  u32 words[(N * bits + 31) / 32] = {};

  DEVICE u32 field(int at, int width) const {
    const u32 low = words[at / 32];
    const u32 shifted =
        at % 32 + width > 32 ? __funnelshift_r(low, words[at / 32 + 1], at % 32) : low >> at % 32;
    return shifted & (~0u >> (32 - width));
  }
  DEVICE void set_field(int at, int width, u32 value) {
    const u32 mask = ~0u >> (32 - width);
    words[at / 32] = (words[at / 32] & ~(mask << at % 32)) | value << at % 32;
    if (at % 32 + width > 32) {
      words[at / 32 + 1] = (words[at / 32 + 1] & ~(mask >> (32 - at % 32))) | value >> (32 - at % 32);
    }
  }

  DEVICE T operator[](int index) const {
    if constexpr (bits == 64) {
      return T(u64(words[2 * index + 1]) << 32 | words[2 * index]);
    } else {
      return Traits<T>::make(field(index * bits, bits));
    }
  }
  DEVICE void set(int index, T value) {
    if constexpr (bits == 64) {
      words[2 * index] = u32(value), words[2 * index + 1] = u32(value >> 32);
    } else {
      set_field(index * bits, bits, Traits<T>::code(value));
    }
  }
  DEVICE void set_pair(int index, float low, float high) {
    set_field(index * bits, 2 * bits, encode_pair(T{}, low, high));
  }
};

}  // namespace mt
