"""Arguments and tiles, and what subscripts make of them."""

from __future__ import annotations

from types import EllipsisType
from typing import Any, NoReturn, TypeAlias, overload

from .. import _core
from ._expr import Expr, Type, Value, binary, is_value, node, shown, wrap
from ._trace import active, check_owner, current

_Index: TypeAlias = "Expr | int"
_Key: TypeAlias = "_Index | slice | EllipsisType | tuple[_Index | slice | EllipsisType, ...]"


class Region:
    """A box within a buffer, from a subscript with slices, `...` or fewer indices than axes.

    Slices are not clamped, and negative indices do not count from the end.

    Attributes:
        shape: Plain ints, and expressions for the sizes that are known only when the kernel runs.
    """

    __module__ = "microtile.language"
    __array_ufunc__ = None

    def __init__(self, buffer: Buffer, region: _core.Region, shape: tuple[Any, ...]) -> None:
        self._buffer = buffer
        self._region = region
        self.shape = shape

    def _unwrap(self) -> _core.Region:
        check_owner(self._buffer._trace, self._buffer.name)
        return self._region

    @property
    def dtype(self) -> Type:
        return Type(self._buffer._node.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @overload
    def __getitem__(self, key: _Index | tuple[_Index, ...]) -> Any: ...
    @overload
    def __getitem__(self, key: _Key) -> Region: ...
    def __getitem__(self, key: _Key) -> Any:
        part = self._subscript(key)
        return part if part.shape else Element(part)

    def __setitem__(self, key: _Key, value: Value) -> None:
        current()
        part, name = self._subscript(key), self._buffer.name
        if part.shape:
            raise TypeError(
                f"{part!r} cannot be assigned as a whole: use T.copy or T.fill, or give all {self.ndim} "
                "indices inside T.Parallel"
            )
        part._region.store(node(value, f"the value to store in {name}"))

    def _subscript(self, key: _Key) -> Region:
        name, items = self._buffer.name, list(key) if isinstance(key, tuple) else [key]
        ellipses = [axis for axis, item in enumerate(items) if item is ...]
        if len(ellipses) > 1:
            raise IndexError(f"a subscript of {name} may have one `...`, got {len(ellipses)}")
        at = ellipses[0] if ellipses else len(items)
        items[at : at + 1] = [slice(None)] * (self.ndim - len(items) + len(ellipses))

        region = self._unwrap().subscript([_convert(item, name) for item in items])
        ranges = [
            (item, size) for item, size in zip(items, self.shape, strict=True) if isinstance(item, slice)
        ]
        known = region.shape or [0] * len(ranges)
        shape = tuple(extent or _length(*span) for extent, span in zip(known, ranges, strict=True))
        return Region(self._buffer, region, shape)

    def _refuse_arithmetic(self, *other: object) -> NoReturn:
        if not self.shape:
            raise TypeError(f"{self!r} is an array: read its one element as {self._buffer.name}[()]")
        raise TypeError(
            f"{self!r} is not one number, and tiles have no arithmetic: compute on its elements, inside "
            "`for i, j in T.Parallel(m, n):`"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _refuse_arithmetic
    __truediv__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_arithmetic

    def __matmul__(self, other: object) -> NoReturn:
        raise TypeError(f"{self!r} has no @: write T.gemm(a, b, acc), which adds a @ b to a fragment")

    @property
    def T(self) -> NoReturn:
        raise AttributeError(
            f"{self!r} has no transposed view: pass transpose_A or transpose_B to T.gemm, or "
            "transpose=True to T.copy"
        )

    def __iter__(self) -> NoReturn:
        # Python would otherwise subscript it with 0, 1, 2 and so on, for ever.
        raise TypeError(f"{self!r} cannot be iterated: loop over its indices with T.Parallel or T.serial")

    def _describe(self) -> str:
        sizes = ", ".join(str(size) if isinstance(size, int) else "?" for size in self.shape)
        return f"{self._buffer.name} ({self.dtype} [{sizes}])"

    def __repr__(self) -> str:
        return f"a slice of {self._describe()}"


def _convert(item: Any, name: str) -> _core.Expr | tuple[_core.Expr, _core.Expr | None]:
    what = f"an index of {name}"
    if not isinstance(item, slice):
        return node(item, what)
    if item.step is not None and node(item.step, what).constant != 1:
        raise ValueError(f"a slice of {name} must have step 1, got {item.step!r}: gather inside T.Parallel")
    start = node(0 if item.start is None else item.start, what)
    return start, None if item.stop is None else node(item.stop, what)


def _length(span: slice, size: Any) -> Any:
    stop = size if span.stop is None else span.stop
    return stop if span.start is None else wrap(binary("-", stop, span.start)._node)


class Buffer(Region):
    """A kernel's argument, whose sizes are expressions, or a tile, whose sizes are plain ints."""

    __module__ = "microtile.language"

    def __init__(self, buffer: _core.Buffer, name: str) -> None:
        self._node = buffer
        self._trace = active()
        self.name = name
        super().__init__(
            self, buffer.whole(), tuple(wrap(buffer.extent(axis)) for axis in range(buffer.rank))
        )

    def _unwrap_buffer(self) -> _core.Buffer:
        check_owner(self._trace, self.name)
        return self._node

    @property
    def data(self) -> Buffer:
        """The elements of a scaled buffer, in its own shape."""
        return Buffer(self._unwrap_buffer().data(), f"{self.name}.data")

    @property
    def scales(self) -> Buffer:
        """The scales of a scaled buffer, one for each block."""
        return Buffer(self._unwrap_buffer().scales(), f"{self.name}.scales")

    @property
    def block_axis(self) -> int:
        """The axis that a scaled buffer's blocks run along."""
        return self._unwrap_buffer().block_axis

    @property
    def global_scale(self) -> GlobalScale:
        """An argument's tensor factors, indexed by every axis but that of the blocks. Ones if it has none."""
        return GlobalScale(self)

    def __repr__(self) -> str:
        return self._describe()


class GlobalScale:
    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer

    def _values(self) -> Buffer | float:
        factors = self._buffer._unwrap_buffer().factors()
        return 1.0 if factors is None else Buffer(factors, repr(self))

    def __getitem__(self, key: _Key) -> Any:
        """One factor; or a slice, for the `scale` of a copy."""
        items = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, slice) for item in items):
            values = self._values()
            return values[key] if isinstance(values, Buffer) else values
        row = [node(index, f"an index of {self!r}") for index in items]
        return Expr(self._buffer._unwrap_buffer().global_scale(row))

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self!r} cannot be iterated: index it by row")

    def __repr__(self) -> str:
        return f"{self._buffer.name}.global_scale"


class Element(Expr):
    """`A[i, j]`: the value that the element has at this point, and also a place for a copy to start."""

    def __init__(self, origin: Region) -> None:
        self._origin = origin
        self._trace = active()
        if not origin.dtype.is_scaled:
            self._node = origin._region.load()

    def _unwrap(self) -> _core.Expr:
        # An element of a scaled buffer is only a place, and the builder says so.
        return self._origin._unwrap().load() if self._origin.dtype.is_scaled else super()._unwrap()

    def __repr__(self) -> str:
        return f"<an element of {self._origin._buffer.name}>"


def region(value: object, what: str) -> _core.Region:
    place = value._origin if isinstance(value, Element) else value
    if not isinstance(place, Region):
        advice = ": to set a tile to a number, write T.fill" if is_value(value) else ""
        if value is None:
            advice = ": test an optional argument with `is not None`"
        raise TypeError(f"{what} must be a buffer, a slice of one or an origin, got {shown(value)}{advice}")
    return place._unwrap()
