"""The operations as `torch.ops.microtile`: their schemas, kernels, shapes and gradients.

The dispatcher passes only tensors and plain values, so an operand travels in pieces. A scaled one has all of
them. A dense one has none but its tensor, unless it names a format to be rounded to on the way in.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from .. import _ops
from .._frameworks import dtype_name
from .._scaled_tensor import ScaledTensor
from ._parts import empty_parts, format_of, join

ops = torch.ops.microtile
# Whatever watches a thread's operations does so by adding a dispatch key to these.
_USUAL_KEYS = torch.DispatchKeySet(torch.DispatchKey.BackendSelect).add(torch.DispatchKey.ADInplaceOrView)
_OTHER_KEY_BITS = ~_USUAL_KEYS.raw_repr()


class Product(NamedTuple):
    """The arguments of gemm and of grouped_gemm, which alone has offsets."""

    a: torch.Tensor
    a_scales: torch.Tensor | None
    a_factor: torch.Tensor | None
    a_format: str | None
    a_k: int
    a_layout: str | None
    b: torch.Tensor
    b_scales: torch.Tensor | None
    b_factor: torch.Tensor | None
    b_format: str | None
    b_k: int
    b_layout: str | None
    a_rule: str | None
    bias: torch.Tensor | None
    activation: str | None
    out_dtype: str
    precision: str
    target: str | None
    offsets: torch.Tensor | None = None

    def multiply(self) -> Any:
        op = ops.gemm if self.offsets is None else ops.grouped_gemm
        return op.default(*self.arguments())

    def multiply_to_format(self) -> Any:
        op = ops.gemm if self.offsets is None else ops.grouped_gemm
        return op.scaled(*self.arguments())

    def run(self) -> Any:
        """The product itself."""
        a = self.a if self.a_scales is None else join(*self.pieces("a"))
        b = self.b if self.b_scales is None else join(*self.pieces("b"))
        if self.a_scales is None and self.a_format is not None:
            a = _ops.quantize(
                a, self.a_format, rule=self.a_rule, global_scale=self.a_factor, target=self.target
            )
        operands = (a, b) if self.offsets is None else (a, b, self.offsets)
        op: Any = _ops.gemm if self.offsets is None else _ops.grouped_gemm
        return op(
            *operands,
            bias=self.bias,
            activation=self.activation,
            out_dtype=self.out_dtype,
            precision=self.precision,
            target=self.target,
        )

    def pieces(self, operand: str) -> tuple[Any, ...]:
        return self[:6] if operand == "a" else self[6:12]

    def arguments(self) -> tuple[Any, ...]:
        return self[:-1] if self.offsets is None else self


def is_unobserved(a: torch.Tensor, bias: torch.Tensor | None) -> bool:
    """Whether no gradient, tracer, mode, transform or tensor subclass would miss the dispatcher."""
    if torch.compiler.is_compiling() or type(a) is not torch.Tensor or a.is_meta:
        return False
    if torch.is_grad_enabled() and (a.requires_grad or (bias is not None and bias.requires_grad)):
        return False
    return not torch._C._dispatch_tls_local_include_set().raw_repr() & _OTHER_KEY_BITS


_OPERAND = (
    "Tensor {0}, Tensor? {0}_scales, Tensor? {0}_factor, str? {0}_format, SymInt {0}_k, str? {0}_layout"
)
_PRODUCT = (
    f"{_OPERAND.format('a')}, {_OPERAND.format('b')}, str? a_rule, Tensor? bias, str? activation, "
    "str out_dtype, str precision, str? target"
)


def _quantize(
    x: torch.Tensor, format: str, rule: str | None, factor: torch.Tensor | None, axis: int, target: str | None
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The third result is the tensor factor if one was computed, and else empty."""
    q = _ops.quantize(x, format, rule=rule, global_scale=factor, axis=axis, target=target)
    is_computed = factor is None and q.global_scale is not None
    return q.data, q.scales, q.global_scale if is_computed else x.new_empty(0, dtype=torch.float32)


def _fake_quantize(
    x: torch.Tensor, format: str, rule: str | None, factor: torch.Tensor | None, axis: int, target: str | None
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    is_computed = factor is None and format_of(format).has_factor
    return *empty_parts(x, x.shape, format, axis), x.new_empty(() if is_computed else 0, dtype=torch.float32)


def _dequantize(*arguments: Any) -> torch.Tensor:
    *parts, dtype, target = arguments
    return _ops.dequantize(join(*parts), dtype, target=target)


def _fake_dequantize(*arguments: Any) -> torch.Tensor:
    data, _, _, _, k, _, _, dtype, _ = arguments
    return data.new_empty((*data.shape[:-1], k), dtype=dtype)


def _multiply(*arguments: Any) -> Any:
    result = Product(*arguments).run()
    return (result.data, result.scales) if isinstance(result, ScaledTensor) else result


def _result_shape(p: Product) -> tuple[int, ...]:
    rows, n = p.a.shape[:-1], p.b.shape[-2]
    if p.offsets is not None or p.b.ndim == 2:
        return (*rows, n)
    return (*torch.broadcast_shapes(rows[:-1], p.b.shape[:1]), *rows[-1:], n)


def _fake_multiply(*arguments: Any) -> torch.Tensor:
    p = Product(*arguments)
    return p.a.new_empty(_result_shape(p), dtype=getattr(torch, p.out_dtype))


def _fake_multiply_to_format(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
    p = Product(*arguments)
    return empty_parts(p.a, _result_shape(p), p.out_dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    p = Product(*inputs)
    # With frozen weights, the gradient does not depend on the activations, which are most of the memory.
    if p.activation is None and not p.b.requires_grad:
        p = p._replace(a=None, a_scales=None, a_factor=None)
    ctx.a_shape, ctx.a_dtype = inputs[0].shape, inputs[0].dtype
    ctx.save_for_backward(*(value if isinstance(value, torch.Tensor) else None for value in p))
    ctx.constants = [None if isinstance(value, torch.Tensor) else value for value in p]


def _dense(parts: tuple[Any, ...], dtype: torch.dtype, target: str | None) -> torch.Tensor:
    return parts[0].to(dtype) if parts[1] is None else ops.dequantize(*parts, -1, dtype, target)


_SLOPES = {
    "relu": lambda grad, sums: grad * (sums > 0),
    "gelu": torch.ops.aten.gelu_backward,
    "silu": torch.ops.aten.silu_backward,
}


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
    """Rounding `a` passes its gradient straight through. A packed `b` is decoded here, and then dropped."""
    pairs = zip(ctx.saved_tensors, ctx.constants, strict=True)
    p = Product(*(constant if tensor is None else tensor for tensor, constant in pairs))
    needed = dict(zip(Product._fields, ctx.needs_input_grad, strict=False))
    if p.activation is not None:
        grad = _SLOPES[p.activation](grad, p._replace(activation=None).multiply())
    results = {}
    if needed["a"]:
        results["a"] = _gradient_of_a(p, grad.to(ctx.a_dtype), ctx.a_shape)
    if needed["b"]:
        results["b"] = _gradient_of_b(p, grad)
    if needed["bias"]:
        sums = grad if p.offsets is None else _sum_by_expert(grad, p.offsets)
        results["bias"] = sums.sum_to_size(p.bias.shape)  # type: ignore[union-attr]
    return tuple(results.get(name) for name in needed)


def _gradient_of_a(p: Product, grad: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    b = _dense(p.pieces("b"), grad.dtype, p.target)
    if p.offsets is None:
        return ((grad.unsqueeze(-2) if len(shape) == 1 else grad) @ b).sum_to_size(shape)
    plain = None, None, None, grad.shape[-1], None
    options = None, None, None, dtype_name(grad.dtype, "grad"), p.precision, p.target
    return ops.grouped_gemm(grad, *plain, b.mT, *plain, *options, p.offsets)


def _gradient_of_b(p: Product, grad: torch.Tensor) -> torch.Tensor:
    a = _dense(p.pieces("a"), grad.dtype, p.target)
    if p.offsets is not None:
        owners = _owners(grad, p.offsets).unsqueeze(-1)
        masks = (owners == expert for expert in range(p.b.shape[0]))
        return torch.stack([torch.where(mask, grad, 0).mT @ torch.where(mask, a, 0) for mask in masks])
    if p.b.ndim == 2:
        return grad.reshape(-1, p.b.shape[0]).mT @ a.reshape(-1, p.b.shape[1])
    if a.ndim == 1:
        return grad.unsqueeze(-1) * a
    return (grad.mT @ a).sum_to_size(p.b.shape)


def _owners(rows: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    """Each row's expert, or E past the last."""
    return torch.searchsorted(offsets, torch.arange(rows.shape[0], device=rows.device), right=True)


def _sum_by_expert(rows: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    sums = rows.new_zeros((offsets.shape[0] + 1, rows.shape[1]), dtype=torch.float32)
    return sums.index_add(0, _owners(rows, offsets), rows.float())[:-1]


def _define(name: str, schema: str, kernel: Any, fake: Any) -> None:
    # The kernels take any strides, so a compiler need not copy an operand to keep those that it traced.
    torch.library.define(
        f"microtile::{name}", schema, tags=(torch.Tag.flexible_layout, torch.Tag.pt2_compliant_tag)
    )
    # Where a graph was broken, torch.compile would otherwise try to trace the kernel itself.
    torch.library.impl(f"microtile::{name}", "default", torch.compiler.disable(kernel))
    torch.library.register_fake(f"microtile::{name}", fake)


def _no_gradient(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.mark_non_differentiable(*(output if isinstance(output, tuple) else [output]))


def _register() -> None:
    _define(
        "quantize",
        "(Tensor x, str format, str? rule, Tensor? factor, int axis, str? target) "
        "-> (Tensor, Tensor, Tensor)",
        _quantize,
        _fake_quantize,
    )
    _define(
        "dequantize",
        f"({_OPERAND.format('q')}, int axis, ScalarType dtype, str? target) -> Tensor",
        _dequantize,
        _fake_dequantize,
    )
    for name, arguments in ("gemm", _PRODUCT), ("grouped_gemm", f"{_PRODUCT}, Tensor offsets"):
        _define(name, f"({arguments}) -> Tensor", _multiply, _fake_multiply)
        _define(f"{name}.scaled", f"({arguments}) -> (Tensor, Tensor)", _multiply, _fake_multiply_to_format)
        torch.library.register_autograd(f"microtile::{name}", _backward, setup_context=_save)
    for name in "quantize", "dequantize", "gemm.scaled", "grouped_gemm.scaled":
        torch.library.register_autograd(f"microtile::{name}", _backward, setup_context=_no_gradient)


_register()
