#include <algorithm>
#include <array>

#include "operands.hpp"

namespace microtile::operands {
namespace {

const Format& mxfp4() { return parse_format("mxfp4"); }
const Format& nvfp4() { return parse_format("nvfp4"); }

/// The values of `q` at every `step`-th index of an axis, picked by the oracle.
Values picked(const ScaledTensor& q, int axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1) {
  const Values all = values_of(q);
  return values_of(floats(q.shape(), {all.begin(), all.end()}).slice(axis, start, stop, step));
}

Values transposed(const ScaledTensor& q) {
  const Values all = values_of(q);
  return values_of(floats(q.shape(), {all.begin(), all.end()}).T());
}

TEST(Tensor, ViewsShareMemory) {
  const Tensor x = floats({2, 3}, {0, 1, 2, 3, 4, 5});
  EXPECT_EQ(values_of(x.T()), (Values{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(values_of(x.slice(-1, 0, 3, 2)), (Values{0, 2, 3, 5}));
  EXPECT_EQ(values_of(x.slice(1, 2, -1, -1)), (Values{2, 1, 0, 5, 4, 3}));
  EXPECT_EQ(values_of(x.view({2, 2}, {0, 1}, 4)), (Values{4, 5, 4, 5}));
  EXPECT_EQ(x.slice(0, 2, 1).shape(), (Shape{0, 3}));
  EXPECT_EQ(x.to(Device::cpu()).data(), x.data());
  EXPECT_TRUE(x.slice(0, 1, 2).is_contiguous());
  EXPECT_TRUE(x.T().slice(0, 0, 0).is_contiguous());
  EXPECT_FALSE(x.T().is_contiguous());
  EXPECT_EQ(to_string(Device::cuda(1)), "cuda:1");
}

TEST(Tensor, RefusesMisuse) {
  const Tensor x = floats({2, 3}, {0});
  EXPECT_REFUSED(ValueError, x.view({2, -3}), "shape [2, -3] has a negative size");
  EXPECT_REFUSED(ValueError, x.view({1LL << 40, 1LL << 40}), "at most 2^48 elements");
  EXPECT_REFUSED(ValueError, x.view({2, 3}, {1}), "strides [1] must have one entry for each axis");
  EXPECT_REFUSED(ValueError, x.slice(2, 0, 1), "axis 2 is out of range for shape [2, 3]");
  EXPECT_REFUSED(ValueError, x.slice(1, 0, 4), "slice 0:4:1 is out of range for an axis of 3");
  EXPECT_REFUSED(ValueError, x.slice(1, 0, -1), "must lie in [0, 3]");
  EXPECT_REFUSED(ValueError, x.slice(1, 0, 3, 0), "step must not be 0");
  EXPECT_REFUSED(ValueError, x.view({6}).T(), "has shape [6]");
  EXPECT_REFUSED(TypeError, Tensor(x.data(), DType::e2m1, {4}), "8 bits or more, got e2m1");
}

TEST(ScaledTensor, ChecksItsParts) {
  const Tensor data = zero_bytes({4, 33});
  const Tensor scales = zero_bytes({4, 3});
  const auto wrap = [&](const Tensor& its_scales, const Format& format, const ScaledTensorOptions& options) {
    return ScaledTensor(data, its_scales, format, {4, 65}, options);
  };
  EXPECT_EQ(wrap(scales, mxfp4(), {.axis = 1}).axis(), -1);
  EXPECT_REFUSED(ValueError, ScaledTensor(data, scales, mxfp4(), {4, 64}), "data must have shape [4, 32]");
  EXPECT_REFUSED(ValueError, ScaledTensor(data, scales, mxfp4(), {}), "needs an axis");
  EXPECT_REFUSED(ValueError, ScaledTensor(data, scales, mxfp4(), {4, -1}), "negative size");
  EXPECT_REFUSED(ValueError, wrap(scales, nvfp4(), {}), "scales must have shape [4, 5]");
  EXPECT_REFUSED(TypeError, wrap(floats({4, 3}, {1}), mxfp4(), {}), "scales must be uint8, got float32");
  EXPECT_REFUSED(ValueError, wrap(as_if_on_gpu(scales), mxfp4(), {}),
                 "scales are on cuda:0 but data is on cpu");
  EXPECT_REFUSED(ValueError, wrap(scales, mxfp4(), {.axis = 0}), "only 8-bit formats");
  EXPECT_REFUSED(ValueError, wrap(scales, mxfp4(), {floats({}, {1})}), "mxfp4 has no tensor factor");
  const ScaledTensorOptions flat{.scale_layout = ScaleLayout::nvidia_128x4};
  EXPECT_REFUSED(ValueError, wrap(scales, mxfp4(), flat), "must hold 512 bytes");
  EXPECT_REFUSED(ValueError, wrap(zero_bytes({32, 16}).T(), mxfp4(), flat), "must be contiguous");
  EXPECT_EQ(wrap(zero_bytes({32, 16}), mxfp4(), flat).scales().shape(), Shape{512});
}

TEST(ScaledTensor, ChecksItsFactor) {
  const ScaledTensor q = random_scaled({2, 4, 16}, "nvfp4", 1);
  for (const Shape& shape : {Shape{}, {1}, {4}, {2, 1}, {2, 4}, {1, 1, 1}}) {
    EXPECT_EQ(values_of(with_factor(q, floats(shape, {1}))), values_of(q));
  }
  EXPECT_REFUSED(ValueError, with_factor(q, floats({2}, {1})), "shape [2] must broadcast against [2, 4]");
  EXPECT_REFUSED(ValueError, with_factor(q, floats({2, 4, 1}, {1})), "must broadcast");
  EXPECT_REFUSED(TypeError, with_factor(q, zero_bytes({})), "global_scale must be float32, got uint8");
  EXPECT_REFUSED(ValueError, with_factor(q, as_if_on_gpu(floats({}, {1}))), "global_scale is on cuda:0");
}

TEST(ScaledTensor, OutlivesACopyOfItsFormat) {
  const Format copy = mxfp4();
  EXPECT_EQ(&ScaledTensor(zero_bytes({16}), zero_bytes({1}), copy, {32}).format(), &mxfp4());
}

TEST(ScaledTensor, SlicesKeepTheirValues) {
  for (const Format& format : formats()) {
    const ScaledTensor q = random_scaled({3, 5, 101}, format.name, 2);
    EXPECT_EQ(values_of(q.slice(0, 2, -1, -2)), picked(q, 0, 2, -1, -2)) << format.name;
    EXPECT_EQ(values_of(q.slice(1, 1, 4)), picked(q, 1, 1, 4)) << format.name;
    EXPECT_EQ(values_of(q.slice(2, 32, 64)), picked(q, 2, 32, 64)) << format.name;
    EXPECT_EQ(values_of(q.slice(-1, 64, 101)), picked(q, 2, 64, 101)) << format.name;
    EXPECT_EQ(values_of(q[-1][3]), picked(q[2], 0, 3, 4)) << format.name;
    EXPECT_EQ(q.slice(2, 7, 7).shape(), (Shape{3, 5, 0}));
  }
}

TEST(ScaledTensor, SlicesKeepTheirFactors) {
  for (const Shape& shape : {Shape{}, {5}, {3, 1}, {3, 5}}) {
    const ScaledTensor q = with_factor(random_scaled({3, 5, 48}, "nvfp4", 3), random_dense(shape, 4));
    EXPECT_EQ(values_of(q.slice(0, 1, 3)), picked(q, 0, 1, 3));
    EXPECT_EQ(values_of(q.slice(1, 4, 0, -2)), picked(q, 1, 4, 0, -2));
    EXPECT_EQ(values_of(q.slice(2, 16, 48)), picked(q, 2, 16, 48));
    EXPECT_EQ(values_of(q[2]), picked(q, 0, 2, 3));
    EXPECT_EQ(values_of(q[2][4]), picked(q[2], 0, 4, 5));
  }
}

TEST(ScaledTensor, RefusesACutInsideABlock) {
  const ScaledTensor w = random_scaled({4, 512}, "nvfp4", 5);
  EXPECT_REFUSED(ValueError, w.slice(1, 232, 464), "nvfp4 has blocks of 16");
  EXPECT_REFUSED(ValueError, w.slice(1, 0, 24), "cuts inside a block");
  EXPECT_REFUSED(ValueError, w.slice(1, 0, 64, 2), "the step must be 1");
  EXPECT_REFUSED(ValueError, w[0][0], "cuts inside a block");
  EXPECT_REFUSED(ValueError, w[4], "index 4 is out of range");
  EXPECT_REFUSED(ValueError, w.T(), "only 8-bit formats");
}

TEST(ScaledTensor, TransposesWithItsBlocks) {
  const ScaledTensor q = random_scaled({2, 5, 70}, "mxfp8", 6);
  const ScaledTensor t = q.T();
  EXPECT_EQ(t.axis(), 1);
  EXPECT_EQ(t.scales().shape(), (Shape{2, 3, 5}));
  EXPECT_EQ(values_of(t), transposed(q));
  EXPECT_EQ(values_of(t.slice(1, 32, 70)), picked(t, 1, 32, 70));
  EXPECT_EQ(values_of(t.slice(2, 1, 4)), picked(t, 2, 1, 4));
  EXPECT_EQ(values_of(t[1]), picked(t, 0, 1, 2));
  EXPECT_EQ(t.T().axis(), -1);
  EXPECT_REFUSED(ValueError, t.slice(1, 0, 5), "blocks of 32");
  EXPECT_REFUSED(ValueError, t[0][0], "cuts inside a block");
}

TEST(ScaleLayouts, FollowTheirFormulasAndZeroTheirPadding) {
  for (const ScaleLayout layout : kFlatLayouts) {
    for (const std::int64_t rows : {1, 2, 31, 130}) {
      constexpr std::int64_t kColumns = 11;
      const ScaledTensor q = random_scaled({2, rows, kColumns * 16 - 3}, "nvfp4", 7);
      // Every byte must survive, NaN or not.
      std::generate_n(static_cast<std::uint8_t*>(q.scales().data()), q.scales().size(),
                      [byte = 0]() mutable { return byte++ % 255 + 1; });
      const Bytes plain = bytes_of(q.scales());
      const std::int64_t bytes = scale_matrix_bytes(layout, rows, kColumns);
      Bytes expected(2 * bytes);
      for (std::int64_t i = 0; i < q.scales().size(); ++i) {
        const std::int64_t row = i / kColumns;
        expected[row / rows * bytes + scale_offset(layout, row % rows, i % kColumns, kColumns)] = plain[i];
      }
      const ScaledTensor flat = q.with_scale_layout(layout);
      EXPECT_EQ(flat.data().data(), q.data().data());
      EXPECT_EQ(bytes_of(flat.scales()), expected) << name(layout) << " with " << rows << " rows";
      const ScaledTensor back =
          flat.with_scale_layout(kFlatLayouts[0]).with_scale_layout(ScaleLayout::row_major);
      EXPECT_EQ(bytes_of(back.scales()), plain) << name(layout) << " with " << rows << " rows";
    }
  }
}

TEST(ScaleLayouts, AreDeclaredAndNotGuessedFromASize) {
  const ScaledTensor q(zero_bytes({128, 128}), zero_bytes({128, 8}), mxfp4(), {128, 256});
  static_cast<std::uint8_t*>(q.scales().data())[269] = 7;
  const Bytes swizzled = bytes_of(q.with_scale_layout(ScaleLayout::nvidia_128x4).scales());
  EXPECT_EQ(swizzled.size(), 1024);
  EXPECT_EQ(swizzled[533], 7);
}

TEST(ScaleLayouts, ServeAnyRankAndEitherAxis) {
  for (const ScaleLayout layout : kFlatLayouts) {
    for (const ScaledTensor& q :
         {random_scaled({70}, "mxfp4", 8), random_scaled({2, 3, 1, 40}, "mxfp4", 8),
          random_scaled({2, 3, 4, 40}, "mxfp4", 8).slice(1, 0, 3, 2), random_scaled({0, 64}, "mxfp4", 8),
          random_scaled({3, 0}, "mxfp4", 8), random_scaled({2, 20, 70}, "mxint8", 8).T()}) {
      const ScaledTensor flat = q.with_scale_layout(layout);
      EXPECT_EQ(values_of(flat), values_of(q)) << name(layout);
      EXPECT_EQ(values_of(dequantize(flat)), values_of(q)) << name(layout);
      EXPECT_EQ(values_of(flat.with_scale_layout(ScaleLayout::row_major)), values_of(q)) << name(layout);
    }
  }
}

TEST(ScaleLayouts, AllowViewsOfWholeTilesOnly) {
  for (const ScaleLayout layout : kFlatLayouts) {
    const ScaledTensor q = random_scaled({3, 140, 290}, "mxfp8", 9).with_scale_layout(layout);
    const ScaledTensor matrix = q[1];
    EXPECT_EQ(values_of(matrix), picked(q, 0, 1, 2));
    EXPECT_EQ(values_of(matrix.T()), transposed(matrix));
    const ScaledTensor last_rows = matrix.slice(0, 128, 135);
    EXPECT_EQ(values_of(last_rows), picked(matrix, 0, 128, 135));
    EXPECT_EQ(values_of(last_rows.slice(1, 256, 290)), picked(last_rows, 1, 256, 290));
    EXPECT_EQ(values_of(matrix[128]), picked(last_rows, 0, 0, 1));
    EXPECT_REFUSED(ValueError, matrix.slice(0, 3, 9), "row_major");
    EXPECT_REFUSED(ValueError, matrix.slice(1, 256, 290), "row_major");
    EXPECT_REFUSED(ValueError, q.slice(1, 0, 128), "row_major");
    EXPECT_REFUSED(ValueError, q.slice(0, 0, 3, 2), "row_major");
  }
}

TEST(ScaleLayouts, AcceptAitersPadding) {
  const ScaledTensor q = random_scaled({40, 96}, "mxfp4", 10).with_scale_layout(ScaleLayout::amd_32x8);
  ASSERT_EQ(q.scales().size(), 64 * 8);
  const Tensor padded = zero_bytes({256, 8});
  std::copy_n(static_cast<std::uint8_t*>(q.scales().data()), 64 * 8,
              static_cast<std::uint8_t*>(padded.data()));
  const ScaledTensor wrapped(q.data(), padded, mxfp4(), q.shape(), {.scale_layout = ScaleLayout::amd_32x8});
  EXPECT_EQ(values_of(dequantize(wrapped)), values_of(q));
}

TEST(Concatenate, KeepsEachPartsFactor) {
  const std::array parts = {with_factor(random_scaled({2, 3, 37}, "nvfp4", 11), floats({}, {0.25})),
                            random_scaled({2, 4, 37}, "nvfp4", 12), random_scaled({2, 0, 37}, "nvfp4", 13),
                            with_factor(random_scaled({2, 5, 37}, "nvfp4", 14), floats({2, 1}, {3, 5})),
                            with_factor(random_scaled({2, 2, 37}, "nvfp4", 15), floats({2}, {7, 9}))};
  const ScaledTensor joined = concatenate(parts);
  ASSERT_EQ(joined.shape(), (Shape{2, 14, 37}));
  std::int64_t row = 0;
  for (const ScaledTensor& part : parts) {
    EXPECT_EQ(picked(joined, 1, row, row + part.shape()[1]), values_of(part)) << "from row " << row;
    row += part.shape()[1];
  }
}

TEST(Concatenate, KeepsALayoutAndAnAxisThatAllPartsShare) {
  const ScaledTensor q = random_scaled({50, 70}, "mxfp8", 16);
  const ScaledTensor top = q.slice(0, 0, 19).with_scale_layout(ScaleLayout::amd_32x8);
  const ScaledTensor bottom = q.slice(0, 19, 50);
  const ScaledTensor flat = concatenate(std::array{top, bottom.with_scale_layout(ScaleLayout::amd_32x8)});
  EXPECT_EQ(flat.scale_layout(), ScaleLayout::amd_32x8);
  EXPECT_EQ(values_of(flat), values_of(q));
  EXPECT_FALSE(flat.global_scale());
  const ScaledTensor mixed = concatenate(std::array{top.T(), bottom.T()});
  EXPECT_EQ(mixed.scale_layout(), ScaleLayout::row_major);
  EXPECT_EQ(values_of(mixed), transposed(q));
}

TEST(Concatenate, RefusesPartsThatDiffer) {
  const ScaledTensor q = random_scaled({32, 32}, "mxfp8", 17);
  const auto join = [&](const ScaledTensor& other) { return concatenate(std::array{q, other}); };
  EXPECT_REFUSED(ValueError, concatenate({}), "at least one");
  EXPECT_REFUSED(ValueError, concatenate(std::array{q[0]}), "parts[0] has shape [32]");
  EXPECT_REFUSED(ValueError, join(random_scaled({32, 32}, "mxfp4", 1)), "parts[1] is mxfp4");
  EXPECT_REFUSED(ValueError, join(random_scaled({32, 64}, "mxfp8", 1)), "parts[1] has shape [32, 64]");
  EXPECT_REFUSED(ValueError, join(q[0]), "parts[1] has shape [32]");
  EXPECT_REFUSED(ValueError, join(q.T()), "parts[1] has its blocks along axis 0");
}

}  // namespace
}  // namespace microtile::operands
