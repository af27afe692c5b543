// The twin of instructions.cuh.
namespace mt {

template <class T, int N>
struct Registers {
  Registers(MT_LINE) { host::calls->declare_registers(line, values, sizeof values); }
  ~Registers() { host::calls->drop_registers(0); }
  T& operator[](host::Located<i64> index) {
    if (u64(index.value) >= N)
      host::calls->trap(index.line, "out of range: an index past a fragment's registers");
    // The two poisons differ in their last bit.
    T& value = values[index.value];
    if (host::bits_as<u32>(value) >> 1 == host::kPoison >> 1) host::calls->touch_register(index.line, &value);
    return value;
  }
  T values[N];
};
using Pointer = host::Located<u8*>;

DEVICE int within(i64 index, int extent, MT_LINE) {
  if (index >= 0 && index < extent) return int(index);
  host::calls->index_outside(line, index, extent);
  return 0;
}

template <class T>
DEVICE T positive(T step, MT_LINE) {
  if (step <= 0) host::calls->trap(line, "endless loop: its step is not positive");
  return step;
}

DEVICE void pin(u8*&) {}
// The device's compiler may put the last write of the registers here.
template <class Fragment>
DEVICE void pin(Fragment&, MT_LINE) {
  host::calls->pin_registers(line);
}

DEVICE u32 permute(u32 low, u32 high, u32 selector) {
  const u64 bytes = u64(high) << 32 | low;
  const auto pick = [&](int place) {
    const u32 choice = selector >> 4 * place;
    const u8 byte = bytes >> choice % 8 * 8;
    // The fourth bit asks for the byte's sign.
    return u32(u8(choice & 8 ? i8(byte) >> 7 : byte)) << 8 * place;
  };
  return pick(0) | pick(1) | pick(2) | pick(3);
}
template <u32 Mask>
DEVICE u32 merge_bits(u32 set, u32 clear) {
  return (set & Mask) | (clear & ~Mask);
}
DEVICE u32 in_both_halves(u16 half) { return half * 0x10001u; }
DEVICE u32 max_of_halves(u32 a, u32 b) {
  return (u16(a) > u16(b) ? u16(a) : u16(b)) | ((a > b ? a : b) & 0xFFFF0000);
}

// Negative zero is less than zero.
DEVICE float min(float a, float b) {
  if (a != a || b != b) return __uint_as_float(0x7FFFFFFF);
  return a == b ? __uint_as_float(__float_as_uint(a) | __float_as_uint(b)) : a < b ? a : b;
}
DEVICE float max(float a, float b) {
  if (a != a || b != b) return __uint_as_float(0x7FFFFFFF);
  return a == b ? __uint_as_float(__float_as_uint(a) & __float_as_uint(b)) : a > b ? a : b;
}

template <class T>
DEVICE T truncate(float x) {
  constexpr T least = T(-1) < 0 ? T(T(1) << (8 * sizeof(T) - 1)) : 0;
  constexpr T most = ~least;
  if (x != x) return sizeof(T) == 8 ? least : 0;
  return x <= float(least) ? least : x >= float(most) ? most : T(x);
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
DEVICE u32 e4m3_pair_to_float16(u32 codes) {
  const auto widen = [](u32 code) {
    if ((code & 0x7F) == 0x7F) return 0x7FFFu;
    return host::round_to<0x7C00>(float16{}, host::magnitude_of<3, 7>(code & 0x7F)) | (code & 0x80) << 8;
  };
  return widen(codes) | widen(codes >> 8) << 16;
}

DEVICE u32 encode_pair(bfloat16, float low, float high) {
  return host::round_to_bfloat16(low) | host::round_to_bfloat16(high) << 16;
}
DEVICE u32 encode_pair(float16 type, float low, float high) {
  return host::round_to<0x7C00>(type, low) | host::round_to<0x7C00>(type, high) << 16;
}
DEVICE u32 encode_pair(e4m3 type, float low, float high) {
  return host::round_to<0x7E>(type, low) | host::round_to<0x7E>(type, high) << 8;
}
DEVICE u32 encode_pair(e5m2 type, float low, float high) {
  return host::round_to<0x7B>(type, low) | host::round_to<0x7B>(type, high) << 8;
}

DEVICE u32 multiply_pairs(u32 a, u32 b) {
  using namespace host;
  return encode_pair(bfloat16{}, low_of(a) * low_of(b), high_of(a) * high_of(b));
}
DEVICE void multiply_pairs_in_branch(u32& a, u32 b) { a = multiply_pairs(a, b); }
DEVICE u32 infinities_to_nan(u32 pair) {
  using namespace host;
  return encode_pair(bfloat16{}, low_of(pair) * 0 + low_of(pair), high_of(pair) * 0 + high_of(pair));
}

namespace host {

inline i64 shared_offset(const void* pointer) { return i64(u64(pointer) - u64(shared)); }

inline void* in_shared(Use use, Pointer at, int bytes) {
  return calls->access_shared(at.line, use, shared_offset(at.value), bytes);
}
inline void* in_global(Use use, Pointer at, int bytes) {
  return calls->access_global(at.line, use, u64(at.value), bytes);
}
inline bool is_shared(Pointer at) { return u64(shared_offset(at.value)) < sizeof shared; }

template <class T>
T& to_update(Pointer at) {
  return *static_cast<T*>((is_shared(at) ? in_shared : in_global)(Use::atomic, at, sizeof(T)));
}

inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? x * 0 : x; }

}  // namespace host

DEVICE u32 shared_address(const void* pointer, MT_LINE) {
  return host::calls->shared_start(line) + u32(host::shared_offset(pointer));
}

template <int Width>
DEVICE void load_shared_words(u32 (&words)[4], Pointer from) {
  words[0] = 0;
  __builtin_memcpy(words, host::in_shared(host::Use::load, from, Width), Width);
}
template <int Width>
DEVICE void store_shared_words(const u32 (&words)[4], Pointer to) {
  __builtin_memcpy(host::in_shared(host::Use::store, to, Width), words, Width);
}
template <int Width, bool Constant>
DEVICE void load_global_words(u32 (&words)[4], Pointer from, bool inside) {
  if (inside) __builtin_memcpy(words, host::in_global(host::Use::load, from, Width), Width);
}
template <int Width>
DEVICE void store_global_words(const u32 (&words)[4], Pointer to, bool inside) {
  if (inside) __builtin_memcpy(host::in_global(host::Use::store, to, Width), words, Width);
}

template <class T>
DEVICE void atomic_add(Pointer to, T value) {
  host::to_update<T>(to) += value;
}
// In global memory, this one flushes subnormals.
DEVICE void atomic_add(Pointer to, float value) {
  using namespace host;
  float& sum = to_update<float>(to);
  sum = is_shared(to) ? sum + value : flushed(flushed(sum) + flushed(value));
}
DEVICE void atomic_add(Pointer to, float16 value) {
  u16& sum = *static_cast<u16*>(host::in_global(host::Use::atomic, to, 2));
  sum = encode_pair(value, decode(float16{sum}) + decode(value), 0);
}
DEVICE void atomic_add(Pointer to, bfloat16 value) {
  u16& sum = *static_cast<u16*>(host::in_global(host::Use::atomic, to, 2));
  sum = encode_pair(value, host::low_of(sum) + host::low_of(value.code), 0);
}
template <class T>
DEVICE void atomic_max(Pointer to, T value) {
  T& most = host::to_update<T>(to);
  if (most < value) most = value;
}

template <int Width>
DEVICE void copy_async(Pointer to, Pointer from, bool inside) {
  static_assert(Width == 4 || Width == 8 || Width == 16);
  host::calls->copy_async(to.line, host::shared_offset(to.value), u64(from.value), Width, inside);
}
DEVICE void wait_for_copies(MT_LINE) { host::calls->wait_for_copies(line); }

}  // namespace mt
