#include <algorithm>
#include <cmath>
#include <limits>

#include "operands.hpp"

namespace microtile::operands {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

const Format& mxfp4() { return parse_format("mxfp4"); }
const Format& nvfp4() { return parse_format("nvfp4"); }

Tensor contiguous(const Operand& x) {
  const Values values = values_of(x);
  return floats(shape_of(x), {values.begin(), values.end()});
}

void expect_same_bytes(const ScaledTensor& actual, const ScaledTensor& expected) {
  EXPECT_EQ(bytes_of(actual.data()), bytes_of(expected.data()));
  EXPECT_EQ(bytes_of(actual.scales()), bytes_of(expected.scales()));
  if (expected.global_scale()) {
    EXPECT_EQ(values_of(actual.global_scale().value()), values_of(*expected.global_scale()));
  }
}

std::vector<std::string> kernel_names(const Explanation& explanation) {
  std::vector<std::string> names;
  for (const KernelReport& kernel : explanation.kernels) names.push_back(kernel.name);
  return names;
}

TEST(Dequantize, EqualsTheOracleInEveryFormatAndType) {
  for (const Format& format : formats()) {
    for (const Shape& shape : {Shape{1}, {3, 33}, {2, 17, 1030}}) {
      const ScaledTensor q = random_scaled(shape, format.name, 1);
      const Values expected = values_of(q);
      EXPECT_EQ(values_of(dequantize(q)), expected) << format.name;
      EXPECT_EQ(values_of(dequantize(q, DType::bfloat16)), expected) << format.name;
    }
  }
  const ScaledTensor q = random_scaled({3, 33}, "mxfp4", 1);
  EXPECT_EQ(values_of(dequantize(q, DType::float16)), values_of(q));
}

TEST(Dequantize, BroadcastsTheFactorOverViews) {
  for (const Shape& shape : {Shape{}, {5}, {3, 1}, {2, 1, 1}, {2, 3, 5}}) {
    const ScaledTensor q = with_factor(random_scaled({2, 3, 5, 40}, "nvfp4", 2), random_dense(shape, 3));
    for (const ScaledTensor& view : {q, q.slice(1, 2, -1, -2).slice(2, 1, 5), q.slice(3, 16, 40)}) {
      EXPECT_EQ(values_of(dequantize(view)), values_of(view));
    }
  }
}

TEST(Quantize, KeepsValuesThatItsFormatHolds) {
  for (const Format& format : formats()) {
    // These two hold values that quantizing does not choose: -2 under a scale of 1, and loose block scales.
    if (format.element == DType::fixed8 || format.two_level) continue;
    const Tensor x = contiguous(random_scaled({2, 19, 1059}, format.name, 4));
    EXPECT_EQ(values_of(quantize(x, format, {ScaleRule::rceil})), values_of(x)) << format.name;
  }
  const Tensor eighths = random_dense({19, 1059}, 4);
  EXPECT_EQ(values_of(quantize(eighths, parse_format("mxint8"))), values_of(eighths));
}

TEST(Quantize, RoundsTiesToEven) {
  const Tensor x = floats({9}, {0.25, 0.25000006, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6});
  const ScaledTensor q = quantize(x, mxfp4());
  EXPECT_EQ(values_of(q), (Values{0, 0.5, 1, 1, 2, 2, 4, 4, 6}));
  EXPECT_EQ(bytes_of(q.data()).back(), 0x07);
}

TEST(Quantize, FollowsEachRule) {
  const Tensor x = floats({4, 1}, {4, 5, 6.5, 7});
  const auto scales = [&](std::optional<ScaleRule> rule) {
    return bytes_of(quantize(x, mxfp4(), {rule}).scales());
  };
  EXPECT_EQ(scales(std::nullopt), (Bytes{127, 127, 127, 127}));
  EXPECT_EQ(scales(ScaleRule::even), (Bytes{127, 127, 127, 128}));
  EXPECT_EQ(scales(ScaleRule::rceil), (Bytes{127, 127, 128, 128}));
  EXPECT_EQ(scales(ScaleRule::ceil), (Bytes{127, 128, 128, 128}));
}

TEST(Quantize, ComputesTheTensorFactor) {
  const Tensor x = random_dense({3, 40, 1100}, 5);
  for (const std::int64_t position : {std::int64_t{0}, x.size() / 2, x.size() - 1}) {
    const float largest = 5.0F + static_cast<float>(position);
    static_cast<float*>(x.data())[position] = -largest;
    const ScaledTensor q = quantize(x, nvfp4());
    EXPECT_EQ(q.global_scale()->shape(), Shape{});
    EXPECT_EQ(values_of(*q.global_scale()), Values{largest / 2688});
    expect_same_bytes(q, quantize(x, nvfp4(), {.global_scale = largest / 2688}));
  }
  static_cast<float*>(x.data())[77] = kNaN;
  EXPECT_TRUE(std::isnan(values_of(*quantize(x, nvfp4()).global_scale())[0]));
}

TEST(Quantize, GivesZerosAndEmptyTensorsAFactorOfOne) {
  for (const Shape& shape : {Shape{2, 32}, {0, 32}, {2, 0}, {0}}) {
    const Tensor x = floats(shape, {0});
    const ScaledTensor q = quantize(x, nvfp4());
    EXPECT_EQ(values_of(*q.global_scale()), Values{1});
    EXPECT_EQ(dequantize(q).shape(), shape);
    EXPECT_EQ(values_of(dequantize(q)), values_of(x));
  }
}

TEST(Quantize, UsesAGivenFactor) {
  const Tensor twelves = floats({16}, {12});
  EXPECT_EQ(bytes_of(quantize(twelves, nvfp4(), {.global_scale = 1.0F / 448}).scales()), Bytes{0x7E});

  const Tensor x = random_dense({2, 3, 40}, 6);
  const ScaledTensor q = quantize(x, nvfp4(), {.global_scale = floats({2, 1}, {0.01, 0.3})});
  expect_same_bytes(q[0], quantize(x.view({3, 40}), nvfp4(), {.global_scale = 0.01F}));
  expect_same_bytes(q[1], quantize(x.view({3, 40}, {}, 120), nvfp4(), {.global_scale = 0.3F}));
}

TEST(Quantize, GivesAViewTheBytesOfItsCopy) {
  const Tensor base = random_dense({3, 4, 6, 70}, 7, DType::bfloat16);
  const Tensor unaligned(static_cast<std::byte*>(base.data()) + 1, DType::bfloat16, {1, 3}, {}, {},
                         base.owner());
  for (const Tensor& view : {base.slice(3, 1, 66), base.T(), base.slice(3, 69, -1, -1), base.slice(2, 5, 6),
                             base.slice(1, 0, 4, 3).slice(2, 5, 0, -2), base.view({5, 40}, {0, 1}),
                             base.view({5, 40}, {1, 0}), unaligned}) {
    for (const char* format : {"mxfp6_e2m3", "nvfp4"}) {
      SCOPED_TRACE(::testing::PrintToString(view.strides()) + format);
      expect_same_bytes(quantize(view, parse_format(format)),
                        quantize(contiguous(view), parse_format(format)));
    }
  }
}

TEST(Quantize, RegroupsLongVectorsAndNarrowMatrices) {
  const Tensor base = random_dense({70001}, 8);
  for (const Tensor& x : {base, base.slice(0, 70000, -1, -1), base.view({2100, 32})}) {
    EXPECT_EQ(explain(quantize, x, mxfp4()).kernels.size(), 2) << "wide rows, then the rest";
    // Two repeats of a tensor are not one run, so they take the usual path.
    Shape shape = x.shape();
    Shape strides = x.strides();
    shape.insert(shape.begin(), 2);
    strides.insert(strides.begin(), 0);
    for (const char* format : {"mxfp6_e3m2", "nvfp4"}) {
      const ScaledTensor q = quantize(x, parse_format(format));
      expect_same_bytes(q, quantize(x.view(shape, strides), parse_format(format))[1]);
      EXPECT_EQ(values_of(dequantize(q)), values_of(contiguous(q)));
    }
  }
}

TEST(Quantize, RunsBlocksDownColumns) {
  const Tensor x = random_dense({2, 70, 5}, 9);
  const ScaledTensor q = quantize(x, parse_format("mxfp8"), {.axis = -2});
  EXPECT_EQ(q.axis(), 1);
  EXPECT_EQ(q.scales().shape(), (Shape{2, 3, 5}));
  EXPECT_TRUE(q.data().is_contiguous());
  expect_same_bytes(q.T(), quantize(contiguous(x.T()), parse_format("mxfp8")));
  EXPECT_EQ(values_of(dequantize(q)), values_of(q));
}

TEST(Quantize, RefusesMisuse) {
  const Tensor x = random_dense({2, 4, 32}, 10);
  EXPECT_REFUSED(TypeError, quantize(zero_bytes({32}), mxfp4()), "x must be float32, float16 or bfloat16");
  EXPECT_REFUSED(ValueError, quantize(x.view({}), mxfp4()), "needs an axis");
  EXPECT_REFUSED(ValueError, quantize(x, mxfp4(), {.axis = 3}), "axis 3 is out of range");
  EXPECT_REFUSED(ValueError, quantize(x, mxfp4(), {.axis = 1}), "only 8-bit formats");
  EXPECT_REFUSED(ValueError, quantize(x, parse_format("mxfp8"), {.axis = 0}), "one of the last two");
  EXPECT_REFUSED(ValueError, quantize(x, nvfp4(), {ScaleRule::ceil}), "rule 'ceil'");
  EXPECT_REFUSED(ValueError, quantize(x, mxfp4(), {.global_scale = 1.0F}), "mxfp4 has no tensor factor");
  EXPECT_REFUSED(ValueError, quantize(x, nvfp4(), {.global_scale = floats({3}, {1})}), "must broadcast");
  for (const float factor : {0.0F, -1.0F, kNaN, std::numeric_limits<float>::infinity()}) {
    EXPECT_REFUSED(ValueError, quantize(x, nvfp4(), {.global_scale = factor}), "finite and positive");
  }
  EXPECT_REFUSED(ValueError, quantize(x, mxfp4(), {.target = Target::sm90}), "sm90");
  EXPECT_REFUSED(TypeError, dequantize(quantize(x, mxfp4()), DType::int32), "dtype must be float32");
}

TEST(Quantize, ExplainsItselfWithoutMemory) {
  using Names = std::vector<std::string>;
  const Tensor x(nullptr, DType::bfloat16, {1 << 20, 1 << 14});
  for (const Target target : {Target::cpu, Target::sm90}) {
    const Explanation two_level = explain(quantize, x, nvfp4(), {.target = target});
    EXPECT_EQ(two_level.target, target);
    EXPECT_EQ(kernel_names(two_level), (Names{"absmax", "tensor_factor", "quantize"}));
    EXPECT_EQ(two_level.scratch_bytes, 4);
    EXPECT_EQ(kernel_names(explain(quantize, x, mxfp4(), {.target = target})), Names{"quantize"});
    EXPECT_EQ(
        kernel_names(explain(dequantize, random_scaled({2, 3, 64}, "mxfp4", 11), DType::float32, {target})),
        Names{"dequantize"});
  }
}

}  // namespace
}  // namespace microtile::operands
