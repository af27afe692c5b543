"""Runs tile programs on any target, with arrays in any memory order and guards around each."""

import math
from typing import NamedTuple

import numpy as np
import pytest

import microtile as mt
import oracle
from devices import POISON, poison
from oracle import FORMATS, Scaled, ceildiv
from plain_types import INTEGERS, PLAIN


class Row(NamedTuple):
    # How many random programs it runs unless asked for others.
    seeds: int
    # The fixture that holds its arrays, if NumPy does not.
    device: str | None = None
    marks: tuple = ()
    # Whether its copies and maps are another row's, so that `on_every_target` takes it only under -m sim.
    repeats: bool = False


TARGETS = {
    "cpu": Row(seeds=100),
    "sim:sm90": Row(seeds=24),
    "sim:sm120": Row(seeds=8, repeats=True),
    "sim:gfx950": Row(seeds=6, repeats=True),
    "sim:ascend950": Row(seeds=16),
    "sim:ascend950-pto": Row(seeds=8, repeats=True),
    "sm90:sm120": Row(seeds=120, device="cuda", marks=(pytest.mark.gpu,)),
    "sm90": Row(seeds=340, device="cuda", marks=(pytest.mark.gpu,)),
}
on_every_target = pytest.mark.parametrize(
    "target",
    [
        pytest.param(name, marks=pytest.mark.sim if row.repeats else row.marks)
        for name, row in TARGETS.items()
    ],
    indirect=True,
)

on_ascend = pytest.mark.parametrize("target", ["sim:ascend950", "sim:ascend950-pto"], indirect=True)

ORDERS = (
    "contiguous",
    "pitched",  # Row-major, with each row aligned to 16 bytes.
    "misaligned",  # Row-major, one element off alignment and with an odd pitch.
    "columns",
    "pitched_columns",
    "interleaved",  # Row r of every batch, then row r + 1.
    "stepped",  # No axis has unit stride.
    "fractal",
)
MARGIN = 256
SENTINEL = 91


def ten_bits(scale):
    """What Ascend's fixpipe keeps of a float32 scale."""
    return (np.float32(scale).view(np.uint32) & 0xFFFFE000).view(np.float32)


def _strides(shape, order):
    """In elements."""
    axes = list(range(len(shape)))
    if order.endswith("columns"):
        axes[-2:] = axes[:-3:-1]
    if order == "interleaved":
        axes[:-1] = axes[-2::-1]
    strides, span = [0] * len(shape), 2 if order == "stepped" else 1
    for axis in reversed(axes):
        strides[axis] = span
        span *= max(shape[axis], 1)
        if order == "misaligned":
            span += 1 + span % 2
        elif order not in ("contiguous", "columns"):
            span = span // 16 * 16 + 16
    return strides


def _view(device, storage, dtype, shape, strides, start):
    if device.library is np:
        return np.ndarray(
            shape, dtype, storage, start * dtype.itemsize, [s * dtype.itemsize for s in strides]
        )
    return storage.view(getattr(device.library, dtype.name)).as_strided(shape, strides, start)


class Placed:
    """A plain array inside a poisoned allocation. A program takes `argument`."""

    def __init__(self, device, array, order, padded_shape=None):
        self._device, self._dtype = device, array.dtype
        shape, start = padded_shape or array.shape, MARGIN + (order == "misaligned")
        indices = list(np.indices(array.shape, sparse=True))
        is_fractal = order.startswith("fractal")
        if is_fractal:
            # Groups of columns 32 bytes wide, one after another, each padded to a multiple of 16 rows.
            width = 16 if order == "fractal16" else 32 // array.itemsize
            shape = (*shape[:-2], ceildiv(shape[-1], width), ceildiv(shape[-2], 16) * 16, width)
            indices[-2:] = indices[-1] // width, indices[-2], indices[-1] % width
        strides = _strides(shape, "contiguous" if is_fractal else order)
        self._offsets = start + sum(index * stride for index, stride in zip(indices, strides, strict=True))
        end = start + max(size * stride for size, stride in zip(shape, strides, strict=True))
        storage = poison((end + MARGIN,), array.dtype)
        storage[self._offsets] = array
        self._storage = device.upload(storage.view(np.uint8))
        self.array = _view(device, self._storage, array.dtype, shape, strides, start)
        self.argument = mt.Fractal(self.array, array.shape) if is_fractal else self.array

    def read(self):
        """The contents, after checking that nothing around them was written."""
        __tracebackhide__ = True
        storage = self._device.download(self._storage).copy().view(self._dtype)
        contents = storage[self._offsets]
        storage[self._offsets] = poison((1,), self._dtype)
        written = np.flatnonzero(storage.view(np.uint8) != POISON) // storage.itemsize - MARGIN
        assert not written.size, (
            f"guards around {list(contents.shape)} were written, at offsets {written[0]} to {written[-1]}"
        )
        return contents


class PlacedScaled:
    """With `axis=-2` a program sees the transpose of `operand`, whose blocks then run down its columns."""

    def __init__(self, device, operand, order, axis, scale_layout):
        self._operand, self._axis = operand, axis
        format, shape = FORMATS[operand.format], list(self._turned(operand.codes).shape)
        self._data = Placed(device, self._turned(operand.data), order)
        data, scales = self._data.array, oracle.arrange(self._turned(operand.scales), scale_layout, POISON)
        padded_shape, scales_shape, factor = shape, None, operand.factor
        if order == "fractal":
            # Only the elements are in fractal order. The scales cover the padded matrix.
            *batch, groups, rows, width = data.shape
            data = data.reshape(*batch, rows, groups * width)
            padded_shape = [*batch, rows, groups * width * 8 // format.element.bits]
            scales_shape = [*padded_shape]
            scales_shape[axis] = ceildiv(scales_shape[axis], format.block)
            if np.ndim(factor) > 0:
                padding = [(0, 0)] * (factor.ndim - 1) + [(0, rows - shape[-2])]
                factor = np.pad(factor, padding, constant_values=np.nan)
        is_dense = scale_layout != "row_major" or order == "fractal"
        self._scales = Placed(device, scales, "contiguous" if is_dense else order, scales_shape)
        tensor = mt.ScaledTensor(
            data,
            self._scales.array,
            operand.format,
            padded_shape,
            global_scale=device.put(factor),
            scale_layout=scale_layout,
            axis=axis,
        )
        self.argument = mt.Fractal(tensor, shape) if order == "fractal" else tensor

    def _turned(self, array):
        return array.swapaxes(-1, self._axis)

    def read(self):
        """As `operand`: blocks run along the last axis."""
        format, length = self._operand.format, self._operand.shape[-1]
        codes = oracle.unpack(self._turned(self._data.read()), FORMATS[format].element.bits, length)
        return Scaled(format, codes, self._turned(self._scales.read()), self._operand.factor)


def blank(dtype, shape):
    """What an output holds at first: NaN, or in a type without it a number that results rarely are."""
    if dtype in FORMATS:
        *rows, k = shape
        scales = np.full((*rows, ceildiv(k, FORMATS[dtype].block)), SENTINEL, np.uint8)
        return Scaled(dtype, np.full(shape, 5, np.uint8), scales)
    return np.full(shape, SENTINEL if dtype in INTEGERS else math.nan).astype(PLAIN[dtype])


class Target:
    def __init__(self, name, device):
        self.name = name
        self.device = device

    def put(self, operand, order="pitched", *, axis=-1, scale_layout="row_major"):
        if isinstance(operand, Scaled):
            return PlacedScaled(self.device, operand, order, axis, scale_layout)
        return Placed(self.device, operand, order)

    def output(self, dtype, shape, order="pitched", **options):
        return self.put(blank(dtype, shape), order, **options)

    def _arguments(self, operands):
        placed = (self.put(x) if isinstance(x, np.ndarray | Scaled) else x for x in operands)
        return [getattr(x, "argument", x) for x in placed]

    def run(self, program, *operands, **constants):
        """Operands that are still on the host are placed first."""
        program(*self._arguments(operands), target=self.name, **constants)

    def compile(self, program, *operands, **constants):
        return program.compile(*self._arguments(operands), target=self.name, **constants)
