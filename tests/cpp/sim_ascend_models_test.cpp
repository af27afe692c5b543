// The Ascend simulator on kernels that no generator wrote: what the hardware does to a careless one, and the
// faults. Each table is one compilation.
#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "format/encoding.hpp"
#include "operands.hpp"
#include "runtime/compiled_kernel.hpp"
#include "sim/ascend/numbers.hpp"
#include "sim/ascend/simulation.hpp"
#include "sim/core/host_code.hpp"

namespace microtile {
namespace {

namespace T = language;
using ascend::Dialect;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
/// A kernel has one array of float32. It finds its input at the start, and leaves its result from here on.
constexpr int kResult = 512;

struct Case {
  /// What the first vector core runs, and the cube core.
  std::string vector;
  std::string cube;
  /// A pattern, unless the kernel must pass.
  std::string fault;
  std::vector<float> input;
  std::vector<float> result;
  int num_blocks = 1;
};

// `multiply` leaves in `c` the square of the input's 16 x 8 matrix: c[0, j] is x[0] * x[8 j] where the rest
// is 0.
constexpr const char* kAscendc = R"(using namespace AscendC;
#define PASS(event) SetFlag<HardEvent::event>(0); WaitFlag<HardEvent::event>(0)
template <class T> LocalTensor<T> ub(int slot, uint32_t count = 256 / sizeof(T)) { return {TPosition::VECCALC, 256u * slot, count}; }
template <class T> GlobalTensor<T> gm(uint8_t* io) { GlobalTensor<T> all; all.SetGlobalBuffer((T*)io); return all; }
#define LOAD(to, from, count) DataCopyPad(to, from, DataCopyExtParams(1, 4 * count, 0, 0, 0), DataCopyPadExtParams<float>())
#define STORE(from, count) DataCopyPad(y, from, DataCopyExtParams(1, 4 * count, 0, 0, 0))
#define START(count) LOAD(u, x, count); PASS(MTE2_V)
#define FINISH(from, count) PASS(V_MTE3); STORE(from, count)
#define FETCH DataCopy(l1, x, nd2nz); PASS(MTE2_MTE1); LoadData(a, l1, whole); LoadData(b, l1, whole); PASS(MTE1_M)
#define MULTIPLY FETCH; Mmad(c, a, b, mmad); PASS(M_FIX)
constexpr FixpipeConfig kToUb = {CO2Layout::ROW_MAJOR, true};
constexpr DivConfig kDiv = {DivAlgo::PRECISION_0ULP_FTZ_FALSE};
constexpr ExpConfig kExp = {ExpAlgo::PRECISION_1ULP_FTZ_FALSE};
__global__ __mix__(1, 2) void kernel(GM_ADDR io, int chosen) {
auto x = gm<float>(io), y = x[512];
auto u = ub<float>(0), v = ub<float>(1), w = ub<float>(2);
LocalTensor<float> l1(TPosition::A1, 0, 1024), a(TPosition::A2, 0, 128), b(TPosition::B2, 0, 128), c(TPosition::CO1, 0, 256);
Nd2NzParams nd2nz{1, 16, 8, 0, 8, 16, 1, 0};
LoadData2DParamsV2 whole{0, 0, 1, 1, 1, 1};
MmadParams mmad{16, 16, 8, true, true};
FixpipeParamsArch3510<> fix{2, 1, 16, 16};
)";

// `multiply` takes 16 x 64 elements of FP8, whose scales it puts at `address` of L0A's scale buffer.
constexpr const char* kPto = R"(using namespace pto;
#define PASS(from, to) set_flag(PIPE_##from, PIPE_##to, EVENT_ID0); wait_flag(PIPE_##from, PIPE_##to, EVENT_ID0)
template <class T> T at(int address) { T tile; TASSIGN(tile, address); return tile; }
template <class T, int N = 32> using Row = Tile<TileType::Vec, T, 1, 32, BLayout::RowMajor, 1, N>;
template <class T, int R, int C> using Nd = GlobalTensor<T, Shape<1, 1, 1, R, C>, Stride<1, 1, 1, C, 1>>;
using Fp8 = float8_e4m3_t;
using Scale = float8_e8m0_t;
#define START TLOAD(u, x); PASS(MTE2, V)
#define FINISH(from) PASS(V, MTE3); TSTORE(y, from)
#define QUANTIZE TQUANT<1, MxQuantAlg::OcpMxFp8E4M3>(codes, u, &scales, &v, &w)
#define NARROW TCVT(h, u, RoundMode::CAST_RINT, SaturationMode::ON); TCVT(v, h, RoundMode::CAST_NONE, SaturationMode::ON)
#define PASS_SPECIALS set_ctrl(sbitset1(get_ctrl(), 48))
void multiply(uint8_t* io, int address) {
  auto nz = at<Tile<TileType::Mat, Fp8, 16, 64, BLayout::ColMajor, 16, 64, SLayout::RowMajor>>(0);
  auto zn = at<Tile<TileType::Mat, Fp8, 64, 16, BLayout::RowMajor, 64, 16, SLayout::ColMajor>>(0);
  auto zz = at<Tile<TileType::Mat, Scale, 16, 2, BLayout::RowMajor, 16, 2, SLayout::RowMajor, 32>>(1024);
  auto nn = at<Tile<TileType::Mat, Scale, 2, 16, BLayout::ColMajor, 2, 16, SLayout::ColMajor, 32>>(1024);
  auto a = at<TileLeft<Fp8, 16, 64>>(1024); auto a_scales = at<TileLeftScale<Scale, 16, 2>>(address);
  auto b = at<TileRight<Fp8, 64, 16>>(0); auto b_scales = at<TileRightScale<Scale, 2, 16>>(0);
  auto c = at<TileAcc<float, 16, 16, 1, 1>>(0);
  Nd<float, 1, 1> y((float*)io + 512);
  create_cbuf_matrix((uint16_t*)0, 1 | 32 << 16, 0x38383838); create_cbuf_matrix((uint16_t*)1024, 1 | 1 << 16, 0x807F807F);
  PASS(MTE2, MTE1); TEXTRACT(a, nz); TEXTRACT(b, zn); TEXTRACT(a_scales, zz); TEXTRACT(b_scales, nn);
  PASS(MTE1, M); TMATMUL_MX(c, a, a_scales, b, b_scales); PASS(M, FIX); TSTORE(y, c);
}
__global__ AICORE void kernel(__gm__ uint8_t* io, int chosen) {
Nd<float, 1, 32> x((float*)io), y((float*)io + 512);
auto u = at<Row<float>>(0), v = at<Row<float>>(256), w = at<Row<float>>(512);
auto h = at<Row<Fp8>>(768); auto codes = at<Row<int8_t>>(1024); auto scales = at<Row<uint8_t, 1>>(1280);
)";

void check(Dialect dialect, const std::vector<Case>& cases, const std::string& after_launch = "") {
  volatile int chosen = 0;
  volatile int num_blocks = 0;
  const auto read = [](volatile int& variable) {
    return fmt::format("*(volatile int*){}", reinterpret_cast<std::uintptr_t>(&variable));
  };
  std::string source = dialect == Dialect::pto ? kPto : kAscendc;
  for (std::size_t index = 0; index < cases.size(); ++index) {
    source += fmt::format("#if defined(__DAV_CUBE__)\nif (chosen == {}) {{ {}; }}\n#endif\n", index,
                          cases[index].cube);
    source += fmt::format(
        "#if defined(__DAV_VEC__)\nif (chosen == {} && get_subblockid() == 0) {{ {}; }}\n#endif\n", index,
        cases[index].vector);
  }
  source += fmt::format(
      "}}\naclError run(uint8_t* io) {{ const int chosen = {};\nkernel<<<{}, nullptr, nullptr>>>(io, "
      "chosen);\n{}\nreturn 0; }}\n",
      read(chosen), read(num_blocks), after_launch);

  const Program writer("written", [](const T::Buffer& io) {
    const T::Kernel block({1});
    io(0) = 0.0F;
  });
  const Tensor io = operands::floats({2 * kResult}, {0});
  const ir::Kernel kernel = CompiledKernel::State::of(compile(writer, {io}, Target::cpu)).traced;
  const Module module{"run", source, source, {kernel.where}, kernel};
  const sim::ascend::Simulation simulation(
      module, sim::compile_for_host("written", sim::ascend::host_source(module, dialect)).binary);

  auto* values = static_cast<float*>(io.data());
  for (const Case& test : cases) {
    SCOPED_TRACE(test.vector + test.cube);
    std::fill_n(values, io.size(), 0);
    std::copy(test.input.begin(), test.input.end(), values);
    num_blocks = test.num_blocks;
    const std::string fault = operands::message_of<SimulationError>(
        [&] { simulation.run(runtime::bind_arguments(std::vector<Argument>{io}, Target::cpu).arrays, 1); });
    EXPECT_THAT(fault, testing::ContainsRegex(test.fault.empty() ? "^.accepted.$" : test.fault));
    for (std::size_t index = 0; index < test.result.size(); ++index) {
      const float value = values[kResult + index];
      EXPECT_TRUE(value == test.result[index] || (std::isnan(value) && std::isnan(test.result[index])))
          << "result " << index << " is " << testing::PrintToString(value);
    }
    chosen = chosen + 1;
  }
}

Case gives(std::string vector, std::vector<float> input, std::vector<float> result) {
  return {.vector = std::move(vector), .input = std::move(input), .result = std::move(result)};
}

/// The first row of the cube's product is then `x[0] * x[0]` and `x[0] * x[8]`.
Case cube_gives(std::string cube, float first, float second, std::vector<float> result) {
  return {
      .cube = std::move(cube), .input = {first, 0, 0, 0, 0, 0, 0, 0, second}, .result = std::move(result)};
}

Case fails(std::string vector, std::string fault) {
  return {.vector = std::move(vector), .fault = std::move(fault)};
}
Case cube_fails(std::string cube, std::string fault) {
  return {.cube = std::move(cube), .fault = std::move(fault)};
}

TEST(SimulatedAscend, Synchronisation) {
  const std::string to_ub = "MULTIPLY; fix.nSize = 8; Fixpipe<float, float, kToUb>(u, c, fix); ";
  const auto raises = [](int count) {
    return fmt::format("for (int i = 0; i < {}; ++i) CrossCoreSetFlag<4, PIPE_V>(3)", count);
  };
  const auto waits = [](int count) {
    return fmt::format("for (int i = 0; i < {}; ++i) CrossCoreWaitFlag<4, PIPE_M>(3)", count);
  };
  check(
      Dialect::ascendc,
      {fails("LOAD(u, x, 8); Abs(v, u, 8)",
             "race on byte 0 of UB.*pipe V of vector core 0 of block 0 reads it.*pipe MTE2 .* writes it"),
       fails("START(8); Abs(v, u, 8); LOAD(u, x, 8)",
             "race on byte 0 of UB.*pipe MTE2 .* writes it.*pipe V .* reads it"),
       fails("LOAD(u, x, 16); LOAD(u[8], x, 8)", "race on byte 32 of UB"),
       gives("LOAD(u, x, 16); PipeBarrier<PIPE_MTE2>(); LOAD(u, x[1], 8); PASS(MTE2_MTE3); STORE(u, 1)",
             {1, 2}, {2}),
       gives("LOAD(u, x, 8); PipeBarrier<PIPE_ALL>(); STORE(u, 1)", {3}, {3}),
       // Order passes through the scalar unit, but its own writes need a flag.
       gives("LOAD(u, x, 8); PASS(MTE2_S); STORE(u, 1)", {3}, {3}),
       fails("u.SetValue(0, 1); STORE(u, 1)", "race on.*pipe S .* writes it"),
       // A pipe that waits holds back no other.
       gives(
           "WaitFlag<HardEvent::MTE2_MTE3>(1); STORE(u, 1); LOAD(u, x, 8); SetFlag<HardEvent::MTE2_MTE3>(1)",
           {4}, {4}),
       fails("WaitFlag<HardEvent::V_MTE2>(2)", "deadlock.*pipe MTE2 .* is waiting for flag 2 from V to MTE2"),
       fails("WaitFlag<HardEvent::V_S>(2); SetFlag<HardEvent::V_S>(2)", "deadlock.*pipe S "),
       fails("SetFlag<HardEvent::V_MTE2>(1); PASS(V_MTE2); SetFlag<HardEvent::V_MTE2>(1)",
             "raised twice: flag 1 from V to MTE2"),
       fails("SetFlag<HardEvent::V_MTE2>(1)",
             "missing wait: the kernel ends with flag 1 from V to MTE2 raised"),
       fails("SetFlag<HardEvent::V_MTE2>(6)", "descriptor out of range: .* from 0 to 5, got 6"),
       fails("PASS(M_FIX)", "illegal instruction: vector core 0 has no pipe M"),
       cube_fails("FETCH; Mmad(c, a, b, mmad); Mmad(c, a, b, mmad)", "race on byte 0 of L0C"),
       {"CrossCoreWaitFlag<4, PIPE_MTE3>(5); STORE(u, 1)",
        to_ub + "CrossCoreSetFlag<4, PIPE_FIX>(5)",
        "",
        {3},
        {9}},
       // A semaphore stalls one pipe of one core.
       {"CrossCoreWaitFlag<4, PIPE_V>(5); STORE(u, 1)", to_ub + "CrossCoreSetFlag<4, PIPE_FIX>(5)",
        "(race on byte 0|uninitialised read) of UB"},
       {"CrossCoreWaitFlag<4, PIPE_V>(5)", "CrossCoreSetFlag<4, PIPE_FIX>(21)",
        "deadlock.*semaphore 5 of vector core 0"},
       {raises(15), waits(15)},
       {raises(16), waits(16), "overflow: semaphore 3"},
       {raises(2), waits(1), "missing wait: the kernel ends with semaphore 3 of the cube core raised"},
       {.vector = "START(8); FINISH(u, 8)", .fault = "race on arg0.512.", .num_blocks = 2},
       {.vector = "START(8); SetAtomicAdd<float>(); FINISH(u, 1); DisableDmaAtomic()",
        .input = {2},
        .result = {6},
        .num_blocks = 3}});
}

TEST(SimulatedAscend, OperandsAndDescriptors) {
  check(Dialect::ascendc,
        {fails("LOAD(u, x[1020], 8)", "out of range: 32 bytes at byte 4080 of arg0"),
         fails("Duplicate(u, 0.0f, 65)", "out of range: bytes 0 to 259 of UB, past the end"),
         fails("Duplicate(ub<float>(992), 0.0f, 1)", "out of range: .* of UB, which has 253952"),
         fails("Duplicate(u[4], 0.0f, 8)", "misaligned access to byte 16 of UB"),
         fails("Duplicate(u, 0.0f, 0)", "descriptor out of range: the number of elements"),
         fails("START(64); Compare(ub<uint8_t>(1), u, u, CMPMODE::LT, 32)", "a multiple of 256 bytes"),
         fails("START(64); Abs(u[8], u, 16)", "illegal instruction: its result overlaps"),
         fails("Cast(u, ub<half>(1), RoundMode::CAST_RINT, 8)",
               "no cast from float16 to float32 has the mode CAST_RINT"),
         fails("Cast(ub<fp4x2_e2m1_t>(1), u, RoundMode::CAST_RINT, 8)", "no cast from float32 to e2m1"),
         fails("y.GetValue(1 / int(x.GetValue(0)))", "an integer division by zero"),
         fails("SetAtomicAdd<float>()", "ends with atomic stores switched on"),
         fails("START(8); SetAtomicAdd<half>(); FINISH(u, 1)",
               "a store of float32 while atomic additions of float16"),
         cube_fails("nd2nz.ndNum = 4096; FETCH", "the number of matrices must be from 0 to 4095, got 4096"),
         cube_fails("whole.mStep = 256; FETCH", "from 0 to 255, got 256"),
         cube_fails("whole.ifTranspose = true; FETCH", "a transposed window of float32"),
         cube_fails("LoadData(a[64], l1, whole)", "misaligned access to byte 256 of L0A"),
         cube_fails("MmadMx(c, a, b, mmad)", "no scaled product of float32 and float32"),
         cube_fails("Mmad(c, b, a, mmad)", "the left operand must be in L0A"),
         cube_fails("mmad.m = 1; mmad.disableGemv = false; MULTIPLY", "disableGemv"),
         cube_fails("MULTIPLY; Fixpipe(gm<half>(io), c, fix)",
                    "mode NoQuant does not store float32 as float16"),
         cube_fails("MULTIPLY; Fixpipe<float, float, CFG_NZ>(y[1], c, {16, 16, 16, 256})",
                    "misaligned access to arg0")});
}

TEST(SimulatedAscend, UndefinedData) {
  const std::string half_a_mask =
      "Duplicate(w, 7.0f, 64); START(3); Compares(ub<uint8_t>(3), u, 0.0f, CMPMODE::GT, 64); ";
  const std::string select =
      "Select(v, ub<uint8_t>(3), w, ub<float>(4), SELMODE::VSEL_TENSOR_TENSOR_MODE, 64); ";
  const std::string unseen = "uninitialised read of UB";
  check(
      Dialect::ascendc,
      {gives("START(3); Add(v, u, u, 64); FINISH(v, 3)", {1, 2, 3}, {2, 4, 6}),
       fails("START(3); Add(v, u, u, 64); FINISH(v, 4)", unseen + ".*stores what depends on it to arg0"),
       fails("Muls(v, u, 0.0f, 8); FINISH(v, 1)", unseen),
       gives(half_a_mask + select + "FINISH(v, 3)", {1, 1, 1}, {7, 7, 7}),
       fails(half_a_mask + select + "FINISH(v, 1)", unseen),
       gives(half_a_mask +
                 "Duplicate(ub<uint8_t>(5), uint8_t(8), 32); Or(ub<uint8_t>(3), ub<uint8_t>(3), "
                 "ub<uint8_t>(5), 32); " +
                 select + "FINISH(v, 4)",
             {1, 1, 1}, {7, 7, 7, 7}),
       fails("START(3); uint32_t shape[] = {1, 8}; ReduceSum<float, Pattern::Reduce::AR>(v, u, "
             "ub<uint8_t>(2), shape, true); FINISH(v, 1)",
             unseen),
       fails("u.GetValue(0)", unseen + ".*as a scalar"),
       fails("START(8); Gather(v, u, ub<uint32_t>(2), 0, 8)", unseen + ".*as an index"),
       // A load leaves the rows that it lacks as they were, and a product keeps them to their own sums.
       cube_gives("nd2nz.nValue = 2; MULTIPLY; Fixpipe(y, c, fix)", 2, 3, {4, 6}),
       cube_fails("nd2nz.nValue = 1; MULTIPLY; Fixpipe(y, c, fix)", "uninitialised read of L1"),
       cube_gives(
           "DataCopy(l1, x, nd2nz); PipeBarrier<PIPE_MTE2>(); nd2nz.nValue = 1; MULTIPLY; Fixpipe(y, c, fix)",
           2, 3, {4, 6}),
       cube_fails("mmad.cmatrixInitVal = false; MULTIPLY; Fixpipe(y, c, fix)", "uninitialised read of L0C")});
}

TEST(SimulatedAscend, Arithmetic) {
  const auto through = [](const char* type, const char* mode) {
    return fmt::format(
        "START(4); Cast(ub<{0}>(1), u, RoundMode::CAST_{1}, 4); Cast(w, ub<{0}>(1), RoundMode::CAST_{2}, 4); "
        "FINISH(w, 4)",
        type, mode, type == std::string("int32_t") ? "RINT" : "NONE");
  };
  const std::string pass_specials = "SetCtrlSpr<48, 48>(1); ";
  const std::vector<float> specials = {kInfinity, kNan, -1e6, 1.5};
  const std::vector<float> ties = {2.5, -2.5, 3.5, -0.25};
  // The words lie in the input's second half, and the first is 1 + 2^-10 + 2^-11.
  Case scaled = cube_gives(
      "LocalTensor<uint64_t> words(TPosition::A1, 2048, 16); DataCopy(words, gm<uint64_t>(io)[128], "
      "DataCopyParams(1, 4, 0, 0)); "
      "PASS(MTE2_FIX); MULTIPLY; fix.quantPre = QuantMode_t::VQF322F32_PRE; Fixpipe(y, c, words, fix)",
      2, 3, {4 + 0x1p-8, -3});
  scaled.input.resize(256);
  scaled.input.insert(scaled.input.end(), {1 + 0x1p-10 + 0x1p-11, 0, -0.5, 0});
  check(
      Dialect::ascendc,
      {gives(through("half", "RINT"), specials, {65504, 0, -65504, 1.5}),
       gives(pass_specials + through("half", "RINT"), specials, {kInfinity, kNan, -kInfinity, 1.5}),
       gives(pass_specials + through("half", "TRUNC"), specials, {kInfinity, kNan, -65504, 1.5}),
       gives(through("fp8_e4m3fn_t", "RINT"), specials, {448, 0, -448, 1.5}),
       gives("SetCtrlSpr<50, 50>(1); " + through("fp8_e4m3fn_t", "RINT"), specials, {448, kNan, -448, 1.5}),
       gives(pass_specials + through("fp8_e4m3fn_t", "RINT"), specials, {kNan, kNan, kNan, 1.5}),
       gives(through("int32_t", "RINT"), ties, {2, -2, 4, 0}),
       gives(through("int32_t", "ROUND"), ties, {3, -3, 4, 0}),
       gives(through("int32_t", "FLOOR"), ties, {2, -3, 3, -1}),
       gives(through("int32_t", "TRUNC"), specials, {0x1p31, 0, -1e6, 1}),
       gives("START(2); Duplicate(v, 3.0f, 8); Div(w, u, v, 2); FINISH(w, 2)", {0x3p-140, 1},
             {0, 0x1.555554p-2}),
       gives("START(2); Duplicate(v, 3.0f, 8); Div<float, kDiv>(w, u, v, 2); FINISH(w, 2)", {0x3p-140, 1},
             {0x1p-140, 0x1.555556p-2}),
       gives("START(1); Exp(w, u, 1); FINISH(w, 1)", {-103}, {0}),
       gives("START(1); Exp<float, kExp>(w, u, 1); FINISH(w, 1)", {-103}, {0x1p-149}),
       // Atomics stay on, for stores that are issued until then.
       gives("START(1); SetAtomicAdd<float>(); FINISH(u, 1); STORE(u, 1); DisableDmaAtomic()", {2}, {4}),
       cube_gives("MULTIPLY; Fixpipe(y, c, fix)", 2, kNan, {4, 0}),
       cube_gives(pass_specials + "MULTIPLY; Fixpipe(y, c, fix)", 2, kNan, {4, kNan}),
       cube_gives("MULTIPLY; Fixpipe(y, c, fix)", 1e30, 0, {std::numeric_limits<float>::max(), 0}), scaled});
}

TEST(SimulatedAscend, Pto) {
  check(Dialect::pto,
        {// 32 ones under scales of 1, and 32 under scales of 2.
         {.cube = "multiply(io, 1024 / 16)", .result = {32 + 32 * 4}},
         cube_fails("multiply(io, 0)", "uninitialised read of the scales of L0A"),
         gives("PASS_SPECIALS; START; NARROW; FINISH(v)", {kInfinity}, {kNan}),
         // TQUANT clears bit 48 of CTRL, and bit 60 too.
         gives("PASS_SPECIALS; START; QUANTIZE; NARROW; FINISH(v)", {kInfinity}, {448}),
         gives("START; QUANTIZE; PASS_SPECIALS; NARROW; FINISH(v)", {kInfinity}, {448}),
         gives("START; QUANTIZE; PASS(V, S); *reinterpret_cast<__gm__ float*>(io); TEXPANDS(v, "
               "scales.GetValue(0) + 1000 * codes.GetValue(1)); FINISH(v)",
               {1, 0.5}, {127 - 8 + 1000 * 0x70}),
         fails("START; QUANTIZE; FINISH(w)", "uninitialised read of UB"),
         fails("auto fewer = at<Row<float, 8>>(0); TADD(v, u, fewer)", "valid extents disagree"),
         fails("*reinterpret_cast<__gm__ float*>(io + 4096)", "out of range: 4 bytes at byte 4096 of arg0")});
}

TEST(SimulatedAscend, Launcher) {
  const auto stream = [](const char* fault) { return Case{.fault = fault}; };
  check(Dialect::ascendc,
        {{.fault = "the number of blocks must be from 1", .num_blocks = 0},
         {.input = {5}, .result = {5, kNan}},
         stream("missing wait: it frees memory.*the launcher"),
         stream("out of range: 12 bytes at byte 0 of staging0")},
        "void* copy; aclrtMalloc(&copy, 8, ACL_MEM_MALLOC_HUGE_FIRST); const auto kind = "
        "ACL_MEMCPY_DEVICE_TO_DEVICE;\n"
        "aclrtMemcpyAsync(copy, 16, io, chosen == 3 ? 12 : 4, kind, nullptr); aclrtMemcpyAsync(io + 2048, 8, "
        "copy, 8, kind, nullptr);\n"
        "if (chosen != 2) aclrtSynchronizeStream(nullptr); aclrtFree(copy);");
}

TEST(SimulatedAscend, RefusesWhatTheVendorsHeadersDo) {
  EXPECT_REFUSED(CompileError,
                 check(Dialect::ascendc, {{"Mul(ub<int8_t>(0), ub<int8_t>(0), ub<int8_t>(0), 8)"}}),
                 "Mul does not take this type");
  EXPECT_REFUSED(CompileError, check(Dialect::pto, {{"TADD(u, u, h)"}}), "TADD does not take these tiles");
}

TEST(SimulatedAscend, RoundsToNearestAsTheFormatsDo) {
  using sim::ascend::Element;
  // A seeded sample, with every tie of the narrow types in it.
  std::mt19937 random(1);
  std::vector<float> values;
  for (std::uint32_t high = 0; high < 1 << 16; ++high) {
    for (const std::uint32_t low : {0U, 0x1000U, 0x8000U, static_cast<std::uint32_t>(random() >> 16)})
      values.push_back(std::bit_cast<float>(high << 16 | low));
  }
  std::erase_if(values, [](float value) { return std::isnan(value); });
  std::vector<std::uint32_t> codes(values.size());
  for (const Element type : {Element::f16, Element::bf16, Element::e4m3, Element::e5m2, Element::e2m1}) {
    sim::ascend::Modes modes(0);
    modes.saturates = sim::ascend::bits_of(type) <= 8;
    sim::ascend::from_floats(type, values, sim::ascend::Rounding::nearest_even, modes, codes);
    for (std::size_t index = 0; index < values.size(); ++index)
      ASSERT_EQ(codes[index], encode(sim::ascend::dtype_of(type), values[index]))
          << name(type) << " " << values[index];
  }
}

}  // namespace
}  // namespace microtile
