"""Block-scaled tensors over the arrays of any framework."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Real
from types import EllipsisType
from typing import Any, NoReturn, SupportsIndex, TypeAlias

import numpy as np

from . import _core
from ._frameworks import (
    NUMPY,
    Array,
    Framework,
    Torch,
    framework_of,
    gpu_index,
    is_rocm,
    require_gpu,
    torch_framework,
    torch_name,
)

_Index: TypeAlias = SupportsIndex | slice | EllipsisType


class ScaledTensor:
    """Packed elements and their block scales.

    The constructor wraps existing bytes without copying, after checking their sizes. Its arguments are also
    the tensor's attributes.

    Args:
        data: uint8 `[..., ceil(K * bits / 8)]`, packed from the low bit up. The FP4, FP8 or int8 dtype of
            the format's elements is accepted too, and viewed as uint8.
        scales: uint8 (or the format's E8M0 or E4M3 dtype) `[..., ceil(K / block)]` when row-major, and flat
            in the other layouts.
        format: One of `FORMATS`.
        shape: The shape in elements.
        global_scale: NVFP4's tensor factor, a number or a float32 array that broadcasts against `shape[:-1]`.
        scale_layout: "row_major", "nvidia_128x4", "amd_32x8" or "ascend_zz".
        axis: The axis that blocks run along: the last, or for 8-bit formats the one before it.
    """

    __module__ = "microtile"

    def __init__(
        self,
        data: Array,
        scales: Array,
        format: str,
        shape: Sequence[int],
        *,
        global_scale: float | Array | None = None,
        scale_layout: str = "row_major",
        axis: int = -1,
    ) -> None:
        construct(self, data, scales, format, shape, global_scale, scale_layout, axis)

    @staticmethod
    def _adopt(tensor: _core.ScaledTensor, framework: Framework) -> ScaledTensor:
        result = object.__new__(ScaledTensor)
        result._hold(tensor, framework)
        return result

    def _hold(self, tensor: _core.ScaledTensor, framework: Framework) -> None:
        self._tensor = tensor
        self._framework = framework
        if type(framework) is Torch:
            # torch.compile can read attributes, but cannot call the C++ that computes them.
            self._arrays, self._description = self._export(), self._describe()

    def _export(self) -> list[Array]:
        tensor, export = self._tensor, self._framework.export
        factor = tensor.global_scale
        return [export(tensor.data), export(tensor.scales), None if factor is None else export(factor)]

    def _describe(self) -> tuple[str, tuple[int, ...], str, int, str]:
        tensor = self._tensor
        return tensor.format, tensor.shape, tensor.scale_layout, tensor.axis, torch_name(tensor.device)

    # These two and the next two follow from each other. A traced tensor has no memory, and only these.
    _arrays = cached_property(_export)
    _description = cached_property(_describe)

    @cached_property
    def _tensor(self) -> _core.ScaledTensor:
        data, scales, factor = self._arrays
        format, shape, scale_layout, axis, _ = self._description
        return _wrap(data, scales, format, shape, factor, scale_layout, axis)

    @cached_property
    def _framework(self) -> Framework:
        return framework_of(self.data, "data")

    @property
    def data(self) -> Array:
        return self._arrays[0]

    @property
    def scales(self) -> Array:
        return self._arrays[1]

    @property
    def global_scale(self) -> Array | None:
        """A float32 array, or None if there is no tensor factor."""
        return self._arrays[2]

    @property
    def format(self) -> str:
        return self._description[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._description[1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def scale_layout(self) -> str:
        return self._description[2]

    @property
    def axis(self) -> int:
        """-1 if blocks run along the last axis, else the axis counted from the front."""
        return self._description[3]

    @property
    def device(self) -> str:
        """Such as "cpu" or "cuda:0". As in PyTorch, an AMD GPU is "cuda" too."""
        return self._description[4]

    @property
    def T(self) -> ScaledTensor:
        """A view with the last two axes swapped; the blocks move with theirs."""
        return self._adopt(self._tensor.transpose(), self._framework)

    def with_scale_layout(self, name: str) -> ScaledTensor:
        """The same values with their scales rearranged. The data is shared."""
        tensor = self._tensor.with_scale_layout(name, self._framework.caller(self.device))
        self._framework.finish(self.device)
        return self._adopt(tensor, self._framework)

    def to(self, device: Any) -> ScaledTensor:
        """This tensor if it is on `device` ("cpu", "cuda", "cuda:1" or a `torch.device`), else a copy there.

        NumPy has no GPU arrays, so a copy on the GPU is held in PyTorch tensors.
        """
        index = gpu_index(device)
        destination = "cpu" if index is None else f"cuda:{index}"
        if destination == self.device:
            return self
        framework = torch_framework() if self._framework is NUMPY else self._framework
        # A copy is queued behind whatever produces its source.
        busy = destination if self.device == "cpu" else self.device
        tensor = self._tensor.to(index, index is not None and is_rocm(require_gpu()), framework.caller(busy))
        framework.finish(busy)
        return self._adopt(tensor, framework)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: _Index | tuple[_Index, ...]) -> ScaledTensor:
        """A view, by integers on leading axes and slices on any. A cut inside a block is refused."""
        tensor, axis = self._tensor, 0
        for index in _expand_ellipsis(key, self.ndim):
            size = tensor.shape[axis]
            if isinstance(index, slice):
                start, stop, step = index.indices(size)
                if step < 0 and self._framework is not NUMPY:
                    raise ValueError(f"a slice has step {step}, but only NumPy arrays can be reversed")
                if (start, stop, step) != (0, size, 1):
                    tensor = tensor.slice(axis, start, stop, integer(step, "a slice's step"))
                axis += 1
            elif axis == 0:
                if not -size <= index < size:
                    raise IndexError(f"index {index} is out of range for an axis of size {size}")
                tensor = tensor.select(index % size)
            else:
                raise TypeError(
                    f"the integer index {index} follows a slice: only leading axes can be dropped"
                )
        return self._adopt(tensor, self._framework)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        # NumPy would otherwise take it for a nested sequence, and fail at the first element.
        raise TypeError("a ScaledTensor is not an array: multiply it with gemm, or decode it with dequantize")

    def __repr__(self) -> str:
        details = [f"format={self.format!r}", f"shape={self.shape}", f"device={self.device!r}"]
        if self.scale_layout != "row_major":
            details.append(f"scale_layout={self.scale_layout!r}")
        if self.axis != -1:
            details.append(f"axis={self.axis}")
        return f"ScaledTensor({', '.join(details)})"

    def __getstate__(self) -> dict[str, Any]:
        names = "data", "scales", "format", "shape", "global_scale", "scale_layout", "axis"
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        ScaledTensor.__init__(self, **state)


def concatenate(parts: Iterable[ScaledTensor]) -> ScaledTensor:
    """Joins tensors of one format along N, the axis before the last. Parts keep their own tensor factors."""
    if isinstance(parts, ScaledTensor):
        raise TypeError("concatenate: parts must be a sequence of ScaledTensors, got a single one")
    parts = list(parts)
    tensors = [unwrap(part, f"concatenate: parts[{i}]") for i, part in enumerate(parts)]
    framework, device = (parts[0]._framework, parts[0].device) if parts else (NUMPY, "cpu")
    joined = _core.concatenate(tensors, framework.caller(device))
    framework.finish(device)
    return ScaledTensor._adopt(joined, framework)


def unwrap(value: object, argument: str) -> _core.ScaledTensor:
    if not isinstance(value, ScaledTensor):
        raise TypeError(f"{argument} must be a ScaledTensor, got {type(value).__name__}")
    return value._tensor


def integer(value: Any, argument: str, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{argument} must be an integer, got {value!r}") from None
    if number.bit_length() >= bits:
        raise ValueError(f"{argument} must fit in {bits} bits, got {number}")
    return number


def sizes(shape: Sequence[int]) -> list[int]:
    if not isinstance(shape, Iterable):
        raise TypeError(f"shape must be a sequence of integers, got {shape!r}")
    return [integer(size, f"shape[{axis}]") for axis, size in enumerate(shape)]


def construct(q: ScaledTensor, data: Array, *arguments: Any) -> None:
    """A function of its own, since torch.compile can be given a substitute for one, but not for a method."""
    q._hold(_wrap(data, *arguments), framework_of(data, "data"))
    q._framework.finish(q.device)


def _wrap(
    data: Array, scales: Array, format: str, shape: Sequence[int], factor: Any, scale_layout: str, axis: int
) -> _core.ScaledTensor:
    packed = framework_of(data, "data").keep_bytes(data, "data")
    return _core.wrap(
        packed,
        framework_of(scales, "scales").keep_bytes(scales, "scales"),
        format,
        sizes(shape),
        _keep_factor(factor, packed[0].device),
        scale_layout,
        integer(axis, "axis", bits=32),
    )


def _keep_factor(factor: float | Array | None, device: str) -> _core.Tensor | None:
    if factor is None:
        return None
    if isinstance(factor, Real):
        number, limits = float(factor), np.finfo(np.float32)
        if not float(limits.smallest_subnormal) <= number <= float(limits.max):
            raise ValueError(f"global_scale must be finite and positive in float32, got {factor}")
        if device == "cpu":
            factor = np.array(number, np.float32)
        else:
            torch = require_gpu()
            factor = torch.full((), number, dtype=torch.float32, device=torch_name(device))
    return framework_of(factor, "global_scale").keep(factor, "global_scale")


def _expand_ellipsis(key: object, ndim: int) -> list[int | slice]:
    items = key if isinstance(key, tuple) else (key,)
    named = sum(item is not ... for item in items)
    if named > ndim or len(items) > named + 1:
        raise IndexError(f"too many indices for a tensor of {ndim} axes: {key!r}")
    indices: list[int | slice] = []
    for item in items:
        if item is ...:
            indices += [slice(None)] * (ndim - named)
        elif isinstance(item, slice):
            indices.append(item)
        elif isinstance(item, int | np.integer) and not isinstance(item, bool):
            indices.append(int(item))
        else:
            raise TypeError(f"a ScaledTensor is indexed by integers and slices, got {type(item).__name__}")
    return indices
