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
  if constexpr (Width == Traits<T>::bits / 8) {
    // Kernels make hundreds of these, and a run for each is slow to compile.
    u32 w[4] = {};
    load_global_words<Width, Constant>(w, from, inside);
    if constexpr (Width == 8) {
      return T(u64(w[1]) << 32 | w[0]);
    } else {
      return Traits<T>::make(w[0]);
    }
  } else {
    Run<T, 1> run;
    load_global<Traits<T>::bits / 8, Width, Constant>(run, 0, from, inside);
    return run[0];
  }
}

template <class T>
DEVICE T read_shared(Pointer from) {
  Run<T, 1> run;
  load_shared<Traits<T>::bits / 8>(run, 0, from);
  return run[0];
}

}  // namespace mt
