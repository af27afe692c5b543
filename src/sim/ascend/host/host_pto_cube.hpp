// Twins of PTO's moves and products. Each comes down to the descriptors that PTO itself would issue, so it
// ignores the shapes and strides that PTO ignores.
namespace pto {
namespace twin {

inline void check_valid(int line, const View& tile) {
  calls->check_field(line, "a tile's valid rows", tile.valid_rows, 0, tile.rows);
  calls->check_field(line, "a tile's valid columns", tile.valid_columns, 0, tile.columns);
}

inline void check_matrix(int line, const View& tile, const GlobalView& global) {
  const int* shape = global.shape;
  require(
      line,
      shape[0] * shape[1] * shape[2] == 1 && shape[3] == tile.valid_rows && shape[4] == tile.valid_columns,
      "descriptor out of range: a global tensor's shape must be the tile's valid extent");
}

inline void load(int line, const View& tile, const GlobalView& src, bool pads) {
  check_valid(line, tile);
  const int size = tile.bytes(1);
  if (tile.order == Order::nd) {
    check_matrix(line, tile, src);
    const Size bytes = tile.bytes(tile.valid_columns);
    return calls->move_bursts(
        line, {tile.at, src.at, tile.valid_rows, bytes, tile.bytes(tile.columns), tile.bytes(src.strides[3]),
               pads ? round_up(bytes, kBlockBytes) - bytes : 0});
  }
  if (tile.order == Order::zz) {
    // Scales move as pairs.
    return calls->load_fractals(
        line, {tile.at, src.at, src.layout == Layout::MX_A_ND, 2, 1, tile.valid_columns / 2, tile.valid_rows,
               src.strides[2], 0, 1, tile.columns / 2});
  }
  const Size pitch = tile.bytes(src.strides[src.layout == Layout::ND ? 3 : 4]);
  if (tile.order == Order::zn)
    return calls->load_fractals(line, {tile.at, src.at, false, size, 1, src.shape[4],
                                       tile.bytes(tile.valid_rows) / size, pitch, 0, 1, tile.columns});
  calls->load_fractals(line, {tile.at, src.at, src.layout == Layout::DN, size, 1, src.shape[3],
                              tile.bytes(tile.valid_columns) / size, pitch, 0, 1, tile.rows});
}

inline void fill_tails(int line, const View& tile) {
  check_valid(line, tile);
  const Operand at = viewed_as(Element::u16, tile.at);
  const Size groups = round_up(tile.bytes(tile.valid_columns), kBlockBytes) / kBlockBytes;
  calls->fill_matrix(line, {advanced(at, tile.valid_rows * kBlockBytes), groups, tile.rows - tile.valid_rows,
                            tile.valid_rows});
  calls->fill_matrix(line, {advanced(at, groups * tile.rows * kBlockBytes), 1,
                            tile.rows * (tile.bytes(tile.columns) / kBlockBytes - groups)});
}

// PTO rounds a window's origin down to a fractal, which nobody means.
inline Size whole(int line, Size value, Size unit) {
  require(line, value % unit == 0, "misaligned window: TEXTRACT takes whole fractals");
  return value / unit;
}

inline void extract(int line, const View& dst, const View& src, Size row, Size column) {
  // A tile with column-major fractals has the bytes of its transpose with row-major ones.
  const bool is_flipped = src.order == Order::zn || src.order == Order::nn;
  const Size first_line = whole(line, is_flipped ? column : row, kFractalRows);
  const Size depth = is_flipped ? row : column;
  const Size lines = is_flipped ? dst.columns : dst.rows;
  const Size length = is_flipped ? dst.rows : dst.columns;
  if (src.order == Order::zz || src.order == Order::nn) {
    return calls->load_operand(line, {dst.at, src.at, first_line, whole(line, depth, 2), lines / kFractalRows,
                                      length / 2, (is_flipped ? src.rows : src.columns) / 2, length / 2});
  }
  const bool transposes = dst.order != src.order;
  calls->load_operand(line, {dst.at, src.at, first_line, whole(line, src.bytes(depth), kBlockBytes),
                             lines / kFractalRows, whole(line, src.bytes(length), kBlockBytes),
                             (is_flipped ? src.columns : src.rows) / kFractalRows,
                             (transposes ? length : lines) / kFractalRows, transposes});
}

inline void multiply(int line, const View& c, const View& a, const View& b, bool is_scaled, bool clears) {
  calls->multiply(line,
                  {c.at, a.at, b.at, a.valid_rows, a.valid_columns, b.valid_columns, is_scaled, clears});
}

template <class C, class A, class B>
void multiply(int line, const C& c, const A& a, const B& b, bool is_scaled, bool clears) {
  static_assert(C::Loc == TileType::Acc && A::Loc == TileType::Left && B::Loc == TileType::Right &&
                    C::kOrder == Order::nz && A::kOrder == Order::nz && B::kOrder == Order::zn,
                "a product takes a TileAcc, a TileLeft and a TileRight");
  multiply(line, static_cast<const View&>(c), static_cast<const View&>(a), static_cast<const View&>(b),
           is_scaled, clears);
}

constexpr QuantMode mode_of(Element sums, Element result, bool has_words) {
  if (!has_words)
    return sums != Element::f32      ? NoQuant
           : result == Element::f16  ? F322F16
           : result == Element::bf16 ? F322BF16
                                     : NoQuant;
  const bool is_float = sums == Element::f32;
  switch (result) {
    case Element::f16: return is_float ? VQF322F16_PRE : VDEQF16;
    case Element::bf16: return is_float ? VQF322BF16_PRE : VQS322BF16_PRE;
    case Element::f32: return VQF322F32_PRE;
    case Element::e4m3: return VQF322FP8_PRE;
    default: return is_float ? VQF322B8_PRE : VREQ8;
  }
}

// `words` is null for a store without them.
inline void store(int line, const GlobalView& dst, const View& tile, bool relu, const View* words) {
  check_valid(line, tile);
  if (tile.at.space == Space::ub) {
    check_matrix(line, tile, dst);
    return calls->move_bursts(line, {dst.at, tile.at, tile.valid_rows, tile.bytes(tile.valid_columns),
                                     tile.bytes(dst.strides[3]), tile.bytes(tile.columns)});
  }
  const bool is_nd = dst.layout == Layout::ND;
  // Columns are an image's channels.
  const int* shape = dst.shape;
  check_matrix(line, tile,
               is_nd ? dst : GlobalView{{}, {}, {1, 1, 1, shape[1] * shape[3] * shape[4], shape[2]}});
  if (words != nullptr) set_fpc(words->at.address >> 7 << 8, line);
  calls->store_sums(line, {dst.at, tile.at, is_nd ? SumStore::Order::nd : SumStore::Order::dn,
                           tile.valid_rows, tile.valid_columns, dst.strides[is_nd ? 3 : 2], tile.rows,
                           mode_of(tile.at.type, dst.at.type, words != nullptr), relu});
}

template <AtomicType Atomic, class Global, class Source>
void store(int line, const Global& dst, const Source& src, bool relu, const View* words) {
  using T = typename Global::DType;
  constexpr Layout kLayout = Global::kLayout;
  static_assert(Source::Loc == TileType::Acc || Source::Loc == TileType::Vec,
                "only Acc and Vec tiles can be stored");
  static_assert(Source::Loc == TileType::Acc || (kLayout == Layout::ND && Source::kOrder == Order::nd &&
                                                 sizeof(T) == sizeof(typename Source::DType)),
                "a store from UB changes neither layout nor width");
  static_assert(kLayout == Layout::ND || kLayout == Layout::NCHW,
                "PTO stores no sums as DN: describe them as NCHW");
  if constexpr (Atomic == AtomicType::AtomicAdd) start_atomic_additions<T>(line);
  store(line, dst, src, relu, words);
  if constexpr (Atomic == AtomicType::AtomicAdd) set_atomic_none(line);
}

inline void move(int line, const View& dst, const View& src) {
  check_valid(line, src);
  if (dst.at.space == Space::fb) return calls->move_bursts(line, {dst.at, src.at, 1, src.bytes(src.columns)});
  if (src.at.space == Space::l0c) {
    return calls->store_sums(line, {dst.at, src.at, SumStore::Order::nd, src.valid_rows, src.valid_columns,
                                    dst.columns, src.rows, mode_of(src.at.type, dst.at.type, false)});
  }
  calls->map(line, {VectorMap::Op::copy,
                    dst.valid_rows < src.valid_rows ? dst.valid_rows : src.valid_rows,
                    dst.valid_columns < src.valid_columns ? dst.valid_columns : src.valid_columns,
                    {dst.at, dst.bytes(dst.columns)},
                    {src.at, src.bytes(src.columns)}});
}

}  // namespace twin

template <class Dst, class Global>
void TLOAD(Dst& dst, Global& src, MT_LINE) {
  using namespace twin;
  using T = typename Dst::DType;
  constexpr Layout kFrom = Global::kLayout;
  constexpr Order kTo = Dst::kOrder;
  static_assert(sizeof(T) == sizeof(typename Global::DType), "a load does not convert");
  static_assert(Dst::Loc == TileType::Mat || (Dst::Loc == TileType::Vec && kTo == Order::nd),
                "a load fills a Mat or a Vec tile");
  static_assert((kTo == Order::nd && kFrom == Layout::ND) || (kTo == Order::zn && kFrom == Layout::DN) ||
                    (kTo == Order::nz && (kFrom == Layout::ND || (kFrom == Layout::DN && bits_of<T> != 4))) ||
                    (kTo == Order::zz && (kFrom == Layout::MX_A_ND || kFrom == Layout::MX_A_DN) &&
                     element_of<T> == Element::e8m0 && Dst::SFractalSize == 32),
                "no load has these layouts");
  static_assert(kTo != Order::nz || (sizeof(T) <= 4 && Global::kShape[0] == 1 && Global::kShape[1] == 1 &&
                                     Global::kShape[2] == 1),
                "a conversion to NZ takes one matrix, of elements of up to 4 bytes");
  load(line, dst, src, Dst::PadVal == PadValue::Zero);
}

template <class Mat>
void TFILLPAD(Mat& dst, Mat&, MT_LINE) {
  static_assert(Mat::Loc == TileType::Mat && Mat::kOrder == twin::Order::nz,
                "TFILLPAD takes an NZ tile in L1");
  twin::fill_tails(line, dst);
}

template <class Dst, class Src>
void TEXTRACT(Dst& dst, Src& src, uint16_t row = 0, uint16_t column = 0, MT_LINE) {
  using namespace twin;
  using T = typename Dst::DType;
  constexpr bool kHasFractals = Src::kOrder == Order::nz || Src::kOrder == Order::zn;
  static_assert(Src::Loc == TileType::Mat && element_of<T> == element_of<typename Src::DType> &&
                    is_in<T>(kCubeOperands | set_of(Element::e8m0)),
                "TEXTRACT takes operands or scales from L1, and does not convert");
  static_assert(Dst::Loc == TileType::Left        ? kHasFractals && Dst::kOrder == Order::nz
                : Dst::Loc == TileType::Right     ? kHasFractals && Dst::kOrder == Order::zn
                : Dst::Loc == TileType::ScaleLeft ? Src::kOrder == Order::zz && Dst::kOrder == Order::zz
                                                  : Dst::Loc == TileType::ScaleRight &&
                                                        Src::kOrder == Order::nn && Dst::kOrder == Order::nn,
                "TEXTRACT does not take these layouts");
  extract(line, dst, src, row, column);
}

template <class C, class A, class B>
void TMATMUL(C& c, A& a, B& b, MT_LINE) {
  twin::multiply(line, c, a, b, false, true);
}

// The device adds in place, whatever the second operand is, and finds the scales by the operands' addresses.
template <class C, class A, class B>
void TMATMUL_ACC(C& c, C&, A& a, B& b, MT_LINE) {
  twin::multiply(line, c, a, b, false, false);
}

template <class C, class A, class B>
void TMATMUL_MX(C& c, A& a, twin::View&, B& b, twin::View&, MT_LINE) {
  twin::multiply(line, c, a, b, true, true);
}

template <class C, class A, class B>
void TMATMUL_MX(C& c, C&, A& a, twin::View&, B& b, twin::View&, MT_LINE) {
  twin::multiply(line, c, a, b, true, false);
}

template <class Src, class Global, AtomicType Atomic = AtomicType::AtomicNone,
          ReluPreMode Relu = ReluPreMode::NoRelu>
void TSTORE(Global& dst, Src& src, MT_LINE) {
  static_assert(Relu == ReluPreMode::NoRelu || Src::Loc == TileType::Acc, "only the fixpipe has ReLU");
  twin::store<Atomic>(line, dst, src, Relu == ReluPreMode::NormalRelu, nullptr);
}

template <class Src, class Global, class Words, AtomicType Atomic = AtomicType::AtomicNone,
          ReluPreMode Relu = ReluPreMode::NoRelu>
void TSTORE_FP(Global& dst, Src& src, Words& words, MT_LINE) {
  static_assert(Src::Loc == TileType::Acc && Words::Loc == TileType::Scaling,
                "TSTORE_FP takes sums, and words in the fixpipe buffer");
  twin::store<Atomic>(line, dst, src, Relu == ReluPreMode::NormalRelu, &words);
}

template <class Dst, class Src>
void TMOV(Dst& dst, Src& src, MT_LINE) {
  using namespace twin;
  constexpr bool kMovesWords = Dst::Loc == TileType::Scaling && Src::Loc == TileType::Mat && Src::Rows == 1 &&
                               sizeof(typename Dst::DType) == 8 && Dst::Cols % 16 == 0;
  constexpr bool kCopies = Src::Loc == TileType::Vec && Src::kOrder == Order::nd &&
                           element_of<typename Dst::DType> == element_of<typename Src::DType>;
  static_assert(Dst::kOrder == Order::nd &&
                    (kMovesWords || (Dst::Loc == TileType::Vec && (kCopies || Src::Loc == TileType::Acc))),
                "this TMOV has no model");
  move(line, dst, src);
}

}  // namespace pto
