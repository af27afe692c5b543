"""Products in float64 from operands decoded by table. None of the library's kernels takes part."""

import ml_dtypes
import numpy as np
import numpy.typing as npt

from .. import ScaledTensor
from .._frameworks import Array
from .backend import Backend


def _values(dtype: npt.DTypeLike, bits: int = 8) -> npt.NDArray[np.float64]:
    return np.arange(1 << bits).astype(np.uint8).view(dtype).astype(np.float64)


_E4M3 = _values(ml_dtypes.float8_e4m3fn)
_E2M1 = _values(ml_dtypes.float4_e2m1fn, 4)
_E8M0 = _values(ml_dtypes.float8_e8m0fnu)

# The value of each element code, the value of each scale byte, and the block size.
_TABLES = {
    "mxfp8_e4m3": (_E4M3, _E8M0, 32),
    "mxfp8_e5m2": (_values(ml_dtypes.float8_e5m2), _E8M0, 32),
    "mxfp6_e2m3": (_values(ml_dtypes.float6_e2m3fn, 6), _E8M0, 32),
    "mxfp6_e3m2": (_values(ml_dtypes.float6_e3m2fn, 6), _E8M0, 32),
    "mxfp4": (_E2M1, _E8M0, 32),
    "mxint8": (_values(np.int8) / 64, _E8M0, 32),
    "nvfp4": (_E2M1, _E4M3, 16),
}


def decode(matrix: Array | ScaledTensor, backend: Backend, rows: slice = slice(None)) -> Array:
    """Rows of a dense matrix, or of one straight from `quantize`, in float64."""
    if not isinstance(matrix, ScaledTensor):
        return backend.cast(matrix[rows], "float64")

    elements, scales, block = _TABLES[matrix.format]
    bits = len(elements).bit_length() - 1
    columns = np.arange(matrix.shape[1])
    first_bit, last_bit = columns * bits, columns * bits + bits - 1

    def gather(array: Array, indices: Array) -> Array:
        return backend.cast(array[rows][:, backend.upload(indices)], "int32")

    window = gather(matrix.data, first_bit // 8) | gather(matrix.data, last_bit // 8) << 8
    codes = window >> backend.upload((first_bit % 8).astype(np.int32)) & len(elements) - 1
    values = backend.upload(elements)[codes] * backend.upload(scales)[gather(matrix.scales, columns // block)]
    if matrix.global_scale is None:
        return values
    return values * backend.cast(matrix.global_scale, "float64")


def multiply(a: Array | ScaledTensor, b: Array | ScaledTensor, backend: Backend) -> tuple[Array, Array]:
    """`a @ b.T`, and the length that each of its rows would have on average if signs were random."""
    n, k = b.shape
    left = decode(a, backend)
    product = backend.poisoned(a.shape[0], n, "float64")
    weight_squares = 0.0
    step = max(backend.chunk_elements // k, 1)
    for start in range(0, n, step):
        right = decode(b, backend, slice(start, start + step))
        product[:, start : start + step] = left @ right.T
        weight_squares += (right * right).sum()
    return product, row_lengths(left) * (weight_squares / k) ** 0.5


def row_lengths(matrix: Array) -> Array:
    return (matrix * matrix).sum(1) ** 0.5
