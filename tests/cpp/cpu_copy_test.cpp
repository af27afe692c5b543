#include <numeric>

#include "cpu_fixture.hpp"
#include "format/scale_recipe.hpp"

namespace microtile::cpu_test {
namespace {

/// Covers the matrix `x[1]` with tiles, and lets `transfer` fill each from the same place in `x[0]`.
template <class Transfer>
std::function<void(Buffers)> by_tiles(int rows, int columns, Transfer transfer) {
  return [=](Buffers x) {
    const T::Kernel block({T::ceildiv(x[1].shape(0), rows), T::ceildiv(x[1].shape(1), columns)});
    const std::vector<T::Expr> origin{block[0] * rows, block[1] * columns};
    transfer(x[0].slice(origin, {rows, columns}), x[1].at(origin));
  };
}

void copy(const T::Region& src, const T::Region& dst) { T::copy(src, dst); }
void dequantize(const T::Region& src, const T::Region& dst) { T::dequantize(src, dst); }

using CpuCopy = CpuTest;
FOR_EACH_MICRO_KERNEL_SET(CpuCopy);

TEST_P(CpuCopy, DequantizesEveryCodeUnderEveryScale) {
  for (const Format& format : formats()) {
    SCOPED_TRACE(format.name);
    // The last byte of a row has padding, and the output is wider than the input.
    ScaledMatrix q(format, 256, 2069);
    q.data = random_bytes(std::ssize(q.data));
    for (std::int64_t i = 0; i < std::ssize(q.scales); ++i) q.scales[i] = i / q.row_blocks + i % 2;
    std::vector<float> factors = random_floats(q.rows);
    for (const bool has_factor : {false, format.two_level}) {
      const int width = q.columns + 40;
      std::vector<float> out(std::int64_t{q.rows} * width, -1);
      ScaledTensorOptions options;
      if (has_factor) options.global_scale = wrap(factors, DType::float32, {q.rows});
      run({q.tensor(options), wrap(out, DType::float32, {q.rows, width})}, by_tiles(24, 1056, dequantize));
      for (int i = 0; i < std::ssize(out); ++i) {
        const int row = i / width;
        const float expected =
            i % width < q.columns ? q.value(row, i % width, has_factor ? factors[row] : 1) : 0;
        ASSERT_PRED2(identical, out[i], expected) << "row " << row << ", column " << i % width;
      }
    }
  }
}

TEST_P(CpuCopy, QuantizesAsTheScalarRecipesDo) {
  constexpr int kRows = 41;
  constexpr int kColumns = 205;
  std::vector<float> x = random_floats(std::int64_t{kRows} * kColumns);
  for (int i = 0; i < std::ssize(x); ++i) x[i] = std::ldexp(x[i], i / kColumns * 7 - 152);
  x[20 * kColumns + 3] = NAN;
  x[21 * kColumns + 204] = -INFINITY;
  std::vector<float> factor{0.37F};
  for (const Format& format : formats()) {
    for (const ScaleRule rule : {ScaleRule::floor, ScaleRule::ceil, ScaleRule::even, ScaleRule::rceil}) {
      if (format.two_level && rule != ScaleRule::floor) continue;
      SCOPED_TRACE(std::string(format.name) + " " + std::string(name(rule)));
      ScaledMatrix q(format, kRows, kColumns);
      ScaledTensorOptions options;
      if (format.two_level) options.global_scale = wrap(factor, DType::float32, {});
      run({wrap(x, DType::float32, {kRows, kColumns}), q.tensor(options)},
          by_tiles(16, 96, [=](const auto& src, const auto& dst) { T::quantize(src, dst, rule); }));
      for (int i = 0; i < std::ssize(x); ++i) {
        const int row = i / kColumns;
        const int column = i % kColumns;
        const int first = column - column % format.block;
        std::int32_t largest = 0;
        for (int j = first; j < std::min(first + format.block, kColumns); ++j) {
          largest = std::max(largest, magnitude_bits(x[row * kColumns + j]));
        }
        const BlockScale scale = format.two_level
                                     ? TwoLevelRecipe(format, factor[0])(float_from_bits(largest))
                                     : ExponentRecipe(info(format.element), rule)(float_from_bits(largest));
        ASSERT_EQ(q.scale(row, column), scale.code) << i;
        ASSERT_EQ(q.code(row, column),
                  std::isnan(scale.multiplier) ? 0 : encode(format.element, x[i] * scale.multiplier))
            << i;
      }
      const int used_bits = (kColumns * info(format.element).bits - 1) % 8 + 1;
      EXPECT_EQ(q.data.back() >> used_bits, 0);
    }
  }
}

TEST_P(CpuCopy, CastsEveryHalfBothWaysAtAnOddAddress) {
  constexpr int kCount = 65536 + 3;
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    Bytes halves(2 * kCount + 1);
    for (int i = 0; i < 2 * kCount; ++i) halves[i + 1] = i / 2 >> (i % 2 * 8);
    const Tensor narrow(halves.data() + 1, dtype, {1, kCount});
    std::vector<float> floats(kCount);
    const Tensor wide = wrap(floats, DType::float32, {1, kCount});
    run({narrow, wide}, by_tiles(1, 1000, copy));
    for (int i = 0; i < kCount; ++i) {
      ASSERT_PRED2(identical, floats[i], decode(dtype, i)) << i;
      floats[i] = float_from_bits(static_cast<std::int32_t>(random_() & 0xFFFFF800));
    }
    run({wide, narrow}, by_tiles(1, 1000, copy));
    for (int i = 0; i < kCount; ++i) {
      ASSERT_PRED2(identical, decode(dtype, halves[2 * i + 1] | halves[2 * i + 2] << 8),
                   decode(dtype, encode(dtype, floats[i])));
    }
  }
}

TEST_P(CpuCopy, IntegersKeepTheirBitsOrSaturateAndCanBeQuantized) {
  std::vector<std::int64_t> wide{16777217, -6, 1LL << 40};
  std::vector<std::int32_t> narrow(3);
  run({wrap(wide, DType::int64, {1, 3}), wrap(narrow, DType::int32, {1, 3})}, by_tiles(2, 2, copy));
  EXPECT_EQ(narrow, (std::vector{16777217, -6, INT32_MAX}));

  narrow = {1, -6, 3};
  ScaledMatrix q(parse_format("mxfp4"), 1, 3);
  run({wrap(narrow, DType::int32, {1, 3}), q.tensor()},
      by_tiles(1, 32, [](const auto& src, const auto& dst) { T::quantize(src, dst); }));
  run({q.tensor(), wrap(wide, DType::int64, {1, 3})}, by_tiles(1, 32, dequantize));
  EXPECT_EQ(wide, (std::vector<std::int64_t>{1, -6, 3}));
}

TEST_P(CpuCopy, ABatchIsPaddedWithZerosOrLeftUntouchedWhateverTheStrides) {
  std::vector<std::int16_t> memory(4000);
  std::iota(memory.begin(), memory.end(), 1);
  for (const Shape& strides : {Shape{200, 20, 1}, {200, 1, 9}, {-200, -20, -2}, {0, 0, 1}, {7, 20, 0}}) {
    for (const int shift : {-30, -1, 0, 2, 30}) {
      std::vector<std::int16_t> out(std::size_t{3} * 8 * 16, -1);
      run({Tensor(memory.data() + 2000, DType::int16, {3, 7, 13}, strides),
           wrap(out, DType::int16, {3, 8, 16})},
          [&](Buffers x) {
            const T::Kernel block({1});
            const T::Buffer tile = T::alloc_shared({3, 8, 16}, DType::int16);
            T::fill(tile, -7);
            T::copy(x[0].at({shift, shift, shift}), tile);
            T::copy(tile, x[1].at({0, 0, 0}));
          });
      for (int i = 0; i < std::ssize(out); ++i) {
        const std::array at{i / 128 + shift, i / 16 % 8 + shift, i % 16 + shift};
        const bool inside = at[0] >= 0 && at[0] < 3 && at[1] >= 0 && at[1] < 7 && at[2] >= 0 && at[2] < 13;
        ASSERT_EQ(out[i], inside ? memory[std::inner_product(at.begin(), at.end(), strides.begin(), 2000L)]
                          : at[0] >= 0 && at[0] < 3 ? 0
                                                    : -7)
            << "shift " << shift << ", element " << i;
      }
    }
  }
}

TEST_P(CpuCopy, TransposesEveryWidthInBothDirections) {
  constexpr std::int64_t kRows = 37;
  constexpr std::int64_t kColumns = 150;
  for (const DType dtype : {DType::uint8, DType::int16, DType::int32, DType::int64}) {
    const int size = info(dtype).bits / 8;
    Bytes matrix = random_bytes(kRows * kColumns * size);
    Bytes turned(matrix.size());
    Bytes back(matrix.size());
    const Tensor by_columns = wrap(turned, dtype, {kColumns, kRows}).T();
    run({wrap(matrix, dtype, {kRows, kColumns}), by_columns}, by_tiles(40, 140, copy));
    run({by_columns, wrap(back, dtype, {kRows, kColumns})}, by_tiles(35, 200, copy));
    for (std::int64_t i = 0; i < kRows * kColumns; ++i) {
      ASSERT_EQ(turned[(i % kColumns * kRows + i / kColumns) * size], matrix[i * size]) << i;
    }
    EXPECT_EQ(back, matrix);
  }
}

TEST_P(CpuCopy, ATileKeepsItsContentsWhenItsSourceIsOverwritten) {
  std::vector<std::int32_t> memory{1, 2, 3, 4};
  const Tensor array = wrap(memory, DType::int32, {4});
  run({array, array}, [](Buffers x) {
    const T::Kernel block({1});
    const T::Buffer tile = T::alloc_shared({4}, DType::int32);
    T::copy(x[0].at({0}), tile);
    T::clear(x[1].slice({0}, {4}));
    for (const auto& [i] : T::Parallel({4})) x[1](i) = tile(3 - i);
  });
  EXPECT_EQ(memory, (std::vector{4, 3, 2, 1}));
}

TEST_P(CpuCopy, ScalesMoveThroughTiledLayouts) {
  ScaledMatrix q(parse_format("mxfp4"), 128, 256);
  q.scales = random_bytes(std::ssize(q.scales));
  Bytes flat(q.scales.size());
  Bytes data(q.data.size());
  const ScaledTensor tiled(wrap(data, DType::uint8, {128, 128}), wrap(flat, DType::uint8, {1024}), q.format,
                           {128, 256}, {.scale_layout = ScaleLayout::nvidia_128x4});
  run({q.tensor(), tiled}, by_tiles(48, 96, copy));
  EXPECT_EQ(flat[533], q.scales[269]);
  ScaledMatrix back(q.format, 128, 256);
  run({tiled, back.tensor()}, by_tiles(20, 160, copy));
  EXPECT_EQ(back.scales, q.scales);
}

}  // namespace
}  // namespace microtile::cpu_test
