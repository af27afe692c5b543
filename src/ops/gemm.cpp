#include "kernels/gemm.hpp"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>

#include "microtile/ops.hpp"
#include "ops/batching.hpp"
#include "ops/product.hpp"
#include "ops/support.hpp"
#include "runtime/shapes.hpp"

namespace microtile {
namespace ops {
namespace {

// A plan may copy the whole batch that it is given, so a broadcast `a` enters a batch only up to this size.
constexpr std::int64_t kMaxRepeatedElements = 1 << 19;

std::int64_t num_rows(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end() - 1, std::int64_t{1}, std::multiplies<>());
}

/// As in matmul: the axes of `a` before its rows broadcast against the batch of `b`.
Shape result_shape(const Shape& a, const Shape& b) {
  if (a.empty()) reject("a must be [..., M, K] or [K], got shape []");
  if (b.size() != 2 && b.size() != 3) reject("b must be [N, K] or [B, N, K], got shape {}", b);
  check_depths(a, b);
  Shape result = a;
  result.back() = b[b.size() - 2];
  if (b.size() == 2) return result;
  if (a.size() < 3) {
    result.insert(result.begin(), b[0]);
  } else if (std::int64_t& batch = result[a.size() - 3]; batch == 1) {
    batch = b[0];
  } else if (b[0] != 1 && b[0] != batch) {
    reject("a of shape {} has a batch of {}, but b of shape {} has {}: they must be equal, or one must be 1",
           a, batch, b, b[0]);
  }
  return result;
}

void check_bias(const Tensor& bias, const Operand& a, std::int64_t n) {
  check_float("bias", bias.dtype());
  if (bias.rank() != 1 || bias.shape()[0] != n) {
    reject("bias must have shape [{}], one value for each row of b, got {}", n, bias.shape());
  }
  check_device("bias", bias.device(), a);
}

/// A vector times a batch gives [B, N], which the kernels write as B matrices of one row.
Operand as_single_rows(const Operand& out) {
  const auto spread = [](const Tensor& matrix) {
    return matrix.view({matrix.shape()[0], 1, matrix.shape()[1]},
                       {matrix.strides()[0], 0, matrix.strides()[1]});
  };
  if (const auto* dense = std::get_if<Tensor>(&out)) return spread(*dense);
  const auto& q = std::get<ScaledTensor>(out);
  if (q.scale_layout() != ScaleLayout::row_major) {
    reject("out has scale layout {}, which a 1-D a and a batched b cannot write: convert it to row_major",
           name(q.scale_layout()));
  }
  return ScaledTensor(spread(q.data()), spread(q.scales()), q.format(), {q.shape()[0], 1, q.shape()[1]});
}

void launch(const Queue& queue, const Operand& a, const Operand& b, const Operand& out,
            const GemmOptions& options) {
  const std::int64_t rows = num_rows(shape_of(out));
  if (rows == 0 || shape_of(out).back() == 0) return;
  const std::int64_t matrices = shape_of(b).size() == 3 ? shape_of(b)[0] : 1;

  Batching batching(shape_of(out));
  std::visit([&](const auto& tensor) { batching.add(tensor); }, a);
  std::visit([&](const auto& tensor) { batching.add(tensor, Use::weights); }, b);
  std::visit([&](const auto& tensor) { batching.add(tensor); }, out);
  if (shape_of(a).back() > kMaxRepeatedElements / rows) batching.loop_over_repeats(shape_of(a));
  batching.for_each(queue, [&](const Piece& piece) {
    kernels::gemm(queue, {.a = view(piece, a, Use::rows),
                          .b = view(piece, b, Use::weights),
                          .out = view(piece, out, Use::rows),
                          .a_factor = factor(piece, a, Use::rows),
                          .b_factor = factor(piece, b, Use::weights),
                          .bias = options.bias,
                          .activation = options.activation,
                          .accumulate = options.accumulate,
                          .precision = options.precision,
                          .total_rows = rows / matrices,
                          .total_matrices = matrices,
                          .numbering = {piece.first_row(), {piece.batch.step, piece.rows.step}}});
  });
}

Operand run_gemm(const Operand& a, const Operand& b, const GemmOptions& options, Explanation* explanation) {
  check_operand("a", a);
  check_operand("b", b);
  check_device("b", device_of(b), a);
  const Shape shape = result_shape(shape_of(a), shape_of(b));
  const Type type = result_type(a, options);
  if (options.bias) check_bias(*options.bias, a, shape.back());
  check_out(a, b, options, shape, type);

  const Queue queue = make_queue(options.target, device_of(a), options.context, explanation);
  Operand out = options.out ? *options.out : make_output(queue, shape, type);
  if (shape_of(a).size() == 1 && shape_of(b).size() == 3) {
    launch(queue, a, b, as_single_rows(out), options);
  } else {
    launch(queue, a, b, out, options);
  }
  return out;
}

}  // namespace
}  // namespace ops

Operand gemm(const Operand& a, const Operand& b, const GemmOptions& options) {
  return ops::run_gemm(a, b, options, nullptr);
}

Explanation explain(decltype(gemm)& /*op*/, const Operand& a, const Operand& b, const GemmOptions& options) {
  Explanation explanation;
  ops::run_gemm(a, b, options, &explanation);
  return explanation;
}

}  // namespace microtile
