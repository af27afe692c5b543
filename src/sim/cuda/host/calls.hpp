// What a simulated CUDA kernel asks of the library besides a thread's calls. Both compile this file.
#pragma once

namespace microtile::sim::cuda {

enum class MatrixType : unsigned char { float16, bfloat16, e4m3, e5m2, int8, e3m2, e2m3, e2m1 };
enum class ScaleType : unsigned char { none, ue8m0, ue4m3 };

/// One thread's operands of a wgmma. The first is in `registers`, or else `a` describes it.
struct Wgmma {
  int n;
  MatrixType type;
  bool turned_a;
  bool turned_b;
  bool keep;
  void* sums;
  unsigned* registers;
  unsigned long long a;
  unsigned long long b;
};

/// One lane's part of an operand of an mma.sync. The two selectors are immediates.
struct WarpOperand {
  MatrixType type;
  const unsigned* words;
  unsigned scales;
  int byte;
  int lanes;
};

struct WarpMma {
  WarpOperand a;
  WarpOperand b;
  ScaleType scale;
  /// Only for a block-scaled form.
  int k;
  void* sums;
};

/// The number of a tensor map, and coordinates in it from the last axis to the first.
struct Box {
  int map;
  int rank;
  int at[4];
};

/// Each takes the line of the call first. An `offset` counts from the start of the kernel's shared memory,
/// and other unsigned addresses are the hardware's.
struct Calls {
  unsigned (*shared_start)(int);
  void (*copy_async)(int, long long offset, unsigned long long from, int bytes, bool inside);
  void (*wait_for_copies)(int);
  void (*wait_for_previous_kernel)(int);

  /// Returns the values of all lanes.
  const unsigned long long* (*exchange)(int, unsigned lanes, unsigned long long value);
  bool (*elect)(int);
  void (*synchronize_warp)(int);
  /// Zero threads stands for the whole block.
  void (*synchronize)(int, int barrier, int threads);
  void (*set_registers)(int, int count, bool more);
  void (*fence_async)(int);

  void (*barrier_init)(int, unsigned barrier, unsigned arrivals);
  void (*publish_barriers)(int);
  void (*wait)(int, unsigned barrier, unsigned parity);
  void (*arrive)(int, unsigned barrier, unsigned expected_bytes);
  void (*arrive_in_cluster)(int, unsigned barrier);
  void (*arrive_after_copies)(int, unsigned barrier);
  unsigned (*in_block)(int, unsigned address, unsigned rank);
  void (*cluster_arrive)(int);
  void (*cluster_wait)(int);
  void (*send)(int, unsigned to, const unsigned* words, unsigned barrier);

  /// Without multicast, `blocks` is zero; else it has a bit for each.
  void (*tma_load)(int, unsigned to, const Box* box, unsigned barrier, unsigned blocks);
  void (*tma_store)(int, unsigned from, const Box* box);
  void (*commit_stores)(int);
  void (*wait_for_stores)(int, int pending);

  void (*pin_registers)(int);
  void (*wgmma_fence)(int);
  void (*wgmma)(int, const Wgmma* operands);
  void (*wgmma_commit)(int);
  void (*wgmma_wait)(int, int pending);

  void (*load_matrices)(int, unsigned* words, unsigned row, bool turned);
  void (*warp_mma)(int, const WarpMma* operands);
};

}  // namespace microtile::sim::cuda
