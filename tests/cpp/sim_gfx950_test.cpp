// sim:gfx950's models, apart from the code generator: on raw registers, and on kernels written by hand.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "format/encoding.hpp"
#include "ir/trace.hpp"
#include "microtile/microtile.hpp"
#include "runtime/arguments.hpp"
#include "sim/core/host_code.hpp"
#include "sim/hip/mfma.hpp"
#include "sim/hip/simulation.hpp"

namespace microtile::sim::hip {
namespace {

namespace T = language;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

constexpr std::array kFormats = {DType::e4m3, DType::e5m2, DType::e2m3, DType::e3m2, DType::e2m1};

/// An operand, laid out from the lanes' side: each asks which element its next bits hold.
struct Registers {
  std::array<std::array<unsigned, 8>, kWaveSize> words{};
  std::array<unsigned, kWaveSize> scales{};
  std::array<std::array<double, 128>, 16> values{};

  void put(int lane, int index, int bits, std::uint32_t code) {
    for (int bit = 0; bit < bits; ++bit)
      words[lane][(index * bits + bit) / 32] |= (code >> bit & 1) << (index * bits + bit) % 32;
  }
};

/// `value` gives each row's element at k. The other bytes of the scale registers are NaN.
template <class Value>
Registers scaled_operand(DType type, int byte, std::mt19937& random, const Value& value) {
  Registers operand;
  std::array<int, kWaveSize> exponents{};
  for (int lane = 0; lane < kWaveSize; ++lane) {
    exponents[lane] = static_cast<int>(random() % 4) - 2;
    operand.scales[lane] = ~(static_cast<unsigned>(128 - exponents[lane]) << 8 * byte);
  }
  const int bits = info(type).bits;
  for (int lane = 0; lane < kWaveSize; ++lane) {
    for (int j = 0; j < 32; ++j) {
      const int row = lane % 16;
      const int k = bits == 8 ? 64 * (j / 16) + 16 * (lane / 16) + j % 16 : 32 * (lane / 16) + j;
      const auto element = static_cast<float>(value(row, k));
      operand.put(lane, j, bits, encode(type, element));
      operand.values[row][k] = std::ldexp(element, exponents[row + 16 * (k / 32)]);
    }
  }
  return operand;
}

/// Each sum starts as its register's number.
template <class Sum = float>
void expect_product(Mfma form, const Registers& a, const Registers& b) {
  std::array<Mfma, kWaveSize> operands{};
  std::array<Mfma*, kWaveSize> lanes{};
  for (int lane = 0; lane < kWaveSize; ++lane) {
    form.a = {a.words[lane].data(), form.a.format, form.a.byte, a.scales[lane]};
    form.b = {b.words[lane].data(), form.b.format, form.b.byte, b.scales[lane]};
    for (int r = 0; r < 4; ++r) form.sums[r] = std::bit_cast<unsigned>(static_cast<Sum>(r));
    lanes[lane] = &(operands[lane] = form);
  }
  multiply_in_wave({}, lanes);
  for (int lane = 0; lane < kWaveSize; ++lane) {
    for (int r = 0; r < 4; ++r) {
      const auto& row = a.values[4 * (lane / 16) + r];
      ASSERT_EQ(std::bit_cast<Sum>(operands[lane].sums[r]),
                std::inner_product(row.begin(), row.end(), b.values[lane % 16].begin(), 1.0 * r))
          << "lane " << lane << ", register " << r;
    }
  }
}

TEST(Mfma, EveryPairOfFormatsTakesEachBlocksOwnScale) {
  std::mt19937 random(1);
  const auto any = [&](int, int) { return static_cast<int>(random() % 9) - 4; };
  for (int pair = 0; pair < 25; ++pair) {
    SCOPED_TRACE(pair);
    const Mfma form{Mfma::Form::scaled, {nullptr, pair / 5, pair % 4}, {nullptr, pair % 5, pair / 4 % 4}};
    const Registers b = scaled_operand(kFormats[form.b.format], form.b.byte, random, any);
    expect_product(form, scaled_operand(kFormats[form.a.format], form.a.byte, random, any), b);
    for (int first = 0; first < 128; first += 16) {
      const auto one_hot = [&](int row, int k) { return k == first + row; };
      expect_product(form, scaled_operand(kFormats[form.a.format], form.a.byte, random, one_hot), b);
    }
  }
}

TEST(Mfma, PlainOperandsLieInOneRunALane) {
  std::mt19937 random(2);
  const auto operand = [&](DType type) {
    Registers made;
    const int run = 128 / info(type).bits;
    for (int at = 0; at < kWaveSize * run; ++at) {
      const int value = static_cast<int>(random() % 256) - 128;
      made.put(at / run, at % run, info(type).bits,
               type == DType::int8 ? value : encode(type, static_cast<float>(value)));
      made.values[at / run % 16][at / run / 16 * run + at % run] = value;
    }
    return made;
  };
  expect_product({Mfma::Form::bfloat16}, operand(DType::bfloat16), operand(DType::bfloat16));
  expect_product({Mfma::Form::float16}, operand(DType::float16), operand(DType::float16));
  expect_product<int>({Mfma::Form::int8}, operand(DType::int8), operand(DType::int8));
}

/// Two waves, with 4096 bytes in each of `in`, `tile` and `out`. The core count picks one of the cases, each
/// of which stems from the line of program.py that has its number.
constexpr auto kCases = std::to_array<std::string_view>({
    /* 1 */ "load(0); mt::wait_for_loads<0>(); mt::synchronize<128>(); copy(thread ^ 64);",
    /* 2 */ "load(0); load(2048); mt::wait_for_loads<1>(); copy(thread ^ 1); mt::wait_for_loads<0>();",
    /* 3 */ "load(0); load(2048); mt::wait_for_loads<1>(); copy(128 + thread);",
    /* 4 */ "load(0); mt::synchronize<128>(); copy(thread);",
    /* 5 */ "load(0); mt::wait_for_loads<0>(); mt::synchronize<128>(); copy(thread ^ 64); load(0);",
    /* 6 */ "load(0); mt::wait_for_loads<0>(); copy(thread ^ 64);",
    /* 7 */ "load(0);",
    /* 8 */ "load(thread % 2 * 2048);",
    /* 9 */ "if (thread != 70) load(0); mt::wait_for_loads<0>();",
    /* 10 */ "mt::load_to_shared<8>(shared, in, true);",
    /* 11 */
    "mt::load_to_shared<12>(shared + thread / 64 * 1024, in, true); mt::wait_for_loads<0>(); "
    "mt::synchronize<128>(); copy(0);",
    /* 12 */ "load(3072);",
    /* 13 */ "mt::load_to_shared<16>(shared + thread / 64 * 1024, in + 4096, true);",
    /* 14 */ "mt::wait_for_loads<64>();",
    /* 15 */ "clear; mt::mfma_scaled<5, 0, 0, 0>(sums, 0, words, words, 0, 0);",
    /* 16 */ "clear; mt::mfma_scaled<0, 0, 0, 4>(sums, 0, words, words, 0, 0);",
    /* 17 */ "clear; if (thread != 3) mt::mfma(mt::bfloat16{}, sums, 0, words, words);",
    /* 18 */ "mt::mfma(mt::bfloat16{}, sums, 0, words, words);",
    /* 19 */ "if (thread < 64) mt::synchronize<128>();",
    /* 20 */ "words[0] = mt::shuffle_xor(thread, 37); mt::store_global_words<1>(four, out + thread, true);",
    /* 21 */
    "mt::load_to_shared<16>(shared + thread / 64 * 1024, in + 16 * thread, thread == 0); "
    "mt::wait_for_loads<0>(); copy(thread);",
});

Module module_of_cases(const runtime::BoundArguments& bound) {
  const auto program = [](std::span<const T::Buffer> arrays) {
    const T::Kernel block({1});
    const T::Buffer tile = T::alloc_shared({4096}, DType::uint8, "tile");
    T::copy(arrays[0].at({0}), tile);
    T::copy(tile, arrays[1].at({0}));
  };
  Module module{.entry = "cases",
                .body = R"(KERNEL(128) cases(mt::u8* in, int, mt::u8* out, int, int chosen) {
#define load(at) mt::load_to_shared<16>(shared + (at) + thread / 64 * 1024, in + (at) + 16 * thread, true)
#define copy(n) mt::load_shared_words<16>(four, shared + 16 * (n)), mt::store_global_words<16>(four, out + 16 * (n), true)
#define clear for (int n = 0; n < 4; ++n) sums[n] = 0
const int thread = mt::thread_index();
mt::u32 words[8] = {}, (&four)[4] = reinterpret_cast<mt::u32(&)[4]>(words);
mt::Registers<float, 4> sums;
)",
                .kernel = ir::trace("cases",
                                    {runtime::make_buffer("in", bound.signature[0]),
                                     runtime::make_buffer("out", bound.signature[1])},
                                    program),
                .report = {.threads = 128, .shared_bytes = 4096}};
  module.kernel.shared_layouts[ir::tiles_of(module.kernel).at(0).get()] = {1, 4096, 4096};
  module.locations.resize(std::count(module.body.begin(), module.body.end(), '\n'), {"program.py", 0});
  for (int number = 1; number <= std::ssize(kCases); ++number) {
    module.body += fmt::format("if (chosen == {}) {{ {} }}\n", number, kCases[number - 1]);
    module.locations.push_back({"program.py", number});
  }
  module.body += "}\n";
  module.locations.push_back(module.locations[0]);
  module.source = module.body;
  return module;
}

class Waves : public testing::Test {
 protected:
  using Bytes = std::array<std::uint8_t, 4096>;

  Waves() {
    for (std::size_t at = 0; at < in_.size(); ++at) in_[at] = 1 + at % 251;
  }

  /// Empty if there is none.
  std::string fault_of(int number) {
    const std::vector<Argument> arguments = {Tensor(in_.data(), DType::uint8, {4096}),
                                             Tensor(out_.data(), DType::uint8, {4096})};
    const runtime::BoundArguments bound = runtime::bind_arguments(arguments, Target::sim_gfx950);
    static const microtile::hip::Launcher launcher(module_of_cases(bound));
    static const Simulation simulation(launcher,
                                       compile_for_host("cases", host_source(launcher.module())).binary);
    out_.fill(0xFF);
    try {
      simulation.run(bound.arrays, number);
    } catch (const SimulationError& error) {
      return error.what();
    }
    return "";
  }

  alignas(16) Bytes in_{};
  alignas(16) Bytes out_{};
};

TEST_F(Waves, ALoadIsDeliveredToItsWaveByTheWaitAndToOthersByTheBarrier) {
  for (const char* seed : {"0", "1", "2", "3"}) {
    setenv("MICROTILE_SIM_SEED", seed, 1);
    for (const int number : {1, 2}) {
      EXPECT_EQ(fault_of(number), "");
      EXPECT_TRUE(std::equal(in_.begin(), in_.begin() + 2048, out_.begin()));
    }
    // The reader or the writer may come first.
    EXPECT_THAT(fault_of(6), ContainsRegex("^program.py:6: (race on|uninitialised read of) tile"));
  }
  unsetenv("MICROTILE_SIM_SEED");
}

TEST_F(Waves, ALaneOutsideItsArrayLoadsZeros) {
  EXPECT_EQ(fault_of(21), "");
  EXPECT_TRUE(std::equal(in_.begin(), in_.begin() + 16, out_.begin()));
  EXPECT_EQ(std::count(out_.begin(), out_.end(), 0), 2048 - 16);
}

TEST_F(Waves, AShuffleSpansAll64Lanes) {
  EXPECT_EQ(fault_of(20), "");
  for (int thread = 0; thread < 128; ++thread) EXPECT_EQ(out_[thread], thread ^ 37);
}

TEST_F(Waves, NeitherALaxCountNorABarrierDeliversALoad) {
  EXPECT_THAT(fault_of(3), AllOf(ContainsRegex(R"(^program.py:3: race on tile\[[23][0-9]{3}\])"),
                                 HasSubstr("writes it by a direct-to-LDS load"), HasSubstr("on sim:gfx950")));
  EXPECT_THAT(fault_of(4), HasSubstr("program.py:4: race on tile"));
}

TEST_F(Waves, AStageIsReusedOnlyAfterABarrier) {
  EXPECT_THAT(fault_of(5), AllOf(HasSubstr("program.py:5: race on tile"), HasSubstr("reads it")));
}

TEST_F(Waves, EveryLoadIsWaitedFor) { EXPECT_THAT(fault_of(7), HasSubstr("program.py:7: missing wait")); }

TEST_F(Waves, ALoadHasOneDestination) {
  EXPECT_THAT(fault_of(8), HasSubstr("program.py:8: divergence: a direct-to-LDS load has one destination"));
}

TEST_F(Waves, TwelveBytesLeaveAHole) {
  EXPECT_THAT(fault_of(11), HasSubstr("program.py:11: uninitialised read of tile[12]"));
}

TEST_F(Waves, LoadsStayInsideTheirTileAndArray) {
  EXPECT_THAT(fault_of(12), ContainsRegex("program.py:12: out of range: .* past the end of tile"));
  EXPECT_THAT(fault_of(13), HasSubstr("program.py:13: out of range: 16 bytes at byte 4096 of in"));
}

TEST_F(Waves, ImmediatesMustBeInRange) {
  EXPECT_THAT(fault_of(10), HasSubstr("takes 1, 2, 4, 12 or 16 bytes a lane, got 8"));
  EXPECT_THAT(fault_of(14), HasSubstr("vmcnt counts from 0 to 63, got 64"));
  EXPECT_THAT(fault_of(15), HasSubstr("program.py:15: out of range: cbsz of v_mfma_scale"));
  EXPECT_THAT(fault_of(16), HasSubstr("op_sel of v_mfma_scale picks a byte from 0 to 3, got 4"));
}

TEST_F(Waves, AllMustTakePart) {
  EXPECT_THAT(fault_of(9), HasSubstr("1 more of the 64 that direct-to-LDS load needs"));
  EXPECT_THAT(fault_of(17),
              AllOf(HasSubstr("program.py:17: deadlock"), HasSubstr("1 more of the 64 that MFMA needs")));
  EXPECT_THAT(fault_of(19),
              HasSubstr("threads 0 to 63 of block 0 waiting for 64 more of the 128 that s_barrier"));
}

TEST_F(Waves, SumsAreClearedFirst) {
  EXPECT_THAT(fault_of(18), HasSubstr("program.py:18: uninitialised read of sums"));
}

}  // namespace
}  // namespace microtile::sim::hip
