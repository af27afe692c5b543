"""The operations, through PyTorch's dispatcher, so that they can be traced and differentiated."""

from __future__ import annotations

from typing import Any

import torch

from .._scaled_tensor import ScaledTensor
from ._library import Product, ops
from ._parts import as_factor, format_of, is_format, join

_DENSE = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
_DENSE_NAMES = {dtype: name for name, dtype in _DENSE.items()}


def quantize(
    x: torch.Tensor,
    format: str,
    *,
    rule: str | None = None,
    global_scale: float | torch.Tensor | None = None,
    axis: int = -1,
    target: str | None = None,
) -> ScaledTensor:
    """As `microtile.quantize`. No gradient passes through it."""
    factor = as_factor(global_scale, require_tensor(x, "x").device)
    data, scales, computed = ops.quantize.default(x, format, rule, factor, axis, target)
    if factor is None and format_of(format).has_factor:
        factor = computed
    return join(data, scales, factor, format, x.shape[-1], axis=axis)


def dequantize(q: ScaledTensor, dtype: Any = "float32", *, target: str | None = None) -> torch.Tensor:
    """As `microtile.dequantize`."""
    if not isinstance(q, ScaledTensor):
        raise TypeError(f"dequantize: q must be a ScaledTensor, got {type(q).__name__}")
    return ops.dequantize.default(*pieces(q, "q"), q.axis, _DENSE[dense_name(dtype, "dtype")], target)


def gemm(
    a: torch.Tensor | ScaledTensor,
    b: torch.Tensor | ScaledTensor,
    *,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    out_dtype: Any = None,
    precision: str = "high",
    target: str | None = None,
) -> Any:
    """As `microtile.gemm` without `out`, and with gradients for dense operands and the bias."""
    return multiply(a, b, None, bias, activation, out_dtype, precision, target)


def grouped_gemm(
    a: torch.Tensor | ScaledTensor,
    b: torch.Tensor | ScaledTensor,
    offsets: torch.Tensor,
    *,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    out_dtype: Any = None,
    precision: str = "high",
    target: str | None = None,
) -> Any:
    """As `microtile.grouped_gemm` without `out`, and with gradients like `gemm`."""
    return multiply(a, b, require_tensor(offsets, "offsets"), bias, activation, out_dtype, precision, target)


def multiply(
    a: torch.Tensor | ScaledTensor,
    b: torch.Tensor | ScaledTensor,
    offsets: torch.Tensor | None,
    bias: torch.Tensor | None,
    activation: str | None,
    out_dtype: Any,
    precision: str,
    target: str | None,
) -> Any:
    for name, operand in ("a", a), ("b", b):
        if isinstance(operand, ScaledTensor) and operand.axis != -1:
            raise ValueError(
                f"{name} has its blocks along axis {operand.axis}, but a product needs them along the last "
                f"axis: pass {name}.T"
            )
    operands = *pieces(a, "a"), *pieces(b, "b")
    if out_dtype is None:
        out_dtype = "float32" if isinstance(a, ScaledTensor) else dense_name(a.dtype, "a")
    if not is_format(out_dtype):
        out_dtype = dense_name(out_dtype, "out_dtype")
    product = Product(*operands, None, bias, activation, out_dtype, precision, target, offsets)
    if not is_format(out_dtype):
        return product.multiply()
    data, scales = product.multiply_to_format()
    return join(data, scales, None, out_dtype, b.shape[-2])


def pieces(operand: torch.Tensor | ScaledTensor, argument: str) -> tuple[Any, Any, Any, Any, Any, Any]:
    if isinstance(operand, ScaledTensor):
        data = require_tensor(operand.data, f"{argument}.data")
        return (
            data,
            operand.scales,
            operand.global_scale,
            operand.format,
            operand.shape[-1],
            operand.scale_layout,
        )
    return require_tensor(operand, argument), None, None, None, 0, None


def dense_name(dtype: Any, argument: str) -> str:
    name: str = _DENSE_NAMES.get(dtype, dtype)
    if name not in _DENSE:
        raise TypeError(f"{argument} must be float32, float16 or bfloat16, got {dtype}")
    return name


def require_tensor(value: object, argument: str) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{argument} must be a PyTorch tensor, got {type(value).__name__}")
    return value
