// Twins of PTO's instructions for the vector cores. They work on the valid extent of their result.
namespace pto {

// Numbered as Rounding is, and as the comparisons of VectorMap are.
enum class RoundMode : uint8_t {
  CAST_NONE,
  CAST_RINT,
  CAST_FLOOR,
  CAST_CEIL,
  CAST_ROUND,
  CAST_TRUNC,
  CAST_ODD
};
enum class CmpMode : uint8_t { EQ, NE, LT, LE, GT, GE };
enum class SaturationMode : uint8_t { ON, OFF };
enum class MxQuantAlg { OcpMxFp8E4M3, OcpMxFp4E2M1 };

// Numbered as Accuracy is.
enum class ExpAlgorithm : uint8_t { DEFAULT, HIGH_PRECISION = 3 };
enum class LogAlgorithm : uint8_t { DEFAULT, HIGH_PRECISION = 3 };
enum class SqrtAlgorithm : uint8_t { DEFAULT, HIGH_PRECISION = 3 };
enum class DivAlgorithm : uint8_t { DEFAULT, HIGH_PRECISION = 3 };

namespace twin {

using Op = VectorMap::Op;

// Whether these are row-major tiles in UB, all of one type out of `types`.
template <class First, class... Rest>
constexpr bool are_rows_of(Types types) {
  using T = typename First::DType;
  return is_in<T>(types) && First::Loc == TileType::Vec && First::kOrder == Order::nd &&
         (... && are_rows_of<Rest>(set_of(element_of<T>)));
}

inline Rows rows_of(const View& tile) {
  return {tile.at, tile.bytes(tile.order == Order::nd ? tile.columns : 1)};
}
inline Rows bits_of_mask(const View& mask) {
  return {viewed_as(Element::bit, mask.at), mask.bytes(mask.columns)};
}

inline void check_extents(int line, bool agree) {
  require(line, agree, "descriptor out of range: the operands' valid extents disagree");
}

inline Rows like(int line, const View& model, const View& tile) {
  check_extents(line, tile.valid_rows == model.valid_rows && tile.valid_columns == model.valid_columns);
  return rows_of(tile);
}

// The second operand is the tile `b`, or else the scalar.
inline void map(int line, Op op, const View& dst, const View& a, const View* b, const Operand& scalar,
                int accuracy = 0) {
  calls->map(line, {op,
                    dst.valid_rows,
                    dst.valid_columns,
                    rows_of(dst),
                    like(line, dst, a),
                    b != nullptr ? like(line, dst, *b) : Rows{scalar},
                    {},
                    Accuracy(accuracy)});
}

inline void spread(int line, Op op, const View& dst, const Rows& source) {
  calls->map(line, {op, dst.valid_rows, dst.valid_columns, rows_of(dst), source});
}

// A mask's rows are written in whole groups of registers.
inline void compare(int line, const View& mask, const View& a, const View* b, const Operand& scalar,
                    CmpMode mode) {
  const Rows bits = bits_of_mask(mask);
  const Size row_bytes = round_up(a.valid_columns, 256) / 8;
  require(line, row_bytes <= bits.pitch && (b == nullptr || a.valid_rows == 1 || b->columns == a.columns),
          "descriptor out of range: a comparison does not take these pitches");
  for (int row = 0; row < a.valid_rows; ++row)
    calls->use_scratch(line, {advanced(mask.at, row * bits.pitch), row_bytes});
  calls->map(line, {Op(int(Op::eq) + int(mode)), a.valid_rows, a.valid_columns, bits, rows_of(a),
                    b != nullptr ? like(line, a, *b) : Rows{scalar}});
}

inline void select(int line, const View& dst, const View& mask, const View& a, const View* b,
                   const Operand& scalar) {
  if (dst.bits == 8)
    calls->check_field(line, "the columns of a selection of bytes", dst.valid_columns, 1, 256);
  calls->map(line, {Op::select, dst.valid_rows, dst.valid_columns, rows_of(dst), like(line, dst, a),
                    b != nullptr ? like(line, dst, *b) : Rows{scalar}, bits_of_mask(mask)});
}

// It sets the bits of CTRL that it thinks decide saturation for the pair, and restores them.
inline void convert(int line, const View& dst, const View& src, RoundMode mode, SaturationMode saturation) {
  const auto is = [](const View& tile, Types types) { return (set_of(tile.at.type) & types) != 0; };
  constexpr Types kHalves = set_of(Element::f16, Element::bf16);
  const bool is_off = saturation == SaturationMode::OFF;
  const int64_t before = get_ctrl(line);
  if (is(dst, kHalves) && is(src, kHalves)) {
    set_control(line, ctrl::kPassesSpecials, 1, is_off);
  } else if (is(dst, kIntegers) || (is(dst, kHalves) && src.bits >= 16)) {
    set_control(line, ctrl::kCastsWrap, 2, 2 + is_off);
  }
  calls->map(line, {Op::cast,
                    dst.valid_rows,
                    dst.valid_columns,
                    rows_of(dst),
                    like(line, dst, src),
                    {},
                    {},
                    {},
                    Rounding(mode)});
  set_ctrl(before, line);
}

inline void reduce(int line, Op op, const View& dst, const View& src, bool for_each_row) {
  check_extents(line,
                for_each_row ? dst.valid_rows == src.valid_rows : dst.valid_columns == src.valid_columns);
  calls->reduce(line, {op, src.valid_rows, src.valid_columns, rows_of(dst), rows_of(src), for_each_row});
}

inline void gather(int line, const View& dst, const View& table, const View& indices) {
  const Size pitch = like(line, dst, indices).pitch;
  for (int row = 0; row < dst.valid_rows; ++row) {
    calls->gather(line, {dst.valid_columns, advanced(dst.at, row * rows_of(dst).pitch), table.at,
                         advanced(indices.at, row * pitch), table.bits / 8});
  }
}

inline void quantize(int line, const View& dst, const View& src, const View& scales, const View& peaks,
                     const View& multipliers, Element type) {
  require(line, src.valid_rows == 1 && src.valid_columns == src.columns && src.columns % 32 == 0,
          "descriptor out of range: only a TQUANT of one whole row has a model");
  set_ctrl(1ULL << ctrl::kKeepsFp8Nan, line);
  calls->use_scratch(line, {peaks.at, src.bytes(src.columns / 32)});
  calls->use_scratch(line, {multipliers.at, src.bytes(src.columns / 32)});
  calls->quantize(line, {src.columns, viewed_as(type, dst.at), scales.at, src.at});
}

}  // namespace twin

#define MT_TAKES(name, types, ...) \
  using namespace twin;            \
  static_assert(are_rows_of<__VA_ARGS__>(types), #name " does not take these tiles")

#define MT_UNARY(name, op, types)           \
  template <class Dst, class A>             \
  void name(Dst& dst, A& a, MT_LINE) {      \
    MT_TAKES(name, types, Dst, A);          \
    map(line, Op::op, dst, a, nullptr, {}); \
  }

#define MT_FUNCTION(name, op, Algorithm)                            \
  template <Algorithm How = Algorithm::DEFAULT, class Dst, class A> \
  void name(Dst& dst, A& a, MT_LINE) {                              \
    MT_TAKES(name, kFloats, Dst, A);                                \
    map(line, Op::op, dst, a, nullptr, {}, int(How));               \
  }

#define MT_BINARY(name, op, types)                             \
  template <class Dst, class A, class B>                       \
  void name(Dst& dst, A& a, B& b, MT_LINE) {                   \
    MT_TAKES(name, types, Dst, A, B);                          \
    map(line, Op::op, dst, a, &b, {});                         \
  }                                                            \
  template <class Dst, class A>                                \
  void name##S(Dst& dst, A& a, typename A::DType b, MT_LINE) { \
    MT_TAKES(name##S, types, Dst, A);                          \
    map(line, Op::op, dst, a, nullptr, constant(b));           \
  }

// The scratch of the forms for rows is never touched.
#define MT_REDUCTION(name, op, row_types)                                           \
  template <class Dst, class Src, class Scratch>                                    \
  void TROW##name(Dst& dst, Src& src, Scratch&, MT_LINE) {                          \
    MT_TAKES(TROW##name, (row_types)&set_of(element_of<typename Dst::DType>), Src); \
    reduce(line, Op::op, dst, src, true);                                           \
  }                                                                                 \
  template <class Dst, class Src>                                                   \
  void TCOL##name(Dst& dst, Src& src, MT_LINE) {                                    \
    MT_TAKES(TCOL##name, kNumbers, Dst, Src);                                       \
    reduce(line, Op::op, dst, src, false);                                          \
  }

MT_UNARY(TABS, abs, kFloats | kSignedWords | set_of(Element::s8))
MT_UNARY(TNOT, bit_not, kIntegers)
MT_FUNCTION(TEXP, exp, ExpAlgorithm)
MT_FUNCTION(TLOG, log, LogAlgorithm)
MT_FUNCTION(TSQRT, sqrt, SqrtAlgorithm)
MT_BINARY(TADD, add, kNumbers)
MT_BINARY(TSUB, sub, kNumbers)
MT_BINARY(TMUL, mul, kNumbers & ~kBytes)
MT_BINARY(TMAX, max, kNumbers)
MT_BINARY(TMIN, min, kNumbers)
MT_BINARY(TAND, bit_and, kIntegers)
MT_BINARY(TOR, bit_or, kIntegers)
MT_BINARY(TSHL, shift_left, kIntegers)
MT_BINARY(TSHR, shift_right, kIntegers)
MT_REDUCTION(SUM, add, kFloats | kSignedWords)
MT_REDUCTION(MAX, max, kFloats | kSignedWords | kBytes)
MT_REDUCTION(MIN, min, kFloats | kSignedWords | kBytes)

template <DivAlgorithm How = DivAlgorithm::DEFAULT, class Dst, class A, class B>
void TDIV(Dst& dst, A& a, B& b, MT_LINE) {
  MT_TAKES(TDIV, kFloats | kWideIntegers, Dst, A, B);
  map(line, Op::div, dst, a, &b, {}, int(How));
}

template <class Dst>
void TEXPANDS(Dst& dst, typename Dst::DType value, MT_LINE) {
  MT_TAKES(TEXPANDS, kNumbers, Dst);
  spread(line, Op::copy, dst, {constant(value)});
}

// The form without scratch runs on the scalar pipe, and has no model.
template <class Dst, class Scratch, class T, int Descends>
void TCI(Dst& dst, T first, Scratch&, MT_LINE) {
  MT_TAKES(TCI, kWideIntegers & set_of(element_of<T>), Dst);
  static_assert(Dst::Rows == 1 && Descends == 0, "only an ascending row has a model");
  spread(line, Op::iota, dst, {constant(first)});
}

template <class Dst, class Src>
void TCVT(Dst& dst, Src& src, RoundMode mode, SaturationMode saturation, MT_LINE) {
  using namespace twin;
  static_assert(are_rows_of<Dst>(~0U) && are_rows_of<Src>(~0U), "TCVT does not take these tiles");
  convert(line, dst, src, mode, saturation);
}

template <class Mask, class A, class B>
void TCMP(Mask& mask, A& a, B& b, CmpMode mode, MT_LINE) {
  MT_TAKES(TCMP, kNumbers, A, B);
  compare(line, mask, a, &b, {}, mode);
}

template <class Mask, class A>
void TCMPS(Mask& mask, A& a, typename A::DType b, CmpMode mode, MT_LINE) {
  MT_TAKES(TCMPS, kNumbers, A);
  compare(line, mask, a, nullptr, constant(b), mode);
}

template <class Data, class Mask, class Scratch>
void TSEL(Data& dst, Mask& mask, Data& a, Data& b, Scratch&, MT_LINE) {
  MT_TAKES(TSEL, kNumbers, Data);
  select(line, dst, mask, a, &b, {});
}

template <class Dst, class Mask, class A, class Scratch>
void TSELS(Dst& dst, Mask& mask, A& a, Scratch&, typename A::DType b, MT_LINE) {
  MT_TAKES(TSELS, kIntegers | kFloats, Dst, A);
  select(line, dst, mask, a, nullptr, constant(b));
}

template <class Dst, class Src>
void TROWEXPAND(Dst& dst, Src& src, MT_LINE) {
  MT_TAKES(TROWEXPAND, kNumbers & set_of(element_of<typename Src::DType>), Dst);
  check_extents(line, src.valid_rows == dst.valid_rows);
  spread(line, Op::copy, dst, {src.at, rows_of(src).pitch, true});
}

template <class Dst, class Src>
void TCOLEXPAND(Dst& dst, Src& src, MT_LINE) {
  MT_TAKES(TCOLEXPAND, kNumbers, Dst, Src);
  check_extents(line, src.valid_columns == dst.valid_columns);
  spread(line, Op::copy, dst, {src.at});
}

template <class Dst, class Table, class Indices, class Scratch>
void TGATHER(Dst& dst, Table& table, Indices& indices, Scratch&, MT_LINE) {
  MT_TAKES(TGATHER, kNumbers, Dst, Table);
  constexpr int kWidth = sizeof(typename Dst::DType);
  static_assert(are_rows_of<Indices>(kWideIntegers) &&
                    (kWidth == 2 || (kWidth == 4) == (sizeof(typename Indices::DType) == 4)),
                "bytes take indices of 16 bits, and words indices of 32");
  gather(line, dst, table, indices);
}

template <int Axis, MxQuantAlg How, class Dst, class Src, class Scales, class Peaks, class Multipliers>
void TQUANT(Dst& dst, Src& src, Scales* scales, Peaks* peaks, Multipliers* multipliers, MT_LINE) {
  constexpr bool kIsFp4 = How == MxQuantAlg::OcpMxFp4E2M1;
  MT_TAKES(TQUANT, kIsFp4 ? set_of(Element::f16, Element::bf16) : kReals, Src, Peaks, Multipliers);
  static_assert(Axis == 1 && are_rows_of<Scales>(set_of(Element::u8)) &&
                    are_rows_of<Dst>(set_of(kIsFp4 ? Element::e2m1 : Element::s8)),
                "TQUANT does not give these tiles");
  quantize(line, dst, src, *scales, *peaks, *multipliers, kIsFp4 ? Element::e2m1 : Element::e4m3);
}

}  // namespace pto
