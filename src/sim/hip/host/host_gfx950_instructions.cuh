// The twin of gfx950_instructions.cuh, as far as other GPUs differ.
#define KERNEL(threads) extern "C" void
#define SHARED_MEMORY(bytes)

namespace mt {
namespace host {

using namespace microtile::sim::hip;

inline const Calls* calls;

template <class T, int N>
void multiply(Mfma operands, Registers<T, N>& sums, int at, int line) {
  for (int n = 0; n < 4; ++n) operands.sums[n] = bits_as<u32>(sums[{at + n, line}]);
  calls->mfma(line, &operands);
  for (int n = 0; n < 4; ++n) sums.values[at + n] = bits_as<T>(operands.sums[n]);
}

}  // namespace host

DEVICE int thread_index(MT_LINE) { return host::thread_calls->thread_index(line); }
DEVICE int block_index(MT_LINE) { return host::thread_calls->block_index(line); }
DEVICE int uniform(int value, MT_LINE) { return host::calls->read_lane(line, value, 0); }
template <class Word>
DEVICE Word shuffle_xor(Word word, int flipped, MT_LINE) {
  const int lane = (thread_index(line) ^ flipped) % host::kWaveSize;
  return __builtin_bit_cast(Word, host::calls->read_lane(line, __builtin_bit_cast(u32, word), lane));
}

DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector, MT_LINE) {
  if ((selector & 0xF8F8F8F8) != 0) host::thread_calls->trap(line, "not modelled: a byte selector above 7");
  const auto pick = [&](int place) {
    return u32(u8((u64(high) << 32 | low) >> u8(selector >> 8 * place) * 8)) << 8 * place;
  };
  return pick(0) | pick(1) | pick(2) | pick(3);
}

template <int Width>
DEVICE void load_to_shared(Pointer to, Pointer from, bool inside) {
  host::calls->load_to_shared(to.line, host::shared_offset(to.value), u64(from.value), Width, inside);
}
template <int Pending>
DEVICE void wait_for_loads(MT_LINE) {
  host::calls->wait_for_loads(line, Pending);
}
template <int Threads>
DEVICE void synchronize(MT_LINE) {
  host::calls->synchronize(line);
}

template <int FormatA, int FormatB, int ByteA, int ByteB, int N>
DEVICE void mfma_scaled(Registers<float, N>& sums, int at, const u32* a, const u32* b, u32 scales_a,
                        u32 scales_b, MT_LINE) {
  host::multiply({host::Mfma::Form::scaled, {a, FormatA, ByteA, scales_a}, {b, FormatB, ByteB, scales_b}},
                 sums, at, line);
}
template <int N>
DEVICE void mfma(bfloat16, Registers<float, N>& sums, int at, const u32* a, const u32* b, MT_LINE) {
  host::multiply({host::Mfma::Form::bfloat16, {a}, {b}}, sums, at, line);
}
template <int N>
DEVICE void mfma(float16, Registers<float, N>& sums, int at, const u32* a, const u32* b, MT_LINE) {
  host::multiply({host::Mfma::Form::float16, {a}, {b}}, sums, at, line);
}
template <int N>
DEVICE void mfma(i8, Registers<int, N>& sums, int at, const u32* a, const u32* b, MT_LINE) {
  host::multiply({host::Mfma::Form::int8, {a}, {b}}, sums, at, line);
}

}  // namespace mt
