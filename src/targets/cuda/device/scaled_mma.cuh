// SM120's block-scaled matrix instruction. It has a twin in the simulator, and a stand-in for Hopper.
namespace mt {

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

#define MT_SCALED_MMA(form)                                                                             \
  asm volatile("mma.sync.aligned." form                                                                 \
               " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3}, %10, {%12,%13}, %11, {%14,%15};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                         \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(a_scales),       \
                 "r"(b_scales), "n"(ByteA), "n"(LanesA), "n"(ByteB), "n"(LanesB))
#define MT_PAIR(first, second)                                                                      \
  if constexpr (is_same<A, first> && is_same<B, second>)                                            \
  MT_SCALED_MMA("m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32." #first "." #second \
                ".f32.ue8m0")
#define MT_PAIRS(first) \
  MT_PAIR(first, e4m3); \
  MT_PAIR(first, e5m2); \
  MT_PAIR(first, e3m2); \
  MT_PAIR(first, e2m3); \
  MT_PAIR(first, e2m1)

// d[16, 8] += a[16, K] * b[8, K], each block times its scale. For K = 64 the codes are packed nibbles, and
// for K = 32 each has a byte. The selectors say which lanes of every four supply the scales, and from which
// byte of their words on. They must be immediates, or the instruction is issued once for each value they can
// take.
template <int K, class A, class B, class Scale, int ByteA, int LanesA, int ByteB, int LanesB>
DEVICE void scaled_mma(float* d, const u32* a, const u32* b, u32 a_scales, u32 b_scales) {
  if constexpr (K == 32) {
    MT_PAIRS(e4m3);
    MT_PAIRS(e5m2);
    MT_PAIRS(e3m2);
    MT_PAIRS(e2m3);
    MT_PAIRS(e2m1);
  } else if constexpr (is_same<Scale, e8m0>) {
    MT_SCALED_MMA("m16n8k64.row.col.kind::mxf4.block_scale.scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0");
  } else {
    MT_SCALED_MMA("m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3");
  }
}

}  // namespace mt
