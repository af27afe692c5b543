// What takes more than one of Hopper's instructions, or none.
namespace mt {

// One arrival for the whole warp, in each block of the cluster but this one.
template <int Blocks>
DEVICE void arrive_in_other_blocks(u32 barrier, u32 rank, bool condition) {
  const u32 lane = threadIdx.x % 32;
  __syncwarp();
  arrive_in_cluster(in_block(barrier, lane % Blocks), condition && lane < Blocks && lane != rank);
}

DEVICE void send(u32 to, const Run<float, 4>& run, u32 barrier) { send_words(to, run.words, barrier); }

// An operand in slabs of Swizzle bytes a row. Only a turned one spans several, which lie SlabBytes apart.
// `start` counts 16-byte units within the block's own shared memory.
template <int Swizzle, int SlabBytes = 0>
DEVICE u64 descriptor(u32 start) {
  constexpr u64 mode = Swizzle == 128 ? 1 : Swizzle == 64 ? 2 : 3;
  constexpr u64 eight_rows = 8 * Swizzle / 16;
  return mode << 62 | eight_rows << 32 | (start + (SlabBytes / 16 << 16));
}

}  // namespace mt
