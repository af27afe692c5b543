"""Scaled tensors as the plain tensors that PyTorch can trace, move and save."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .. import _core
from .._frameworks import Array, copy_to_torch
from .._scaled_tensor import ScaledTensor


class Format(NamedTuple):
    name: str
    bits: int
    block: int
    has_factor: bool


def _describe(name: str) -> Format:
    type = _core.Type.parse(name)
    assert type.blocks is not None
    block, scale = type.blocks
    # A scale that is only an exponent has all the range that it needs.
    return Format(type.name, type.bits, block, has_factor=scale != "e8m0")


# torch.compile can read a table, but cannot call C++.
_FORMATS = {name: _describe(name) for name in (*_core.FORMATS, "mxfp8")}


def format_of(name: str) -> Format:
    if name not in _FORMATS:
        raise ValueError(f"unknown format {name!r}: expected one of {', '.join(_core.FORMATS)}")
    return _FORMATS[name]


def is_format(name: str | None) -> bool:
    return name in _FORMATS


def empty_parts(
    like: torch.Tensor, shape: Sequence[int], format: str, axis: int = -1
) -> tuple[torch.Tensor, torch.Tensor]:
    """Room for the data and row-major scales of a tensor, on the device of `like`."""
    _, bits, block, _ = format_of(format)
    data, scales = list(shape), list(shape)
    data[-1] = (shape[-1] * bits + 7) // 8
    scales[axis] = (shape[axis] + block - 1) // block
    return like.new_empty(data, dtype=torch.uint8), like.new_empty(scales, dtype=torch.uint8)


def join(
    data: torch.Tensor,
    scales: torch.Tensor,
    factor: torch.Tensor | None,
    format: str,
    k: int,
    layout: str = "row_major",
    axis: int = -1,
) -> ScaledTensor:
    """Unlike the constructor, this needs no memory behind the parts. They are checked when first used."""
    q = object.__new__(ScaledTensor)
    fill(q, data, scales, factor, format, (*data.shape[:-1], k), layout, axis)
    return q


def fill(
    q: ScaledTensor,
    data: torch.Tensor,
    scales: torch.Tensor,
    factor: torch.Tensor | None,
    format: str,
    shape: tuple[int, ...],
    layout: str,
    axis: int,
) -> None:
    axis = -1 if axis in (-1, len(shape) - 1) else axis % len(shape)
    q._arrays = [data, scales, factor]
    q._description = format_of(format).name, shape, layout, axis, str(data.device)


def as_factor(factor: Any, device: torch.device) -> torch.Tensor | None:
    if factor is None or isinstance(factor, torch.Tensor):
        return factor
    limits = torch.finfo(torch.float32)
    if not limits.smallest_normal * limits.eps <= factor <= limits.max:
        raise ValueError(f"global_scale must be finite and positive in float32, got {factor}")
    return torch.full((), factor, dtype=torch.float32, device=device)


def as_tensor(array: Array) -> torch.Tensor:
    """A tensor as it is, or a copy of a NumPy array, which may be a read-only view of a file."""
    return array.detach() if isinstance(array, torch.Tensor) else copy_to_torch(array)
