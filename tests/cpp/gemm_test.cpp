#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "operands.hpp"

namespace microtile::operands {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr double kHighestError = 5e-5;

void expect_exact(const Operand& a, const Operand& b, GemmOptions options = {}) {
  options.out_dtype = DType::float32;
  EXPECT_EQ(values_of(gemm(a, b, options)), product(a, b))
      << ::testing::PrintToString(shape_of(a)) << " by " << ::testing::PrintToString(shape_of(b));
}

/// A view of this shape with its leading axes in a random order in memory, some reversed, padded or repeated.
Tensor scattered(const Shape& shape, std::mt19937& random, bool may_repeat) {
  std::vector<std::size_t> order(shape.size());
  std::generate(order.begin(), order.end(), [axis = shape.size()]() mutable { return --axis; });
  if (random() % 2 == 0) std::shuffle(order.begin(), order.end(), random);
  Shape strides(shape.size());
  std::int64_t size = 1;
  std::int64_t offset = 0;
  for (const std::size_t axis : order) {
    const auto choice = random() % 8;
    if (choice == 0 && may_repeat) continue;
    strides[axis] = choice == 1 ? -size : size;
    if (choice == 1) offset += size * (shape[axis] - 1);
    size *= shape[axis] + (choice == 2 ? 1 : 0);
  }
  return random_dense({size}, static_cast<int>(random() % 1000)).view(shape, strides, offset);
}

TEST(Gemm, MultipliesEveryPairing) {
  std::vector<std::string_view> types = {"float32", "float16", "bfloat16"};
  for (const Format& format : formats()) types.push_back(format.name);
  for (const std::string_view a_type : types) {
    for (const std::string_view b_type : types) {
      for (const std::int64_t m : {1, 21}) {
        const Operand a = random_operand({m, 77}, a_type, 1);
        const Operand b = random_operand({19, 77}, b_type, 2);
        const Values result = values_of(gemm(a, b, {.out_dtype = DType::float32}));
        EXPECT_LT(worst_row_error(result, product(a, b), 19), kHighestError) << a_type << " by " << b_type;
      }
    }
  }
}

TEST(Gemm, WritesRaggedResultsAndNothingAroundThem) {
  for (const std::int64_t n : {1, 8, 104}) {
    const ScaledTensor a = random_scaled({129, 96}, "mxfp4", 3);
    const ScaledTensor b = random_scaled({n, 96}, "mxfp4", 4);
    const Tensor frame = floats({131, n + 2}, {kNaN});
    const Tensor out = frame.slice(0, 1, 130).slice(1, 1, n + 1);
    EXPECT_EQ(std::get<Tensor>(gemm(a, b, {.out = out})).data(), out.data());
    EXPECT_EQ(values_of(out), product(a, b));
    const Values all = values_of(frame);
    EXPECT_EQ(std::count_if(all.begin(), all.end(), [](double x) { return std::isnan(x); }),
              frame.size() - out.size());
  }
}

TEST(Gemm, BroadcastsAsMatmulDoes) {
  const std::vector<std::array<Shape, 3>> cases = {
      {{{40}, {5, 40}, {5}}},
      {{{40}, {3, 5, 40}, {3, 5}}},
      {{{2, 40}, {3, 5, 40}, {3, 2, 5}}},
      {{{3, 1, 40}, {3, 5, 40}, {3, 1, 5}}},
      {{{3, 2, 40}, {1, 5, 40}, {3, 2, 5}}},
      {{{4, 1, 2, 40}, {3, 5, 40}, {4, 3, 2, 5}}},
      {{{2, 4, 3, 2, 40}, {3, 5, 40}, {2, 4, 3, 2, 5}}},
      {{{2, 4, 3, 2, 40}, {5, 40}, {2, 4, 3, 2, 5}}},
  };
  for (const auto& [a_shape, b_shape, result] : cases) {
    const ScaledTensor a = random_scaled(a_shape, "mxfp4", 5);
    const ScaledTensor b = random_scaled(b_shape, "nvfp4", 6);
    EXPECT_EQ(shape_of(gemm(a, b)), result);
    expect_exact(random_dense(a_shape, 7), b);
    expect_exact(a, b);
    for (const ScaleLayout layout : kFlatLayouts) {
      expect_exact(a.with_scale_layout(layout), b);
      expect_exact(a, b.with_scale_layout(layout));
    }
  }
}

TEST(Gemm, TakesAnyStrides) {
  std::mt19937 random(8);
  for (int trial = 0; trial < 300; ++trial) {
    Shape a_shape(1 + random() % 5);
    std::generate(a_shape.begin(), a_shape.end(), [&] { return 1 + random() % 3; });
    Shape b_shape = {3, a_shape.back()};
    const bool a_has_batch = a_shape.size() > 2 && a_shape.end()[-3] > 1;
    if (random() % 2 == 0) b_shape.insert(b_shape.begin(), a_has_batch ? a_shape.end()[-3] : 2);
    const Tensor a = scattered(a_shape, random, true);
    const Tensor b = scattered(b_shape, random, true);
    SCOPED_TRACE(trial);
    expect_exact(a, b);
    expect_exact(a, b, {.out = scattered(shape_of(gemm(a, b)), random, false)});
  }
}

TEST(Gemm, LaunchesOnceWhereStridesAllow) {
  const Tensor base = random_dense({2, 3, 8, 64}, 9);
  const ScaledTensor w = random_scaled({5, 64}, "mxfp4", 10);
  for (const Tensor& a : {base, base.slice(2, 3, 8), base.slice(2, 7, 8), base.slice(1, 0, 2)}) {
    EXPECT_EQ(explain(gemm, a, w).kernels.size(), 1);
  }
  const Explanation looped = explain(gemm, base.slice(1, 0, 2).slice(2, 3, 8), w);
  EXPECT_EQ(looped.kernels.size(), 2);
  EXPECT_THAT(looped.notes, ::testing::Contains(::testing::HasSubstr("the host loops")));
}

TEST(Gemm, RepeatsALargeOperandFromTheHost) {
  const Tensor a = random_dense({64, 4096}, 11);
  const ScaledTensor b = random_scaled({3, 2, 4096}, "mxfp4", 12);
  expect_exact(a, b);
  EXPECT_EQ(explain(gemm, a, b).kernels.size(), 3 * explain(gemm, a, b[0]).kernels.size());
}

TEST(Gemm, TakesEmptySizes) {
  const ScaledTensor w = random_scaled({5, 64}, "mxfp4", 13);
  EXPECT_EQ(shape_of(gemm(floats({0, 64}, {}), w)), (Shape{0, 5}));
  EXPECT_EQ(shape_of(gemm(floats({2, 64}, {1}), w.slice(0, 0, 0))), (Shape{2, 0}));
  EXPECT_EQ(shape_of(gemm(floats({2, 64}, {1}), floats({0, 5, 64}, {}))), (Shape{0, 2, 5}));
  const ScaledTensor no_columns = random_scaled({2, 5, 0}, "nvfp4", 13);
  for (const ScaledTensor& b : {no_columns, no_columns.with_scale_layout(ScaleLayout::nvidia_128x4)}) {
    EXPECT_EQ(values_of(gemm(floats({3, 0}, {}), b, {floats({5}, {1.5})})), Values(30, 1.5));
  }
}

TEST(Gemm, AppliesEachRowsFactor) {
  const ScaledTensor a = random_scaled({3, 2, 48}, "nvfp4", 14);
  const ScaledTensor b = random_scaled({3, 5, 48}, "nvfp4", 15);
  for (const Shape& a_factor : {Shape{}, {2}, {3, 1}, {3, 2}}) {
    for (const Shape& b_factor : {Shape{}, {5}, {3, 1}, {3, 5}}) {
      const ScaledTensor left = with_factor(a, random_dense(a_factor, 16));
      const ScaledTensor right = with_factor(b, random_dense(b_factor, 17));
      for (const ScaledTensor& weights : {right, right[1]}) {
        EXPECT_LT(worst_row_error(values_of(gemm(left, weights)), product(left, weights), 5), 1e-6);
      }
    }
  }
}

TEST(Gemm, IgnoresScalePadding) {
  const ScaledTensor b = random_scaled({7, 80}, "nvfp4", 18);
  for (const ScaleLayout layout : kFlatLayouts) {
    const ScaledTensor a = random_scaled({1, 80}, "nvfp4", 19).with_scale_layout(layout);
    auto* scales = static_cast<std::uint8_t*>(a.scales().data());
    std::replace(scales, scales + a.scales().size(), 0x00, 0x7F);
    expect_exact(a, b);
    expect_exact(b, a);
  }
}

TEST(Gemm, TakesWeightsQuantizedDownColumns) {
  const ScaledTensor w = quantize(random_dense({70, 9}, 20), parse_format("mxint8"), {.axis = 0});
  const Tensor x = random_dense({4, 70}, 21);
  expect_exact(x, w.T());
  EXPECT_REFUSED(ValueError, gemm(x, w), "pass b.T");
}

TEST(Gemm, AddsBiasThenActivatesThenAccumulates) {
  const Tensor a = random_dense({6, 3}, 22);
  const Tensor b = random_dense({9, 3}, 23);
  const std::vector<std::pair<Activation, double (*)(double)>> activations = {
      {Activation::none, [](double x) { return x; }},
      {Activation::relu, [](double x) { return std::max(x, 0.0); }},
      {Activation::gelu, [](double x) { return x / 2 * (1 + std::erf(x / std::sqrt(2.0))); }},
      {Activation::silu, [](double x) { return x / (1 + std::exp(-x)); }},
  };
  for (const auto& [activation, apply] : activations) {
    for (const DType bias_type : {DType::float32, DType::float16, DType::bfloat16}) {
      const Tensor bias = random_dense({18}, 24, bias_type).slice(0, 17, -1, -2);
      const Tensor out = random_dense({6, 9}, 25);
      Values expected = product(a, b);
      const Values biases = values_of(bias);
      const Values old = values_of(out);
      for (std::size_t i = 0; i < old.size(); ++i) expected[i] = apply(expected[i] + biases[i % 9]) + old[i];
      gemm(a, b, {.bias = bias, .activation = activation, .out = out, .accumulate = true});
      EXPECT_LT(worst_row_error(values_of(out), expected, 9), 1e-6) << name(activation);
    }
  }
}

TEST(Gemm, ChoosesTheResultsType) {
  const Tensor half = random_dense({2, 32}, 26, DType::float16);
  const ScaledTensor w = random_scaled({2, 32}, "mxfp4", 27);
  EXPECT_EQ(type_of(gemm(half, w)).name(), "float16");
  EXPECT_EQ(type_of(gemm(w, half)).name(), "float32");
  EXPECT_EQ(type_of(gemm(half, w, {.out_dtype = DType::bfloat16})).name(), "bfloat16");
  EXPECT_EQ(type_of(gemm(half, w, {.out = floats({2, 2}, {0})})).name(), "float32");
}

TEST(Gemm, QuantizesItsResult) {
  const ScaledTensor b = random_scaled({2, 71, 64}, "mxfp4", 28);
  for (const Shape& a_shape : {Shape{64}, {2, 5, 64}}) {
    const Tensor a = random_dense(a_shape, 29);
    for (const Format& format : formats()) {
      if (format.two_level) continue;
      const ScaledTensor expected = quantize(std::get<Tensor>(gemm(a, b)), format);
      const auto result = std::get<ScaledTensor>(gemm(a, b, {.out_dtype = format}));
      EXPECT_EQ(bytes_of(result.data()), bytes_of(expected.data())) << format.name;
      EXPECT_EQ(bytes_of(result.scales()), bytes_of(expected.scales())) << format.name;
    }
  }
  const Tensor a = random_dense({2, 5, 64}, 29);
  const ScaledTensor out =
      random_scaled({2, 5, 71}, "mxfp8", 30).with_scale_layout(ScaleLayout::nvidia_128x4);
  gemm(a, b, {.out = out});
  EXPECT_EQ(values_of(out), values_of(gemm(a, b, {.out_dtype = out.format()})));
}

TEST(Gemm, WritesBesideAnInputButNotOverIt) {
  const Tensor buffer = random_dense({2, 4, 16}, 31);
  const Tensor a = buffer.slice(2, 0, 8);
  const Tensor b = random_dense({8, 8}, 32);
  expect_exact(a, b, {.out = buffer.slice(2, 8, 16)});
  expect_exact(buffer.slice(2, 0, 16, 2), b, {.out = buffer.slice(2, 1, 16, 2)});
  expect_exact(a.slice(1, 0, 2), b, {.out = a.slice(1, 2, 4)});
  EXPECT_REFUSED(ValueError, gemm(a, b, {.out = a}), "out overlaps a");
  EXPECT_REFUSED(ValueError, gemm(a, b, {.out = buffer.slice(2, 14, 6, -1)}), "out overlaps a");
  EXPECT_REFUSED(ValueError, gemm(a, b, {.out = b.view({2, 4, 8})}), "out overlaps b");
  EXPECT_REFUSED(ValueError, gemm(b, b, {.bias = a.view({8}), .out = buffer.view({8, 8})}),
                 "out overlaps bias");
  for (const Shape& strides : {Shape{0, 1}, {7, 1}, {1, 1}}) {
    EXPECT_REFUSED(ValueError, gemm(b, b, {.out = buffer.view({8, 8}, strides)}), "overlapping elements");
  }
}

TEST(Gemm, RefusesMisuse) {
  const Tensor a = random_dense({2, 4, 32}, 33);
  const ScaledTensor w = random_scaled({5, 32}, "mxfp4", 34);
  const Tensor out = floats({2, 4, 5}, {0});
  EXPECT_REFUSED(TypeError, gemm(zero_bytes({4, 32}), w),
                 "a must be float32, float16 or bfloat16, got uint8");
  EXPECT_REFUSED(ValueError, gemm(a.view({}), w), "a must be [..., M, K]");
  EXPECT_REFUSED(ValueError, gemm(a, w[0]), "b must be [N, K] or [B, N, K], got shape [32]");
  EXPECT_REFUSED(ValueError, gemm(a.slice(2, 0, 31), w), "has K = 31, but b of shape [5, 32] has K = 32");
  EXPECT_REFUSED(ValueError, gemm(a, floats({3, 5, 32}, {0})), "a batch of 2");
  EXPECT_REFUSED(ValueError, gemm(a, as_if_on_gpu(a)), "b is on cuda:0 but a is on cpu");
  EXPECT_REFUSED(ValueError, gemm(a, w, {floats({4}, {0})}), "bias must have shape [5]");
  EXPECT_REFUSED(TypeError, gemm(a, w, {zero_bytes({5})}), "bias must be float32");
  EXPECT_REFUSED(ValueError, gemm(a, w, {as_if_on_gpu(floats({5}, {0}))}), "bias is on cuda:0");
  EXPECT_REFUSED(TypeError, gemm(a, w, {.out_dtype = DType::int32}), "out_dtype must be float32");
  EXPECT_REFUSED(ValueError, gemm(a, w, {.out_dtype = parse_format("nvfp4")}), "depends on the whole result");
  EXPECT_REFUSED(TypeError, gemm(a, w, {.out_dtype = DType::float16, .out = out}), "out is float32");
  EXPECT_REFUSED(ValueError, gemm(a, w, {.out = out.T()}), "the result's shape [2, 4, 5], got [2, 5, 4]");
  EXPECT_REFUSED(ValueError, gemm(a, w, {.out = as_if_on_gpu(out)}), "out is on cuda:0");
  EXPECT_REFUSED(ValueError, gemm(a, w, {.accumulate = true}), "accumulate needs an out");
  EXPECT_REFUSED(ValueError, gemm(a, w, {.out = random_scaled({2, 4, 5}, "mxfp4", 35), .accumulate = true}),
                 "accumulate needs a dense out");
}

TEST(Gemm, TakesItsMemoryFromTheContextAndExplainsWithout) {
  const Tensor a = random_dense({2, 32}, 36);
  const ScaledTensor w = random_scaled({5, 32}, "mxfp4", 37);
  std::vector<Shape> requests;
  GemmOptions options;
  options.context.allocate = [&](const Shape& shape, DType dtype, Device device) {
    requests.push_back(shape);
    return Tensor::empty(shape, dtype, device);
  };
  expect_exact(a, w, options);
  EXPECT_THAT(requests, ::testing::Contains(Shape{2, 5}));
  requests.clear();
  options.target = Target::sm90;
  const Explanation explanation = explain(gemm, a, w, options);
  EXPECT_EQ(explanation.target, Target::sm90);
  EXPECT_THAT(explanation.kernels, ::testing::Contains(::testing::Field(&KernelReport::name, "gemm")));
  EXPECT_TRUE(requests.empty());
}

}  // namespace
}  // namespace microtile::operands
