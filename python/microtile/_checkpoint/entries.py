"""A checkpoint's tensors under their logical names, each made of one or more stored tensors.

Making an entry checks dtypes and shapes. Reading it checks the values of its scales.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from .._frameworks import Array
from .._ops import dequantize
from .._scaled_tensor import ScaledTensor
from . import numerics
from .storage import DTYPES, REALS, Stored

_WORDS = ("U8", "U32")
_ELEMENT_DTYPES = {"mxfp8_e4m3": ("F8_E4M3", *_WORDS), "mxfp8_e5m2": ("F8_E5M2", *_WORDS)}


@dataclass
class Entry(ABC):
    name: str
    data: Stored
    shape: tuple[int, ...] = field(init=False)

    @property
    @abstractmethod
    def type(self) -> str:
        """A format, a dtype, or the name of an encoding that is read as float32."""

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    @abstractmethod
    def read(self) -> Array | ScaledTensor: ...

    def check_values(self) -> None:
        """Reads every byte that could be damaged."""
        finite_magnitude(self.data, self.read())


@dataclass
class Dense(Entry):
    def __post_init__(self) -> None:
        self.shape = self.data.shape

    @property
    def type(self) -> str:
        return np.dtype(DTYPES[self.data.dtype]).name if self.data.dtype in DTYPES else self.data.dtype

    def read(self) -> Array:
        return self.data.array()

    def check_values(self) -> None:
        if self.data.dtype in (*REALS, "F8_E4M3", "F8_E5M2"):
            super().check_values()


@dataclass
class Scaled(Entry):
    """What is read as a ScaledTensor."""

    format: str
    _: KW_ONLY
    factor: Stored | None = None
    activation: str | None = None
    """A format, or a description of whatever else the layer's inputs are rounded to."""
    input_factor: Stored | None = None
    factors_divide: bool = False

    @property
    def type(self) -> str:
        return self.format

    @abstractmethod
    def read(self) -> ScaledTensor: ...

    def check_values(self) -> None:
        tensor = self.read()
        self.read_input_factor()
        if self.format in _ELEMENT_DTYPES:
            finite_magnitude(self.data, tensor.data.view(DTYPES[_ELEMENT_DTYPES[self.format][0]]))

    def read_input_factor(self) -> float | None:
        """A stack's experts share their input, so the largest factor serves."""
        return None if self.input_factor is None else float(self._multiplier(self.input_factor).max())

    def _check_factor_shapes(self) -> None:
        for factor in self.factor, self.input_factor:
            if factor is not None:
                _check_dtype(factor, REALS, "a tensor factor")
                if factor.size not in (1, math.prod(self.shape[:-2])):
                    raise factor.error(f"has shape {list(factor.shape)}: expected one factor for a matrix")

    def _multiplier(self, factor: Stored) -> Array:
        stored = factor.array().astype(np.float32).ravel()
        with np.errstate(all="ignore"):
            values = np.reciprocal(stored) if self.factors_divide else stored
        if wrong := [i for i, value in enumerate(values) if not 0 < value < math.inf]:
            raise factor.error(f"holds {stored[wrong[0]]}, but a tensor factor is finite and positive")
        return values.reshape(() if values.size == 1 else (*self.shape[:-2], 1))

    def _wrap(self, data: Array, scales: Array, holder: Stored, layout: str = "row_major") -> ScaledTensor:
        factor = None if self.factor is None else self._multiplier(self.factor)
        tensor = ScaledTensor(data, scales, self.format, self.shape, global_scale=factor, scale_layout=layout)
        if complaint := bad_scale(tensor):
            raise holder.error(complaint)
        return tensor


@dataclass
class Packed(Scaled):
    """Codes and scales that lie in two tensors, as a ScaledTensor holds them."""

    scales: Stored
    _: KW_ONLY
    scale_layout: str = "row_major"
    transposed: bool = False
    """Whether the last two axes of both are swapped."""

    def __post_init__(self) -> None:
        _check_dtype(self.data, _ELEMENT_DTYPES.get(self.format, _WORDS), self.format)
        _check_dtype(self.scales, ("F8_E4M3" if self.format == "nvfp4" else "F8_E8M0", "U8"), self.format)
        if len(self.data.shape) < 2:
            raise self.data.error(f"has shape {list(self.data.shape)}, but a packed weight is a matrix")
        *rows, words = self._swapped(self.data.shape)
        self._row_bytes = words * np.dtype(DTYPES[self.data.dtype]).itemsize
        self.shape = (*rows, self._row_bytes * 8 // numerics.element_bits(self.format))

        block = numerics.block_size(self.format)
        blocks = math.ceil(self.shape[-1] / block)
        if self.scale_layout == "row_major":
            expected = self._swapped((*rows, blocks))
            fits = self.scales.shape == expected
        else:
            expected = (*rows[:-1], 32 * math.ceil(rows[-1] / 128), 16 * math.ceil(blocks / 4))
            fits = self.scales.size == math.prod(expected)
        if not fits or self._row_bytes * 8 % numerics.element_bits(self.format):
            raise self.scales.error(
                f"has shape {list(self.scales.shape)}, but the config's {self.format} has blocks of {block}, "
                f"so {self.data.name!r} of shape {list(self.data.shape)} needs {list(expected)}"
            )
        self._check_factor_shapes()

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.data, self.scales, self.factor) if part is not None)

    def read(self) -> ScaledTensor:
        data = self.data.bytes().reshape(*self.data.shape[:-1], -1 if self.data.size else self._row_bytes)
        scales = self.scales.bytes().reshape(self.scales.shape)
        if self.transposed:
            data, scales = (np.ascontiguousarray(part.swapaxes(-1, -2)) for part in (data, scales))
        return self._wrap(data, scales, self.scales, self.scale_layout)

    def _swapped(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-2], shape[-1], shape[-2]) if self.transposed else shape


@dataclass
class Decoded(Dense):
    """A packed weight as bfloat16, which is exact unless it has a tensor factor."""

    packed: Scaled

    def __post_init__(self) -> None:
        self.shape = self.packed.shape

    def read(self) -> Array:
        return dequantize(self.packed.read(), "bfloat16")


@dataclass
class PlainFp8(Entry):
    """An FP8 matrix with real scales, as mixed checkpoints have. No format holds it, so it is widened."""

    scales: Stored
    tile: tuple[int, int] | None = None
    """The rows and columns under one scale. Without it, a scale serves the matrix or a row."""

    def __post_init__(self) -> None:
        _check_dtype(self.data, ("F8_E4M3", "F8_E5M2"), "FP8")
        _check_dtype(self.scales, REALS, "FP8")
        if len(self.data.shape) != 2 or not self.data.size:
            raise self.data.error(f"has shape {list(self.data.shape)}: plain FP8 is supported for matrices")
        self.shape = n, k = self.data.shape
        self._tile = self.tile or (n if self.scales.size == 1 else 1, k)
        if min(self._tile) < 1 or self.scales.size != -(-n // self._tile[0]) * -(-k // self._tile[1]):
            raise self.scales.error(
                f"has shape {list(self.scales.shape)}, which is not one scale for each {list(self._tile)} of "
                f"{self.data.name!r} of shape {[n, k]}"
            )

    @property
    def type(self) -> str:
        return "fp8"

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.scales.nbytes

    def read(self) -> Array:
        scales = self.scales.array()
        finite_magnitude(self.scales, scales)
        return numerics.widen_tiles(self.data.array(), scales, self._tile)


def _check_dtype(stored: Stored, dtypes: tuple[str, ...], purpose: str) -> None:
    if stored.dtype not in dtypes:
        raise stored.error(f"has dtype {stored.dtype}, but {purpose} needs {' or '.join(dtypes)}")


def finite_magnitude(stored: Stored, values: Array) -> float:
    """The largest magnitude of the values. NaN and the infinities are damage."""
    largest = numerics.largest_magnitude(values)
    if not math.isfinite(largest):
        raise stored.error(f"holds {'NaN' if math.isnan(largest) else 'an infinity'}")
    return largest


def bad_scale(q: ScaledTensor) -> str | None:
    """A complaint of the first scale that is NaN or negative."""
    # A swizzle's padding may hold anything.
    scales = q.with_scale_layout("row_major").scales
    last_valid = 0x7E if q.format == "nvfp4" else 0xFE
    if numerics.largest_magnitude(scales) <= last_valid:
        return None
    where = np.unravel_index(np.argmax(scales > last_valid), scales.shape)
    return f"has a {'NaN' if scales[where] & 0x7F == 0x7F else 'negative'} scale at {list(map(int, where))}"
