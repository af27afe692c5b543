// Threads' own accesses to memory. Each moves Bytes at byte `at` of a run, in aligned steps of Width.
namespace mt {

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

template <int Width, class R>
DEVICE void put(R& run, int at, const u32 (&words)[4]) {
  UNROLL for (int word = 0; word < (Width + 3) / 4; ++word) {
    run.set_field(8 * at + 32 * word, min(8 * Width, 32), words[word]);
  }
}
template <int Width, class R>
DEVICE void take(const R& run, int at, u32 (&words)[4]) {
  UNROLL for (int word = 0; word < (Width + 3) / 4; ++word) {
    words[word] = run.field(8 * at + 32 * word, min(8 * Width, 32));
  }
}

template <int Width>
struct alignas(Width) Bytes {
  u32 words[Width / 4];
};

template <int Width, class R>
DEVICE void load_shared(R& run, int at, const u8* from) {
  u32 words[4];
  if constexpr (Width >= 4) {
    const auto bytes = *reinterpret_cast<const Bytes<Width>*>(from);
    UNROLL for (int word = 0; word < Width / 4; ++word) { words[word] = bytes.words[word]; }
  } else {
    words[0] = Width == 2 ? *reinterpret_cast<const u16*>(from) : *from;
  }
  put<Width>(run, at, words);
}

template <int Width, class R>
DEVICE void store_shared(const R& run, int at, u8* to) {
  u32 words[4];
  take<Width>(run, at, words);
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
      : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]) : "l"(from + step), "r"(u32(inside))
#define MT_LOAD_CONSTANT(type, registers) asm(MT_LOAD(type, registers))
#define MT_LOAD_ORDERED(type, registers) asm volatile(MT_LOAD(type, registers) : "memory")
#define MT_STORE(type, registers)                                                                        \
  asm volatile(MT_IF("st.global." type " [%4], " registers)::"r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), \
               "l"(to + step), "r"(u32(inside))                                                          \
               : "memory")

// Equal loads from a constant array may be merged and moved.
template <int Bytes, int Width, bool Constant, class R>
DEVICE void load_global(R& run, int at, const u8* from, bool inside) {
  UNROLL for (int step = 0; step < Bytes; step += Width) {
    u32 w[4] = {};
    if constexpr (Constant) {
      MT_WIDTHS(MT_LOAD_CONSTANT);
    } else {
      MT_WIDTHS(MT_LOAD_ORDERED);
    }
    put<Width>(run, at + step, w);
  }
}

template <int Bytes, int Width, class R>
DEVICE void store_global(const R& run, int at, u8* to, bool inside) {
  UNROLL for (int step = 0; step < Bytes; step += Width) {
    u32 w[4] = {};
    take<Width>(run, at + step, w);
    MT_WIDTHS(MT_STORE);
  }
}

template <class T, int Width, bool Constant>
DEVICE T read_global(const u8* from, bool inside) {
  Run<T, 1> run;
  load_global<Traits<T>::bits / 8, Width, Constant>(run, 0, from, inside);
  return run[0];
}

template <class T>
DEVICE T read_shared(const u8* from) {
  Run<T, 1> run;
  load_shared<Traits<T>::bits / 8>(run, 0, from);
  return run[0];
}

template <class T>
DEVICE void atomic_add(u8* to, T value) {
  atomicAdd(reinterpret_cast<T*>(to), value);
}
DEVICE void atomic_add(u8* to, float16 value) {
  asm volatile("red.global.add.noftz.f16 [%0], %1;" ::"l"(to), "h"(u16(value.code)) : "memory");
}
DEVICE void atomic_add(u8* to, bfloat16 value) {
  asm volatile("red.global.add.noftz.bf16 [%0], %1;" ::"l"(to), "h"(u16(value.code)) : "memory");
}
template <class T>
DEVICE void atomic_max(u8* to, T value) {
  atomicMax(reinterpret_cast<T*>(to), value);
}

// An index into a tile that is not known to be in range. Only a simulator checks it.
DEVICE int within(i64 index, int /*extent*/) { return int(index); }

// Writes zeros if the source is outside its array. Narrow pieces go through L1, where their neighbours find
// them.
template <int Width>
DEVICE void copy_async(u8* to, const u8* from, bool inside) {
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
