// Small programs such as a user would write. Each runs on the CPU, assembles for sm90, and runs on a GPU.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "operands.hpp"
#include "runtime/queue.hpp"
#include "targets/cuda/nvrtc.hpp"

namespace microtile {
namespace {

namespace T = language;
using operands::floats;
using operands::product;
using operands::random_dense;
using operands::random_operand;
using operands::Values;
using operands::values_of;
using T::Buffer;
using T::Expr;
using Buffers = std::span<const Buffer>;

constexpr DType kBf16 = DType::bfloat16;
constexpr DType kFloat = DType::float32;
constexpr float kUnwritten = -777;

/// The float32 output follows the inputs among the arguments. All arithmetic is exact on these inputs.
struct Problem {
  std::vector<Operand> inputs;
  Shape shape;
  Values expected;
  std::function<void(Buffers)> body;
};

Values tabulate(int rows, int columns, const std::function<double(int, int)>& value) {
  Values values;
  for (int i = 0; i < rows; ++i) {
    for (int j = 0; j < columns; ++j) values.push_back(value(i, j));
  }
  return values;
}

struct Gemm {
  int m;
  int n;
  int k;
  int stages = 0;
  const char* a = "bfloat16";
  const char* b = "bfloat16";
  int depth = 416;
  int threads = 0;
  /// Neighbouring splits take neighbouring rows, and so load the same tiles of B.
  int row_splits = 1;
  int k_splits = 1;

  Problem operator()() const {
    const Operand left = random_operand({200, depth}, a, 1);
    const Operand right = random_operand({136, depth}, b, 2);
    return {{left, right}, {200, 136}, product(left, right), [*this](Buffers x) { trace(x[0], x[1], x[2]); }};
  }

  void trace(const Buffer& A, const Buffer& B, const Buffer& C) const {
    const T::Kernel block({T::ceildiv(A.shape(0), m * row_splits), T::ceildiv(B.shape(0), n)},
                          {.threads = threads, .splits = row_splits * k_splits});
    const Expr row = (block[0] * row_splits + block.split() % row_splits) * m;
    const Expr part = block.split() % k_splits;
    const Expr steps = T::ceildiv(A.shape(1), k);
    const Buffer left = T::alloc_shared({m, k}, A.dtype());
    const Buffer right = T::alloc_shared({n, k}, B.dtype());
    const Buffer acc = T::alloc_fragment({m, n}, kFloat);
    T::clear(acc);
    for (const Expr& step :
         T::Pipelined(steps * part / k_splits, steps * (part + 1) / k_splits, {.num_stages = stages})) {
      T::copy(A.at({row, step * k}), left);
      T::copy(B.at({block[1] * n, step * k}), right);
      T::gemm(left, right, acc, {.transpose_B = true});
    }
    const T::If has_total(k_splits > 1 ? T::sum_splits(acc) : Expr(1));
    T::copy(acc, C.at({row, block[1] * n}));
  }
};

Problem transposed_operands() {
  const Tensor a = random_dense({96, 72}, 1, kBf16);
  const Tensor b = random_dense({96, 40}, 2, kBf16);
  return {{a, b}, {72, 40}, product(a.T(), b.T()), [](Buffers x) {
            const T::Kernel block({2});
            const Buffer left = T::alloc_shared({32, 64}, kBf16);
            const Buffer right = T::alloc_shared({32, 40}, kBf16);
            const Buffer acc = T::alloc_fragment({64, 40}, kFloat);
            T::clear(acc);
            for (const Expr& step : T::Pipelined(3, {.num_stages = 2})) {
              T::copy(x[0].at({step * 32, block[0] * 64}), left);
              T::copy(x[1].at({step * 32, 0}), right);
              T::gemm(left, right, acc, {.transpose_A = true});
            }
            T::copy(acc, x[2].at({block[0] * 64, 0}));
          }};
}

/// The tiles are refilled, after an unrelated barrier, while the first product may still be running.
Problem reused_operands() {
  const Tensor a = random_dense({128, 256}, 1, kBf16);
  const Tensor b = random_dense({128, 256}, 2, kBf16);
  const Tensor bias = random_dense({128}, 3);
  Values expected = product(a, b);
  const Values biases = values_of(bias);
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] += biases[127 - i % 128];
  return {{a, b, bias}, {128, 128}, expected, [](Buffers x) {
            const T::Kernel block({1});
            const Buffer left = T::alloc_shared({128, 128}, kBf16);
            const Buffer right = T::alloc_shared({128, 128}, kBf16);
            const Buffer forward = T::alloc_shared({128}, kFloat);
            const Buffer backward = T::alloc_shared({128}, kFloat);
            const Buffer acc = T::alloc_fragment({128, 128}, kFloat);
            for (const int k : {0, 128}) {
              T::copy(x[0].at({0, k}), left);
              T::copy(x[1].at({0, k}), right);
              T::gemm(left, right, acc, {.transpose_B = true, .clear_accum = k == 0});
              if (k > 0) break;
              T::copy(x[2].at({0}), forward);
              for (const auto& [j] : T::Parallel({128})) backward(j) = forward(127 - j);
            }
            for (const auto& [i, j] : T::Parallel({128, 128})) x[3](i, j) = acc(i, j) + backward(j);
          }};
}

Problem odd_elementwise() {
  const Tensor a = random_dense({37, 101}, 1, DType::float16);
  const Tensor b = random_dense({101}, 2);
  const Values as = values_of(a);
  const Values bs = values_of(b);
  const auto expected = [&](int i, int j) { return std::max(as[i * 101 + j] * bs[j], -1.0) + i % 3 + 2; };
  return {{a, b}, {37, 101}, tabulate(37, 101, expected), [](Buffers x) {
            const T::Kernel block({T::ceildiv(x[0].shape(0), 7), T::ceildiv(x[0].shape(1), 13)});
            // Names that mean something to a C++ compiler.
            const Expr row = T::let("thread", block[0] * 7);
            const Expr column = T::let("2 */ float", block[1] * 13);
            const Buffer tile = T::alloc_shared({7, 13}, DType::float16, "shared");
            const Buffer weights = T::alloc_fragment({13}, kFloat, "cudaStreamLegacy");
            T::copy(x[0].at({row, column}), tile);
            T::copy(x[1].at({column}), weights);
            for (const auto& [i, j] : T::Parallel({7, 13})) {
              x[2](row + i, column + j) =
                  T::max(tile(i, j) * weights(j), -1.0F) + (row + i) % 3 + -Expr(-2.0F);
            }
          }};
}

Problem integer_arithmetic() {
  const auto expected = [](int i, int j) {
    const std::uint32_t hash = static_cast<std::uint32_t>(i * 50 + j) * 2654435761U;
    const std::int64_t wide = std::int64_t{j - 25} * 3000000000 / 1000000007;
    return static_cast<double>(hash * 3U % 3U + hash * 256U / 256U % 1000U + (hash >> 24) * 2) +
           static_cast<std::int8_t>(hash) + static_cast<double>(wide) + ((j - 25) >> 1);
  };
  return {{}, {6, 50}, tabulate(6, 50, expected), [](Buffers x) {
            const T::Kernel block({1});
            const Buffer bytes = T::alloc_shared({6, 50}, DType::int8);
            const Buffer wide = T::alloc_fragment({6, 50}, DType::int64);
            for (const auto& [i, j] : T::Parallel({6, 50})) {
              const Expr hash = T::cast(DType::uint32, i * 50 + j) * 2654435761U;
              bytes(i, j) = hash;
              wide(i, j) = (j - 25) * std::int64_t{3000000000};
              const Expr mixed = hash * 3U % 3U + hash * 256U / 256U % 1000U + T::abs(hash >> 24) * 2;
              x[0](i, j) = wide(i, j) / 1000000007 + mixed + bytes(i, j) + ((j - 25) >> 1U);
            }
          }};
}

Problem three_axes() {
  const Tensor a = random_dense({5, 6, 24}, 1);
  const Values as = values_of(a);
  const auto expected = [&](int row, int j) { return as[(row % 5 * 6 + row / 5) * 24 + j]; };
  return {{a}, {6, 5, 24}, tabulate(30, 24, expected), [](Buffers x) {
            const T::Kernel block({2});
            const Buffer held = T::alloc_fragment({3, 6, 24}, kBf16);
            const Buffer tile = T::alloc_shared({3, 6, 24}, kFloat);
            T::copy(x[0].at({block[0] * 3, 0, 0}), held);
            T::copy(held, tile);
            for (const auto& [i, j, k] : T::Parallel({6, 3, 24}))
              x[1](i, block[0] * 3 + j, k) = tile(j, i, k);
          }};
}

Problem reductions() {
  const Tensor a = random_dense({30, 96}, 1);
  const Values as = values_of(a);
  const auto expected = [&](int i, int j) {
    double sum = 0;
    double peak = 0;
    for (int k = 0; k < 96; ++k) sum += as[i * 96 + k];
    for (int k = 0; k < 16; ++k) peak = std::max(peak, std::abs(as[i * 96 + j / 16 * 16 + k]));
    return sum * peak - *std::min_element(as.begin() + i * 96, as.begin() + i * 96 + 96);
  };
  return {{a}, {30, 96}, tabulate(30, 96, expected), [](Buffers x) {
            const T::Kernel block({3});
            const Buffer values = T::alloc_fragment({12, 96}, kFloat);
            const Buffer sums = T::alloc_fragment({12}, kFloat);
            const Buffer least = T::alloc_fragment({12, 1}, kFloat);
            const Buffer peaks = T::alloc_fragment({12, 6}, kFloat);
            T::copy(x[0].at({block[0] * 12, 0}), values);
            T::reduce_sum(values, sums);
            T::reduce_min(values, least);
            T::reduce_absmax(values, peaks);
            for (const auto& [i, j] : T::Parallel({12, 96})) {
              x[1](block[0] * 12 + i, j) = sums(i) * peaks(i, j / 16) - least(i, j / 96);
            }
          }};
}

Problem atomic_column_sums() {
  const Tensor a = random_dense({50, 24}, 1);
  const Values as = values_of(a);
  Values expected(24, kUnwritten);
  for (std::size_t i = 0; i < as.size(); ++i) expected[i % 24] += as[i];
  return {{a}, {24}, expected, [](Buffers x) {
            const T::Kernel block({13});
            const Buffer rows = T::alloc_fragment({4, 24}, kFloat);
            T::copy(x[0].at({block[0] * 4, 0}), rows);
            for (const auto& [i, j] : T::Parallel({4, 24})) T::atomic_add(x[1](j), rows(i, j));
          }};
}

Problem quantize_in_shared() {
  const Tensor a = random_dense({64, 64}, 1);
  const Tensor b = random_dense({16, 64}, 2, kBf16);
  const Values as = values_of(a);
  std::vector<float> rounded;
  for (auto block = as.begin(); block != as.end(); block += 32) {
    const auto [low, high] = std::minmax_element(block, block + 32);
    const double scale = std::ldexp(1.0, std::ilogb(std::max(-*low, *high)) - 2);
    for (int k = 0; k < 32; ++k) {
      const double value = block[k] / scale;
      const double step = std::abs(value) < 2 ? 0.5 : std::abs(value) < 4 ? 1 : 2;
      rounded.push_back(std::clamp(std::nearbyint(value / step) * step, -6.0, 6.0) * scale);
    }
  }
  return {{a, b}, {64, 16}, product(floats({64, 64}, rounded), b), [](Buffers x) {
            const T::Kernel block({1});
            const Buffer left = T::alloc_shared({64, 64}, parse_format("mxfp4"));
            const Buffer right = T::alloc_shared({16, 64}, kBf16);
            const Buffer acc = T::alloc_fragment({64, 16}, kFloat);
            T::quantize(x[0].at({0, 0}), left);
            T::copy(x[1].at({0, 0}), right);
            T::gemm(left, right, acc, {.transpose_B = true, .clear_accum = true});
            T::copy(acc, x[2].at({0, 0}));
          }};
}

/// Block `b` makes `b` steps, so the first makes none. Each step transposes what the last one left.
Problem carried_tile() {
  const Tensor a = random_dense({16, 96}, 1);
  const Values as = values_of(a);
  const auto expected = [&](int row, int j) {
    double sum = 1;
    for (int i = row % 16, step = row / 16 - 1; step >= 0; --step, std::swap(i, j))
      sum += as[i * 96 + step * 16 + j];
    return sum;
  };
  return {{a}, {112, 16}, tabulate(112, 16, expected), [](Buffers x) {
            const T::Kernel block({7});
            const Buffer next = T::alloc_shared({16, 16}, kFloat);
            const Buffer state = T::alloc_shared({16, 16}, kFloat);
            const Buffer old = T::alloc_shared({16, 16}, kFloat);
            T::fill(state, 1);
            for (const Expr& step : T::Pipelined(block[0], {.num_stages = 3})) {
              T::copy(x[0].at({0, step * 16}), next);
              T::copy(state, old);
              for (const auto& [i, j] : T::Parallel({16, 16})) state(i, j) = old(j, i) + next(i, j);
            }
            T::copy(state, x[1].at({block[0] * 16, 0}));
          }};
}

/// The inner loop outlasts its ring, and stands between two loads of the outer one.
Problem nested_pipelines() {
  const Tensor a = random_dense({24, 224}, 1);
  const Values as = values_of(a);
  const auto expected = [&](int i, int j) {
    double sum = 0;
    for (int k = 1; k < 6; ++k) sum += as[i * 224 + k * 32 + j];
    return as[i * 224 + j] * sum - as[i * 224 + 192 + j];
  };
  return {{a}, {24, 32}, tabulate(24, 32, expected), [](Buffers x) {
            const T::Kernel block({1});
            const Buffer before = T::alloc_shared({8, 32}, kFloat);
            const Buffer inner = T::alloc_shared({8, 32}, kFloat);
            const Buffer after = T::alloc_shared({8, 32}, kFloat);
            const Buffer sum = T::alloc_fragment({8, 32}, kFloat);
            for (const Expr& strip : T::Pipelined(3, {.num_stages = 2})) {
              T::copy(x[0].at({strip * 8, 0}), before);
              T::clear(sum);
              for (const Expr& k : T::Pipelined(1, 6, {.num_stages = 2})) {
                T::copy(x[0].at({strip * 8, k * 32}), inner);
                for (const auto& [i, j] : T::Parallel({8, 32})) sum(i, j) += before(i, j) * inner(i, j);
              }
              T::copy(x[0].at({strip * 8, 192}), after);
              for (const auto& [i, j] : T::Parallel({8, 32}))
                x[1](strip * 8 + i, j) = sum(i, j) - after(i, j);
            }
          }};
}

/// Strips pass through shared memory from row `first` on. Those that start before row zero are clipped.
Problem strips_from(int first) {
  const Tensor a = random_dense({44, 40}, 1);
  return {{a}, {44, 40}, values_of(a), [first](Buffers x) {
            const T::Kernel block({1});
            const Buffer strip = T::alloc_shared({8, 64}, kFloat);
            for (const Expr& row : T::Serial(first, x[0].shape(0), 8)) {
              T::copy(x[0].at({row, 0}), strip);
              T::copy(strip, x[1].at({row, 0}));
            }
          }};
}

Problem overwritten_output() {
  const Tensor a = random_dense({40, 32}, 1);
  const Values as = values_of(a);
  return {{a}, {8, 32}, {as.end() - 256, as.end()}, [](Buffers x) {
            const T::Kernel block({1});
            const Buffer strip = T::alloc_shared({8, 32}, kFloat);
            for (const Expr& row : T::Serial(0, 40, 8)) {
              T::copy(x[0].at({row, 0}), strip);
              T::copy(strip, x[1].at({0, 0}));
            }
          }};
}

struct Case {
  std::string name;
  std::function<Problem()> make;
};

void PrintTo(const Case& of, std::ostream* stream) { *stream << of.name; }

const std::vector<Case> kCases = {
    {"gemm_one_stage", Gemm{64, 64, 32, 1}},
    {"gemm_two_stages", Gemm{128, 128, 64, 2}},
    {"gemm_three_stages_three_warpgroups", Gemm{.m = 192, .n = 72, .k = 48, .stages = 3, .threads = 384}},
    {"gemm_four_stages_swapped", Gemm{24, 128, 16, 4}},
    {"gemm_unaligned_rows", Gemm{.m = 64, .n = 40, .k = 32, .a = "float16", .b = "float16", .depth = 75}},
    {"gemm_no_steps", Gemm{.m = 64, .n = 64, .k = 64, .depth = 0}},
    {"gemm_float32", Gemm{.m = 64, .n = 48, .k = 32, .stages = 2, .a = "float32", .b = "float32"}},
    {"gemm_mxfp4_weights", Gemm{.m = 8, .n = 64, .k = 128, .stages = 2, .b = "mxfp4"}},
    {"gemm_both_scaled", Gemm{.m = 64, .n = 24, .k = 96, .stages = 2, .a = "nvfp4", .b = "mxfp4"}},
    {"gemm_split_k", Gemm{.m = 64, .n = 56, .k = 32, .stages = 2, .k_splits = 3}},
    {"gemm_idle_splits", Gemm{.m = 64, .n = 8, .k = 128, .stages = 2, .k_splits = 8}},
    {"gemm_multicast", Gemm{.m = 64, .n = 48, .k = 32, .stages = 2, .row_splits = 3}},
    {"transposed_operands", transposed_operands},
    {"reused_operands", reused_operands},
    {"odd_elementwise", odd_elementwise},
    {"integer_arithmetic", integer_arithmetic},
    {"three_axes", three_axes},
    {"reductions", reductions},
    {"atomic_column_sums", atomic_column_sums},
    {"quantize_in_shared", quantize_in_shared},
    {"carried_tile", carried_tile},
    {"nested_pipelines", nested_pipelines},
    {"bulk_stores", [] { return strips_from(0); }},
    {"stores_before_the_edge", [] { return strips_from(-3); }},
    {"overwritten_output", overwritten_output},
};

class TilePrograms : public testing::TestWithParam<Case> {
 protected:
  std::vector<Argument> arguments_on(Device device) const {
    std::vector<Argument> arguments;
    for (const Operand& input : problem_.inputs) {
      arguments.emplace_back("in", std::visit([&](const auto& of) { return Operand(of.to(device)); }, input));
    }
    arguments.emplace_back("out", floats(problem_.shape, {kUnwritten}).to(device));
    return arguments;
  }

  CompiledKernel compiled(const std::vector<Argument>& arguments, Target target) const {
    return compile({GetParam().name, problem_.body}, arguments, target);
  }

  void check_on(Device device) const {
    const std::vector<Argument> arguments = arguments_on(device);
    compiled(arguments, default_target(device)).launch(arguments);
    const Values actual = values_of(std::get<Tensor>(arguments.back().value).to(Device::cpu()));
    ASSERT_EQ(actual.size(), problem_.expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) {
      ASSERT_EQ(actual[i], problem_.expected[i])
          << fmt::format("row {}, column {}", i / problem_.shape.back(), i % problem_.shape.back());
    }
  }

  Problem problem_ = GetParam().make();
};

class GpuTilePrograms : public TilePrograms {};

TEST_P(TilePrograms, MatchTheOracleOnTheCpu) { check_on(Device::cpu()); }

TEST_P(TilePrograms, AssembleForSm90) {
  const CompiledKernel kernel = compiled(arguments_on(Device::cpu()), Target::sm90);
  try {
    cuda::toolchain(cuda::kSm90);
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  EXPECT_THAT(cuda::compile(cuda::kSm90, GetParam().name, kernel.source()).binary,
              testing::StartsWith("\177ELF"));
}

TEST_P(GpuTilePrograms, MatchTheOracle) {
  try {
    const Queue probe(Target::sm90, Device::cuda(), Context{});
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  check_on(Device::cuda());
}

INSTANTIATE_TEST_SUITE_P(, TilePrograms, testing::ValuesIn(kCases), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, GpuTilePrograms, testing::ValuesIn(kCases), testing::PrintToStringParamName());

}  // namespace
}  // namespace microtile
