// What other targets have an instruction or a library for, in plain arithmetic.
namespace mt {

// Saturates, and takes NaN to zero.
template <class T>
DEVICE T truncate(float x) {
  constexpr T least = T(-1) < 0 ? T(T(1) << (8 * sizeof(T) - 1)) : 0;
  constexpr T most = ~least;
  return x != x ? 0 : x <= float(least) ? least : x >= float(most) ? most : T(x);
}

DEVICE u32 e4m3_pair_to_float16(u32 codes) {
  // Placed in a float16, the fields of a code are its value over 256.
  const auto widen = [](u32 code) {
    const float value = decode(float16{(code & 0x80) << 8 | (code & 0x7F) << 7}) * 256;
    return (code & 0x7F) == 0x7F ? __uint_as_float(0x7FFFFFFF) : value;
  };
  return encode_pair(float16{}, widen(codes), widen(codes >> 8));
}

// Rounds to nearest even and saturates. NaN has all bits set but the sign.
template <int MantissaBits, int Bias>
DEVICE u32 encode_byte(float x, float largest) {
  const float magnitude = fminf(fabsf(x), largest);
  const u32 least_normal = (128 - Bias) << 23;
  const u32 binade = __float_as_uint(fmaxf(magnitude, __uint_as_float(least_normal))) & 0x7F800000;
  // Added to a number whose last place is the type's step, the magnitude becomes a count of steps.
  const u32 steps = __float_as_uint(magnitude + __uint_as_float(binade + ((23 - MantissaBits) << 23))) & 0xFF;
  const u32 code = ((binade - least_normal) >> (23 - MantissaBits)) + steps;
  return x != x ? 0x7F : code | __float_as_uint(x) >> 31 << 7;
}
DEVICE u32 encode_pair(e4m3, float low, float high) {
  return encode_byte<3, 7>(low, 448) | encode_byte<3, 7>(high, 448) << 8;
}
DEVICE u32 encode_pair(e5m2, float low, float high) {
  return encode_byte<2, 15>(low, 57344) | encode_byte<2, 15>(high, 57344) << 8;
}

// One byte of each word, side by side.
DEVICE u32 pick_bytes(u32 byte, u32 a, u32 b, u32 c, u32 d) {
  const u32 selector = 0x0400 + byte * 0x0101;
  return permute_bytes(permute_bytes(a, b, selector), permute_bytes(c, d, selector), 0x05040100);
}

// The coefficients run from the highest power down.
template <class... Lower>
DEVICE float polynomial(float x, float highest, Lower... lower) {
  ((highest = fmaf(highest, x, lower)), ...);
  return highest;
}

}  // namespace mt

DEVICE float rsqrtf(float x) { return 1 / sqrtf(x); }

// The polynomials are least-squares fits at Chebyshev points, each within 1e-8 before rounding.
DEVICE float erff(float x) {
  const float near = fmaf(x,
                          mt::polynomial(x * x, 7.882497e-05f, -0.0008018855f, 0.005189312f, -0.026854329f,
                                         0.11283597f, -0.37612626f, 0.12837917f),
                          x);
  // The logarithm of 1 - erf, from 1 to 4.
  const float tail =
      mt::polynomial(fminf(fabsf(x), 4) - 1, -6.582861e-08f, 2.5027477e-06f, -3.767699e-05f, 0.0003339921f,
                     -0.002077427f, 0.010100299f, -0.041587733f, -0.8431017f, -2.638968f, -1.8496056f);
  return fabsf(x) > 1 ? __builtin_copysignf(1 - expf(tail), x) : near;
}

DEVICE float tanhf(float x) {
  const float size = fabsf(x);
  const float near = fmaf(size * x * x,
                          mt::polynomial(x * x, 0.0022958545f, -0.008346994f, 0.021769967f, -0.053959407f,
                                         0.13333304f, -0.33333334f),
                          size);
  return __builtin_copysignf(size > 0.625f ? 1 - 2 / (expf(2 * size) + 1) : near, x);
}
