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

BoundArguments bind_one(const Argument& operand, Target target = Target::sm90) {
  return bind_arguments({{"x", operand.value}}, target);
}

ir::ArraySignature signature_of(const Argument& operand, Target target = Target::sm90) {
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
}

TEST(Arguments, BlocksDownTheColumnsAreBoundAsTheTranspose) {
  const ScaledTensor q(array(DType::uint8, {64, 48}), array(DType::uint8, {2, 48}), parse_format("mxfp8"),
                       {64, 48}, {.axis = 0});
  const BoundArguments bound = bind_one(q);
  EXPECT_THAT(bound.arrays[0].shape, ElementsAre(48, 64, 0, 0));
  EXPECT_THAT(bound.arrays[0].strides, ElementsAre(1, 48, 0, 0));
  EXPECT_THAT(bound.arrays[1].shape, ElementsAre(48, 2, 0, 0));
  EXPECT_EQ(make_buffer("q", bound.signature[0]).block_axis(), 0);
  EXPECT_NE(bound.signature, bind_one(q.T()).signature);
}

/// Where a kernel looks for an element of an argument's array, in units.
std::int64_t offset_of(const BoundArguments& bound, int part, const Shape& index) {
  const ir::Buffer buffer = ir::make_array("x", bound.signature[0].arrays[part]);
  std::int64_t offset = 0;
  for (int axis = 0; axis < buffer.rank(); ++axis) {
    offset += axis_offset(buffer->tiling[axis], bound.arrays[part].strides[axis], index[axis]);
  }
  return offset;
}

TEST(Fractal, ElementsLieWhereTheFormulaSays) {
  // Two matrices of 20 x 21, with rows padded to 32.
  const std::vector<std::tuple<Tensor, int, int>> cases = {{array(DType::int8, {2048}), 32, 32},
                                                           {array(DType::float16, {2, 32, 32}), 16, 32},
                                                           {array(DType::float32, {64, 24}), 8, 24},
                                                           {array(DType::float32, {2, 2, 32, 16}), 16, 32},
                                                           {array(DType::int32, {2, 2, 2, 16, 16}), 16, 32}};
  for (const auto& [memory, c0, columns] : cases) {
    const Fractal fractal(memory, {2, 20, 21});
    ASSERT_EQ(fractal.c0(), c0);
    const BoundArguments bound = bind_one(fractal);
    EXPECT_THAT(bound.arrays[0].shape, ElementsAre(2, 20, 21, 0));
    for (int i = 0; i < 2 * 20 * 21; ++i) {
      const int b = i / 21 / 20, r = i / 21 % 20, c = i % 21;
      ASSERT_EQ(offset_of(bound, 0, {b, r, c}), b * 32 * columns + c / c0 * 32 * c0 + r * c0 + c % c0);
    }
  }
}

TEST(Fractal, AlignmentDividesTheAddressAndARow) {
  const Tensor memory = array(DType::float16, {512});
  EXPECT_EQ(signature_of(Fractal(memory, {5, 24})).alignment, 16);
  EXPECT_EQ(signature_of(Fractal(memory, {5, 18})).alignment, 4);
  EXPECT_EQ(signature_of(Fractal(memory.view({512}, {}, 4), {5, 24})).alignment, 8);
  EXPECT_EQ(signature_of(Fractal(memory, {5, 24})).unit_axis, -1);
}

TEST(Fractal, ScaledDataCountBytesAndScalesEndWithTheMatrix) {
  const Format& format = parse_format("mxfp4");
  const Tensor data = array(DType::uint8, {32, 160});
  const Shape shape = {20, 257};
  const BoundArguments rows =
      bind_one(Fractal(ScaledTensor(data, array(DType::uint8, {32, 10}), format, {32, 320}), shape));
  EXPECT_EQ(offset_of(rows, 0, {3, 70}), 2 * 32 * 32 + 3 * 32 + 6);
  EXPECT_FALSE(rows.signature[0].arrays[0].whole_bytes);
  EXPECT_THAT(rows.arrays[1].shape, ElementsAre(20, 9, 0, 0));
  EXPECT_EQ(offset_of(rows, 1, {3, 8}), 38);

  const ScaledTensor tiled(data, array(DType::uint8, {320}), format, {32, 320},
                           {.scale_layout = ScaleLayout::ascend_zz});
  EXPECT_EQ(offset_of(bind_one(Fractal(tiled, shape)), 1, {17, 5}), 16 * 10 + 2 * 32 + 2 + 1);
}

TEST(Fractal, BlocksDownTheColumnsAreBoundAsTheTranspose) {
  const ScaledTensor q(array(DType::uint8, {48, 64}), array(DType::uint8, {2, 64}), parse_format("mxfp8"),
                       {48, 64}, {.axis = 0});
  const BoundArguments bound = bind_one(Fractal(q, {40, 50}));
  EXPECT_THAT(bound.arrays[0].shape, ElementsAre(50, 40, 0, 0));
  EXPECT_EQ(offset_of(bound, 0, {35, 7}), 48 * 32 + 7 * 32 + 3);
  EXPECT_THAT(bound.arrays[1].shape, ElementsAre(50, 2, 0, 0));
  EXPECT_EQ(offset_of(bound, 1, {35, 1}), 64 + 35);
}

TEST(Fractal, RefusesOtherArraysAndSaysWhatFits) {
  const auto scaled = [](const char* format, const Shape& data, const Shape& scales, const Shape& shape) {
    return ScaledTensor(array(DType::uint8, data), array(DType::uint8, scales), parse_format(format), shape);
  };
  const std::vector<std::tuple<Operand, Shape, std::string>> cases = {
      {array(DType::float16, {20, 21}), {20, 21}, "must hold 1024 elements, got 420"},
      {array(DType::float16, {32, 32}).T(), {20, 21}, "must be contiguous"},
      {array(DType::float32, {32, 2, 16}), {20, 21}, "[2, 32, 16] or [2, 2, 16, 16], got [32, 2, 16]"},
      {array(DType::float32, {2, 32, 0}), {20, 21}, "declares c0"},
      {array(DType::float16, {256}), {256}, "rows and columns"},
      {array(DType::float16, {0}), {-1, 16}, "negative"},
      {scaled("mxfp8", {20, 64}, {20, 2}, {20, 64}), {20, 64}, "padded shape [32, 64]"},
      {scaled("mxfp6_e2m3", {16, 96}, {16, 4}, {16, 128}), {16, 128}, "4- or 8-bit"}};
  for (const auto& refused : cases) {
    EXPECT_THAT([&] { return Fractal(std::get<0>(refused), std::get<1>(refused)); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(std::get<2>(refused))));
  }
}

}  // namespace
}  // namespace microtile::runtime
