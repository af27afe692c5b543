// The twin of instructions.cuh, as far as other GPUs differ.
namespace mt {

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

template <class T>
DEVICE T truncate(float x) {
  constexpr T least = T(-1) < 0 ? T(T(1) << (8 * sizeof(T) - 1)) : 0;
  constexpr T most = ~least;
  if (x != x) return sizeof(T) == 8 ? least : 0;
  return x <= float(least) ? least : x >= float(most) ? most : T(x);
}

DEVICE u32 e4m3_pair_to_float16(u32 codes) {
  const auto widen = [](u32 code) {
    if ((code & 0x7F) == 0x7F) return 0x7FFFu;
    return host::round_to<0x7C00>(float16{}, host::magnitude_of<3, 7>(code & 0x7F)) | (code & 0x80) << 8;
  };
  return widen(codes) | widen(codes >> 8) << 16;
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

inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? x * 0 : x; }

}  // namespace host

DEVICE int uniform(int value, MT_LINE) { return __shfl_sync(~0u, value, 0, line); }
DEVICE int hidden(int value, MT_LINE) { return __shfl_sync(~0u, value, threadIdx.x % 32, line); }

DEVICE u32 shared_address(const void* pointer, MT_LINE) {
  return host::calls->shared_start(line) + u32(host::shared_offset(pointer));
}
DEVICE u8* shared_pointer(u32 address, MT_LINE) {
  return shared + (address - host::calls->shared_start(line));
}

// In global memory, this one flushes subnormals.
DEVICE void atomic_add(Pointer to, float value) {
  using namespace host;
  float& sum = to_update<float>(to);
  sum = is_shared(to) ? sum + value : flushed(flushed(sum) + flushed(value));
}

template <int Width>
DEVICE void copy_async(Pointer to, Pointer from, bool inside) {
  static_assert(Width == 4 || Width == 8 || Width == 16);
  host::calls->copy_async(to.line, host::shared_offset(to.value), u64(from.value), Width, inside);
}
DEVICE void wait_for_copies(MT_LINE) { host::calls->wait_for_copies(line); }

}  // namespace mt
