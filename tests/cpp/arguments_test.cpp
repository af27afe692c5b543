#include "runtime/arguments.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "microtile/error.hpp"

namespace microtile::runtime {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Binding reads no memory.
Tensor array(DType dtype, const Shape& shape, const Shape& strides = {}) {
  return {nullptr, dtype, shape, strides};
}

BoundArguments bind_one(const Operand& operand, Target target = Target::sm90) {
  const Argument argument{"x", operand};
  return bind_arguments({&argument, 1}, target);
}

ir::ArraySignature signature_of(const Operand& operand, Target target = Target::sm90) {
  return bind_one(operand, target).signature[0].arrays[0];
}

TEST(Arguments, EveryFactHoldsOfRandomViews) {
  std::mt19937 random(1);
  const auto pick = [&](const auto& values) { return values[random() % values.size()]; };
  const Shape extents = {0, 1, 1, 2, 3, 8, 16, 48};
  const Shape steps = {-16, -1, 0, 1, 1, 1, 2, 16, 24, 64};
  const std::vector<DType> dtypes = {DType::uint8, DType::bfloat16, DType::float32, DType::int64};
  for (int trial = 0; trial < 5000; ++trial) {
    Shape shape(random() % 5);
    Shape strides(shape.size());
    for (std::int64_t& extent : shape) extent = pick(extents);
    for (std::int64_t& stride : strides) stride = pick(steps);
    const Tensor view = array(pick(dtypes), {}).view(shape, strides, pick(extents));
    const BoundArguments bound = bind_one(view);
    const ir::ArraySignature& facts = bound.signature[0].arrays[0];
    const ir::ArrayRef& ref = bound.arrays[0];
    const int element = info(view.dtype()).bits / 8;

    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(ref.data) % facts.alignment, 0);
    for (int axis = 0; axis < view.rank(); ++axis) {
      const bool is_unit = axis == facts.unit_axis;
      ASSERT_EQ(ref.shape[axis], shape[axis]);
      ASSERT_TRUE(shape[axis] <= 1 || ref.strides[axis] == strides[axis]);
      ASSERT_TRUE(!is_unit || ref.strides[axis] == 1);
      ASSERT_EQ((is_unit ? shape[axis] : ref.strides[axis]) * element % facts.alignment, 0);
      ASSERT_TRUE(!facts.ascending || shape[axis] <= 1 || strides[axis] > 0);
    }
  }
}

TEST(Arguments, AxesOfExtentOneSpoilNothing) {
  const ir::ArraySignature plain = signature_of(array(DType::bfloat16, {2, 5, 64}));
  EXPECT_EQ(plain,
            (ir::ArraySignature{.dtype = DType::bfloat16, .rank = 3, .unit_axis = 2, .alignment = 16}));
  EXPECT_EQ(signature_of(array(DType::bfloat16, {1, 1, 64}, {-3, 1, 1})), plain);
}

TEST(Arguments, TheLastAxisIsPreferredAsTheUnitAxis) {
  EXPECT_EQ(signature_of(array(DType::float32, {8, 1}, {1, 8})).unit_axis, 1);
  EXPECT_EQ(signature_of(array(DType::float32, {8, 4}, {1, 8})).unit_axis, 0);
  EXPECT_EQ(signature_of(array(DType::float32, {8, 4}, {8, 2})).unit_axis, -1);
}

TEST(Arguments, LongAxesAreHuge) {
  EXPECT_FALSE(signature_of(array(DType::uint8, {1 << 14, (1 << 28) - 1})).huge);
  EXPECT_TRUE(signature_of(array(DType::uint8, {1 << 28, 2})).huge);
}

TEST(Arguments, PackedDataCountsElementsAndStridesBytes) {
  const Format& format = parse_format("mxfp4");
  const Tensor scales = array(DType::uint8, {4, 2});
  const BoundArguments bound = bind_one(ScaledTensor(array(DType::uint8, {4, 32}), scales, format, {4, 64}));
  EXPECT_THAT(bound.arrays[0].shape, ElementsAre(4, 64, 0, 0));
  EXPECT_THAT(bound.arrays[0].strides, ElementsAre(32, 1, 0, 0));
  EXPECT_EQ(bound.signature[0].arrays[0].dtype, DType::e2m1);
  EXPECT_EQ(bound.signature[0].arrays[0].alignment, 16);
  EXPECT_EQ(bound.signature[0].arrays[1].dtype, DType::e8m0);
  EXPECT_EQ(bound.signature[0].arrays[1].alignment, 2);

  EXPECT_FALSE(signature_of(ScaledTensor(array(DType::uint8, {4, 32}), scales, format, {4, 63})).whole_bytes);
  EXPECT_EQ(
      signature_of(ScaledTensor(array(DType::uint8, {4, 32}, {1, 4}), scales, format, {4, 64})).unit_axis,
      -1);
}

TEST(Arguments, FlatScalesAreTiledOnePaddedMatrixAfterAnother) {
  const ScaledTensor q(array(DType::uint8, {2, 100, 128}), array(DType::uint8, {2048}), parse_format("mxfp4"),
                       {2, 100, 256}, {.scale_layout = ScaleLayout::nvidia_128x4});
  const BoundArguments bound = bind_one(q);
  const ir::Buffer scales = make_buffer("q", bound.signature[0]).scales();
  const std::array<int, 3> index = {1, 33, 5};
  std::int64_t offset = 0;
  for (int axis = 0; axis < 3; ++axis) {
    offset += axis_offset(scales->tiling[axis], bound.arrays[1].strides[axis], index[axis]);
  }
  EXPECT_EQ(offset, 1024 + 533);
}

TEST(Arguments, ASweepOfRowsHasOneSignatureHoweverTheFactorIsBroadcast) {
  std::set<std::string> signatures;
  for (std::int64_t rows = 1; rows <= 40; ++rows) {
    const std::vector<std::pair<Shape, Shape>> factors = {
        {{}, {0, 0}}, {{3, 1}, {1, 0}}, {{rows}, {0, rows > 1}}};
    for (const auto& [shape, strides] : factors) {
      const BoundArguments bound =
          bind_one(ScaledTensor(array(DType::uint8, {3, rows, 32}), array(DType::uint8, {3, rows, 4}),
                                parse_format("nvfp4"), {3, rows, 64}, {array(DType::float32, shape)}));
      EXPECT_THAT(bound.arrays[2].shape, ElementsAre(3, rows, 0, 0));
      EXPECT_THAT(bound.arrays[2].strides, ElementsAre(strides[0], strides[1], 0, 0));
      signatures.insert(to_string(bound.signature[0]));
    }
  }
  EXPECT_EQ(signatures.size(), 1);
}

TEST(Arguments, VectorAlignmentDoesNotSplitTheCpuCache) {
  EXPECT_EQ(signature_of(array(DType::float16, {4, 64}), Target::cpu),
            signature_of(array(DType::float16, {4, 63}), Target::cpu));
}

TEST(Arguments, RefusesWhatAKernelCannotTake) {
  EXPECT_THAT(
      [] {
        bind_one(array(DType::uint8, {1, 1, 1, 1, 1}));
      },
      ThrowsMessage<ValueError>(HasSubstr("x: a kernel's argument has at most 4 axes, got 5")));
  const ScaledTensor q(array(DType::uint8, {4, 32}), array(DType::uint8, {4, 1}), parse_format("mxfp8"),
                       {4, 32});
  EXPECT_THAT([&] { bind_one(q.T()); }, ThrowsMessage<ValueError>(HasSubstr("blocks along the last axis")));
}

}  // namespace
}  // namespace microtile::runtime
