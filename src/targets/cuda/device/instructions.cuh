// Single instructions on a thread's registers and memory. Each function has a twin in the simulator, which
// compiles the other headers as they are.

// A map declares all its coordinates, used or not.
#pragma nv_diag_suppress declared_but_not_referenced, set_but_not_used

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

namespace mt {

// A fragment of 32-bit or wider numbers, and an address. The simulator watches how they are used.
template <class T, int N>
using Registers = T[N];
using Pointer = u8*;

// An index into a tile, and a loop's step, that are not known to be in range. Only a simulator checks them.
DEVICE int within(i64 index, int /*extent*/) { return int(index); }
template <class T>
DEVICE T positive(T step) {
  return step;
}

// Keeps every use of a value on its side of the surrounding waits and fences, which the compiler knows
// nothing of.
DEVICE void pin(u8*& pointer) { asm volatile("" : "+l"(pointer)); }
template <int N>
DEVICE void pin(float (&registers)[N]) {
  UNROLL for (int n = 0; n < N; ++n) { asm volatile("" : "+f"(registers[n])); }
}
template <class Word, int N>
DEVICE void pin(Word (&registers)[N]) {
  UNROLL for (int n = 0; n < N; ++n) { asm volatile("" : "+r"(registers[n])); }
}

// Unlike __byte_perm, this does not mask the selector.
DEVICE u32 permute(u32 low, u32 high, u32 selector) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
  return low;
}

// The bits of `set` where Mask has a one, and of `clear` elsewhere.
template <u32 Mask>
DEVICE u32 merge_bits(u32 set, u32 clear) {
  asm("lop3.b32 %0, %0, %1, %2, 0xE4;" : "+r"(set) : "r"(clear), "n"(Mask));
  return set;
}
DEVICE u32 in_both_halves(u16 half) {
  u32 both;
  asm("mov.b32 %0, {%1, %1};" : "=r"(both) : "h"(half));
  return both;
}
DEVICE u32 max_of_halves(u32 a, u32 b) {
  asm("max.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE float min(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE float max(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Saturates. NaN gives zero, or the least value of a 64-bit type.
template <class T>
DEVICE T truncate(float x) {
  return T(x);
}

DEVICE float decode(float16 x) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(x.code)));
  return value;
}
DEVICE u32 e4m3_pair_to_float16(u32 codes) {
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(codes) : "h"(u16(codes)));
  return codes;
}

// Two codes side by side, rounded to nearest even. The first argument only names the type.
DEVICE u32 encode_pair(bfloat16, float low, float high) {
  u32 codes;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(codes) : "f"(low), "f"(high));
  return codes;
}
DEVICE u32 encode_pair(float16, float low, float high) {
  u32 codes;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(codes) : "f"(low), "f"(high));
  return codes;
}
DEVICE u32 encode_pair(e4m3, float low, float high) {
  u16 codes;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(codes) : "f"(low), "f"(high));
  return codes;
}
DEVICE u32 encode_pair(e5m2, float low, float high) {
  u16 codes;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(codes) : "f"(low), "f"(high));
  return codes;
}

// These take and give two bfloat16.
DEVICE u32 multiply_pairs(u32 a, u32 b) {
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
// Volatile, so that the branch around it stays a branch.
DEVICE void multiply_pairs_in_branch(u32& a, u32 b) {
  asm volatile("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
}
DEVICE u32 infinities_to_nan(u32 pair) {
  asm("fma.rn.bf16x2 %0, %0, %1, %0;" : "+r"(pair) : "r"(0));
  return pair;
}

// Lets ptxas keep a value that is the same throughout the warp in a uniform register.
DEVICE int uniform(int value) { return __shfl_sync(~0u, value, 0); }

// The same value, whose origin ptxas cannot see, so that it keeps it and does not compute it again.
DEVICE int hidden(int value) { return __shfl_sync(~0u, value, threadIdx.x % 32); }

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }
DEVICE Pointer shared_pointer(u32 address) { return static_cast<u8*>(__cvta_shared_to_generic(address)); }

template <int Width>
struct alignas(Width) Bytes {
  u32 words[Width / 4];
};

template <int Width>
DEVICE void load_shared_words(u32 (&words)[4], Pointer from) {
  if constexpr (Width >= 4) {
    const auto bytes = *reinterpret_cast<const Bytes<Width>*>(from);
    UNROLL for (int word = 0; word < Width / 4; ++word) { words[word] = bytes.words[word]; }
  } else {
    words[0] = Width == 2 ? *reinterpret_cast<const u16*>(from) : *from;
  }
}

template <int Width>
DEVICE void store_shared_words(const u32 (&words)[4], Pointer to) {
  if constexpr (Width == 16) *reinterpret_cast<uint4*>(to) = {words[0], words[1], words[2], words[3]};
  if constexpr (Width == 8) *reinterpret_cast<uint2*>(to) = {words[0], words[1]};
  if constexpr (Width == 4) *reinterpret_cast<u32*>(to) = words[0];
  if constexpr (Width == 2) *reinterpret_cast<u16*>(to) = words[0];
  if constexpr (Width == 1) *to = words[0];
}

// Global accesses are predicated, since a branch around each would keep them from being in flight together.
#define MT_IF(instruction) "{.reg .pred p; setp.ne.u32 p, %5, 0; @p " instruction ";}"
#define MT_WIDTHS(ACCESS)                                       \
  if constexpr (Width == 16) ACCESS("v4.b32", "{%0,%1,%2,%3}"); \
  if constexpr (Width == 8) ACCESS("v2.b32", "{%0,%1}");        \
  if constexpr (Width == 4) ACCESS("b32", "%0");                \
  if constexpr (Width == 2) ACCESS("u16", "%0");                \
  if constexpr (Width == 1) ACCESS("u8", "%0")
#define MT_LOAD(type, registers)                  \
  MT_IF("ld.global." type " " registers ", [%4]") \
      : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]) : "l"(from), "r"(u32(inside))
#define MT_LOAD_CONSTANT(type, registers) asm(MT_LOAD(type, registers))
#define MT_LOAD_WITH_LINE(type, registers) MT_LOAD_CONSTANT("L2::128B." type, registers)
#define MT_LOAD_ORDERED(type, registers) asm volatile(MT_LOAD(type, registers) : "memory")
#define MT_STORE(type, registers)                                                                        \
  asm volatile(MT_IF("st.global." type " [%4], " registers)::"r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), \
               "l"(to), "r"(u32(inside))                                                                 \
               : "memory")

// Equal loads from a constant array may be merged and moved.
template <int Width, bool Constant>
DEVICE void load_global_words(u32 (&w)[4], Pointer from, bool inside) {
  if constexpr (Constant && Width < 4) {
    // These are too narrow for asynchronous copies, so a thread waits for them. The rest of the line mostly
    // comes next, and then from L2.
    MT_WIDTHS(MT_LOAD_WITH_LINE);
  } else if constexpr (Constant) {
    MT_WIDTHS(MT_LOAD_CONSTANT);
  } else {
    MT_WIDTHS(MT_LOAD_ORDERED);
  }
}

template <int Width>
DEVICE void store_global_words(const u32 (&w)[4], Pointer to, bool inside) {
  MT_WIDTHS(MT_STORE);
}

template <class T>
DEVICE void atomic_add(Pointer to, T value) {
  atomicAdd(reinterpret_cast<T*>(to), value);
}
DEVICE void atomic_add(Pointer to, float16 value) {
  asm volatile("red.global.add.noftz.f16 [%0], %1;" ::"l"(to), "h"(u16(value.code)) : "memory");
}
DEVICE void atomic_add(Pointer to, bfloat16 value) {
  asm volatile("red.global.add.noftz.bf16 [%0], %1;" ::"l"(to), "h"(u16(value.code)) : "memory");
}
template <class T>
DEVICE void atomic_max(Pointer to, T value) {
  atomicMax(reinterpret_cast<T*>(to), value);
}

// Writes zeros if the source is outside its array. Narrow pieces go through L1, where their neighbours find
// them.
template <int Width>
DEVICE void copy_async(Pointer to, Pointer from, bool inside) {
  const u32 size = inside ? Width : 0;
  if constexpr (Width == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(size)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(shared_address(to)),
                 "l"(from), "n"(Width), "r"(size)
                 : "memory");
  }
}
DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace mt
