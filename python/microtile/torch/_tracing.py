"""What torch.compile traces in place of microtile's own operations, which it cannot follow into C++."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import _ops as eager
from .._scaled_tensor import ScaledTensor, construct
from . import _ops
from ._parts import as_factor, fill


def _construct(
    q: ScaledTensor,
    data: torch.Tensor,
    scales: torch.Tensor,
    format: str,
    shape: Sequence[int],
    global_scale: Any,
    scale_layout: str,
    axis: int,
) -> None:
    if data.itemsize != 1 or scales.itemsize != 1 or tuple(data.shape[:-1]) != tuple(shape[:-1]):
        raise ValueError(
            "ScaledTensor: data and scales must be bytes, and data must have a row for each of shape"
        )
    data, scales = data.view(torch.uint8), scales.view(torch.uint8)
    if scale_layout != "row_major":
        scales = scales.view(-1)
    fill(q, data, scales, as_factor(global_scale, data.device), format, tuple(shape), scale_layout, axis)


def _grouped_gemm(
    a: Any,
    b: Any,
    offsets: Any,
    *,
    bias: Any = None,
    activation: str | None = None,
    out_dtype: Any = None,
    out: Any = None,
    accumulate: bool = False,
    precision: str = "high",
    target: str | None = None,
) -> Any:
    if accumulate and not isinstance(out, torch.Tensor):
        raise ValueError("accumulate needs a dense out to add to")
    if isinstance(out, ScaledTensor):
        if out.scale_layout != "row_major":
            raise ValueError("under torch.compile, a scaled out must have row-major scales")
        out_dtype = out.format
    elif out is not None:
        out_dtype = "float32" if accumulate else out.dtype
    # As outside torch.compile, no gradient is recorded.
    with torch.no_grad():
        result = _ops.multiply(a, b, offsets, bias, activation, out_dtype, precision, target)
        if out is None:
            return result
        if out.shape != result.shape:
            raise ValueError("out must have the result's shape")
        if isinstance(out, ScaledTensor):
            out.data.copy_(result.data)
            out.scales.copy_(result.scales)
        else:
            out.copy_(result + out if accumulate else result)
    return out


def _gemm(a: Any, b: Any, **options: Any) -> Any:
    return _grouped_gemm(a, b, None, **options)


def install() -> None:
    substitutes: list[tuple[Any, Any]] = [
        (construct, _construct),
        (eager.quantize, _ops.quantize),
        (eager.dequantize, _ops.dequantize),
        (eager.gemm, _gemm),
        (eager.grouped_gemm, _grouped_gemm),
    ]
    for original, substitute in substitutes:
        torch.compiler.substitute_in_graph(original, skip_signature_check=True)(substitute)
