// Maps, reductions, control flow and launches.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <cfenv>
#include <limits>
#include <numeric>

#include "cpu_fixture.hpp"
#include "microtile/error.hpp"

namespace microtile::cpu_test {
namespace {

using T::Expr;
using testing::ElementsAre;
using testing::IsNan;
using Integers = std::vector<std::int32_t>;
using Floats = std::vector<float>;

class CpuProgram : public CpuTest {
 protected:
  template <class Value>
  static Tensor wrap_row(std::vector<Value>& values) {
    return wrap(values, std::is_same_v<Value, float> ? DType::float32 : DType::int32, {std::ssize(values)});
  }

  template <class Result, class Value>
  static std::vector<Result> map(std::vector<Value> a, std::vector<Value> b,
                                 const std::function<Expr(const Expr&, const Expr&)>& function) {
    std::vector<Result> out(a.size());
    run({wrap_row(a), wrap_row(b), wrap_row(out)}, [&](Buffers x) {
      const T::Kernel block({1});
      for (const auto& [i] : T::Parallel({static_cast<int>(a.size())})) x[2](i) = function(x[0](i), x[1](i));
    });
    return out;
  }
};
FOR_EACH_MICRO_KERNEL_SET(CpuProgram);

TEST_P(CpuProgram, IntegersWrapAndNeverTrap) {
  constexpr int kMin = std::numeric_limits<int>::min();
  const auto apply = [](const auto& function) {
    return map<int>(Integers{-7, 6, kMin, 5}, Integers{2, 3, -1, 0}, function);
  };
  EXPECT_THAT(apply(std::plus<>()), ElementsAre(-5, 9, ~kMin, 5));
  EXPECT_THAT(apply(std::minus<>()), ElementsAre(-9, 3, kMin + 1, 5));
  EXPECT_THAT(apply(std::multiplies<>()), ElementsAre(-14, 18, kMin, 0));
  EXPECT_THAT(apply(std::divides<>()), ElementsAre(-3, 2, kMin, 0));
  EXPECT_THAT(apply(std::modulus<>()), ElementsAre(-1, 0, 0, 0));
  EXPECT_THAT(apply([](auto a, auto b) { return (a >> (b & 3)) ^ (1 << (b & 3) | 16); }),
              ElementsAre(-22, 24, -268435432, 20));
  EXPECT_THAT(apply([](auto a, auto b) { return T::cast(DType::uint32, a) < b; }), ElementsAre(0, 0, 1, 0));
  EXPECT_THAT(apply([](auto a, auto b) { return (a <= b && a != -7) || !(b == 0 || a > 0); }),
              ElementsAre(1, 0, 1, 0));
  EXPECT_THAT(apply([](auto a, auto b) { return T::cast(DType::int64, a) * b >> 31; }),
              ElementsAre(-1, 0, 1, 0));
  EXPECT_THAT(apply([](auto a, auto b) { return T::cast(DType::int8, T::min(a, b) * 50); }),
              ElementsAre(-94, -106, 0, 0));
}

TEST_P(CpuProgram, RealsKeepNanAndCastsSaturate) {
  const Floats left{-2.5F, NAN, 1e10F, -0.0F};
  const Floats right{4, 1, NAN, 0};
  EXPECT_THAT(map<float>(left, right, T::max), ElementsAre(4, IsNan(), IsNan(), 0));
  EXPECT_THAT(map<float>(left, right, T::min), ElementsAre(-2.5F, IsNan(), IsNan(), 0));
  EXPECT_FALSE(std::signbit(map<float>(left, right, T::max)[3]));
  EXPECT_THAT(map<int>(left, right, [](auto a, auto) { return a; }), ElementsAre(-2, 0, 2147483647, 0));
  EXPECT_THAT(map<float>(left, right,
                         [](auto a, auto b) { return T::if_then_else(a < b, -T::abs(a) / b, T::rsqrt(b)); }),
              ElementsAre(-0.625F, 1, IsNan(), INFINITY));
  EXPECT_THAT(map<float>(left, right, [](auto a, auto) { return T::cast(DType::e4m3, a); }),
              ElementsAre(-2.5F, IsNan(), 448, 0));
  EXPECT_THAT(map<float>(Floats{2.5F, -9}, Floats{0, 0},
                         [](auto a, auto) {
                           const Expr code = T::reinterpret(DType::uint8, T::cast(DType::e2m1, a));
                           return T::reinterpret(DType::e2m1, T::cast(DType::uint8, code ^ 8));
                         }),
              ElementsAre(-2, 6));
}

TEST_P(CpuProgram, ExpAndErfAreAccurateEverywhere) {
  Floats x{0.0F, -0.0F, INFINITY, -INFINITY, NAN, 88.72283F, 88.72284F, -103.9F, -104.0F};
  for (std::int64_t bits = 0; bits < 1LL << 32; bits += 40009)
    x.push_back(float_from_bits(static_cast<int>(bits)));
  const auto check = [&](Expr (*function)(const Expr&), double (*exact)(double)) {
    const Floats out = map<float>(x, x, [&](auto a, auto) { return function(a); });
    for (std::size_t i = 0; i < x.size(); ++i) {
      const auto expected = static_cast<float>(exact(x[i]));
      if (identical(out[i], expected)) continue;
      ASSERT_TRUE(std::isfinite(expected)) << x[i];
      ASSERT_LE(std::abs(std::int64_t{float_bits(out[i])} - float_bits(expected)), 2) << x[i];
    }
  };
  check(T::exp, std::exp);
  check(T::erf, std::erf);
}

TEST_P(CpuProgram, MapsRunGatherAndScatterAlongAnyAxis) {
  Integers in(std::size_t{300} * 5);
  std::iota(in.begin(), in.end(), 0);
  Integers turned(in.size(), -1);
  Integers picked(in.size(), -1);
  run({wrap(in, DType::int32, {300, 5}), wrap(turned, DType::int32, {5, 300}),
       wrap(picked, DType::int32, {300, 5})},
      [](Buffers x) {
        const T::Kernel block({1});
        for (const auto& [i, j] : T::Parallel({6, 310})) x[1](i, j) = x[0](j - 1, i) + i;
        for (const auto& [i, j] : T::Parallel({300, 5})) x[2](299 - i, j) = x[0](i * 2, (i + j) % 5);
      });
  for (int i = 0; i < 300; ++i) {
    for (int j = 0; j < 5; ++j) {
      ASSERT_EQ(turned[j * 300 + i], (i > 0 ? in[(i - 1) * 5 + j] : 0) + j);
      ASSERT_EQ(picked[(299 - i) * 5 + j], i < 150 ? in[i * 10 + (i + j) % 5] : 0);
    }
  }
}

TEST_P(CpuProgram, MapsReachPackedElements) {
  ScaledMatrix q(parse_format("mxfp6_e2m3"), 1, 7);
  Floats out(7);
  run({q.tensor(), wrap_row(out)}, [](Buffers x) {
    const T::Kernel block({1});
    for (const auto& [i] : T::Parallel({9})) x[0].data()(0, i) = i;
    for (const auto& [i] : T::Parallel({7})) x[1](i) = x[0].data()(0, 6 - i);
  });
  EXPECT_THAT(out, ElementsAre(6, 5, 4, 3, 2, 1, 0));
  EXPECT_EQ(q.code(0, 1), 0x08);
  EXPECT_EQ(q.data.back() >> 2, 0);
}

TEST_P(CpuProgram, AtomicUpdatesLoseNothing) {
  Integers totals{0, 0, -5};
  run({wrap_row(totals)}, [](Buffers x) {
    const T::Kernel block({5000});
    for (const auto& [i] : T::Parallel({9})) {
      T::atomic_add(x[0](i % 2), 1);
      T::atomic_max(x[0](2), block[0] - i);
    }
  });
  EXPECT_THAT(totals, ElementsAre(25000, 20000, 4999));

  Floats terms = random_floats(200000);
  Floats sum{0};
  run({wrap_row(terms), wrap_row(sum)}, [](Buffers x) {
    const T::Kernel block({2000});
    for (const auto& [i] : T::Parallel({100})) T::atomic_add(x[1](0), x[0](block[0] * 100 + i));
  });
  EXPECT_EQ(sum[0], std::accumulate(terms.begin(), terms.end(), 0.0F));
}

TEST_P(CpuProgram, ReducesRunsAlongAnyAxis) {
  Floats sums(4);
  Floats extremes(4);
  run({wrap(sums, DType::float32, {2, 2}), wrap_row(extremes)}, [](Buffers x) {
    const T::Kernel block({1});
    const T::Buffer values = T::alloc_fragment({2, 140}, DType::float32);
    const T::Buffer halves = T::alloc_fragment({2, 2}, DType::float32);
    const T::Buffer pair = T::alloc_fragment({2}, DType::float32);
    for (const auto& [i, j] : T::Parallel({2, 140})) values(i, j) = j - 100 * i;
    T::fill(halves, 1);
    T::reduce_sum(values, halves, {.clear = false});
    T::copy(halves, x[0].at({0, 0}));
    T::reduce_min(halves, pair, {.dim = 0});
    T::copy(pair, x[1].at({0}));
    for (const auto& [j] : T::Parallel({1})) values(0, j + 40) = NAN;
    T::reduce_absmax(values, pair);
    T::copy(pair, x[1].at({2}));
  });
  EXPECT_THAT(sums, ElementsAre(2416, 7316, -4584, 316));
  EXPECT_THAT(extremes, ElementsAre(-4584, 316, IsNan(), 100));
}

TEST_P(CpuProgram, BoundsAndConditionsComeFromMemory) {
  Integers bounds{1, 8, 3};
  Integers out(9);
  const auto program = [](Buffers x) {
    const T::Kernel block({x[1].shape(0)});
    for (const Expr& step : T::Serial(x[0](0), x[0](1), x[0](2))) {
      const Expr square = T::let("square", step * step);
      if (const T::If mine{step == block[0]}) T::fill(x[1].slice({step}, {1}), square);
    }
  };
  run({wrap_row(bounds), wrap_row(out)}, program);
  EXPECT_THAT(out, ElementsAre(0, 1, 0, 0, 16, 0, 0, 49, 0));

  // Large enough that the error is raised among threads.
  out.resize(1 << 20);
  bounds[2] = 0;
  EXPECT_THAT(
      [&] {
        run({wrap_row(bounds), wrap_row(out)}, program);
      },
      testing::ThrowsMessage<ValueError>(testing::HasSubstr("step must be positive, got 0")));
}

TEST_P(CpuProgram, ReachesPastTwoToThe32) {
  constexpr std::int64_t kSize = (1LL << 32) + 100;
  void* memory =
      mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  auto* bytes = static_cast<std::uint8_t*>(memory);
  bytes[kSize - 1] = 9;
  run({Tensor(memory, DType::uint8, {kSize})}, [](Buffers x) {
    const T::Kernel block({1});
    const T::Buffer tile = T::alloc_shared({8}, DType::uint8);
    T::copy(x[0].at({x[0].shape(0) - 4}), tile);
    for (const auto& [i] : T::Parallel({8})) x[0](x[0].shape(0) - 20 + i) = tile(i) + 1;
  });
  EXPECT_THAT(Bytes(bytes + kSize - 20, bytes + kSize - 11), ElementsAre(1, 1, 1, 10, 1, 1, 1, 1, 0));
  munmap(memory, kSize);
}

TEST_P(CpuProgram, IgnoresAndRestoresTheCallersRounding) {
  std::fesetround(FE_UPWARD);
  const Floats sum = map<float>(Floats{1}, Floats{0x1p-30F}, std::plus<>());
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_THAT(sum, ElementsAre(1));
}

TEST_P(CpuProgram, RefusesAnUnknownSetOfMicroKernels) {
  setenv("MICROTILE_CPU", "abacus", 1);
  EXPECT_THAT(
      [] { cpu::select_micro_kernels(); },
      testing::ThrowsMessage<ValueError>(testing::ContainsRegex("MICROTILE_CPU is 'abacus'.*portable")));
}

}  // namespace
}  // namespace microtile::cpu_test
