"""The operations. Their rules and their work are in C++; this passes arrays in and out."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any, ParamSpec, TypeAlias

from . import _core
from ._frameworks import Array, Framework, dtype_name, framework_of
from ._scaled_tensor import ScaledTensor, integer, unwrap

_Parameters = ParamSpec("_Parameters")

# An operation with its arguments, and the framework and device that its result belongs to.
_Bound: TypeAlias = "tuple[_core.Call[_core.Tensor | _core.ScaledTensor], Framework, str]"


def quantize(
    x: Array,
    format: str,
    *,
    rule: str | None = None,
    global_scale: float | Array | None = None,
    axis: int = -1,
    target: str | None = None,
) -> ScaledTensor:
    """Rounds `x` to a block-scaled format.

    Args:
        x: A float32, float16 or bfloat16 array. Its last block may be partial.
        format: One of `FORMATS`; "mxfp8" stands for "mxfp8_e4m3".
        rule: How an MX block's scale follows from its largest magnitude: "floor" (OCP's, the default),
            "ceil", "even" or "rceil".
        global_scale: NVFP4's tensor factor, a number or a float32 array. By default it is computed from the
            largest magnitude in `x`.
        axis: The axis that blocks run along: the last, or for 8-bit formats the one before it.
        target: "cpu" or "sm90"; by default the one that runs where `x` lives.
    """
    call, framework, device = _bind_quantize(x, format, rule, global_scale, axis, target)
    result: ScaledTensor = _run(call, framework, device)
    return result


def dequantize(q: ScaledTensor, dtype: Any = "float32", *, target: str | None = None) -> Array:
    """Each element times its scale; for NVFP4, `element * fl(scale * global_scale)`.

    Args:
        q: The tensor to decode.
        dtype: float32, float16 or bfloat16, by name or as a NumPy or PyTorch dtype.
        target: "cpu" or "sm90"; by default the one that runs where `q` lives.
    """
    return _run(*_bind_dequantize(q, dtype, target))


def gemm(
    a: Array | ScaledTensor,
    b: Array | ScaledTensor,
    *,
    bias: Array | None = None,
    activation: str | None = None,
    out_dtype: Any = None,
    out: Array | ScaledTensor | None = None,
    accumulate: bool = False,
    precision: str = "high",
    target: str | None = None,
) -> Any:
    """`a @ b.T`, for dense and scaled operands in any pairing.

    In order: sum in FP32, tensor factors, bias, activation, the old `out` if `accumulate`, cast. The result
    is in the framework of `a`, on its device and current stream. No gradient is recorded.

    Args:
        a: `[..., M, K]`, a ScaledTensor or a float32, float16 or bfloat16 array.
        b: `[N, K]` or `[B, N, K]`, likewise.
        bias: `[N]`.
        activation: "relu", "gelu" (by erf) or "silu".
        out_dtype: A dtype, or an MX format's name to get a ScaledTensor. By default the type of `out`, else
            of a dense `a`, else float32.
        out: Receives the result, and is returned.
        accumulate: Add to `out` instead of overwriting it.
        precision: "highest" keeps each row's relative error under 5e-5. "high" may use FP8 tensor cores and
            keeps it under 2e-4. Only "fast" may round the operands again.
        target: "cpu" or "sm90"; by default the one that runs where the operands live.
    """
    call, framework, device = _bind_gemm(
        a, b, bias, activation, out_dtype, out, accumulate, precision, target
    )
    return _run(call, framework, device, out)


def grouped_gemm(
    a: Array | ScaledTensor,
    b: Array | ScaledTensor,
    offsets: Array,
    *,
    bias: Array | None = None,
    activation: str | None = None,
    out_dtype: Any = None,
    out: Array | ScaledTensor | None = None,
    accumulate: bool = False,
    precision: str = "high",
    target: str | None = None,
) -> Any:
    """A mixture of experts in one launch: `a[offsets[e - 1] : offsets[e]] @ b[e].T` for each `e`.

    The result is `[M, N]`. Rows past the last offset give zero, whatever they hold. Only the device reads
    `offsets`, so a captured graph follows them as they change. The other keywords are those of `gemm`.

    Args:
        a: `[M, K]`, dense or scaled, with its rows sorted by expert.
        b: `[E, N, K]`, dense or scaled, for up to 65536 experts. A tensor factor for each is `[E, 1]`.
        offsets: `[E]`, int32 or int64: each expert's end row. The CPU refuses offsets that decrease or pass
            M, and other targets clamp them.
        bias: `[E, N]`, or `[N]` for all experts.
    """
    bound = _bind_grouped_gemm(a, b, offsets, bias, activation, out_dtype, out, accumulate, precision, target)
    return _run(*bound, out)


def explain(
    op: Callable[_Parameters, Any], /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
) -> _core.Explanation:
    """What `op(*args, **kwargs)` would run: kernels, tiles, instructions, and the reason for a slower path.

    Nothing is launched. Any `target` can be explained, with arrays on any device and without its hardware.

    Args:
        op: `quantize`, `dequantize`, `gemm` or `grouped_gemm`.
    """
    bind = next((binder for known, binder in _BINDERS if known is op), None)
    if bind is None:
        raise TypeError(
            f"explain: op must be microtile's quantize, dequantize, gemm or grouped_gemm, got {op!r}"
        )
    arguments = inspect.signature(op).bind(*args, **kwargs)
    arguments.apply_defaults()
    call, _, _ = bind(**arguments.arguments)
    return call.explain()


def _run(
    call: _core.Call[_core.Tensor | _core.ScaledTensor], framework: Framework, device: str, out: Any = None
) -> Any:
    result = call.run(framework.caller(device))
    framework.finish(device)
    if out is None:
        if isinstance(result, _core.Tensor):
            return framework.export(result)
        return ScaledTensor._adopt(result, framework)
    if isinstance(out, ScaledTensor):
        out._framework.finish(device)
    else:
        framework_of(out, "out").finish_writing(out, device)
    return out


def _operand(value: Any, argument: str) -> tuple[_core.Tensor | _core.ScaledTensor, Framework]:
    if isinstance(value, ScaledTensor):
        return value._tensor, value._framework
    framework = framework_of(value, argument)
    return framework.borrow(value, argument), framework


def _factor(value: Any) -> float | _core.Tensor:
    if isinstance(value, Real):
        return float(value)
    return framework_of(value, "global_scale").keep(value, "global_scale")


def _bind_quantize(
    x: Array, format: str, rule: str | None, global_scale: Any, axis: int, target: str | None
) -> _Bound:
    framework = framework_of(x, "x")
    tensor = framework.borrow(x, "x")
    if global_scale is not None:
        global_scale = _factor(global_scale)
    call = _core.quantize(tensor, format, rule, global_scale, integer(axis, "axis", bits=32), target)
    return call, framework, tensor.device


def _bind_dequantize(q: ScaledTensor, dtype: Any, target: str | None) -> _Bound:
    call = _core.dequantize(unwrap(q, "dequantize: q"), dtype_name(dtype, "dtype"), target)
    return call, q._framework, q.device


def _bind_gemm(
    a: Any,
    b: Any,
    bias: Any,
    activation: str | None,
    out_dtype: Any,
    out: Any,
    accumulate: bool,
    precision: str,
    target: str | None,
) -> _Bound:
    a, framework = _operand(a, "a")
    b, _ = _operand(b, "b")
    if bias is not None:
        bias = framework_of(bias, "bias").borrow(bias, "bias")
    if out_dtype is not None:
        out_dtype = dtype_name(out_dtype, "out_dtype")
    if isinstance(out, ScaledTensor):
        out = out._tensor
    elif out is not None:
        holder = framework_of(out, "out")
        holder.check_writable(out, "gemm", "out")
        out = holder.borrow(out, "out")
    call = _core.gemm(a, b, bias, activation, out_dtype, out, bool(accumulate), precision, target)
    return call, framework, a.device


def _bind_grouped_gemm(
    a: Any,
    b: Any,
    offsets: Any,
    bias: Any,
    activation: str | None,
    out_dtype: Any,
    out: Any,
    accumulate: bool,
    precision: str,
    target: str | None,
) -> _Bound:
    call, framework, device = _bind_gemm(
        a, b, bias, activation, out_dtype, out, accumulate, precision, target
    )
    ends = framework_of(offsets, "offsets").borrow(offsets, "offsets")
    return _core.grouped(call, ends), framework, device


_BINDERS: list[tuple[object, Callable[..., _Bound]]] = [
    (quantize, _bind_quantize),
    (dequantize, _bind_dequantize),
    (gemm, _bind_gemm),
    (grouped_gemm, _bind_grouped_gemm),
]
