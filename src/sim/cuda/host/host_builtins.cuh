// What CUDA C++ adds to C++, for the host compiler.
#define __global__
#define __shared__
#define __grid_constant__
#define __align__(bytes)
#define __launch_bounds__(...)
#define __builtin_assume(condition)
#define __syncthreads() mt::host::calls->synchronize(__LINE__, 0, 0)
#define __syncwarp() mt::host::calls->synchronize_warp(__LINE__)
#define threadIdx (mt::host::Index{mt::host::calls->thread_index(__LINE__)})
#define blockIdx (mt::host::Index{mt::host::calls->block_index(__LINE__)})

#define DEVICE inline
#define UNROLL
#define ROLLED
// A last parameter that holds the line of the call.
#define MT_LINE int line = __builtin_LINE()

extern "C" {
// Only its address is used.
mt::u8 shared[256 << 10];

float expf(float), erff(float), logf(float), tanhf(float), sqrtf(float), rintf(float), floorf(float);
float fabsf(float), fmaf(float, float, float);
}
inline float rsqrtf(float x) { return float(1 / __builtin_sqrt(x)); }

namespace mt {
namespace host {

using namespace microtile::sim::cuda;

inline const Calls* calls;

struct Index {
  u32 x;
};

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
DEVICE float fminf(float a, float b) { return b < a || a != a ? b : a; }
DEVICE float fmaxf(float a, float b) { return b > a || a != a ? b : a; }

}  // namespace mt

template <class T>
T __shfl_sync(mt::u32 lanes, T value, int lane, MT_LINE) {
  using namespace mt::host;
  return bits_as<T>(calls->exchange(line, lanes, bits_as<mt::u64>(value))[lane & 31]);
}
template <class T>
T __shfl_xor_sync(mt::u32 lanes, T value, int flipped, MT_LINE) {
  return __shfl_sync(lanes, value, mt::host::calls->thread_index(line) ^ flipped, line);
}
inline bool __any_sync(mt::u32 lanes, bool vote, MT_LINE) {
  const mt::u64* votes = mt::host::calls->exchange(line, lanes, vote);
  for (int lane = 0; lane < 32; ++lane) vote |= votes[lane];
  return vote;
}

// The compiler calls these before arithmetic that C++ leaves undefined. Only division would trap.
extern "C" {
void __ubsan_handle_divrem_overflow(void* check, void*, void*) {
  struct Location {
    const char* file;
    int line;
  };
  mt::host::calls->trap(static_cast<Location*>(check)->line,
                        "an integer division by zero, or one that overflows");
}
void __ubsan_handle_add_overflow(void*, void*, void*) {}
void __ubsan_handle_sub_overflow(void*, void*, void*) {}
void __ubsan_handle_mul_overflow(void*, void*, void*) {}
void __ubsan_handle_negate_overflow(void*, void*) {}
}
