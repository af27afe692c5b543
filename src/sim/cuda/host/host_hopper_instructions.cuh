// The twin of hopper_instructions.cuh. Static assertions stand for what the assembler would refuse.
namespace mt {

struct TensorMap {
  int number;
};

DEVICE void let_next_kernel_start() {}
DEVICE void wait_for_previous_kernel(MT_LINE) { host::calls->wait_for_previous_kernel(line); }

DEVICE bool elect(MT_LINE) { return host::calls->elect(line); }

template <int Count>
DEVICE void give_up_registers(MT_LINE) {
  host::calls->set_registers(line, Count, false);
}
template <int Count>
DEVICE void take_registers(MT_LINE) {
  host::calls->set_registers(line, Count, true);
}

template <int Threads>
DEVICE void synchronize(MT_LINE) {
  static_assert(Threads > 0 && Threads % 32 == 0);
  host::calls->synchronize(line, 1, Threads);
}
DEVICE void fence_async(MT_LINE) { host::calls->fence_async(line); }

DEVICE void barrier_init(u32 barrier, u32 arrivals, MT_LINE) {
  host::calls->barrier_init(line, barrier, arrivals);
}
DEVICE void publish_barriers(MT_LINE) { host::calls->publish_barriers(line); }
DEVICE void wait(u32 barrier, u32 phase, MT_LINE) { host::calls->wait(line, barrier, phase); }
DEVICE u32 in_block(u32 address, u32 rank, MT_LINE) { return host::calls->in_block(line, address, rank); }
DEVICE void arrive(u32 barrier, bool condition, MT_LINE) {
  if (condition) host::calls->arrive(line, barrier, 0);
}
DEVICE void arrive_in_cluster(u32 barrier, bool condition, MT_LINE) {
  if (condition) host::calls->arrive_in_cluster(line, barrier);
}
DEVICE void arrive_expecting(u32 barrier, u32 bytes, MT_LINE) { host::calls->arrive(line, barrier, bytes); }
DEVICE void arrive_after_copies(u32 barrier, MT_LINE) { host::calls->arrive_after_copies(line, barrier); }

DEVICE void prefetch(const TensorMap&) {}
template <bool ReadOnce, class... Index>
DEVICE void prefetch_box(const TensorMap&, Index...) {}

template <int Blocks, class... Index>
DEVICE void tma_load(host::Located<u32> to, const TensorMap& map, u32 barrier, Index... coordinates) {
  const host::Box box{map.number, sizeof...(Index), {int(coordinates)...}};
  host::calls->tma_load(to.line, to.value, &box, barrier, Blocks == 1 ? 0 : (1 << Blocks) - 1);
}
template <class... Index>
DEVICE void tma_load_once(host::Located<u32> to, const TensorMap& map, u32 barrier, Index... coordinates) {
  tma_load<1>(to, map, barrier, coordinates...);
}
template <class... Index>
DEVICE void tma_store(host::Located<u32> from, const TensorMap& map, Index... coordinates) {
  const host::Box box{map.number, sizeof...(Index), {int(coordinates)...}};
  host::calls->tma_store(from.line, from.value, &box);
}
DEVICE void commit_stores(MT_LINE) { host::calls->commit_stores(line); }
template <int Pending>
DEVICE void wait_for_stores(MT_LINE) {
  host::calls->wait_for_stores(line, Pending);
}

DEVICE void cluster_arrive(MT_LINE) { host::calls->cluster_arrive(line); }
DEVICE void cluster_wait(MT_LINE) { host::calls->cluster_wait(line); }
DEVICE void send_words(u32 to, const u32 (&words)[4], u32 barrier, MT_LINE) {
  host::calls->send(line, to, words, barrier);
}

DEVICE void wgmma_fence(MT_LINE) { host::calls->wgmma_fence(line); }
DEVICE void wgmma_commit(MT_LINE) { host::calls->wgmma_commit(line); }
template <int Pending>
DEVICE void wgmma_wait(MT_LINE) {
  host::calls->wgmma_wait(line, Pending);
}

namespace host {

constexpr MatrixType type_of(float16, float*) { return MatrixType::float16; }
constexpr MatrixType type_of(bfloat16, float*) { return MatrixType::bfloat16; }
constexpr MatrixType type_of(e4m3, float*) { return MatrixType::e4m3; }
constexpr MatrixType type_of(e5m2, float*) { return MatrixType::e5m2; }
constexpr MatrixType type_of(i8, int*) { return MatrixType::int8; }

inline void set_first(Wgmma& operands, u32* registers) { operands.registers = registers; }
inline void set_first(Wgmma& operands, u64 descriptor) { operands.a = descriptor; }

}  // namespace host

template <int N, class Operand, bool TurnedA, bool TurnedB, class Sum, class First>
DEVICE void wgmma(Sum* d, First a, u64 b, bool keep, MT_LINE) {
  host::Wgmma operands{N, host::type_of(Operand{}, d), TurnedA, TurnedB, keep, d, nullptr, 0, b};
  host::set_first(operands, a);
  host::calls->wgmma(line, &operands);
}

}  // namespace mt
