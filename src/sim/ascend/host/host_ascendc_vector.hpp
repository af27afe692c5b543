// Twins of AscendC's calls for the vector cores, in their forms with a count.
namespace AscendC {

struct DataCopyExtParams {
  DataCopyExtParams() = default;
  DataCopyExtParams(uint16_t count, uint32_t length, int64_t src_gap, int64_t dst_gap, uint32_t)
      : blockCount(count), blockLen(length), srcStride(src_gap), dstStride(dst_gap) {}

  uint16_t blockCount = 1;
  uint32_t blockLen = 0;
  // Gaps: bytes in global memory, and blocks in UB.
  int64_t srcStride = 0;
  int64_t dstStride = 0;
};

template <class T>
struct DataCopyPadExtParams {
  DataCopyPadExtParams() = default;
  DataCopyPadExtParams(bool pads, uint8_t left, uint8_t right, T value)
      : isPad(pads), leftPadding(left), rightPadding(right), paddingValue(value) {}

  bool isPad = false;
  uint8_t leftPadding = 0;
  uint8_t rightPadding = 0;
  T paddingValue{};
};

template <class T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyExtParams& p,
                 const DataCopyPadExtParams<T>& pad, MT_LINE) {
  using namespace twin;
  static_assert(is_in<T>(kNumbers | set_of(Element::s64)), "FP8 and FP4 are loaded as uint8_t");
  const Size padding = pad.rightPadding * sizeof(T);
  calls->check_field(line, "leftPadding, which has no model,", pad.leftPadding, 0, 0);
  calls->check_field(line, "rightPadding in bytes", padding, 0, kBlockBytes);
  calls->check_field(line, "the gap in UB", p.dstStride, 0, 65535);
  calls->move_bursts(line, {dst.at, src.at, p.blockCount, p.blockLen,
                            round_up(p.blockLen + padding, kBlockBytes) + p.dstStride * kBlockBytes,
                            p.blockLen + p.srcStride, pad.isPad ? padding : 0, bits_in(pad.paddingValue)});
}

template <class T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyExtParams& p, MT_LINE) {
  using namespace twin;
  calls->check_field(line, "the gap in UB", p.srcStride, 0, 65535);
  calls->move_bursts(line, {dst.at, src.at, p.blockCount, p.blockLen, p.blockLen + p.dstStride,
                            round_up(p.blockLen, kBlockBytes) + p.srcStride * kBlockBytes});
}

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
enum class CMPMODE : uint8_t { EQ, NE, LT, LE, GT, GE };
enum class SELMODE : uint8_t { VSEL_TENSOR_SCALAR_MODE = 1, VSEL_TENSOR_TENSOR_MODE };

// Numbered as Accuracy is.
enum class ExpAlgo { INTRINSIC, PRECISION_1ULP_FTZ_TRUE = 0, PRECISION_1ULP_FTZ_FALSE };
enum class LnAlgo { INTRINSIC, PRECISION_1ULP_FTZ_TRUE = 0, PRECISION_1ULP_FTZ_FALSE };
enum class SqrtAlgo {
  INTRINSIC,
  PRECISION_1ULP_FTZ_TRUE = 0,
  PRECISION_1ULP_FTZ_FALSE,
  PRECISION_0ULP_FTZ_FALSE = 3
};
enum class DivAlgo {
  INTRINSIC,
  PRECISION_1ULP_FTZ_TRUE = 0,
  PRECISION_1ULP_FTZ_FALSE,
  PRECISION_0ULP_FTZ_TRUE,
  PRECISION_0ULP_FTZ_FALSE
};

namespace twin {

using Op = VectorMap::Op;

inline void map(int line, Op op, Size count, const Operand& dst, const Operand& a, const Operand& b,
                int accuracy = 0) {
  calls->map(line, {op, 1, count, {dst}, {a}, {b}, {}, Accuracy(accuracy)});
}

inline void compare(int line, const Operand& mask, const Operand& a, const Operand& b, CMPMODE mode,
                    Size count, int size) {
  require(line, count * size % 256 == 0,
          "descriptor out of range: a comparison takes a multiple of 256 bytes");
  map(line, Op(int(Op::eq) + int(mode)), count, viewed_as(Element::bit, mask), a, b);
}

inline void select(int line, const Operand& dst, const Operand& mask, const Operand& a, const Operand& b,
                   SELMODE mode, Size count) {
  require(line, (mode == SELMODE::VSEL_TENSOR_SCALAR_MODE) == (b.space == Space::constant),
          "illegal instruction: Select's mode is not that of its operands");
  calls->map(line, {Op::select, 1, count, {dst}, {a}, {b}, {viewed_as(Element::bit, mask)}});
}

}  // namespace twin

#define MT_TAKES(name, types) \
  using namespace twin;       \
  static_assert(is_in<T>(types), #name " does not take this type")

#define MT_UNARY(name, op, types)                                                         \
  template <class T>                                                                      \
  void name(const LocalTensor<T>& dst, const LocalTensor<T>& a, int32_t count, MT_LINE) { \
    MT_TAKES(name, types);                                                                \
    map(line, Op::op, count, dst.at, a.at, a.at);                                         \
  }

#define MT_CONFIG(name)                      \
  struct name##Config {                      \
    name##Algo algo = name##Algo::INTRINSIC; \
  };                                         \
  inline constexpr name##Config kDefault##name##Config;

#define MT_FUNCTION(name, op)                                                             \
  MT_CONFIG(name)                                                                         \
  template <class T, const name##Config& Config = kDefault##name##Config>                 \
  void name(const LocalTensor<T>& dst, const LocalTensor<T>& a, int32_t count, MT_LINE) { \
    MT_TAKES(name, kFloats);                                                              \
    map(line, Op::op, count, dst.at, a.at, a.at, int(Config.algo));                       \
  }

#define MT_BINARY(name, op, types)                                                                      \
  template <class T>                                                                                    \
  void name(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, int32_t count, \
            MT_LINE) {                                                                                  \
    MT_TAKES(name, types);                                                                              \
    map(line, Op::op, count, dst.at, a.at, b.at);                                                       \
  }

#define MT_WITH_SCALAR(name, op, types)                                                        \
  template <class T>                                                                           \
  void name(const LocalTensor<T>& dst, const LocalTensor<T>& a, T b, int32_t count, MT_LINE) { \
    MT_TAKES(name, types);                                                                     \
    map(line, Op::op, count, dst.at, a.at, constant(b));                                       \
  }

// A tensor of amounts is signed.
#define MT_SHIFT(name, op)                                                                              \
  MT_WITH_SCALAR(name, op, kIntegers)                                                                   \
  template <class T, class U>                                                                           \
  void name(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<U>& b, int32_t count, \
            MT_LINE) {                                                                                  \
    MT_TAKES(name, kIntegers);                                                                          \
    static_assert(sizeof(U) == sizeof(T) && U(-1) < 0,                                                  \
                  #name " takes signed amounts as wide as its elements");                               \
    map(line, Op::op, count, dst.at, a.at, b.at);                                                       \
  }

MT_UNARY(Abs, abs, kFloats | kSignedWords | set_of(Element::s8))
MT_UNARY(Not, bit_not, kIntegers)
MT_FUNCTION(Exp, exp)
MT_FUNCTION(Ln, log)
MT_FUNCTION(Sqrt, sqrt)
MT_BINARY(Add, add, kNumbers)
MT_BINARY(Sub, sub, kNumbers)
MT_BINARY(Mul, mul, kNumbers & ~kBytes)
MT_BINARY(Max, max, kNumbers)
MT_BINARY(Min, min, kNumbers)
MT_BINARY(And, bit_and, kIntegers)
MT_BINARY(Or, bit_or, kIntegers)
MT_WITH_SCALAR(Adds, add, kReals | kSignedWords | kBytes)
MT_WITH_SCALAR(Muls, mul, kReals | kSignedWords)
MT_WITH_SCALAR(Maxs, max, kReals | kSignedWords | kBytes)
MT_WITH_SCALAR(Mins, min, kReals | kSignedWords | kBytes)
MT_SHIFT(ShiftLeft, shift_left)
MT_SHIFT(ShiftRight, shift_right)
MT_CONFIG(Div)

template <class T, const DivConfig& Config = kDefaultDivConfig>
void Div(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, int32_t count,
         MT_LINE) {
  MT_TAKES(Div, kFloats | kWideIntegers);
  map(line, Op::div, count, dst.at, a.at, b.at, int(Config.algo));
}

template <class T>
void Duplicate(const LocalTensor<T>& dst, T value, int32_t count, MT_LINE) {
  MT_TAKES(Duplicate, kNumbers | kMicroFloats);
  map(line, Op::copy, count, dst.at, constant(value), {});
}

template <class T>
void CreateVecIndex(const LocalTensor<T>& dst, T first, uint32_t count, MT_LINE) {
  MT_TAKES(CreateVecIndex, kSignedWords | set_of(Element::s8));
  map(line, Op::iota, count, dst.at, constant(first), {});
}

template <class T, class U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode, uint32_t count, MT_LINE) {
  twin::calls->map(line, {twin::Op::cast, 1, count, {dst.at}, {src.at}, {}, {}, {}, twin::Rounding(mode)});
}

template <class T>
void Compare(const LocalTensor<uint8_t>& mask, const LocalTensor<T>& a, const LocalTensor<T>& b, CMPMODE mode,
             uint32_t count, MT_LINE) {
  MT_TAKES(Compare, kNumbers);
  compare(line, mask.at, a.at, b.at, mode, count, sizeof(T));
}

template <class T>
void Compares(const LocalTensor<uint8_t>& mask, const LocalTensor<T>& a, T b, CMPMODE mode, uint32_t count,
              MT_LINE) {
  MT_TAKES(Compares, kNumbers);
  compare(line, mask.at, a.at, constant(b), mode, count, sizeof(T));
}

template <class T>
void Select(const LocalTensor<T>& dst, const LocalTensor<uint8_t>& mask, const LocalTensor<T>& a,
            const LocalTensor<T>& b, SELMODE mode, uint32_t count, MT_LINE) {
  MT_TAKES(Select, kNumbers);
  select(line, dst.at, mask.at, a.at, b.at, mode, count);
}

template <class T>
void Select(const LocalTensor<T>& dst, const LocalTensor<uint8_t>& mask, const LocalTensor<T>& a, T b,
            SELMODE mode, uint32_t count, MT_LINE) {
  MT_TAKES(Select, kNumbers);
  select(line, dst.at, mask.at, a.at, constant(b), mode, count);
}

template <class T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& table, const LocalTensor<uint32_t>& offsets,
            uint32_t base, uint32_t count, MT_LINE) {
  MT_TAKES(Gather, kNumbers);
  calls->gather(line, {count, dst.at, advanced(table.at, base), offsets.at, 1});
}

template <class T, int32_t Rank, int32_t Axis>
void Broadcast(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t* shape,
               const uint32_t* src_shape, MT_LINE) {
  MT_TAKES(Broadcast, kNumbers);
  static_assert(Rank == 2 && (Axis == 0 || Axis == 1), "only matrices have a model");
  const Size pitch = shape[1] * sizeof(T);
  require(line,
          src_shape[Axis] == 1 && src_shape[1 - Axis] == shape[1 - Axis] &&
              (Axis == 1 || pitch % kBlockBytes == 0),
          "descriptor out of range: Broadcast does not take these shapes");
  require(line, pitch >= 128 || (Axis == 1 && pitch == kBlockBytes && sizeof(T) > 1),
          "illegal instruction: for rows this short, Broadcast borrows scratch from a TPipe");
  calls->map(line,
             {Op::copy, shape[0], shape[1], {dst.at, pitch}, {src.at, Axis * Size(sizeof(T)), Axis == 1}});
}

namespace Pattern::Reduce {
struct AR {
  static constexpr bool kForEachRow = true;
};
struct RA {
  static constexpr bool kForEachRow = false;
};
}  // namespace Pattern::Reduce

// With `is_padded`, rows are whole blocks. Scratch as large as the source is always enough.
#define MT_REDUCTION(name, op, types)                                                                     \
  template <class T, class Axes, bool ReusesSource = false>                                               \
  void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>& scratch,    \
            const uint32_t* shape, bool is_padded, MT_LINE) {                                             \
    MT_TAKES(name, types);                                                                                \
    const Size pitch = round_up(shape[1] * sizeof(T), is_padded ? kBlockBytes : 1);                       \
    if (!ReusesSource) calls->use_scratch(line, {scratch.at, shape[0] * pitch});                          \
    calls->reduce(line,                                                                                   \
                  {Op::op, shape[0], shape[1], {dst.at, sizeof(T)}, {src.at, pitch}, Axes::kForEachRow}); \
    calls->use_scratch(line, {ReusesSource ? src.at : scratch.at, shape[0] * pitch});                     \
  }

MT_REDUCTION(ReduceSum, add, set_of(Element::f32, Element::s32, Element::u32))
MT_REDUCTION(ReduceMax, max, kNumbers)
MT_REDUCTION(ReduceMin, min, kNumbers)

}  // namespace AscendC
