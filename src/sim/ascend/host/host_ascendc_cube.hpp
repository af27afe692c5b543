// Twins of AscendC's calls for the cube core. Fields are as narrow as the vendor's.
namespace AscendC {

struct Nd2NzParams {
  uint16_t ndNum = 0;
  uint16_t nValue = 0;
  uint32_t dValue = 0;
  uint64_t srcNdMatrixStride = 0;
  uint64_t srcDValue = 0;
  uint16_t dstNzC0Stride = 0;
  uint16_t dstNzNStride = 0;
  uint32_t dstNzMatrixStride = 0;
};

struct Dn2NzParams {
  uint16_t dnNum = 0;
  uint16_t nValue = 0;
  uint32_t dValue = 0;
  uint64_t srcDnMatrixStride = 0;
  uint64_t srcDValue = 0;
  uint16_t dstNzC0Stride = 0;
  uint16_t dstNzNStride = 0;
  uint32_t dstNzMatrixStride = 0;
};

namespace twin {

// FP4 moves as bytes, and its fields count them.
template <class T, class Params>
void load_fractals(int line, const Operand& dst, const Operand& src, bool transposes, Size count,
                   Size matrix_stride, const Params& p) {
  constexpr Size kSize = sizeof(T);
  static_assert(kSize <= 4, "elements have 1, 2 or 4 bytes");
  calls->load_fractals(line, {dst, src, transposes, kSize, count, p.nValue, p.dValue,
                              Size(p.srcDValue) * kSize, matrix_stride * kSize, p.dstNzNStride,
                              p.dstNzC0Stride, p.dstNzMatrixStride * kSize / kBlockBytes});
}

}  // namespace twin

template <class T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Nd2NzParams& p, MT_LINE) {
  twin::load_fractals<T>(line, dst.at, src.at, false, p.ndNum, p.srcNdMatrixStride, p);
}

template <class T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Dn2NzParams& p, MT_LINE) {
  twin::load_fractals<T>(line, dst.at, src.at, true, p.dnNum, p.srcDnMatrixStride, p);
}

template <class T>
struct InitConstValueParams {
  InitConstValueParams(uint16_t repeat, uint16_t blocks, uint16_t gap, T value)
      : repeatTimes(repeat), blockNum(blocks), dstGap(gap), initValue(value) {}

  uint16_t repeatTimes;
  uint16_t blockNum;
  uint16_t dstGap;
  T initValue;
};

template <class T>
void Fill(const LocalTensor<T>& dst, const InitConstValueParams<T>& p, MT_LINE) {
  static_assert(sizeof(T) == 2 || sizeof(T) == 4, "a fill's pattern has 16 or 32 bits");
  twin::calls->fill_matrix(
      line, {dst.at, p.repeatTimes, p.blockNum, p.dstGap, unsigned(twin::bits_in(p.initValue))});
}

struct LoadData2DParamsV2 {
  uint32_t mStartPosition = 0;
  uint32_t kStartPosition = 0;
  uint16_t mStep = 0;
  uint16_t kStep = 0;
  int32_t srcStride = 0;
  uint16_t dstStride = 0;
  bool ifTranspose = false;
};

struct LoadData2DMxParams {
  uint16_t xStartPosition = 0;
  uint16_t yStartPosition = 0;
  uint8_t xStep = 0;
  uint8_t yStep = 0;
  uint16_t srcStride = 0;
  uint16_t dstStride = 0;
};

template <class T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData2DParamsV2& p, MT_LINE) {
  using namespace twin;
  static_assert(is_in<T>(kCubeOperands | set_of(Element::u8, Element::s32, Element::u32)),
                "LoadData does not take this type");
  calls->load_operand(line, {dst.at, src.at, p.mStartPosition, p.kStartPosition, p.mStep, p.kStep,
                             p.srcStride, p.dstStride, p.ifTranspose});
}

template <class T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<fp8_e8m0_t>& scales,
              const LoadData2DParamsV2& data, const LoadData2DMxParams& p, MT_LINE) {
  using namespace twin;
  static_assert(is_in<T>(kMicroFloats), "only FP8 and FP4 have block scales");
  LoadData(dst, src, data, line);
  const Operand buffer{dst.at.space == Space::l0a ? Space::a_scales : Space::b_scales, Element::e8m0,
                       dst.at.address / 16, dst.at.end / 16};
  calls->load_operand(line, {buffer, scales.at, p.xStartPosition, p.yStartPosition, p.xStep, p.yStep,
                             p.srcStride, p.dstStride});
}

struct MmadParams {
  uint16_t m = 0;
  uint16_t n = 0;
  uint16_t k = 0;
  bool cmatrixInitVal = true;
  bool disableGemv = false;
};

template <class C, class A, class B>
void Mmad(const LocalTensor<C>& c, const LocalTensor<A>& a, const LocalTensor<B>& b, const MmadParams& p,
          MT_LINE) {
  twin::calls->multiply(line, {c.at, a.at, b.at, p.m, p.k, p.n, false, p.cmatrixInitVal, !p.disableGemv});
}

template <class C, class A, class B>
void MmadMx(const LocalTensor<C>& c, const LocalTensor<A>& a, const LocalTensor<B>& b, const MmadParams& p,
            MT_LINE) {
  twin::calls->multiply(line, {c.at, a.at, b.at, p.m, p.k, p.n, true, p.cmatrixInitVal, !p.disableGemv});
}

// Numbered as SumStore::Order is.
enum class CO2Layout : uint8_t { NZ, ROW_MAJOR, COLUMN_MAJOR };

struct FixpipeConfig {
  CO2Layout format;
  bool isToUB;
};
inline constexpr FixpipeConfig CFG_NZ = {CO2Layout::NZ, false};
inline constexpr FixpipeConfig CFG_ROW_MAJOR = {CO2Layout::ROW_MAJOR, false};
inline constexpr FixpipeConfig CFG_COLUMN_MAJOR = {CO2Layout::COLUMN_MAJOR, false};

namespace twin {

template <CO2Layout Format>
struct Transform {};
template <>
struct Transform<CO2Layout::COLUMN_MAJOR> {
  uint16_t srcNzC0Stride = 0;
};

}  // namespace twin

template <CO2Layout Format = CO2Layout::ROW_MAJOR>
struct FixpipeParamsArch3510 {
  uint16_t nSize = 0;
  uint16_t mSize = 0;
  uint16_t srcStride = 0;
  uint32_t dstStride = 0;
  QuantMode_t quantPre = QuantMode_t::NoQuant;
  bool reluEn = false;
  bool isChannelSplit = false;
  twin::Transform<Format> params;
};

namespace twin {

// `words` is null for a store without them.
template <CO2Layout Format>
void fixpipe(int line, const Operand& dst, const Operand& src, const Operand* words,
             const FixpipeParamsArch3510<Format>& p) {
  if constexpr (Format == CO2Layout::COLUMN_MAJOR)
    calls->check_field(line, "srcNzC0Stride", p.params.srcNzC0Stride, 1, 1);
  require(
      line, (words != nullptr) == (p.quantPre >= VQF322B8_PRE),
      "illegal instruction: Fixpipe takes words with the modes that scale each column, and with no other");
  if (words != nullptr) {
    calls->move_bursts(line, {{Space::fb, Element::s64, 0, kNoEnd}, *words, 1, round_up(8 * p.nSize, 128)});
    set_fpc(0, line);
    calls->barrier(line, Pipe::fix);
  }
  calls->store_sums(line, {dst, src, SumStore::Order(Format), p.mSize, p.nSize, p.dstStride, p.srcStride,
                           p.quantPre, p.reluEn, p.isChannelSplit});
}

}  // namespace twin

template <class D, class S, const FixpipeConfig& Config = CFG_ROW_MAJOR>
void Fixpipe(const GlobalTensor<D>& dst, const LocalTensor<S>& src,
             const FixpipeParamsArch3510<Config.format>& p, MT_LINE) {
  twin::fixpipe(line, dst.at, src.at, nullptr, p);
}

template <class D, class S, const FixpipeConfig& Config = CFG_ROW_MAJOR>
void Fixpipe(const GlobalTensor<D>& dst, const LocalTensor<S>& src, const LocalTensor<uint64_t>& words,
             const FixpipeParamsArch3510<Config.format>& p, MT_LINE) {
  twin::fixpipe(line, dst.at, src.at, &words.at, p);
}

template <class D, class S, const FixpipeConfig& Config = CFG_ROW_MAJOR>
void Fixpipe(const LocalTensor<D>& dst, const LocalTensor<S>& src,
             const FixpipeParamsArch3510<Config.format>& p, MT_LINE) {
  static_assert(Config.isToUB, "without isToUB the sums go to L1, which has no model");
  twin::fixpipe(line, dst.at, src.at, nullptr, p);
}

}  // namespace AscendC
