"""Layers whose weights stay packed."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import nn

from .. import _ops as eager
from .._core import FORMATS
from .._frameworks import Array
from .._scaled_tensor import ScaledTensor
from ._decoded import Decoded
from ._library import Product, is_unobserved
from ._ops import dense_name, dequantize, quantize, require_tensor
from ._parts import as_factor, as_tensor, empty_parts, format_of, join

_Layer = TypeVar("_Layer", bound="PackedLayer")
# Outside the layers, so that it is neither copied nor saved, and lets go of a buffer that a layer drops.
# By the buffer's id, since a look-up in a WeakTensorKeyDictionary takes a tenth of a call.
_CHECKED: dict[int, tuple[object, ScaledTensor]] = {}


class PackedLayer(nn.Module):
    """Holds `[..., N, K]` weights as plain buffers, which PyTorch moves, saves and reloads."""

    _AXES: ClassVar[tuple[str, ...]]
    _experts: tuple[int, ...] = ()
    _like: torch.Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        format: str,
        rule: str | None = None,
        input_format: str | None = None,
        input_rule: str | None = None,
        input_scale: float | None = None,
        precision: str = "high",
    ) -> None:
        nn.Module.__init__(self)
        _check_options(format, rule, input_format, input_rule, input_scale, precision)
        self.in_features, self.out_features = in_features, out_features
        shape = *self._experts, out_features, in_features
        if min(shape) < 0:
            raise ValueError(f"a layer's sizes must not be negative, got a weight of shape {list(shape)}")
        self.format, self.rule, self.precision = format_of(format).name, rule, precision
        self.input_format = None if input_format is None else format_of(input_format).name
        self.input_rule = input_rule
        # Follows `to`, and so remembers the type of the model around the layer.
        like = torch.empty(0, device=device, dtype=dtype)
        self.register_buffer("_like", like, persistent=False)
        # The format is in the name, so that a state of another format with as many bytes is refused.
        self._data_name = f"weight_{self.format}"
        data, scales = empty_parts(like, shape, format)
        self.register_buffer(self._data_name, data.zero_())
        self.register_buffer("weight_scales", scales.zero_())
        # One for each row, so that fused and plain weights have states of one shape.
        factors = like.new_ones(shape[:-1], dtype=torch.float32) if format_of(format).has_factor else None
        self.register_buffer("weight_global_scale", factors)
        self.register_buffer("input_scale", as_factor(input_scale, like.device))
        self.register_parameter("bias", nn.Parameter(like.new_zeros(shape[:-1])) if bias else None)

    @classmethod
    def from_weight(
        cls: type[_Layer],
        weight: torch.Tensor | ScaledTensor,
        bias: Array | None = None,
        *,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> _Layer:
        """A layer over a ScaledTensor, or over a dense weight that is quantized to `format`.

        Contiguous PyTorch tensors that need not move are shared, and everything else is copied.

        Args:
            weight: `[N, K]`, or `[E, N, K]` for GroupedLinear.
            bias: `[N]`, or `[E, N]`.
            device: By default the weight's.
            dtype: Of the bias and of `weight`. By default a dense weight's, else the bias's.
            options: As for the constructor. A ScaledTensor needs no `format`.
        """
        if isinstance(weight, ScaledTensor):
            options.setdefault("format", weight.format)
        elif not isinstance(weight, torch.Tensor):
            raise TypeError(f"weight must be a PyTorch tensor or a ScaledTensor, got {type(weight).__name__}")
        elif "format" not in options:
            raise TypeError("from_weight needs a format to quantize a dense weight to")
        elif dtype is None:
            dtype = weight.dtype
        if weight.ndim != len(cls._AXES):
            raise ValueError(f"weight must be [{', '.join(cls._AXES)}], got shape {list(weight.shape)}")
        *experts, n, k = weight.shape
        device = torch.device(weight.device if device is None else device)
        if bias is not None:
            if not isinstance(bias, nn.Parameter) or bias.device != device or dtype not in (None, bias.dtype):
                bias = nn.Parameter(as_tensor(bias).to(device, dtype), getattr(bias, "requires_grad", False))
            if bias.shape != (*experts, n):
                raise ValueError(f"bias must have shape {[*experts, n]}, got {list(bias.shape)}")
            dtype = bias.dtype
        arguments: tuple[Any, ...] = *experts, k, n, False, "meta", dtype
        layer = cls(*arguments, **options)
        layer.bias = bias
        layer._like = torch.empty(0, device=device, dtype=dtype)
        layer.input_scale = as_factor(options.get("input_scale"), device)
        for name, part in layer._pack(weight, device).items():
            setattr(layer, name, part)
        return layer

    @property
    def packed_weight(self) -> ScaledTensor:
        """The weight, over the layer's own buffers."""
        data = getattr(self, self._data_name)
        return join(data, self.weight_scales, self.weight_global_scale, self.format, self.in_features)

    @property
    def weight(self) -> torch.Tensor:
        """The weight as a read-only dense tensor, which is decoded each time its values are read."""
        packed, like = self.packed_weight, self._like
        if torch.compiler.is_compiling():
            return dequantize(packed, like.dtype)
        return Decoded(packed.shape, like, lambda: dequantize(packed, like.dtype))

    def _multiply(self, x: torch.Tensor, offsets: torch.Tensor | None, dtype: Any = None) -> torch.Tensor:
        x = autocast(x)
        # Module.__getattr__ takes a microsecond for each.
        buffers, bias = self._buffers, self._parameters["bias"]
        b = buffers[self._data_name], buffers["weight_scales"], buffers["weight_global_scale"]
        out_dtype = dense_name(dtype or x.dtype, "input")
        if not is_unobserved(x, bias):
            pieces = x, None, buffers["input_scale"], self.input_format, 0, None
            operands = *pieces, *b, self.format, self.in_features, "row_major"
            product = Product(
                *operands, self.input_rule, bias, None, out_dtype, self.precision, None, offsets
            )
            return product.multiply()

        # Decoding without a graph is bound by the host, and skipping the dispatcher saves most of its time.
        a: torch.Tensor | ScaledTensor = x
        if self.input_format is not None:
            a = eager.quantize(
                x, self.input_format, rule=self.input_rule, global_scale=buffers["input_scale"]
            )
        weight = self._checked_weight(*b)
        if offsets is None:
            return eager.gemm(a, weight, bias=bias, out_dtype=out_dtype, precision=self.precision)
        return eager.grouped_gemm(
            a, weight, offsets, bias=bias, out_dtype=out_dtype, precision=self.precision
        )

    def _checked_weight(
        self, data: torch.Tensor, scales: torch.Tensor, factor: torch.Tensor | None
    ) -> ScaledTensor:
        """`packed_weight`, whose parts are checked again only if they have been replaced."""
        addresses = data.data_ptr(), scales.data_ptr(), factor is None or factor.data_ptr()
        key = self.format, self.in_features, addresses
        known = _CHECKED.get(id(data))
        if known is None:
            weakref.finalize(data, _CHECKED.pop, id(data), None)
        if known is None or known[0] != key:
            # Over aliases, so that the entry does not keep its own key alive.
            aliases = data.detach(), scales.detach(), None if factor is None else factor.detach()
            known = _CHECKED[id(data)] = key, join(*aliases, self.format, self.in_features)
        return known[1]

    def _pack(self, weight: torch.Tensor | ScaledTensor, device: torch.device) -> dict[str, torch.Tensor]:
        """The buffers that hold `weight`."""
        if not isinstance(weight, ScaledTensor):
            weight = quantize(weight.detach().to(device), self.format, rule=self.rule)
        if weight.format != self.format or weight.axis != -1:
            raise ValueError(
                f"weight must be {self.format} with its blocks along the last axis, got {weight}"
            )
        if weight.scale_layout != "row_major":
            weight = weight.with_scale_layout("row_major")
        parts = {self._data_name: as_tensor(weight.data), "weight_scales": as_tensor(weight.scales)}
        if format_of(self.format).has_factor:
            factor = np.float32(1) if weight.global_scale is None else weight.global_scale
            parts["weight_global_scale"] = as_tensor(factor).expand(weight.shape[:-1])
        return {name: part.to(device).contiguous() for name, part in parts.items()}

    def _apply(self: _Layer, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> _Layer:
        exact = [buffer for name, buffer in self._buffers.items() if name != "_like"]

        def convert(tensor: torch.Tensor) -> torch.Tensor:
            result = fn(tensor)
            # A cast of the model, such as half(), must not round the tensor factors.
            if result.dtype != tensor.dtype and any(tensor is buffer for buffer in exact):
                return tensor.to(result.device)
            return result

        super()._apply(convert, recurse)
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        errors, shape = arguments[-1], self.packed_weight.shape
        for format in FORMATS:
            if format != self.format and f"{prefix}weight_{format}" in state:
                errors.append(f"{prefix}weight_{format} cannot be loaded into a layer of {self.format}")
                return
        if (weight := state.pop(f"{prefix}weight", None)) is not None:
            if tuple(weight.shape) != shape:
                errors.append(f"{prefix}weight must have shape {shape}, got {tuple(weight.shape)}")
                return
            device = torch.device(weight.device) if self._like.is_meta else self._like.device
            state |= {prefix + name: part for name, part in self._pack(weight, device).items()}
            if self.input_scale is not None:
                state.setdefault(f"{prefix}input_scale", self.input_scale)
        for name, buffer in self._buffers.items():
            part = state.get(prefix + name)
            if buffer is not None and isinstance(part, torch.Tensor) and part.dtype != buffer.dtype:
                errors.append(
                    f"{prefix}{name} must be {buffer.dtype}, got {part.dtype}: a cast loses its bits"
                )
                return
        super()._load_from_state_dict(state, prefix, *arguments)
        # With assign=True, the buffers that came may be on another device.
        if self._like.device != self.weight_scales.device:
            self._like = self.weight_scales.new_empty(0, dtype=self._like.dtype)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        inputs = "" if self.input_format is None else f", input_format={self.input_format}"
        return f"{sizes}, bias={self.bias is not None}, format={self.format}{inputs}"


class Linear(PackedLayer, nn.Linear):
    """`torch.nn.Linear` with a packed, frozen weight. Gradients reach the input and the bias.

    The constructor makes a layer of zeros, for `load_state_dict` to fill; see also `from_weight`.

    Args:
        format: The weight's.
        rule: The MX scale rule by which dense weights are quantized.
        input_format: Quantizes each input to this format first. Its gradient passes straight through.
        input_rule: The MX scale rule for that.
        input_scale: NVFP4's tensor factor for that. By default it is computed from each input.
        precision: As for `gemm`.
    """

    _AXES = "N", "K"

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self._multiply(input, None)


class GroupedLinear(PackedLayer):
    """One `Linear` for each expert, over rows sorted by expert. It takes the options of `Linear`."""

    _AXES = "E", "N", "K"

    def __init__(
        self,
        num_experts: int,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        self._experts = (num_experts,)
        super().__init__(in_features, out_features, bias, device, dtype, **options)
        self.num_experts = num_experts

    def forward(self, input: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        """`offsets` holds each expert's end row, as for `grouped_gemm`."""
        return self._multiply(input, offsets)

    def extra_repr(self) -> str:
        return f"num_experts={self.num_experts}, {super().extra_repr()}"


def autocast(x: torch.Tensor) -> torch.Tensor:
    """`x` as `torch.nn.Linear` would take it."""
    device = "cuda" if require_tensor(x, "input").is_cuda else "cpu"
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


def _check_options(
    format: str,
    rule: str | None,
    input_format: str | None,
    input_rule: str | None,
    input_scale: float | None,
    precision: str,
) -> None:
    """A product of no rows refuses what the first call otherwise would."""
    nothing = np.empty((0, 32), np.float32)
    a: Any = nothing
    if input_format is not None:
        a = eager.quantize(a, input_format, rule=input_rule, global_scale=input_scale)
    elif input_rule is not None or input_scale is not None:
        raise ValueError("input_rule and input_scale need an input_format")
    eager.gemm(a, eager.quantize(nothing, format, rule=rule), precision=precision)
