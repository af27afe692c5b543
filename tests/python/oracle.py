"""What the operations should give, in NumPy alone: decode by table, multiply in float64.

Nothing here imports microtile. test_oracle.py checks it against other implementations' output.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np

DENSE = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
RULES = ("floor", "ceil", "even", "rceil")
LAYOUTS = ("row_major", "nvidia_128x4", "amd_32x8", "ascend_zz")
ERROR_BOUNDS = {"highest": 5e-5, "high": 2e-4}


@dataclass(frozen=True, eq=False)
class Element:
    """A sign-and-magnitude number type, given by the value of every code."""

    bits: int
    mantissa_bits: int
    values: np.ndarray

    @property
    def largest(self):
        return self.values[np.isfinite(self.values)].max()

    @property
    def emax(self):
        return math.floor(math.log2(self.largest))

    def encode(self, x):
        """The nearest finite code; a tie goes to the even one."""
        magnitudes = self.values[: len(self.values) // 2]
        magnitudes = magnitudes[np.isfinite(magnitudes)]
        midpoints = (magnitudes[:-1] + magnitudes[1:]) / 2
        down = np.searchsorted(midpoints, np.abs(x), side="left")
        up = np.searchsorted(midpoints, np.abs(x), side="right")
        return (np.where(down % 2 == 0, down, up) + np.signbit(x) * (len(self.values) // 2)).astype(np.uint8)


class FixedPoint(Element):
    def encode(self, x):
        return np.clip(np.rint(np.nan_to_num(x) * 64.0), -128, 127).astype(np.int8).view(np.uint8)


def _minifloat(exponent_bits, mantissa_bits, top=()):
    """`top` replaces the values of the highest codes."""
    exponent, mantissa = np.divmod(np.arange(2 ** (exponent_bits + mantissa_bits)), 2**mantissa_bits)
    bias = 2 ** (exponent_bits - 1) - 1
    magnitudes = ((exponent > 0) + mantissa / 2**mantissa_bits) * 2.0 ** (np.maximum(exponent, 1) - bias)
    magnitudes[len(magnitudes) - len(top) :] = top
    return Element(
        1 + exponent_bits + mantissa_bits, mantissa_bits, np.concatenate([magnitudes, -magnitudes])
    )


ELEMENTS = {
    "e4m3": _minifloat(4, 3, top=[np.nan]),
    "e5m2": _minifloat(5, 2, top=[np.inf, np.nan, np.nan, np.nan]),
    "e2m3": _minifloat(2, 3),
    "e3m2": _minifloat(3, 2),
    "e2m1": _minifloat(2, 1),
}
E8M0 = np.append(2.0 ** np.arange(-127, 128), np.nan)


class Format(NamedTuple):
    element: Element
    scale_values: np.ndarray = E8M0
    block: int = 32


FORMATS = {
    "mxfp8_e4m3": Format(ELEMENTS["e4m3"]),
    "mxfp8_e5m2": Format(ELEMENTS["e5m2"]),
    "mxfp6_e2m3": Format(ELEMENTS["e2m3"]),
    "mxfp6_e3m2": Format(ELEMENTS["e3m2"]),
    "mxfp4": Format(ELEMENTS["e2m1"]),
    "mxint8": Format(FixedPoint(8, 6, np.arange(256).astype(np.int8) / 64)),
    "nvfp4": Format(ELEMENTS["e2m1"], ELEMENTS["e4m3"].values[:128], 16),
}
MX_FORMATS = tuple(name for name in FORMATS if name != "nvfp4")
TYPES = (*DENSE, *FORMATS)


def ceildiv(a, b):
    return -(-a // b)


def pack(codes, bits):
    """Each row's codes as one run of bits, from the low bit up."""
    if bits == 8:
        return codes.copy()
    stream = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(stream.reshape(*codes.shape[:-1], codes.shape[-1] * bits), axis=-1, bitorder="little")


def unpack(data, bits, count):
    stream = np.unpackbits(data, axis=-1, count=count * bits, bitorder="little")
    return np.packbits(stream.reshape(*data.shape[:-1], count, bits), axis=-1, bitorder="little")[..., 0]


@dataclass
class Scaled:
    """A block-scaled tensor with one code in each byte, and row-major scales."""

    format: str
    codes: np.ndarray
    scales: np.ndarray
    factor: np.ndarray | None = None

    @property
    def shape(self):
        return self.codes.shape

    @property
    def data(self):
        return pack(self.codes, FORMATS[self.format].element.bits)


def _decode(q, dtype):
    format = FORMATS[q.format]
    scales = format.scale_values.astype(dtype)[q.scales]
    with np.errstate(over="ignore", invalid="ignore"):
        if q.factor is not None:
            scales = scales * np.asarray(q.factor, dtype)[..., None]
        scales = np.repeat(scales, format.block, axis=-1)[..., : q.shape[-1]]
        return format.element.values.astype(dtype)[q.codes] * scales


def values(operand):
    """A dense or scaled operand in float64."""
    return _decode(operand, np.float64) if isinstance(operand, Scaled) else operand.astype(np.float64)


def cast(x, dtype):
    with np.errstate(over="ignore", invalid="ignore"):
        return x.astype(np.float32).astype(DENSE[dtype])


def dequantize(q, dtype="float32"):
    return cast(_decode(q, np.float32), dtype)


def _mx_scale_bytes(largest, element, rule):
    bits = largest.view(np.uint32).astype(np.int64)
    if rule == "even":
        bits += 1 << (22 - element.mantissa_bits)
    exponent_field, fraction = np.divmod(bits, 1 << 23)
    if rule == "rceil":
        ratio = largest * (np.float32(1) / np.float32(element.largest))
        scales = np.searchsorted(E8M0[:255], ratio)
    else:
        scales = exponent_field - element.emax + ((rule == "ceil") & (fraction > 0))
    return np.where(exponent_field >= 255, 255, np.clip(scales, 0, 254)).astype(np.uint8)


def quantize(x, format, rule="floor", factor=None):
    """The OCP recipe with torchao's scale rules, or for NVFP4 torchao's two-level recipe."""
    element, block = FORMATS[format].element, FORMATS[format].block
    *rows, k = x.shape
    padded = np.pad(x.astype(np.float32), [(0, 0)] * len(rows) + [(0, -k % block)])
    blocks = padded.reshape(*rows, ceildiv(k, block), block)
    largest = np.abs(blocks).max(axis=-1)
    with np.errstate(over="ignore", invalid="ignore"):
        if format == "nvfp4":
            if factor is None:
                factor = largest.max(initial=0) / np.float32(2688) or 1
            factor = np.asarray(factor, np.float32)
            wanted = largest / np.float32(6) / factor[..., None]
            scales = ELEMENTS["e4m3"].encode(np.maximum(wanted, np.float32(2**-6)))
            multiplier = (
                np.float32(1) / factor[..., None] / ELEMENTS["e4m3"].values[scales].astype(np.float32)
            )
        else:
            scales = _mx_scale_bytes(largest, element, rule)
            multiplier = (1 / E8M0[scales]).astype(np.float32)
        codes = element.encode(blocks * multiplier[..., None])
    return Scaled(format, codes.reshape(padded.shape)[..., :k], scales, factor)


def _scale_offsets(layout, rows, columns):
    """Where each scale of a matrix goes, and the padded size."""
    r, c = np.ogrid[:rows, :columns]
    tile_rows, tile_columns, within_tile = {
        "nvidia_128x4": (128, 4, r % 32 * 16 + r % 128 // 32 * 4 + c % 4),
        "amd_32x8": (32, 8, c % 4 * 64 + r % 16 * 4 + c // 4 % 2 * 2 + r // 16 % 2),
        "ascend_zz": (16, 2, r % 16 * 2 + c % 2),
    }[layout]
    across, tile_size = ceildiv(columns, tile_columns), tile_rows * tile_columns
    tile = r // tile_rows * across + c // tile_columns
    return tile * tile_size + within_tile, ceildiv(rows, tile_rows) * across * tile_size


def arrange(scales, layout, padding=0):
    """Row-major scales in another layout: flat, one padded matrix after another."""
    if layout == "row_major":
        return scales
    offsets, size = _scale_offsets(layout, *scales.shape[-2:])
    arranged = np.full((*scales.shape[:-2], size), padding, np.uint8)
    arranged[..., offsets] = scales
    return arranged.reshape(-1)


ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2)),
    "silu": lambda x: x / 2 * (1 + np.tanh(x / 2)),
}


def gemm(a, b, bias=None, activation=None):
    with np.errstate(invalid="ignore"):
        product = values(a) @ values(b).swapaxes(-1, -2)
        return ACTIVATIONS[activation](product + (0.0 if bias is None else values(bias)))
