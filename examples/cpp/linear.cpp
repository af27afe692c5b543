// A linear layer with MXFP4 weights, checked against a plain loop.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <microtile/microtile.hpp>
#include <random>
#include <variant>
#include <vector>

namespace mt = microtile;

int main() {
  constexpr std::int64_t kRows = 256;
  constexpr std::int64_t kColumns = 1024;
  std::vector<float> weight(kRows * kColumns);
  std::vector<float> input(kColumns);
  std::mt19937 engine(0);
  std::normal_distribution<float> normal;
  std::generate(weight.begin(), weight.end(), [&] { return normal(engine); });
  std::generate(input.begin(), input.end(), [&] { return normal(engine); });

  // A Tensor views memory that it does not own; the results own theirs.
  const mt::Tensor x(input.data(), mt::DType::float32, {1, kColumns});
  const mt::Tensor dense(weight.data(), mt::DType::float32, {kRows, kColumns});
  const mt::ScaledTensor w = mt::quantize(dense, mt::parse_format("mxfp4"));
  const auto y = std::get<mt::Tensor>(mt::gemm(x, w, {.activation = mt::Activation::relu}));
  std::cout << mt::to_string(mt::explain(mt::gemm, x, w, {.activation = mt::Activation::relu})) << '\n';

  const mt::Tensor decoded = mt::dequantize(w);
  const auto* values = static_cast<const float*>(decoded.data());
  double squared_error = 0;
  double squared_length = 0;
  for (std::int64_t row = 0; row < kRows; ++row) {
    double sum = 0;
    for (std::int64_t k = 0; k < kColumns; ++k) sum += double{input[k]} * values[row * kColumns + k];
    const double expected = std::max(sum, 0.0);
    squared_error += std::pow(static_cast<const float*>(y.data())[row] - expected, 2);
    squared_length += expected * expected;
  }
  const double error = std::sqrt(squared_error / squared_length);
  std::cout << "relative error against float64: " << error << '\n';
  return error < 2e-4 ? EXIT_SUCCESS : EXIT_FAILURE;
}
