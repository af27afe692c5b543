// Threads' own accesses to memory. Each moves Bytes at byte `at` of a run, in aligned steps of Width.
namespace mt {

template <int Width, class R>
DEVICE void put(R& run, int at, const u32 (&words)[4]) {
  UNROLL for (int word = 0; word < (Width + 3) / 4; ++word) {
    run.set_field(8 * at + 32 * word, min(8 * Width, 32), words[word]);
  }
}
template <int Width, class R>
DEVICE void take(const R& run, int at, u32 (&words)[4]) {
  UNROLL for (int word = 0; word < (Width + 3) / 4; ++word) {
    words[word] = run.field(8 * at + 32 * word, min(8 * Width, 32));
  }
}

template <int Width, class R>
DEVICE void load_shared(R& run, int at, Pointer from) {
  u32 words[4];
  load_shared_words<Width>(words, from);
  put<Width>(run, at, words);
}

template <int Width, class R>
DEVICE void store_shared(const R& run, int at, Pointer to) {
  u32 words[4];
  take<Width>(run, at, words);
  store_shared_words<Width>(words, to);
}

template <int Bytes, int Width, bool Constant, class R>
DEVICE void load_global(R& run, int at, Pointer from, bool inside) {
  UNROLL for (int step = 0; step < Bytes; step += Width) {
    u32 w[4] = {};
    load_global_words<Width, Constant>(w, from + step, inside);
    put<Width>(run, at + step, w);
  }
}

template <int Bytes, int Width, class R>
DEVICE void store_global(const R& run, int at, Pointer to, bool inside) {
  UNROLL for (int step = 0; step < Bytes; step += Width) {
    u32 w[4] = {};
    take<Width>(run, at + step, w);
    store_global_words<Width>(w, to + step, inside);
  }
}

template <class T, int Width, bool Constant>
DEVICE T read_global(Pointer from, bool inside) {
  Run<T, 1> run;
  load_global<Traits<T>::bits / 8, Width, Constant>(run, 0, from, inside);
  return run[0];
}

#ifdef __CUDA_ARCH__
// A kernel may read hundreds of indices, and a run for each would take a third of its time to compile.
template <>
DEVICE int read_global<int, 4, true>(Pointer from, bool inside) {
  int value = 0;
  asm("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.b32 %0, [%1];}"
      : "+r"(value)
      : "l"(from), "r"(u32(inside)));
  return value;
}
template <>
DEVICE i64 read_global<i64, 8, true>(Pointer from, bool inside) {
  i64 value = 0;
  asm("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.b64 %0, [%1];}"
      : "+l"(value)
      : "l"(from), "r"(u32(inside)));
  return value;
}
#endif

template <class T>
DEVICE T read_shared(Pointer from) {
  Run<T, 1> run;
  load_shared<Traits<T>::bits / 8>(run, 0, from);
  return run[0];
}

}  // namespace mt
