#include "kernels/grouped_gemm.hpp"

#include <cstdint>
#include <cstring>

#include "microtile/ops.hpp"
#include "ops/product.hpp"
#include "ops/support.hpp"
#include "runtime/shapes.hpp"

namespace microtile {
namespace ops {
namespace {

/// Far more than a model has, and few enough that the numbers of their tiles fit 32 bits.
constexpr std::int64_t kMaxExperts = 1 << 16;

void check_shapes(const Shape& a, const Shape& b) {
  if (a.size() != 2) reject("a must be [M, K], with its rows sorted by expert, got shape {}", a);
  if (b.size() != 3) reject("b must be [E, N, K], one matrix for each expert, got shape {}", b);
  check_depths(a, b);
  if (b[0] > kMaxExperts) reject("b has {} experts, and the limit is {}", b[0], kMaxExperts);
}

void check_offsets(const Tensor& offsets, const Operand& a, std::int64_t experts) {
  if (offsets.dtype() != DType::int32 && offsets.dtype() != DType::int64)
    reject<TypeError>("offsets must be int32 or int64, got {}", name(offsets.dtype()));
  if (offsets.shape() != Shape{experts})
    reject("offsets must have shape [{}], the end row of each expert of b, got {}", experts, offsets.shape());
  check_device("offsets", offsets.device(), a);
}

/// For offsets on the host, which may have any alignment.
template <class Integer>
void check_order(const Tensor& offsets, std::int64_t rows) {
  const auto* bytes = static_cast<const char*>(offsets.data());
  const std::int64_t stride = offsets.strides()[0] * std::int64_t{sizeof(Integer)};
  Integer start = 0;
  for (std::int64_t expert = 0; expert < offsets.shape()[0]; ++expert) {
    Integer end = 0;
    std::memcpy(&end, bytes + expert * stride, sizeof(end));
    if (end < start) {
      reject("offsets[{}] is {}, but that expert starts at row {}: offsets are end rows, and cannot decrease",
             expert, end, start);
    }
    if (end > rows) reject("offsets[{}] is {}, but a has only {} rows", expert, end, rows);
    start = end;
  }
}

void check_biases(const Tensor& bias, const Operand& a, std::int64_t experts, std::int64_t n) {
  check_float("bias", bias.dtype());
  if (bias.shape() != Shape{experts, n} && bias.shape() != Shape{n})
    reject("bias must have shape [{0}, {1}], or [{1}] for all experts, got {2}", experts, n, bias.shape());
  check_device("bias", bias.device(), a);
}

Operand run_grouped_gemm(const Operand& a, const Operand& b, const Tensor& offsets,
                         const GemmOptions& options, Explanation* explanation) {
  check_operand("a", a);
  check_operand("b", b);
  check_device("b", device_of(b), a);
  check_shapes(shape_of(a), shape_of(b));
  const std::int64_t experts = shape_of(b)[0];
  const Shape shape = {shape_of(a)[0], shape_of(b)[1]};
  const Type type = result_type(a, options);
  check_offsets(offsets, a, experts);
  if (options.bias) check_biases(*options.bias, a, experts, shape[1]);
  check_out(a, b, options, shape, type);
  if (options.out) check_apart(*options.out, "offsets", offsets);

  const Queue queue = make_queue(options.target, device_of(a), options.context, explanation);
  // Elsewhere this would wait for the device. A simulator does as its hardware does.
  if (explanation == nullptr && queue.target() == Target::cpu) {
    offsets.dtype() == DType::int32 ? check_order<std::int32_t>(offsets, shape[0])
                                    : check_order<std::int64_t>(offsets, shape[0]);
  }
  Operand out = options.out ? *options.out : make_output(queue, shape, type);
  if (shape[0] == 0 || shape[1] == 0) return out;

  const Piece rows{.rows = {.extent = shape[0]}};
  const Piece matrices{.batch = {.depth = 1, .extent = experts, .selects_weights = true}};
  kernels::grouped_gemm(queue, {{.a = view(rows, a, Use::rows),
                                 .b = view(matrices, b, Use::weights),
                                 .out = view(rows, out, Use::rows),
                                 .a_factor = factor(rows, a, Use::rows),
                                 .b_factor = factor(matrices, b, Use::weights),
                                 .bias = options.bias,
                                 .activation = options.activation,
                                 .accumulate = options.accumulate,
                                 .precision = options.precision},
                                offsets});
  return out;
}

}  // namespace
}  // namespace ops

Operand grouped_gemm(const Operand& a, const Operand& b, const Tensor& offsets, const GemmOptions& options) {
  return ops::run_grouped_gemm(a, b, offsets, options, nullptr);
}

Explanation explain(decltype(grouped_gemm)& /*op*/, const Operand& a, const Operand& b, const Tensor& offsets,
                    const GemmOptions& options) {
  Explanation explanation;
  ops::run_grouped_gemm(a, b, offsets, options, &explanation);
  return explanation;
}

}  // namespace microtile
