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

// Widening for the tensor cores. Each function gives two bfloat16.
DEVICE u32 join_as_bfloat16(float low, float high) {
  return permute(__float_as_uint(low), __float_as_uint(high), 0x7632);
}
DEVICE u32 bfloat16_power_of_two(int exponent) { return (exponent + 127) * 0x00800080; }

template <class T>
DEVICE u32 widen_bytes(T, u32 codes) {
  return join_as_bfloat16(decode(Traits<T>::make(codes)), decode(Traits<T>::make(codes >> 8)));
}
DEVICE u32 widen_bytes(e4m3, u32 codes) {
  const u32 halves = e4m3_pair_to_float16(codes);
  return join_as_bfloat16(decode(float16{halves}), decode(float16{halves >> 16}));
}
DEVICE u32 widen_bytes(e8m0, u32 codes) {
  // Byte 0 is a subnormal. Byte 255 has become an infinity.
  return infinities_to_nan(max_of_halves(permute(codes, 0, 0x4140) << 7, 0x00400040));
}

// Codes under 8 bits are placed: the sign in bit 15, the rest at the low end of the exponent. That is their
// value times 2^(Bias - 127). Other bits of `placed` are ignored.
template <int Bits, int MantissaBits, int Bias>
DEVICE u32 widen_placed(Real<Bits, MantissaBits, Bias>, u32 placed) {
  constexpr u32 fields = (0x8000 | ((1 << (Bits - 1)) - 1) << (7 - MantissaBits)) * 0x10001u;
  return placed & fields;
}

// The two codes at the low end of a word.
template <int Bits, int MantissaBits, int Bias>
DEVICE u32 widen_neighbours(Real<Bits, MantissaBits, Bias> type, u32 codes) {
  if constexpr (Bits == 8) {
    return widen_bytes(type, codes);
  } else {
    constexpr u32 mask = (1 << Bits) - 1;
    const u32 spread = ((codes & mask) | (codes << (16 - Bits) & mask << 16)) << (7 - MantissaBits);
    // The addend carries a set sign up to bit 15.
    return widen_placed(type, spread + (0x8000 - (1 << (Bits + 6 - MantissaBits))) * 0x10001u);
  }
}

// Elements 2 * lane and the next among the eight that start at 8 * octet; lane is 0 to 3.
template <class T, int N>
DEVICE u32 widen(const Run<T, N>& run, int octet, u32 lane) {
  constexpr int bits = Traits<T>::bits;
  const u32* words = run.words + octet * bits / 4;
  const u32 first_byte = octet * bits % 4 + lane * bits / 4;
  return widen_neighbours(T{}, permute(words[0], words[1], 0x10 + 0x11 * first_byte) >> lane * bits % 4 * 2);
}
template <int N>
DEVICE u32 widen(const Run<e2m1, N>& run, int octet, u32 lane) {
  const u32 nibbles = permute(run.words[octet], 0, lane * 0x0101) & 0x00F0000F;
  // One multiply shifts the two nibbles by 6 and by 2. The upper one's sign is carried up from its stray
  // copy.
  return widen_placed(e2m1{},
                      nibbles * (1 << 6 | 1 << 2) + ((0x8000 - (1 << 9)) | (0x8000 - (1 << 13)) << 16));
}

// One pair of a run that is all the thread's own: neighbours, or nibbles that lie half a word apart.
template <class T, int N>
DEVICE u32 widen_own(const Run<T, N>& run, int pair) {
  return widen_neighbours(T{}, run.field(2 * pair * Traits<T>::bits, 2 * Traits<T>::bits));
}
template <int N>
DEVICE u32 widen_own(const Run<e2m1, N>& run, int pair) {
  // Magnitudes and signs need different shifts. Merged, they place a byte's upper nibble, and its lower one
  // four bits short.
  const u32 word = run.words[pair / 4];
  const u32 merged =
      merge_bits<0x01FF01FF>(pair % 4 < 2 ? word << 2 : word >> 6, pair % 4 < 2 ? word << 8 : word);
  return widen_placed(e2m1{}, pair % 2 ? merged : merged << 4);
}

// One scale in both halves. Neighbours share their conversion.
template <class T, int N>
DEVICE u32 widen_scale(const Run<T, N>& run, int index) {
  const u32 pair = widen_bytes(T{}, run.field(index / 2 * 16, 16));
  return in_both_halves(u16(index % 2 ? pair >> 16 : pair));
}

// A scale as two factors: its part up to byte Largest, times what takes that byte to 2^127, and the rest.
template <int Largest>
DEVICE u32 scale_up_to(e8m0 scale) {
  return (min(scale.code, u32(Largest)) + (254 - Largest)) * 0x00800080;
}
template <int Largest>
DEVICE void scale_beyond(u32& pair, e8m0 scale) {
  const u32 rest = scale.code == 255 ? 0x7FFF7FFF : bfloat16_power_of_two(max(int(scale.code) - Largest, 0));
  multiply_pairs_in_branch(pair, rest);
}

}  // namespace mt
