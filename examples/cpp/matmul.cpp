// The portable GEMM, C = A * B^T, for dense and scaled operands, checked against a plain loop.
//
//   matmul [cpu | sim:sm90 | sm90]
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <microtile/microtile.hpp>
#include <random>
#include <string_view>
#include <variant>
#include <vector>

namespace mt = microtile;
namespace T = microtile::language;

namespace {

void trace_matmul(const T::Buffer& A, const T::Buffer& B, const T::Buffer& C) {
  constexpr int bm = 128, bn = 128, bk = 64;
  const T::Kernel block({T::ceildiv(A.shape(0), bm), T::ceildiv(B.shape(0), bn)});
  const T::Expr row = block[0] * bm, column = block[1] * bn;
  const T::Buffer a = T::alloc_shared({bm, bk}, A.dtype(), "a");  // A scaled tile carries its scales.
  const T::Buffer b = T::alloc_shared({bn, bk}, B.dtype(), "b");
  const T::Buffer acc = T::alloc_fragment({bm, bn}, mt::DType::float32, "acc");
  T::clear(acc);
  for (const T::Expr& k : T::Pipelined(T::ceildiv(A.shape(1), bk), {.num_stages = 3})) {
    T::copy(A.at({row, k * bk}), a);
    T::copy(B.at({column, k * bk}), b);
    T::gemm(a, b, acc, {.transpose_B = true});
  }
  // NVFP4's factors. This folds away for other formats.
  for (const auto& [r, c] : T::Parallel({bm, bn})) {
    acc(r, c) *= A.global_scale({row + r}) * B.global_scale({column + c});
  }
  T::copy(acc, C.at({row, column}));
}

constexpr std::int64_t kM = 150, kN = 200, kK = 320;

float* floats(const mt::Tensor& tensor) { return static_cast<float*>(tensor.data()); }

/// An operand on a device, and the numbers that it holds on the CPU.
struct Matrix {
  mt::Operand operand;
  mt::Tensor values;
};

Matrix random_matrix(std::int64_t rows, mt::Type type, mt::Device device, std::mt19937& engine) {
  const mt::Tensor dense = mt::Tensor::empty({rows, kK}, mt::DType::float32);
  std::normal_distribution<float> normal;
  std::generate_n(floats(dense), dense.size(), [&] { return normal(engine); });
  // Every dense type holds MXFP8's values exactly.
  const mt::ScaledTensor q =
      mt::quantize(dense, type.is_scaled() ? type.format() : mt::parse_format("mxfp8"));
  if (type.is_scaled()) return {q.to(device), mt::dequantize(q)};
  return {mt::dequantize(q, type.dtype()).to(device), mt::dequantize(q)};
}

/// Whether each row's relative error against a float64 product is within the bound of Precision::high.
bool is_product(const mt::Tensor& c, const mt::Tensor& a, const mt::Tensor& b) {
  for (std::int64_t m = 0; m < kM; ++m) {
    double squared_error = 0;
    double squared_length = 0;
    for (std::int64_t n = 0; n < kN; ++n) {
      double sum = 0;
      for (std::int64_t k = 0; k < kK; ++k) sum += double{floats(a)[m * kK + k]} * floats(b)[n * kK + k];
      squared_error += std::pow(floats(c)[m * kN + n] - sum, 2);
      squared_length += sum * sum;
    }
    if (!(std::sqrt(squared_error / squared_length) < 2e-4)) return false;
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) try {
  const mt::Target target = mt::parse_target(argc > 1 ? argv[1] : "cpu");
  const mt::Device device = target == mt::Target::sm90 ? mt::Device::cuda() : mt::Device::cpu();
  const mt::Program matmul("matmul", trace_matmul);

  std::mt19937 engine(0);
  bool all_right = true;
  for (const std::string_view weights : {"bfloat16", "nvfp4"}) {
    const Matrix a = random_matrix(kM, mt::DType::bfloat16, device, engine);
    const Matrix b = random_matrix(kN, mt::parse_type(weights), device, engine);
    std::vector<float> unwritten(kM * kN, NAN);
    const mt::Tensor c = mt::Tensor(unwritten.data(), mt::DType::float32, {kM, kN}).to(device);

    // Where the target is the device's own, matmul(a.operand, b.operand, c) does the same.
    matmul.launch({a.operand, b.operand, c}, target);

    const bool right = is_product(c.to(mt::Device::cpu()), a.values, b.values);
    std::cout << "bfloat16 x " << weights << " on " << mt::name(target)
              << (right ? ": right\n" : ": WRONG\n");
    all_right = all_right && right;
  }
  return all_right ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::cerr << "matmul: " << error.what() << '\n';
  return EXIT_FAILURE;
}
