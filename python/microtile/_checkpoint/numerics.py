"""Passes NumPy arrays to the C++ routines that checkpoints need."""

import numpy as np

from .. import _core
from .._frameworks import NUMPY, Array


def _view(array: Array) -> _core.Tensor:
    return NUMPY.borrow_any(np.ascontiguousarray(array), "a checkpoint's array")


def element_bits(format: str) -> int:
    return _core.Type.parse(format).bits


def block_size(format: str) -> int:
    blocks = _core.Type.parse(format).blocks
    assert blocks is not None
    return blocks[0]


def largest_magnitude(array: Array) -> float:
    """NaN if there is one. A transposed array is not copied."""
    return _core.largest_magnitude(_view(array.ravel(order="K")))


def sum_squares(exact: Array, rounded: Array) -> tuple[float, float]:
    """Of the errors, and of the exact values."""
    return _core.sum_squares(_view(exact), _view(rounded))


def split_ggml_records(records: Array, scales_per_record: int) -> tuple[Array, Array]:
    """FP4 pairs and their scales, each with a row for a record."""
    data = np.empty((len(records), records.shape[1] - scales_per_record), np.uint8)
    scales = np.empty((len(records), scales_per_record), np.uint8)
    _core.split_ggml_records(_view(records), _view(data), _view(scales))
    return data, scales


def widen_tiles(codes: Array, scales: Array, tile: tuple[int, int]) -> Array:
    out = np.empty(codes.shape, np.float32)
    _core.widen_tiles(_view(codes), _view(scales.astype(np.float32)), *tile, _view(out))
    return out
