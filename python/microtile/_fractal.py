"""Matrices in fractal (NZ) order."""

from __future__ import annotations

from collections.abc import Sequence

from . import _core
from ._frameworks import Array, framework_of
from ._scaled_tensor import ScaledTensor, sizes


class Fractal:
    """Declares to a kernel that `array` holds a matrix, or a batch of them, in fractal (NZ) order.

    With the rows padded to R, a multiple of 16, and the columns to C, a multiple of c0, element (r, c) lies
    at `(c // c0) * R * c0 + r * c0 + c % c0`. Kernels neither read nor write the padding. Nothing is copied.

    Args:
        array: Contiguous, and of the padded size. c0 is 32 bytes of elements, unless `array` has more axes
            than `shape` and declares it: `[..., C / c0, R, c0]` or `[..., C / c0, R / 16, 16, c0]`. A
            ScaledTensor has shape `[..., R, C]`, and only its data are in fractal order.
        shape: The matrix's own shape, without padding.
    """

    __module__ = "microtile"

    def __init__(self, array: Array | ScaledTensor, shape: Sequence[int]) -> None:
        self._array = array
        self._shape = tuple(sizes(shape))
        if isinstance(array, ScaledTensor):
            self._wrap(array._tensor)
        else:
            self._wrap(framework_of(array, "array").borrow_any(array, "array"))

    def _wrap(self, tensor: _core.Tensor | _core.ScaledTensor) -> _core.Fractal:
        return _core.Fractal.wrap(tensor, self._shape)

    @property
    def array(self) -> Array | ScaledTensor:
        return self._array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def __repr__(self) -> str:
        return f"Fractal(shape={self.shape})"
