#include <gmock/gmock.h>

#include "cpu_fixture.hpp"

namespace microtile::cpu_test {
namespace {

struct Tiles {
  int m;
  int n;
  int k;
  int splits = 1;
};

/// The first two decode in registers, and the others into panels.
constexpr std::array kTiles{Tiles{1, 7, 96}, Tiles{16, 24, 512, 2}, Tiles{13, 40, 32, 3},
                            Tiles{32, 272, 288}};

class CpuMma : public CpuTest {
 protected:
  /// The product, in an output that spans `padding` more rows and columns.
  std::vector<float> multiply(const Operand& a, const Operand& b, Tiles tiles, int padding = 0) {
    const Shape shape{shape_of(a)[0] + padding, shape_of(b)[0] + padding};
    std::vector<float> out(shape[0] * shape[1], -1);
    report_ = run({a, b, wrap(out, DType::float32, shape)}, [&](Buffers x) {
      const T::Kernel block({T::ceildiv(x[2].shape(0), tiles.m), T::ceildiv(x[2].shape(1), tiles.n)},
                            {.splits = tiles.splits});
      const T::Buffer left = T::alloc_shared({tiles.m, tiles.k}, x[0].dtype());
      const T::Buffer right = T::alloc_shared({tiles.n, tiles.k}, x[1].dtype());
      const T::Buffer acc = T::alloc_fragment({tiles.m, tiles.n}, DType::float32);
      T::clear(acc);
      for (const T::Expr& k : T::Serial(block.split(), T::ceildiv(x[0].shape(1), tiles.k), tiles.splits)) {
        T::copy(x[0].at({block[0] * tiles.m, k * tiles.k}), left);
        T::copy(x[1].at({block[1] * tiles.n, k * tiles.k}), right);
        T::gemm(left, right, acc, {.transpose_B = true});
      }
      if (const T::If has_total{T::sum_splits(acc)})
        T::copy(acc, x[2].at({block[0] * tiles.m, block[1] * tiles.n}));
    });
    return out;
  }

  ScaledMatrix random_matrix(const Format& format, int rows, int columns) {
    ScaledMatrix q(format, rows, columns);
    q.data = random_bytes(std::ssize(q.data));
    // Keeps 8-bit floats finite.
    for (std::uint8_t& byte : q.data) byte &= info(format.element).specials == Specials::none ? 0xFF : 0xBF;
    q.scales = format.two_level ? random_bytes(std::ssize(q.scales), 40, 70)
                                : random_bytes(std::ssize(q.scales), 125, 129);
    return q;
  }

  KernelReport report_;
};
FOR_EACH_MICRO_KERNEL_SET(CpuMma);

TEST_P(CpuMma, EveryFormatOnEitherSideMatchesFloat64) {
  constexpr int kM = 19;
  constexpr int kN = 283;
  constexpr int kK = 587;
  for (std::size_t index = 0; index < formats().size(); ++index) {
    ScaledMatrix a = random_matrix(formats()[(index + 3) % formats().size()], kM, kK);
    ScaledMatrix b = random_matrix(formats()[index], kN, kK);
    std::vector<double> left(std::size_t{kM} * kK);
    std::vector<double> right(std::size_t{kN} * kK);
    for (int i = 0; i < std::ssize(left); ++i) left[i] = a.value(i / kK, i % kK);
    for (int i = 0; i < std::ssize(right); ++i) right[i] = b.value(i / kK, i % kK);
    for (const Tiles& tiles : kTiles) {
      const std::vector<float> out = multiply(a.tensor(), b.tensor(), tiles);
      for (int i = 0; i < kM * kN; ++i) {
        double sum = 0;
        double magnitude = 0;
        for (int k = 0; k < kK; ++k) {
          sum += left[i / kN * kK + k] * right[i % kN * kK + k];
          magnitude += std::abs(left[i / kN * kK + k] * right[i % kN * kK + k]);
        }
        ASSERT_NEAR(out[i], sum, magnitude * 2e-6)
            << b.format.name << ", tile rows " << tiles.m << ", element " << i;
      }
      EXPECT_THAT(report_.instructions, testing::Contains(testing::HasSubstr(GetParam())));
    }
  }
}

TEST_P(CpuMma, IntegerProductsAreExactForAnyTileAndDepth) {
  constexpr int kM = 14;
  constexpr int kN = 37;
  for (const auto& [left, right] : {std::pair{"mxint8", "mxfp4"}, {"mxfp4", "mxfp4"}, {"nvfp4", "nvfp4"}}) {
    for (const int depth : {45, 544, 2309}) {
      ScaledMatrix a = random_matrix(parse_format(left), kM, depth);
      ScaledMatrix b = random_matrix(parse_format(right), kN, depth);
      // Under scales of one and two, float32 holds every partial sum.
      for (ScaledMatrix* q : {&a, &b}) {
        for (std::uint8_t& scale : q->scales) scale = encode(q->format.scale, 1.0F + scale % 2);
      }
      std::vector<float> expected(std::size_t{kM} * kN);
      for (int k = 0; k < depth; ++k) {
        for (int j = 0; j < kN; ++j) {
          const float weight = b.value(j, k);
          for (int i = 0; i < kM; ++i) expected[i * kN + j] += a.value(i, k) * weight;
        }
      }
      for (const Tiles& tiles :
           {Tiles{1, 7, 544}, Tiles{11, 24, 2048}, Tiles{3, 8, 64}, Tiles{32, 272, 608}}) {
        ASSERT_EQ(multiply(a.tensor(), b.tensor(), tiles), expected)
            << left << ", K " << depth << ", tile rows " << tiles.m;
        if (GetParam() != "portable") {
          EXPECT_THAT(report_.instructions, testing::Contains(testing::HasSubstr("integers")));
        }
      }
    }
  }
}

TEST_P(CpuMma, ScalesAtTheEndsOfTheRange) {
  const Format& mxfp8 = parse_format("mxfp8");
  ScaledMatrix a(mxfp8, 2, 1);
  ScaledMatrix b(parse_format("mxfp4"), 3, 1);
  a.data = {0x38, 0x38};
  a.scales = {0, 254};
  b.data = {2, 2, 2};
  b.scales = {254, 0, 255};
  for (const Tiles& tiles : kTiles) {
    EXPECT_THAT(multiply(a.tensor(), b.tensor(), tiles),
                testing::ElementsAre(1, 0, testing::IsNan(), INFINITY, 1, testing::IsNan()));
  }
}

TEST_P(CpuMma, BitsDoNotDependOnStridesOrOnTheOtherRows) {
  constexpr int kM = 11;
  constexpr int kN = 21;
  constexpr int kK = 333;
  std::vector<float> a = random_floats(std::int64_t{kM} * kK);
  std::vector<float> b = random_floats(std::int64_t{kN} * kK);
  std::vector<float> turned(b.size());
  for (int i = 0; i < kN * kK; ++i) turned[i % kK * kN + i / kK] = b[i];
  const Tensor right = wrap(b, DType::float32, {kN, kK});
  for (const Tiles& tiles : {kTiles[1], Tiles{8, 8, 24}}) {
    const std::vector<float> whole = multiply(wrap(a, DType::float32, {kM, kK}), right, tiles);
    EXPECT_EQ(multiply(wrap(a, DType::float32, {kM, kK}), wrap(turned, DType::float32, {kK, kN}).T(), tiles),
              whole);
    for (std::int64_t rows = 1; rows < kM; ++rows) {
      EXPECT_EQ(multiply(Tensor(&a[(kM - rows) * kK], DType::float32, {rows, kK}), right, tiles),
                std::vector(whole.end() - rows * kN, whole.end()));
    }
  }
}

TEST_P(CpuMma, ZerosPastAnEdgeStillMeetInfinities) {
  using testing::IsNan;
  std::vector<float> a{INFINITY, 2};
  std::vector<float> b{3, INFINITY};
  for (const Tiles& tiles : {Tiles{4, 4, 32}, Tiles{8, 8, 32}}) {
    EXPECT_THAT(multiply(wrap(a, DType::float32, {2, 1}), wrap(b, DType::float32, {2, 1}), tiles, 1),
                testing::ElementsAre(INFINITY, INFINITY, IsNan(), 6, INFINITY, 0, 0, IsNan(), 0));
  }
}

TEST_P(CpuMma, SlicesOfATileEndWhereTheySay) {
  std::vector<float> out(4);
  run({wrap(out, DType::float32, {2, 2})}, [](Buffers x) {
    const T::Kernel block({1});
    const T::Buffer tile = T::alloc_shared({40, 40}, DType::bfloat16);
    const T::Buffer acc = T::alloc_fragment({2, 2}, DType::float32);
    for (const auto& [i, j] : T::Parallel({40, 40})) tile(i, j) = j;
    T::fill(acc, 7);
    T::gemm(tile.slice({1, 1}, {2, 3}), tile.slice({5, 10}, {3, 2}), acc, {.clear_accum = true});
    T::copy(acc, x[0].at({0, 0}));
  });
  EXPECT_THAT(out, testing::ElementsAre(60, 66, 60, 66));
}

}  // namespace
}  // namespace microtile::cpu_test
