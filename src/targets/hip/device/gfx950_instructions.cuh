// What HIP adds to C++, and single instructions. Each has a twin in the simulator, which compiles the other
// headers as they are.

#define DEVICE __attribute__((device, always_inline)) inline
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
// Without a declared size, registers are shared out as if among 1024 threads.
#define KERNEL(threads) extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads))) void
#define SHARED_MEMORY(bytes) __attribute__((shared, aligned(1024))) mt::u8 shared[bytes]

DEVICE float fabsf(float x) { return __builtin_fabsf(x); }
DEVICE float fminf(float a, float b) { return __builtin_fminf(a, b); }
DEVICE float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
DEVICE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DEVICE float rintf(float x) { return __builtin_rintf(x); }
DEVICE float floorf(float x) { return __builtin_floorf(x); }
// The compiler expands these in place.
DEVICE float sqrtf(float x) { return __builtin_sqrtf(x); }
DEVICE float expf(float x) { return __builtin_expf(x); }
DEVICE float logf(float x) { return __builtin_logf(x); }

namespace mt {

// A fragment of 32-bit or wider numbers, and an address. The simulator watches how they are used.
template <class T, int N>
using Registers = T[N];
using Pointer = u8*;

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

DEVICE int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE int block_index() { return __builtin_amdgcn_workgroup_id_x(); }
// Moves a value that is the same throughout the wave to a scalar register.
DEVICE int uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }

// An index into a tile, and a loop's step, that are not known to be in range. Only a simulator checks them.
DEVICE int within(i64 index, int /*extent*/) { return int(index); }
template <class T>
DEVICE T positive(T step) {
  return step;
}

DEVICE u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
DEVICE float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
DEVICE u32 __funnelshift_r(u32 low, u32 high, u32 shift) {
  return __builtin_amdgcn_alignbit(high, low, shift);
}
// Each byte of the selector is 0 to 3 for a byte of `low`, or 4 to 7 for one of `high`.
DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector) {
  return __builtin_amdgcn_perm(high, low, selector);
}

// NaN if either is. Negative zero is less than zero.
DEVICE float min(float a, float b) { return __builtin_elementwise_minimum(a, b); }
DEVICE float max(float a, float b) { return __builtin_elementwise_maximum(a, b); }

DEVICE float decode(float16 x) { return __builtin_bit_cast(_Float16, u16(x.code)); }
// Two codes side by side, rounded to nearest even. The first argument only names the type.
DEVICE u32 encode_pair(bfloat16, float low, float high) {
  return __builtin_bit_cast(u32, __builtin_convertvector(Vector<float, 2>{low, high}, Vector<__bf16, 2>));
}
DEVICE u32 encode_pair(float16, float low, float high) {
  // Fused with the multiply before it, the conversion would round once instead of twice.
  asm("" : "+v"(low), "+v"(high));
  return __builtin_bit_cast(u32, __builtin_convertvector(Vector<float, 2>{low, high}, Vector<_Float16, 2>));
}

// The word of the lane whose index differs from this one's in the bits `flipped`. All 64 lanes take part.
template <class Word>
DEVICE Word shuffle_xor(Word word, int flipped) {
  const int lane = (thread_index() ^ flipped) % 64;
  return __builtin_bit_cast(Word, __builtin_amdgcn_ds_bpermute(lane * 4, __builtin_bit_cast(int, word)));
}

template <int Width>
DEVICE void load_words(u32 (&words)[4], Pointer from) {
  if constexpr (Width >= 4) {
    const auto loaded = *reinterpret_cast<const Vector<u32, Width / 4>*>(from);
    UNROLL for (int word = 0; word < Width / 4; ++word) { words[word] = loaded[word]; }
  } else {
    words[0] = Width == 2 ? *reinterpret_cast<const u16*>(from) : *from;
  }
}
template <int Width>
DEVICE void store_words(const u32 (&words)[4], Pointer to) {
  if constexpr (Width == 16)
    *reinterpret_cast<Vector<u32, 4>*>(to) = {words[0], words[1], words[2], words[3]};
  if constexpr (Width == 8) *reinterpret_cast<Vector<u32, 2>*>(to) = {words[0], words[1]};
  if constexpr (Width == 4) *reinterpret_cast<u32*>(to) = words[0];
  if constexpr (Width == 2) *reinterpret_cast<u16*>(to) = words[0];
  if constexpr (Width == 1) *to = words[0];
}

// What lies outside an array is read from here, since a branch around each load would keep them from being in
// flight together.
alignas(16) inline __attribute__((device)) u8 zeros[16];

template <int Width>
DEVICE void load_shared_words(u32 (&words)[4], Pointer from) {
  load_words<Width>(words, from);
}
template <int Width>
DEVICE void store_shared_words(const u32 (&words)[4], Pointer to) {
  store_words<Width>(words, to);
}
template <int Width, bool Constant>
DEVICE void load_global_words(u32 (&words)[4], Pointer from, bool inside) {
  load_words<Width>(words, inside ? from : zeros);
}
template <int Width>
DEVICE void store_global_words(const u32 (&words)[4], Pointer to, bool inside) {
  if (inside) store_words<Width>(words, to);
}

template <class T>
DEVICE void atomic_add(Pointer to, T value) {
  __hip_atomic_fetch_add(reinterpret_cast<T*>(to), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
DEVICE void atomic_add(Pointer to, float16 value) {
  atomic_add(to, __builtin_bit_cast(_Float16, u16(value.code)));
}
DEVICE void atomic_add(Pointer to, bfloat16 value) {
  atomic_add(to, __builtin_bit_cast(__bf16, u16(value.code)));
}
template <class T>
DEVICE void atomic_max(Pointer to, T value) {
  __hip_atomic_fetch_max(reinterpret_cast<T*>(to), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

// From an array to LDS, without registers and without waiting. `to` is the same throughout the wave, and each
// lane writes at `to + lane * Width`: zeros, if its source is outside the array.
template <int Width>
DEVICE void load_to_shared(Pointer to, Pointer from, bool inside) {
  static_assert(Width == 4 || Width == 16);
  const u8* source = inside ? from : zeros;
  const int place = uniform(int(u64((__attribute__((address_space(3))) u8*)to)));
  // After the builtin, the compiler waits for all loads before any read of LDS. It does not know either that
  // these must stay a cycle clear of the write to M0.
  if constexpr (Width == 16) {
    asm volatile("s_nop 0\nglobal_load_lds_dwordx4 %0, off" ::"v"(source), "{m0}"(place) : "memory");
  } else {
    asm volatile("s_nop 0\nglobal_load_lds_dword %0, off" ::"v"(source), "{m0}"(place) : "memory");
  }
}

// Waits until at most the latest Pending of this wave's loads are under way.
template <int Pending>
DEVICE void wait_for_loads() {
  static_assert(Pending >= 0 && Pending < 64);
  asm volatile("s_waitcnt vmcnt(%0)" ::"n"(Pending) : "memory");
}

// Orders the work-group's ordinary accesses. Unlike a fence, it leaves loads to LDS under way. The waves
// share one cache, which takes their accesses to arrays in order.
template <int Threads>
DEVICE void synchronize() {
  asm volatile("s_waitcnt lgkmcnt(0)" ::: "memory");
  __builtin_amdgcn_s_barrier();
  asm volatile("" ::: "memory");
}

template <class T, int N>
DEVICE Vector<T, N> gather(const T* registers, int count = N) {
  Vector<T, N> vector = {};
  UNROLL for (int n = 0; n < count; ++n) { vector[n] = registers[n]; }
  return vector;
}
template <class T>
DEVICE void scatter(Vector<T, 4> vector, T* registers) {
  UNROLL for (int n = 0; n < 4; ++n) { registers[n] = vector[n]; }
}

// The matrix instructions add a 16 x 16 product to sums[at] and the three after it. All 64 lanes take part.

// v_mfma_scale_f32_16x16x128_f8f6f4. The formats are its cbsz and blgp, and the bytes its op_sel.
template <int FormatA, int FormatB, int ByteA, int ByteB, class Sums>
DEVICE void mfma_scaled(Sums& sums, int at, const u32* a, const u32* b, u32 scales_a, u32 scales_b) {
  // The compiler checks neither.
  static_assert(u32(FormatA) <= 4 && u32(FormatB) <= 4 && u32(ByteA) < 4 && u32(ByteB) < 4);
  // It takes two constant zeros to mean no scaling, rather than 2^-127.
  if (__builtin_constant_p(scales_a)) asm("" : "+v"(scales_a));
  using Operand = Vector<int, 8>;
  scatter<float>(
      __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
          Operand(gather<u32, 8>(a, 8 - FormatA / 2 * 2)), Operand(gather<u32, 8>(b, 8 - FormatB / 2 * 2)),
          gather<float, 4>(sums + at), FormatA, FormatB, ByteA, scales_a, ByteB, scales_b),
      sums + at);
}

// v_mfma_f32_16x16x32_bf16, v_mfma_f32_16x16x32_f16 and v_mfma_i32_16x16x64_i8. The first argument only names
// the type.
#define MT_MFMA(type, form, Sum, Element)                                                             \
  template <class Sums>                                                                               \
  DEVICE void mfma(type, Sums& sums, int at, const u32* a, const u32* b) {                            \
    using Operand = Vector<Element, 16 / sizeof(Element)>;                                            \
    scatter<Sum>(__builtin_amdgcn_mfma_##form(Operand(gather<u32, 4>(a)), Operand(gather<u32, 4>(b)), \
                                              gather<Sum, 4>(sums + at), 0, 0, 0),                    \
                 sums + at);                                                                          \
  }
MT_MFMA(bfloat16, f32_16x16x32_bf16, float, __bf16)
MT_MFMA(float16, f32_16x16x32_f16, float, _Float16)
MT_MFMA(i8, i32_16x16x64_i8, int, int)

}  // namespace mt
