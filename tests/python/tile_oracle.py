"""What a tile program should compute: the language's words, run one block at a time in NumPy.

Nothing here imports microtile. Every buffer holds its values in float64, a scaled one decoded, and NaN stands
for what was never written. A sum whose result could depend on its order raises `Inexact`, so whatever this
returns can be compared for equality.
"""

from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from types import SimpleNamespace

import numpy as np

import oracle
from oracle import FORMATS
from plain_types import INTEGERS, PLAIN, convert

# Two bits short of float32, because matrix units cut their terms to the largest one's exponent.
EXACT_BITS = 22


class Inexact(ArithmeticError):
    pass


def _lowest_bit(x):
    """The largest power of two that divides every element."""
    mantissas, exponents = np.frexp(x[x != 0])
    whole = np.ldexp(mantissas, 53).astype(np.int64)
    return np.ldexp((whole & -whole).astype(np.float64), exponents - 53).min(initial=2.0**100)


def _require_exact(magnitudes, lowest_bit):
    if magnitudes.max(initial=0) > lowest_bit * 2**EXACT_BITS:
        raise Inexact


def _defined(values):
    assert not np.isnan(values).any(), "the program reads a value that it never wrote"
    return values


class Element(np.ndarray):
    """`buffer[i, j]` is both a value and a place: the origin of a copy, or what an atomic updates."""


class Buffer:
    def __init__(self, block, values, dtype, factor=None):
        self.block = block
        self.values = values
        self.dtype = dtype
        self.shape = values.shape
        self.factor = factor
        self.magnitudes = np.abs(values)

    @property
    def global_scale(self):
        return Buffer(self.block, self.factor.astype(np.float64), "float32")

    def _inside(self, indices):
        indices = np.broadcast_arrays(*indices)
        inside = np.logical_and.reduce([(i >= 0) & (i < n) for i, n in zip(indices, self.shape, strict=True)])
        return inside, tuple(i[inside] for i in indices)

    def gather(self, indices):
        inside, indices = self._inside(indices)
        values = np.zeros(inside.shape)
        values[inside] = self.values[indices]
        return values

    def scatter(self, indices, values, where=True):
        *indices, values, where = np.broadcast_arrays(*indices, values, where & self.block.is_active)
        inside, indices = self._inside([i[where] for i in indices])
        if np.isinf(values[where]).any():
            raise Inexact
        self.values[indices] = _defined(values[where][inside])

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (len(self.shape) - len(key))
        if any(isinstance(item, slice) for item in key):
            origin, shape = [], {}
            for axis, item in enumerate(key):
                origin.append(int(item.start or 0) if isinstance(item, slice) else int(item))
                if isinstance(item, slice):
                    shape[axis] = (self.shape[axis] if item.stop is None else int(item.stop)) - origin[-1]
            return Region(self, origin, shape)
        with np.errstate(invalid="ignore"):
            values = self.gather(key).astype(np.int64 if self.dtype in INTEGERS else np.float32)
        element = values.view(Element)
        element.buffer, element.key = self, key
        return element

    def __setitem__(self, key, value):
        values = convert(np.asarray(value, np.float64), self.dtype)
        self.scatter(key if isinstance(key, tuple) else (key,), values)


@dataclass
class Region:
    buffer: Buffer
    origin: list
    # The extent along each axis of the buffer that the region keeps. An origin has none.
    extents: dict | None

    @property
    def shape(self):
        return tuple(self.extents.values())

    @property
    def indices(self):
        steps = dict(zip(self.extents, np.indices(self.shape, sparse=True), strict=True))
        return [np.asarray(start + steps.get(axis, 0)) for axis, start in enumerate(self.origin)]

    def sized(self, shape):
        if self.extents is not None:
            return self
        return Region(self.buffer, self.origin, dict(enumerate(shape, len(self.origin) - len(shape))))

    def read(self):
        return self.buffer.gather(self.indices)

    def write(self, values, where=True):
        values = np.broadcast_to(values, self.shape)
        dtype = self.buffer.dtype
        self.buffer.scatter(self.indices, convert(values, dtype) if dtype in PLAIN else values, where)

    def factors(self):
        return 1 if self.buffer.factor is None else self.buffer.global_scale.gather(self.indices[:-1])


def _region(operand):
    if isinstance(operand, Buffer):
        return operand[:]
    return (
        operand if isinstance(operand, Region) else Region(operand.buffer, list(map(int, operand.key)), None)
    )


def _pair(src, dst, transpose=False):
    def turned(shape):
        return (*shape[:-2], shape[-1], shape[-2]) if transpose else shape

    src, dst = _region(src), _region(dst)
    src = src.sized(turned(dst.shape)) if src.extents is None else src
    return src, dst.sized(turned(src.shape))


def _coefficient(value):
    return np.float32(_region(value).read() if isinstance(value, Buffer | Region) else value)


class Block:
    """Stands for `microtile.language` while one block of the grid runs."""

    max = staticmethod(np.maximum)
    min = staticmethod(np.minimum)
    abs = staticmethod(np.abs)
    round = staticmethod(np.rint)
    floor = staticmethod(np.floor)
    if_then_else = staticmethod(np.where)
    ceildiv = staticmethod(oracle.ceildiv)

    def __init__(self):
        self.is_active = np.True_
        self.index = None
        self.grid = None
        for name in (*PLAIN, *FORMATS):
            setattr(self, name, name)

    @contextmanager
    def Kernel(self, *grid, threads=None):
        self.grid = grid
        yield self.index[0] if len(grid) == 1 else self.index[: len(grid)]

    @contextmanager
    def If(self, condition):
        """Python cannot skip the body of a `with`, so its stores are masked."""
        outer = self.is_active
        self.is_active = outer & np.asarray(condition)
        yield
        self.is_active = outer

    def serial(self, *bounds, num_stages=None):
        return range(*bounds)

    unroll = Pipelined = serial

    def Parallel(self, *shape):
        axes = np.indices(shape, sparse=True)
        yield axes[0] if len(shape) == 1 else axes

    def alloc_shared(self, shape, dtype, layout=None):
        return Buffer(self, np.full(shape, np.nan), dtype)

    alloc_fragment = alloc_shared

    def cast(self, value, dtype):
        if dtype in INTEGERS and np.asarray(value).dtype.kind == "i":
            return np.asarray(value).astype(INTEGERS[dtype]).astype(np.int64)
        values = np.asarray(value, np.float64)
        if dtype in INTEGERS:
            return convert(np.trunc(np.nan_to_num(values)), dtype).astype(np.int64)
        return convert(values, dtype).astype(np.float32)

    def atomic_add(self, element, value):
        element.buffer[element.key] = element + value

    def atomic_max(self, element, value):
        element.buffer[element.key] = np.maximum(element, value)

    def fill(self, dst, value):
        _region(dst).write(np.float64(value))

    def clear(self, dst):
        self.fill(dst, 0)

    def copy(self, src, dst, *, transpose=False, scale=None, relu=False, atomic_add=False):
        src, dst = _pair(src, dst, transpose)
        values = src.read()
        if scale is not None:
            values = np.float64(np.float32(values) * _coefficient(scale))
        values = np.maximum(values, 0) if relu else values
        values = values.swapaxes(-1, -2) if transpose else values
        if atomic_add and self.is_active:
            values = self._add(convert(values, dst.buffer.dtype), dst)
        batches = src.indices[0]
        dst.write(values, (batches >= 0) & (batches < src.buffer.shape[0]) if values.ndim == 3 else True)

    def _add(self, values, dst):
        totals = Region(Buffer(self, dst.buffer.magnitudes, "float64"), dst.origin, dst.extents)
        totals.write(totals.read() + np.abs(values))
        _require_exact(totals.read(), min(_lowest_bit(values), _lowest_bit(dst.read())))
        return dst.read() + values

    def quantize(self, src, dst, *, rule=None):
        src, dst = _pair(src, dst)
        if self.is_active:
            format = dst.buffer.dtype
            factor = 1 if format == "nvfp4" else None
            dst.write(oracle.values(oracle.quantize(_defined(src.read()), format, rule or "floor", factor)))

    def dequantize(self, src, dst, *, scale=None, offset=None):
        src, dst = _pair(src, dst)
        values = np.float32(src.read() * src.factors())
        if offset is not None:
            values = values - _coefficient(offset)[..., None]
        if scale is not None:
            values = values * _coefficient(scale)[..., None]
        dst.write(np.float64(values))

    def gemm(self, a, b, acc, *, transpose_A=False, transpose_B=False, clear_accum=False, precision="high"):
        if not self.is_active:
            return
        a, b, acc = _defined(_region(a).read()), _defined(_region(b).read()), _region(acc)
        a, b = a.T if transpose_A else a, b.T if transpose_B else b
        old = np.zeros(acc.shape) if clear_accum else _defined(acc.read())
        lowest_bit = min(_lowest_bit(a) * _lowest_bit(b), _lowest_bit(old))
        _require_exact(np.abs(a) @ np.abs(b) + np.abs(old), lowest_bit)
        acc.write(a @ b + old)

    def _reduce(self, combine, values, dst, dim, clear):
        if not self.is_active:
            return
        dst = _region(dst)
        runs = dst.shape[dim] if len(dst.shape) == values.ndim else 1
        terms = np.stack(np.split(np.moveaxis(values, dim, 0), runs), axis=1)
        terms = np.moveaxis(terms, 1, 1 + dim % values.ndim).reshape(-1, *dst.shape)
        terms = _defined(terms if clear else np.concatenate([terms, dst.read()[None]]))
        if combine is np.add:
            _require_exact(np.abs(terms).sum(axis=0), _lowest_bit(terms))
        dst.write(combine.reduce(terms, axis=0))

    def reduce_sum(self, src, dst, dim=-1, clear=True):
        self._reduce(np.add, _region(src).read(), dst, dim, clear)

    def reduce_max(self, src, dst, dim=-1, clear=True):
        self._reduce(np.maximum, _region(src).read(), dst, dim, clear)

    def reduce_min(self, src, dst, dim=-1, clear=True):
        self._reduce(np.minimum, _region(src).read(), dst, dim, clear)

    def reduce_absmax(self, src, dst, dim=-1, clear=True):
        self._reduce(np.maximum, np.abs(_region(src).read()), dst, dim, clear)


def run(source, arguments):
    """Runs the function `program` of a module's body on (values, type, row factors or None) triples.

    Returns the values that each argument holds afterwards.
    """
    block = Block()
    names = {"T": block, "mt": SimpleNamespace(jit=lambda function: function)}
    exec(source, names)
    buffers = [Buffer(block, values.copy(), dtype, factor) for values, dtype, factor in arguments]
    # A pass with every store masked finds the grid.
    block.index, block.is_active = (0, 0, 0), np.False_
    names["program"](*buffers)
    block.is_active = np.True_
    for index in product(*map(range, block.grid)):
        block.index = index
        names["program"](*buffers)
    return [buffer.values for buffer in buffers]
