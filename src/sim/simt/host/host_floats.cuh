// The instructions on floats that every GPU has.
namespace mt {

// Negative zero is less than zero.
DEVICE float min(float a, float b) {
  if (a != a || b != b) return __uint_as_float(0x7FFFFFFF);
  return a == b ? __uint_as_float(__float_as_uint(a) | __float_as_uint(b)) : a < b ? a : b;
}
DEVICE float max(float a, float b) {
  if (a != a || b != b) return __uint_as_float(0x7FFFFFFF);
  return a == b ? __uint_as_float(__float_as_uint(a) & __float_as_uint(b)) : a > b ? a : b;
}

namespace host {

// The magnitude of a finite code with a sign bit removed.
template <int MantissaBits, int Bias>
float magnitude_of(u32 code) {
  if (code >> MantissaBits == 0) return float(code) / float(1 << (Bias - 1 + MantissaBits));
  return __uint_as_float((code << (23 - MantissaBits)) + ((127 - Bias) << 23));
}

inline u32 shift_to_nearest_even(u32 value, int shift) {
  return (value + (1u << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

// Magnitudes stop at the code Largest, and NaN has all bits set but the sign.
template <u32 Largest, int Bits, int MantissaBits, int Bias>
u32 round_to(Real<Bits, MantissaBits, Bias>, float x) {
  if (x != x) return (1 << (Bits - 1)) - 1;
  const u32 bits = __float_as_uint(x) & 0x7FFFFFFF;
  const int field = int(bits >> 23) - 127 + Bias;
  const int shift = 23 - MantissaBits + 1 - field;
  const u32 code = field > 0    ? shift_to_nearest_even(bits - ((127 - Bias) << 23), 23 - MantissaBits)
                   : shift < 26 ? shift_to_nearest_even((bits & 0x7FFFFF) | 0x800000, shift)
                                : 0;
  return (code < Largest ? code : Largest) | __float_as_uint(x) >> 31 << (Bits - 1);
}
inline u32 round_to_bfloat16(float x) {
  return x != x ? 0x7FFF : shift_to_nearest_even(__float_as_uint(x), 16);
}

inline float low_of(u32 pair) { return __uint_as_float(pair << 16); }
inline float high_of(u32 pair) { return __uint_as_float(pair & 0xFFFF0000); }

}  // namespace host

DEVICE float decode(float16 x) {
  const u32 code = x.code & 0x7FFF;
  if (code > 0x7C00) return __uint_as_float(0x7FFFFFFF);
  const float magnitude = code == 0x7C00 ? __builtin_inff() : host::magnitude_of<10, 15>(code);
  return x.code & 0x8000 ? -magnitude : magnitude;
}

DEVICE u32 encode_pair(bfloat16, float low, float high) {
  return host::round_to_bfloat16(low) | host::round_to_bfloat16(high) << 16;
}
DEVICE u32 encode_pair(float16 type, float low, float high) {
  return host::round_to<0x7C00>(type, low) | host::round_to<0x7C00>(type, high) << 16;
}

DEVICE void atomic_add(Pointer to, float16 value) {
  u16& sum = *static_cast<u16*>(host::in_global(host::Use::atomic, to, 2));
  sum = encode_pair(value, decode(float16{sum}) + decode(value), 0);
}
DEVICE void atomic_add(Pointer to, bfloat16 value) {
  u16& sum = *static_cast<u16*>(host::in_global(host::Use::atomic, to, 2));
  sum = encode_pair(value, host::low_of(sum) + host::low_of(value.code), 0);
}

}  // namespace mt
