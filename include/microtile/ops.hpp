#pragma once

#include <optional>
#include <span>
#include <variant>

#include "microtile/report.hpp"
#include "microtile/tensor.hpp"

namespace microtile {

// `target` defaults to the one that runs where the operands live. `explain` takes any target, with no device.

struct QuantizeOptions {
  /// MX formats only; floor by default.
  std::optional<ScaleRule> rule;
  /// Two-level formats only; computed from the largest magnitude by default.
  std::optional<std::variant<float, Tensor>> global_scale;
  int axis = -1;
  std::optional<Target> target;
  Context context;
};

struct DequantizeOptions {
  std::optional<Target> target;
  Context context;
};

struct GemmOptions {
  /// [N]; for grouped_gemm, [E, N] too.
  std::optional<Tensor> bias;
  Activation activation = Activation::none;
  /// Defaults to the type of `out`, else of a dense `a`, else float32. An MX format gives a ScaledTensor.
  std::optional<Type> out_dtype;
  std::optional<Operand> out;
  bool accumulate = false;
  Precision precision = Precision::high;
  std::optional<Target> target;
  Context context;
};

ScaledTensor quantize(const Tensor& x, const Format& format, const QuantizeOptions& options = {});
Tensor dequantize(const ScaledTensor& q, DType dtype = DType::float32, const DequantizeOptions& options = {});

/// `a` [..., M, K] times the transpose of `b` [N, K] or [B, N, K]. In order: sum in FP32, tensor factors,
/// bias, activation, the old `out` if `accumulate`, cast.
Operand gemm(const Operand& a, const Operand& b, const GemmOptions& options = {});

/// A mixture of experts: the rows of `a` [M, K] from `offsets[e - 1]` (or 0) to `offsets[e]`, times the
/// transpose of `b[e]` [N, K], for up to 65536 experts. `offsets` is int32 or int64, on the device. Rows past
/// the last offset give zero. The CPU refuses offsets that decrease or pass M; other targets clamp them.
Operand grouped_gemm(const Operand& a, const Operand& b, const Tensor& offsets,
                     const GemmOptions& options = {});

/// Joins along N, the axis before the last. Parts keep their own tensor factors.
ScaledTensor concatenate(std::span<const ScaledTensor> parts, const Context& context = {});

// What the call would run: `explain(gemm, a, b, options)`. Nothing is launched or allocated.
Explanation explain(decltype(quantize)& op, const Tensor& x, const Format& format,
                    const QuantizeOptions& options = {});
Explanation explain(decltype(dequantize)& op, const ScaledTensor& q, DType dtype = DType::float32,
                    const DequantizeOptions& options = {});
Explanation explain(decltype(gemm)& op, const Operand& a, const Operand& b, const GemmOptions& options = {});
Explanation explain(decltype(grouped_gemm)& op, const Operand& a, const Operand& b, const Tensor& offsets,
                    const GemmOptions& options = {});

}  // namespace microtile
