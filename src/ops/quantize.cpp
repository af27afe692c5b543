#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>

#include "kernels/convert.hpp"
#include "microtile/ops.hpp"
#include "ops/batching.hpp"
#include "ops/support.hpp"
#include "runtime/shapes.hpp"

namespace microtile {
namespace ops {
namespace {

using Launch = std::function<void(const Tensor&, const ScaledTensor&)>;

/// Whether there is much of `x`, in rows too short or too few to fill the kernels' tiles.
bool wastes_tiles(const Tensor& x) {
  const std::int64_t columns = x.shape().back();
  return x.size() >= 65536 && (columns < 256 || x.size() / columns < 8);
}

/// Whether the pair is one unbroken run of blocks, which may be cut into rows anywhere between two of them.
bool is_one_run(const Tensor& x, const ScaledTensor& q) {
  const std::int64_t columns = x.shape().back();
  const bool evenly_spaced = columns == x.size() || (columns % q.format().block == 0 && x.is_contiguous());
  return evenly_spaced && q.data().is_contiguous() && q.scale_layout() == ScaleLayout::row_major &&
         q.scales().is_contiguous() && (!q.global_scale() || q.global_scale()->size() == 1);
}

void launch_as_wide_rows(const Tensor& x, const ScaledTensor& q, const Launch& launch) {
  constexpr std::int64_t kWidth = 1024;
  const Format& format = q.format();
  const std::int64_t step = x.strides().back();
  const auto part = [&](std::int64_t start, std::int64_t rows, std::int64_t columns) {
    const Shape shape{1, rows, columns};
    launch(x.view(shape, {0, kWidth * step, step}, start * step),
           {q.data().view(data_shape(format, shape, 2), {}, packed_bytes(format, start)),
            q.scales().view(scales_shape(format, shape, 2, q.scale_layout()), {}, start / format.block),
            format,
            shape,
            {q.global_scale()}});
  };
  const std::int64_t rest = x.size() % kWidth;
  part(0, x.size() / kWidth, kWidth);
  if (rest > 0) part(x.size() - rest, 1, rest);
}

/// Hands `launch` matching rank-3 views of a dense and a scaled tensor of one shape.
void for_each_piece(const Queue& queue, const Tensor& x, const ScaledTensor& q, const Launch& launch) {
  if (x.size() == 0) return;
  if (q.axis() != -1) {
    queue.note("blocks run across rows, so elements are read and written with a stride");
    return for_each_piece(queue, x.T(), q.T(), launch);
  }
  if (wastes_tiles(x) && is_one_run(x, q)) return launch_as_wide_rows(x, q, launch);
  Batching batching(x.shape());
  batching.add(x);
  batching.add(q);
  batching.for_each(
      queue, [&](const Piece& piece) { launch(piece.of(x), piece.of(q, Use::rows, piece.factor_of(q))); });
}

void check_quantize(const Tensor& x, const Format& format, const QuantizeOptions& options) {
  check_float("x", x.dtype());
  const int block_axis = resolve_block_axis(format, x.shape(), options.axis);
  if (options.rule && format.two_level) {
    reject("rule '{}' was given, but rules choose power-of-two scales, which {} does not have",
           name(*options.rule), format.name);
  }
  if (!options.global_scale) return;
  if (const auto* factor = std::get_if<Tensor>(&*options.global_scale)) {
    return check_global_scale(*factor, format, x.shape(), block_axis, x.device());
  }
  const float factor = std::get<float>(*options.global_scale);
  if (!format.two_level) reject("global_scale was given, but {} has no tensor factor", format.name);
  if (!std::isfinite(factor) || factor <= 0) {
    reject("global_scale must be finite and positive in float32, got {}", factor);
  }
}

std::optional<Tensor> make_factor(const Queue& queue, const Format& format, const QuantizeOptions& options) {
  if (!format.two_level) return std::nullopt;
  if (!options.global_scale) return queue.output({}, DType::float32);
  if (const auto* given = std::get_if<Tensor>(&*options.global_scale)) return *given;
  Tensor factor = queue.output({}, DType::float32);
  queue.fill(factor, std::bit_cast<std::uint32_t>(std::get<float>(*options.global_scale)));
  return factor;
}

/// The host never sees the factor, so nothing waits and a captured graph follows its input.
void compute_factor(const Queue& queue, const Tensor& x, const ScaledTensor& q) {
  const Tensor largest = queue.scratch({1}, DType::uint32);
  queue.fill(largest, 0);
  for_each_piece(queue, x, q,
                 [&](const Tensor& piece, const ScaledTensor&) { kernels::absmax(queue, piece, largest); });
  kernels::tensor_factor(queue, largest, q.format(), q.global_scale()->view({1}));
}

ScaledTensor run_quantize(const Tensor& x, const Format& format, const QuantizeOptions& options,
                          Explanation* explanation) {
  check_quantize(x, format, options);
  const Queue queue = make_queue(options.target, x.device(), options.context, explanation);
  ScaledTensor q = scaled_output(queue, format, x.shape(), options.axis, make_factor(queue, format, options));
  if (format.two_level && !options.global_scale) compute_factor(queue, x, q);
  for_each_piece(queue, x, q, [&](const Tensor& dense, const ScaledTensor& scaled) {
    kernels::quantize(queue, dense, scaled, options.rule.value_or(ScaleRule::floor));
  });
  return q;
}

Tensor run_dequantize(const ScaledTensor& q, DType dtype, const DequantizeOptions& options,
                      Explanation* explanation) {
  check_float("dtype", dtype);
  const Queue queue = make_queue(options.target, q.device(), options.context, explanation);
  Tensor x = queue.output(q.shape(), dtype);
  for_each_piece(queue, x, q, [&](const Tensor& dense, const ScaledTensor& scaled) {
    kernels::dequantize(queue, scaled, dense);
  });
  return x;
}

}  // namespace
}  // namespace ops

ScaledTensor quantize(const Tensor& x, const Format& format, const QuantizeOptions& options) {
  return ops::run_quantize(x, format, options, nullptr);
}

Tensor dequantize(const ScaledTensor& q, DType dtype, const DequantizeOptions& options) {
  return ops::run_dequantize(q, dtype, options, nullptr);
}

Explanation explain(decltype(quantize)& /*op*/, const Tensor& x, const Format& format,
                    const QuantizeOptions& options) {
  Explanation explanation;
  ops::run_quantize(x, format, options, &explanation);
  return explanation;
}

Explanation explain(decltype(dequantize)& /*op*/, const ScaledTensor& q, DType dtype,
                    const DequantizeOptions& options) {
  Explanation explanation;
  ops::run_dequantize(q, dtype, options, &explanation);
  return explanation;
}

}  // namespace microtile
