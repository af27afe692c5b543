// Widening for the tensor cores. Each function but the last two gives two 16-bit numbers.
namespace mt {

DEVICE u32 join_as_bfloat16(float low, float high) {
  return permute(__float_as_uint(low), __float_as_uint(high), 0x7632);
}
template <class T, int N>
DEVICE u32 pair_of(const Run<T, N>& run, int low, int high) {
  return permute(run.words[low / 2], run.words[high / 2], 0x5410 + low % 2 * 0x22 + high % 2 * 0x2200);
}
DEVICE u32 bfloat16_power_of_two(int exponent) { return (exponent + 127) * 0x00800080; }

template <class T>
DEVICE u32 widen_bytes(T, u32 codes) {
  return join_as_bfloat16(decode(Traits<T>::make(codes)), decode(Traits<T>::make(codes >> 8)));
}
DEVICE u32 widen_bytes(e4m3, u32 codes) {
  const u32 halves = e4m3_pair_to_float16(codes);
  return join_as_bfloat16(decode(float16{halves}), decode(float16{halves >> 16}));
}
DEVICE u32 widen_bytes(e8m0, u32 codes) {
  // Byte 0 is a subnormal. Byte 255 has become an infinity.
  return infinities_to_nan(max_of_halves(permute(codes, 0, 0x4140) << 7, 0x00400040));
}

// Codes under 8 bits are placed: the sign in bit 15, the rest at the low end of the exponent. That is their
// value times 2^(Bias - 127). Other bits of `placed` are ignored.
template <int Bits, int MantissaBits, int Bias>
DEVICE u32 widen_placed(Real<Bits, MantissaBits, Bias>, u32 placed) {
  constexpr u32 fields = (0x8000 | ((1 << (Bits - 1)) - 1) << (7 - MantissaBits)) * 0x10001u;
  return placed & fields;
}

// The two codes at the low end of a word.
template <int Bits, int MantissaBits, int Bias>
DEVICE u32 widen_neighbours(Real<Bits, MantissaBits, Bias> type, u32 codes) {
  if constexpr (Bits == 8) {
    return widen_bytes(type, codes);
  } else {
    constexpr u32 mask = (1 << Bits) - 1;
    const u32 spread = ((codes & mask) | (codes << (16 - Bits) & mask << 16)) << (7 - MantissaBits);
    // The addend carries a set sign up to bit 15.
    return widen_placed(type, spread + (0x8000 - (1 << (Bits + 6 - MantissaBits))) * 0x10001u);
  }
}

// Elements 2 * lane and the next among the eight that start at 8 * octet; lane is 0 to 3.
template <class T, int N>
DEVICE u32 widen(const Run<T, N>& run, int octet, u32 lane) {
  constexpr int bits = Traits<T>::bits;
  const u32* words = run.words + octet * bits / 4;
  const u32 first_byte = octet * bits % 4 + lane * bits / 4;
  return widen_neighbours(T{}, permute(words[0], words[1], 0x10 + 0x11 * first_byte) >> lane * bits % 4 * 2);
}
template <int N>
DEVICE u32 widen(const Run<e2m1, N>& run, int octet, u32 lane) {
  const u32 nibbles = permute(run.words[octet], 0, lane * 0x0101) & 0x00F0000F;
  // One multiply shifts the two nibbles by 6 and by 2. The upper one's sign is carried up from its stray
  // copy.
  return widen_placed(e2m1{},
                      nibbles * (1 << 6 | 1 << 2) + ((0x8000 - (1 << 9)) | (0x8000 - (1 << 13)) << 16));
}

// One pair of a run that is all the thread's own: neighbouring bytes, or narrower codes that lie four apart.
template <class T, int N>
DEVICE u32 widen_own(const Run<T, N>& run, int pair) {
  return widen_bytes(T{}, run.field(16 * pair, 16));
}
template <int MantissaBits, int Bias, int N>
DEVICE u32 widen_own(const Run<Real<6, MantissaBits, Bias>, N>& run, int pair) {
  // Four codes are three bytes. Each half takes the two bytes that hold its code, which serve two pairs.
  const int byte = pair / 4 * 6 + pair % 4 / 2;
  const u32 halves = permute(run.words[byte / 4], run.words[byte / 4 + 1], 0x4310 + byte % 4 * 0x1111);
  constexpr int place = 7 - MantissaBits;
  const int start = pair % 4 * 6 - pair % 4 / 2 * 8;
  const int low = min(start, place);
  const u32 codes = halves >> (start - low) & 0x003F003F << low;
  // The addend carries a set sign up to bit 15.
  return widen_placed(Real<6, MantissaBits, Bias>{},
                      codes * (1 << (place - low)) + (0x8000 - (1 << (place + 5))) * 0x10001u);
}
template <int N>
DEVICE u32 widen_own(const Run<e2m1, N>& run, int pair) {
  // Magnitudes and signs need different shifts. Merged, they place a byte's upper nibble, and its lower one
  // four bits short.
  const u32 word = run.words[pair / 4];
  const u32 merged =
      merge_bits<0x01FF01FF>(pair % 4 < 2 ? word << 2 : word >> 6, pair % 4 < 2 ? word << 8 : word);
  return widen_placed(e2m1{}, pair % 2 ? merged : merged << 4);
}

// One scale in both halves. Neighbours share their conversion.
template <class T, int N>
DEVICE u32 widen_scale(const Run<T, N>& run, int index) {
  const u32 pair = widen_bytes(T{}, run.field(index / 2 * 16, 16));
  return in_both_halves(u16(index % 2 ? pair >> 16 : pair));
}

// A scale as two factors: its part up to byte Largest, times what takes that byte to 2^127, and the rest.
template <int Largest>
DEVICE u32 scale_up_to(e8m0 scale) {
  return (min(scale.code, u32(Largest)) + (254 - Largest)) * 0x00800080;
}
template <int Largest>
DEVICE void scale_beyond(u32& pair, e8m0 scale) {
  const u32 rest = scale.code == 255 ? 0x7FFF7FFF : bfloat16_power_of_two(max(int(scale.code) - Largest, 0));
  multiply_pairs_in_branch(pair, rest);
}

// The magnitudes of a 4-bit real times one factor, rounded to a type of 8 bits.
template <class T>
DEVICE Run<T, 8> scale_magnitudes(float factor) {
  const auto pair = [&](float low, float high) { return encode_pair(T{}, low * factor, high * factor); };
  return {{pair(0, 0.5f) | pair(1, 1.5f) << 16, pair(2, 3) | pair(4, 6) << 16}};
}

// Each nibble is a selector among the magnitudes.
template <class T, int N>
DEVICE void look_up(Run<T, N>& results, const Run<e2m1, N>& codes, const Run<T, 8>& magnitudes) {
  UNROLL for (int n = 0; n < N / 4; ++n) {
    const u32 word = codes.words[n / 2];
    const u32 signs = permute(word << 4, word, n % 2 ? 0x7362 : 0x5140) & 0x80808080;
    // Given a shift, the compiler would mask each half apart.
    const u32 selector = n % 2 ? permute(word & 0x77777777, 0, 0x32) : word & 0x77777777;
    results.words[n] = permute(magnitudes.words[0], magnitudes.words[1], selector) ^ signs;
  }
}

}  // namespace mt
