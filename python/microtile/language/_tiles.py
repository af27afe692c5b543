"""Tiles, and the operations on them. Their rules are in C++."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from .. import _core
from ._buffer import Buffer, Element, GlobalScale, Region, region
from ._control import If, name_for
from ._expr import Expr, Type, Value, flag, node, plain_type, static_int
from ._trace import builder, current

Place: TypeAlias = "Region | Expr"
"""A buffer, a slice of one, or an element, which stands for the box that starts there."""


def _shape(shape: int | Sequence[int], name: str) -> list[int]:
    extents = shape if isinstance(shape, Sequence) else [shape]
    return [static_int(extent, f"an extent of {name}") for extent in extents]


def alloc_shared(
    shape: int | Sequence[int],
    dtype: Any,
    layout: str | None = None,
    *,
    block_axis: int | None = None,
    name: str | None = None,
) -> Buffer:
    """A tile in the memory that a block shares. A scaled tile carries its scales. It starts undefined.

    Args:
        layout: "nz" asks for a fractal tile on targets that have them. It changes no result.
        block_axis: Of a scaled tile. By default its first copy decides.
        name: For messages and generated source; by default that of the variable that it is assigned to.
    """
    name = name_for(name, "tile")
    if layout not in (None, "nz"):
        raise ValueError(f"the layout of {name} must be 'nz' or None, got {layout!r}")
    tile = builder().alloc_shared(_shape(shape, name), Type(dtype), name, layout == "nz")
    return Buffer(tile if block_axis is None else tile.with_block_axis(block_axis), name)


def alloc_fragment(shape: int | Sequence[int], dtype: Any, *, name: str | None = None) -> Buffer:
    """A tile of plain numbers in registers. It starts undefined."""
    name = name_for(name, "fragment")
    dtype = plain_type(dtype, f"the fragment {name}")
    return Buffer(builder().alloc_fragment(_shape(shape, name), dtype, name), name)


def _coefficient(value: Region | GlobalScale | Value | None, what: str) -> _core.Region | _core.Expr | None:
    if isinstance(value, GlobalScale):
        value = value._values()
    if isinstance(value, Region):
        return value._unwrap() if value.shape else node(value[()], what)
    return None if value is None else node(value, what)


def copy(
    src: Place,
    dst: Place,
    *,
    transpose: bool = False,
    scale: Region | GlobalScale | Value | None = None,
    relu: bool = False,
    atomic_add: bool = False,
) -> None:
    """Copies a box of up to three axes, converting in this order: scale, ReLU, round to nearest even, add.

    An origin, or a slice of a length that is not constant, takes its size from the other side. Reads past the
    edge of a matrix give zero, and writes past it are dropped.

    Args:
        transpose: Swaps the last two axes of the source.
        scale: One value, such as `S[0]`; or a buffer or slice with a value for each column of the source.
        atomic_add: Adds to an argument that other blocks add to as well.
    """
    builder().copy(
        region(src, "the source of T.copy"),
        region(dst, "the destination of T.copy"),
        flag(transpose, "transpose"),
        _coefficient(scale, "scale"),
        flag(relu, "relu"),
        flag(atomic_add, "atomic_add"),
    )


def quantize(src: Place, dst: Place, *, rule: str | None = None) -> None:
    """From a plain type to a scaled one. `rule` is as in `microtile.quantize`."""
    builder().quantize(
        region(src, "the source of T.quantize"), region(dst, "the destination of T.quantize"), rule
    )


def dequantize(
    src: Place, dst: Place, *, scale: Region | Value | None = None, offset: Region | Value | None = None
) -> None:
    """From a scaled type to a plain one, or from integers as `(src - offset[row]) * scale[row]`."""
    builder().dequantize(
        region(src, "the source of T.dequantize"),
        region(dst, "the destination of T.dequantize"),
        _coefficient(scale, "scale"),
        _coefficient(offset, "offset"),
    )


def gemm(
    a: Region,
    b: Region,
    acc: Region,
    *,
    transpose_A: bool = False,
    transpose_B: bool = False,
    clear_accum: bool | Expr = False,
    precision: str = "high",
) -> None:
    """`acc += a @ b`, for matrices in plain or scaled tiles and a fragment `acc`.

    Blocks must run along K. Tensor factors are left to the program.

    Args:
        transpose_A: `a` is `[K, M]`.
        transpose_B: `b` is `[N, K]`.
        clear_accum: Overwrites `acc` instead. It may be a run-time condition, such as `k == 0`.
        precision: As in `microtile.gemm`.
    """
    if isinstance(clear_accum, Expr):
        with If(clear_accum):
            clear(acc)
        clear_accum = False
    builder().gemm(
        region(a, "operand a of T.gemm"),
        region(b, "operand b of T.gemm"),
        region(acc, "the accumulator of T.gemm"),
        flag(transpose_A, "transpose_A"),
        flag(transpose_B, "transpose_B"),
        flag(clear_accum, "clear_accum"),
        precision,
    )


def fill(dst: Region, value: Value) -> None:
    builder().fill(region(dst, "the destination of T.fill"), node(value, "the value of T.fill"))


def clear(dst: Region) -> None:
    builder().clear(region(dst, "the destination of T.clear"))


def _reduce(operation: str, src: Region, dst: Region, dim: int, clear: bool) -> None:
    builder().reduce(
        operation,
        region(src, f"the source of T.reduce_{operation}"),
        region(dst, f"the destination of T.reduce_{operation}"),
        static_int(dim, "dim"),
        flag(clear, "clear"),
    )


def reduce_sum(src: Region, dst: Region, dim: int = -1, clear: bool = True) -> None:
    """Sums a plain tile along `dim`.

    Args:
        dst: Lacks the axis, or is shorter along it by a whole factor: then each element takes one run.
        clear: False combines the result with what `dst` holds.
    """
    _reduce("sum", src, dst, dim, clear)


def reduce_max(src: Region, dst: Region, dim: int = -1, clear: bool = True) -> None:
    """As `reduce_sum`, for the largest value."""
    _reduce("max", src, dst, dim, clear)


def reduce_min(src: Region, dst: Region, dim: int = -1, clear: bool = True) -> None:
    """As `reduce_sum`, for the least value."""
    _reduce("min", src, dst, dim, clear)


def reduce_absmax(src: Region, dst: Region, dim: int = -1, clear: bool = True) -> None:
    """As `reduce_sum`, for the largest magnitude."""
    _reduce("absmax", src, dst, dim, clear)


def _element(element: Expr, word: str) -> _core.Region:
    current()
    if not isinstance(element, Element):
        raise TypeError(
            f"{word} updates one element of an argument, such as C[i, j], got {element!r}; to add a tile, "
            "write T.copy(tile, C[i, j], atomic_add=True)"
        )
    return element._origin._unwrap()


def atomic_add(element: Expr, value: Value) -> None:
    """Adds to an element of an argument that other blocks update too."""
    _element(element, "T.atomic_add").atomic_add(node(value, "the value of T.atomic_add"))


def atomic_max(element: Expr, value: Value) -> None:
    """As `atomic_add`, for the larger of two int32 or uint32 values."""
    _element(element, "T.atomic_max").atomic_max(node(value, "the value of T.atomic_max"))
