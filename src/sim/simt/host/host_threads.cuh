// What every GPU's C++ has, for the host compiler: fragments, and a thread's own accesses to memory.
#define __builtin_assume(condition)
#define DEVICE inline
#define UNROLL
#define ROLLED
// A last parameter that holds the line of the call.
#define MT_LINE int line = __builtin_LINE()

extern "C" {
// Only its address is used.
mt::u8 shared[256 << 10];

float expf(float), logf(float), sqrtf(float), rintf(float), floorf(float), fabsf(float);
float fmaf(float, float, float);
}
DEVICE float fminf(float a, float b) { return b < a || a != a ? b : a; }
DEVICE float fmaxf(float a, float b) { return b > a || a != a ? b : a; }

namespace mt {
namespace host {

using namespace microtile::sim::simt;

inline const ThreadCalls* thread_calls;

// An argument that remembers the line on which it was passed.
template <class T>
struct Located {
  Located(T value, MT_LINE) : value(value), line(line) {}
  Located operator+(int more) const { return {value + more, line}; }
  T value;
  int line;
};

template <class To, class From>
To bits_as(From value) {
  To result{};
  __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

// The braces evaluate their arguments in order.
template <class... Parameter>
struct Call {
  Call(void (*kernel)(Parameter...), const Parameter&... values) { kernel(values...); }
};
template <class... Parameter>
void call(void (*kernel)(Parameter...), const void* const* values) {
  Call<Parameter...>{kernel, *static_cast<const Parameter*>(*values++)...};
}

}  // namespace host

DEVICE u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
DEVICE float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
DEVICE u32 __funnelshift_r(u32 low, u32 high, u32 shift) {
  return u32((u64(high) << 32 | low) >> shift % 32);
}

template <class T, int N>
struct Registers {
  Registers(MT_LINE) { host::thread_calls->declare_registers(line, values, sizeof values); }
  ~Registers() { host::thread_calls->drop_registers(0); }
  T& operator[](host::Located<i64> index) {
    if (u64(index.value) >= N)
      host::thread_calls->trap(index.line, "out of range: an index past a fragment's registers");
    // The two poisons differ in their last bit.
    T& value = values[index.value];
    if (host::bits_as<u32>(value) >> 1 == host::kPoison >> 1)
      host::thread_calls->touch_register(index.line, &value);
    return value;
  }
  T values[N];
};
using Pointer = host::Located<u8*>;

DEVICE int within(i64 index, int extent, MT_LINE) {
  if (index >= 0 && index < extent) return int(index);
  host::thread_calls->index_outside(line, index, extent);
  return 0;
}

template <class T>
DEVICE T positive(T step, MT_LINE) {
  if (step <= 0) host::thread_calls->trap(line, "endless loop: its step is not positive");
  return step;
}

namespace host {

inline i64 shared_offset(const void* pointer) { return i64(u64(pointer) - u64(shared)); }

inline void* in_shared(Use use, Pointer at, int bytes) {
  return thread_calls->access_shared(at.line, use, shared_offset(at.value), bytes);
}
inline void* in_global(Use use, Pointer at, int bytes) {
  return thread_calls->access_global(at.line, use, u64(at.value), bytes);
}
inline bool is_shared(Pointer at) { return u64(shared_offset(at.value)) < sizeof shared; }

template <class T>
T& to_update(Pointer at) {
  return *static_cast<T*>((is_shared(at) ? in_shared : in_global)(Use::atomic, at, sizeof(T)));
}

}  // namespace host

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
template <class T>
DEVICE void atomic_max(Pointer to, T value) {
  T& most = host::to_update<T>(to);
  if (most < value) most = value;
}

}  // namespace mt

// The compiler calls these before arithmetic that C++ leaves undefined. Only division would trap.
extern "C" {
void __ubsan_handle_divrem_overflow(void* check, void*, void*) {
  struct Location {
    const char* file;
    int line;
  };
  mt::host::thread_calls->trap(static_cast<Location*>(check)->line,
                               "an integer division by zero, or one that overflows");
}
void __ubsan_handle_add_overflow(void*, void*, void*) {}
void __ubsan_handle_sub_overflow(void*, void*, void*) {}
void __ubsan_handle_mul_overflow(void*, void*, void*) {}
void __ubsan_handle_negate_overflow(void*, void*) {}
}
