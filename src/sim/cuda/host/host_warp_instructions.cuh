// The twin of warp_instructions.cuh and scaled_mma.cuh.
namespace mt {

template <bool Turned>
DEVICE void load_matrices(u32* words, u32 row, MT_LINE) {
  host::calls->load_matrices(line, words, row, Turned);
}

template <class Operand, class Sum>
DEVICE void mma(Operand, Sum* d, const u32* a, const u32* b, MT_LINE) {
  constexpr host::MatrixType type = host::type_of(Operand{}, static_cast<Sum*>(nullptr));
  const host::WarpMma operands{{type, a}, {type, b}, host::ScaleType::none, 0, d};
  host::calls->warp_mma(line, &operands);
}

namespace host {

constexpr MatrixType type_of(e3m2, float*) { return MatrixType::e3m2; }
constexpr MatrixType type_of(e2m3, float*) { return MatrixType::e2m3; }
constexpr MatrixType type_of(e2m1, float*) { return MatrixType::e2m1; }
constexpr ScaleType scale_type_of(e8m0) { return ScaleType::ue8m0; }
constexpr ScaleType scale_type_of(e4m3) { return ScaleType::ue4m3; }

}  // namespace host

template <int K, class A, class B, class Scale, int ByteA, int LanesA, int ByteB, int LanesB>
DEVICE void scaled_mma(float* d, const u32* a, const u32* b, u32 a_scales, u32 b_scales, MT_LINE) {
  const host::WarpMma operands{{host::type_of(A{}, d), a, a_scales, ByteA, LanesA},
                               {host::type_of(B{}, d), b, b_scales, ByteB, LanesB},
                               host::scale_type_of(Scale{}),
                               K,
                               d};
  host::calls->warp_mma(line, &operands);
}

template <class... Index>
DEVICE void tma_load_own(host::Located<u32> to, const TensorMap& map, u32 barrier, Index... coordinates) {
  tma_load<1>(to, map, barrier, coordinates...);
}

}  // namespace mt
