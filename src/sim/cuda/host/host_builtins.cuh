// What CUDA C++ adds to C++, for the host compiler.
#define __global__
#define __shared__
#define __grid_constant__
#define __align__(bytes)
#define __launch_bounds__(...)
#define __syncthreads() mt::host::calls->synchronize(__LINE__, 0, 0)
#define __syncwarp() mt::host::calls->synchronize_warp(__LINE__)
#define threadIdx (mt::host::Index{mt::host::thread_calls->thread_index(__LINE__)})
#define blockIdx (mt::host::Index{mt::host::thread_calls->block_index(__LINE__)})

extern "C" float erff(float), tanhf(float);
inline float rsqrtf(float x) { return float(1 / __builtin_sqrt(x)); }

namespace mt {
namespace host {

using namespace microtile::sim::cuda;

inline const Calls* calls;

struct Index {
  u32 x;
};

}  // namespace host
}  // namespace mt

template <class T>
T __shfl_sync(mt::u32 lanes, T value, int lane, MT_LINE) {
  using namespace mt::host;
  return bits_as<T>(calls->exchange(line, lanes, bits_as<mt::u64>(value))[lane & 31]);
}
template <class T>
T __shfl_xor_sync(mt::u32 lanes, T value, int flipped, MT_LINE) {
  return __shfl_sync(lanes, value, mt::host::thread_calls->thread_index(line) ^ flipped, line);
}
inline bool __any_sync(mt::u32 lanes, bool vote, MT_LINE) {
  const mt::u64* votes = mt::host::calls->exchange(line, lanes, vote);
  for (int lane = 0; lane < 32; ++lane) vote |= votes[lane];
  return vote;
}
