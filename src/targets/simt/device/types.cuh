// Number types.
namespace mt {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

// A real narrower than float is its code, in the low bits.
template <int Bits, int MantissaBits, int Bias>
struct Real {
  u32 code;
};
using bfloat16 = Real<16, 7, 127>;
using float16 = Real<16, 10, 15>;
using e4m3 = Real<8, 3, 7>;
using e5m2 = Real<8, 2, 15>;
using e2m3 = Real<6, 3, 1>;
using e3m2 = Real<6, 2, 3>;
using e2m1 = Real<4, 1, 1>;
using fixed8 = Real<8, 6, 0>;
using e8m0 = Real<8, 0, 127>;

}  // namespace mt
