// Hopper's barriers, copy engine, clusters and warpgroups. Shared memory is addressed by 32-bit offsets.
// Each function has a twin in the simulator.
#define MT_PTX(...) asm volatile(__VA_ARGS__ : "memory")

namespace mt {

struct alignas(64) TensorMap {
  u8 opaque[128];
};

DEVICE void let_next_kernel_start() { MT_PTX("griddepcontrol.launch_dependents;" ::); }
DEVICE void wait_for_previous_kernel() { MT_PTX("griddepcontrol.wait;" ::); }

DEVICE bool elect() {
  u32 chosen;
  asm volatile("{.reg .pred p; elect.sync _|p, ~0; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
  return chosen;
}

template <int Count>
DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Threads>
DEVICE void synchronize() {
  MT_PTX("bar.sync 1, %0;" ::"n"(Threads));
}
// Orders threads' accesses to shared memory before those of the tensor cores and the copy engine.
DEVICE void fence_async() { MT_PTX("fence.proxy.async.shared::cta;" ::); }

DEVICE void barrier_init(u32 barrier, u32 arrivals) {
  MT_PTX("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}
DEVICE void publish_barriers() { MT_PTX("fence.mbarrier_init.release.cluster;" ::); }
DEVICE void wait(u32 barrier, u32 phase) {
  MT_PTX("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}" ::"r"(
             barrier),
         "r"(phase));
}
DEVICE u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
// Arrivals are predicated, because a branch would make ptxas serialise the wgmmas around it.
DEVICE void arrive(u32 barrier, bool condition) {
  MT_PTX("{.reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(barrier),
         "r"(u32(condition)));
}
DEVICE void arrive_in_cluster(u32 barrier, bool condition) {
  MT_PTX(
      "{.reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::"r"(barrier),
      "r"(u32(condition)));
}
DEVICE void arrive_expecting(u32 barrier, u32 bytes) {
  MT_PTX("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes));
}
// Arrives when this thread's asynchronous copies, if any, have landed.
DEVICE void arrive_after_copies(u32 barrier) {
  MT_PTX("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier));
}

DEVICE void prefetch(const TensorMap& map) { MT_PTX("prefetch.tensormap [%0];" ::"l"(&map)); }

// What createpolicy gives for evict_first.
constexpr u64 kEvictFirst = 0x12F0000000000000;

// Delivers a box to the same place in Blocks blocks. Coordinates run from the last axis to the first.
#define MT_TMA(rank, option, coordinates, operand)                                                  \
  MT_PTX("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes" option \
         " [%0], "                                                                                  \
         "[%1, {" coordinates "}], [%2]" operand ";" ::"r"(to),                                     \
         "l"(&map), "r"(barrier), "h"(u16((1 << Blocks) - 1)), "r"(at[0]), "r"(at[1]), "r"(at[2]),  \
         "r"(at[3]), "l"(kEvictFirst))
#define MT_TMA_RANKS(option, operand)                                               \
  if constexpr (sizeof...(Index) == 2) MT_TMA("2d", option, "%4, %5", operand);     \
  if constexpr (sizeof...(Index) == 3) MT_TMA("3d", option, "%4, %5, %6", operand); \
  if constexpr (sizeof...(Index) == 4) MT_TMA("4d", option, "%4, %5, %6, %7", operand)
template <int Blocks, class... Index>
DEVICE void tma_load(u32 to, const TensorMap& map, u32 barrier, Index... coordinates) {
  const int at[4] = {int(coordinates)...};
  if constexpr (Blocks == 1) {
    MT_TMA_RANKS("", "");
  } else {
    MT_TMA_RANKS(".multicast::cluster", ", %3");
  }
}
// For a box that nothing reads again.
template <class... Index>
DEVICE void tma_load_once(u32 to, const TensorMap& map, u32 barrier, Index... coordinates) {
  constexpr int Blocks = 1;
  const int at[4] = {int(coordinates)...};
  MT_TMA_RANKS(".L2::cache_hint", ", %8");
}

// Brings a box into L2.
#define MT_PREFETCH(rank, option, coordinates, operand)                                               \
  MT_PTX("cp.async.bulk.prefetch.tensor." rank ".L2.global" option " [%0, {" coordinates "}]" operand \
         ";" ::"l"(&map),                                                                             \
         "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "l"(kEvictFirst))
#define MT_PREFETCH_RANKS(option, operand)                                               \
  if constexpr (sizeof...(Index) == 2) MT_PREFETCH("2d", option, "%1, %2", operand);     \
  if constexpr (sizeof...(Index) == 3) MT_PREFETCH("3d", option, "%1, %2, %3", operand); \
  if constexpr (sizeof...(Index) == 4) MT_PREFETCH("4d", option, "%1, %2, %3, %4", operand)
template <bool ReadOnce, class... Index>
DEVICE void prefetch_box(const TensorMap& map, Index... coordinates) {
  const int at[4] = {int(coordinates)...};
  if constexpr (ReadOnce) {
    MT_PREFETCH_RANKS(".L2::cache_hint", ", %5");
  } else {
    MT_PREFETCH_RANKS("", "");
  }
}

#define MT_TMA_STORE(rank, coordinates)                                                   \
  MT_PTX("cp.async.bulk.tensor." rank ".global.shared::cta.bulk_group [%1, {" coordinates \
         "}], [%0];" ::"r"(from),                                                         \
         "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]))
template <class... Index>
DEVICE void tma_store(u32 from, const TensorMap& map, Index... coordinates) {
  const int at[4] = {int(coordinates)...};
  if constexpr (sizeof...(Index) == 2) MT_TMA_STORE("2d", "%2, %3");
  if constexpr (sizeof...(Index) == 3) MT_TMA_STORE("3d", "%2, %3, %4");
  if constexpr (sizeof...(Index) == 4) MT_TMA_STORE("4d", "%2, %3, %4, %5");
}
DEVICE void commit_stores() { MT_PTX("cp.async.bulk.commit_group;" ::); }
// Until all but the latest stores have read their tiles.
template <int Pending>
DEVICE void wait_for_stores() {
  MT_PTX("cp.async.bulk.wait_group.read %0;" ::"n"(Pending));
}

DEVICE void cluster_arrive() { MT_PTX("barrier.cluster.arrive.relaxed;" ::); }
DEVICE void cluster_wait() { MT_PTX("barrier.cluster.wait;" ::); }
// Writes to another block of the cluster, and counts the bytes on a barrier there.
DEVICE void send_words(u32 to, const u32 (&words)[4], u32 barrier) {
  MT_PTX(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
          to),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(barrier));
}

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;"); }
template <int Pending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending));
}

// d[64, N] = (keep ? d : 0) + a * b. `a` is a descriptor or four registers, and a turned operand has K as its
// rows. Each form needs its own list of operands, so the generator defines those that a kernel uses.
template <int N, class Operand, bool TurnedA, bool TurnedB, class Sum, class First>
DEVICE void wgmma(Sum* d, First a, u64 b, bool keep);

}  // namespace mt
