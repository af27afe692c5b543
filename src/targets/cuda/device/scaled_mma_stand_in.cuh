// Takes the place of scaled_mma.cuh on Hopper, which lacks the instruction. Each lane asks where the hardware
// would find an element or a scale, and fetches it by a shuffle. It is slow, and sums in double.
namespace mt {

// A code in a slot of 4 or 8 bits. In a byte, a nibble lies two bits up, and other bits must be zero.
template <int SlotBits, class T>
DEVICE float element_in(u32 word, int slot) {
  constexpr int bits = Traits<T>::bits;
  constexpr int shift = bits == 4 && SlotBits == 8 ? 2 : 0;
  const u32 field = word >> slot * SlotBits & (1 << SlotBits) - 1;
  const T code = Traits<T>::make(field >> shift);
  return code.code << shift == field ? decode(code) : __uint_as_float(0x7FFFFFFF);
}

constexpr int block_of(e8m0) { return 32; }
constexpr int block_of(e4m3) { return 16; }
DEVICE double scale_in(e8m0, u32 word, int byte) { return decode(e8m0{word >> 8 * byte & 0xFF}); }
DEVICE double scale_in(e4m3, u32 word, int byte) { return decode(e4m3{word >> 8 * byte & 0x7F}); }

template <int K, class A, class B, class Scale, int ByteA, int LanesA, int ByteB, int LanesB>
DEVICE void scaled_mma(float* d, const u32* a, const u32* b, u32 a_scales, u32 b_scales) {
  constexpr int slots = K / 8;
  constexpr int block = block_of(Scale{});
  const int lane = threadIdx.x % 32;
  ROLLED for (int sum = 0; sum < 4; ++sum) {
    const int m = lane / 4 + 8 * (sum / 2);
    const int n = 2 * (lane % 4) + sum % 2;
    const u32 row_scales = __shfl_sync(~0u, a_scales, 4 * (m % 8) + 2 * LanesA + m / 8);
    const u32 column_scales = __shfl_sync(~0u, b_scales, 4 * n + LanesB);
    double total = d[0];
    ROLLED for (int k = 0; k < K; ++k) {
      // Which register is asked for is the same in all lanes.
      const bool is_far = k >= 4 * slots;
      const u32 of_a = sum < 2 ? (is_far ? a[2] : a[0]) : (is_far ? a[3] : a[1]);
      const u32 row = __shfl_sync(~0u, of_a, 4 * (m % 8) + k / slots % 4);
      const u32 column = __shfl_sync(~0u, is_far ? b[1] : b[0], 4 * n + k / slots % 4);
      total += element_in<32 / slots, A>(row, k % slots) * element_in<32 / slots, B>(column, k % slots) *
               scale_in(Scale{}, row_scales, ByteA + k / block) *
               scale_in(Scale{}, column_scales, ByteB + k / block);
    }
    // The sums take turns in the first register, since registers cannot be indexed.
    d[0] = d[1], d[1] = d[2], d[2] = d[3], d[3] = float(total);
  }
}

}  // namespace mt
