// The matrix instructions of one warp, which take all their operands from registers, and what feeds them.
// Each function has a twin in the simulator.
namespace mt {

// Loads four matrices of 8 rows by 16 bytes. Lane 8 r + i gives the address of row i of matrix r, and lane l
// gets bytes 4 (l % 4) and on of row l / 4 of each. Turned, the matrices are transposed as 16-bit numbers.
#define MT_LOAD_MATRICES(form)                                                         \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])        \
               : "r"(row)                                                              \
               : "memory")
template <bool Turned>
DEVICE void load_matrices(u32* words, u32 row) {
  if constexpr (Turned) {
    MT_LOAD_MATRICES(".trans");
  } else {
    MT_LOAD_MATRICES("");
  }
}

// d[16, 8] += a[16, k] * b[8, k], where k is 32 bytes. The first argument only names the type.
#define MT_MMA(form, sum)                                                                        \
  asm volatile("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : sum(d[0]), sum(d[1]), sum(d[2]), sum(d[3])                                      \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#define MT_REAL(value) "+f"(value)
#define MT_WHOLE(value) "+r"(value)
DEVICE void mma(bfloat16, float* d, const u32* a, const u32* b) {
  MT_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", MT_REAL);
}
DEVICE void mma(float16, float* d, const u32* a, const u32* b) {
  MT_MMA("m16n8k16.row.col.f32.f16.f16.f32", MT_REAL);
}
// For Hopper, ptxas 13.0 widens FP8 operands itself, and wrongly where it knows that a register is zero.
#define MT_MMA_FP8(type)                                                                \
  const u32 zero = __CUDA_ARCH__ == 900 ? threadIdx.y : 0;                              \
  const u32 a[] = {first[0] | zero, first[1] | zero, first[2] | zero, first[3] | zero}; \
  const u32 b[] = {second[0] | zero, second[1] | zero};                                 \
  MT_MMA("m16n8k32.row.col.f32." type "." type ".f32", MT_REAL)
DEVICE void mma(e4m3, float* d, const u32* first, const u32* second) { MT_MMA_FP8("e4m3"); }
DEVICE void mma(e5m2, float* d, const u32* first, const u32* second) { MT_MMA_FP8("e5m2"); }
DEVICE void mma(i8, int* d, const u32* a, const u32* b) {
  MT_MMA("m16n8k32.row.col.s32.s8.s8.s32", MT_WHOLE);
}

// Names the block's own memory. For an address in the cluster's, SM120 would call a system routine.
#define MT_TMA_OWN(rank, coordinates)                                                                       \
  MT_PTX("cp.async.bulk.tensor." rank                                                                       \
         ".shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1, {" coordinates "}], [%2];" ::"r"(to), \
         "l"(&map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]))
template <class... Index>
DEVICE void tma_load_own(u32 to, const TensorMap& map, u32 barrier, Index... coordinates) {
  const int at[4] = {int(coordinates)...};
  if constexpr (sizeof...(Index) == 2) MT_TMA_OWN("2d", "%3, %4");
  if constexpr (sizeof...(Index) == 3) MT_TMA_OWN("3d", "%3, %4, %5");
  if constexpr (sizeof...(Index) == 4) MT_TMA_OWN("4d", "%3, %4, %5, %6");
}

}  // namespace mt
