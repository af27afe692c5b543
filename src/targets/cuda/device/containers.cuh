// The block-scaled instruction for mixed types takes each code in a byte of its own.
namespace mt {

// The bytes of two words, from byte `first` of the low one on.
DEVICE u32 bytes_from(u32 low, u32 high, int first) { return __funnelshift_r(low, high, 8 * first); }

// Spreads the four codes at the low end of a word. Other bits of it are ignored.
template <int MantissaBits, int Bias>
DEVICE u32 in_bytes(Real<6, MantissaBits, Bias>, u32 codes) {
  const u32 pairs = merge_bits<0x0000FFFF>(codes, codes << 4);
  return merge_bits<0x00FF00FF>(pairs, pairs << 2) & 0x3F3F3F3F;
}
// A nibble goes to bits 2 to 5.
DEVICE u32 in_bytes(e2m1, u32 codes) {
  const u32 pairs = permute(codes, 0, 0x1100);
  return merge_bits<0x00FF00FF>(pairs << 2, pairs >> 2) & 0x3C3C3C3C;
}

}  // namespace mt
