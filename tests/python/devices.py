"""Moves operands between the oracle's NumPy arrays and the framework and device under test."""

import math

import numpy as np
import pytest

import microtile as mt
import oracle
from oracle import DENSE, FORMATS, Scaled

# As a float of any width, an FP8 code or an MX scale, this byte is NaN.
POISON = 0xFF

on_torch_devices = pytest.mark.parametrize(
    "device", ["torch_cpu", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


class Device:
    """NumPy on the CPU."""

    library = np

    def __init__(self, name="cpu"):
        self.name = name

    def upload(self, array):
        return array.copy()

    def download(self, array):
        assert isinstance(array, np.ndarray), f"expected a NumPy array, got {type(array)}"
        return array

    def address(self, array):
        return array.ctypes.data

    def holds(self, operand):
        return not isinstance(operand, Scaled)

    def put(self, operand, *, padded=False, layout="row_major"):
        """With `padded`, rows start on multiples of 16 bytes and have poison between them."""
        if operand is None:
            return None
        if isinstance(operand, Scaled):
            data = self.put(operand.data, padded=padded)
            scales = oracle.arrange(operand.scales, layout)
            scales = self.put(scales, padded=padded and layout == "row_major")
            factor = self.put(operand.factor)
            return mt.ScaledTensor(
                data, scales, operand.format, operand.shape, global_scale=factor, scale_layout=layout
            )
        if not padded:
            return self.upload(np.asarray(operand))
        *rows, k = operand.shape
        storage = poison((*rows, k // 16 * 16 + 16), operand.dtype)
        storage[..., :k] = operand
        return self.upload(storage)[..., :k]

    def put_at(self, array, offset):
        """A contiguous copy that starts `offset` elements into a poisoned allocation."""
        storage = poison((offset + array.size + 16,), array.dtype)
        storage[offset : offset + array.size] = array.reshape(-1)
        return self.upload(storage)[offset : offset + array.size].reshape(array.shape)

    def get(self, result):
        """A dense result, or a scaled one with row-major scales and blocks along its last axis."""
        if not isinstance(result, mt.ScaledTensor):
            return self.download(result)
        bits, k = FORMATS[result.format].element.bits, result.shape[-1]
        data = self.download(result.data)
        assert data.shape == (*result.shape[:-1], oracle.ceildiv(k * bits, 8))
        factor = None if result.global_scale is None else self.download(result.global_scale)
        return Scaled(result.format, oracle.unpack(data, bits, k), self.download(result.scales), factor)

    def gemm(self, a, b, *, bias=None, dtype="float32", old=None, pitched=False, **options):
        """Multiplies into a guarded output and brings it back. Operands may be on either side."""
        a, b, bias = (x if self.holds(x) else self.put(x) for x in (a, b, bias))
        out = Guarded(self, (*a.shape[:-1], b.shape[-2]), DENSE[dtype], pitched=pitched, contents=old)
        mt.gemm(a, b, bias=bias, out=out.array, accumulate=old is not None, **options)
        return out.read()


class TorchDevice(Device):
    def __init__(self, name):
        import torch

        super().__init__(name)
        self.library = torch

    def upload(self, array):
        torch = self.library
        if array.dtype == DENSE["bfloat16"]:
            return self.upload(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array.copy()).to(self.name)

    def download(self, array):
        torch = self.library
        assert isinstance(array, torch.Tensor), f"expected a tensor, got {type(array)}"
        assert array.device.type == self.name
        if array.dtype == torch.bfloat16:
            return self.download(array.view(torch.int16)).view(DENSE["bfloat16"])
        return array.cpu().numpy()

    def address(self, array):
        return array.data_ptr()

    def holds(self, operand):
        return not isinstance(operand, Scaled | np.ndarray)


def poison(shape, dtype):
    return np.full(math.prod(shape) * np.dtype(dtype).itemsize, POISON, np.uint8).view(dtype).reshape(shape)


class Guarded:
    """An output full of NaN, with more NaN before it, after it and, if `pitched`, between its rows."""

    def __init__(self, device, shape, dtype, *, pitched=False, contents=None):
        self._device = device
        self._shape = shape
        self._pitch = shape[-1] // 16 * 16 + 32 if pitched else shape[-1]
        self._margin = 16 * max(self._pitch, 16)
        storage = poison((math.prod(shape[:-1]) * self._pitch + 2 * self._margin,), dtype)
        if contents is not None:
            self._window(storage)[...] = contents
        self._storage = device.upload(storage)
        self.array = self._window(self._storage)

    def _window(self, storage):
        rows = storage[self._margin : -self._margin].reshape(*self._shape[:-1], self._pitch)
        return rows[..., : self._shape[-1]]

    def read(self):
        """The contents, after checking that nothing around them was written."""
        __tracebackhide__ = True
        storage = self._device.download(self._storage).copy()
        contents = self._window(storage).copy()
        bits = storage.view(f"u{storage.itemsize}")
        self._window(bits)[...] = untouched = np.iinfo(bits.dtype).max
        if (written := np.flatnonzero(bits != untouched) - self._margin).size:
            places = [list(divmod(int(offset), self._pitch)) for offset in written[[0, -1]]]
            raise AssertionError(
                f"{written.size} guards written around {list(self._shape)}, from {places[0]} to {places[1]}"
            )
        return contents
