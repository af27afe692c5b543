"""Types, and scalar expressions with Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from numbers import Integral, Real
from typing import Any, NoReturn, TypeAlias

import numpy as np

from .. import _core
from .._frameworks import ELEMENT_TYPES, dtype_name
from ._trace import active, check_owner

Value: TypeAlias = "Expr | float | np.generic"
"""An expression, or a Python or NumPy number."""

_parse = cache(_core.Type.parse)


class Type(str):
    """A plain or block-scaled type. It is its name, so it serves wherever microtile takes one.

    `Type(x)` takes a name or a NumPy or PyTorch dtype. Calling a plain type casts to it: `T.float32(x)`.
    """

    __module__ = "microtile.language"
    __slots__ = ()

    def __new__(cls, dtype: Any) -> Type:
        name = str(dtype_name(dtype, "a type"))
        return super().__new__(cls, _parse(ELEMENT_TYPES.get(name, name)).name)

    @property
    def _facts(self) -> _core.Type:
        return _parse(str(self))

    @property
    def bits(self) -> int:
        """Of one element."""
        return self._facts.bits

    @property
    def is_integer(self) -> bool:
        return self._facts.is_integer

    @property
    def is_scaled(self) -> bool:
        return self._facts.blocks is not None

    @property
    def element(self) -> Type:
        """The type of a scaled type's elements. A plain type is its own."""
        return Type(self._facts.element)

    @property
    def block(self) -> int:
        """How many elements share a scale: one, for a plain type."""
        blocks = self._facts.blocks
        return blocks[0] if blocks else 1

    @property
    def scale(self) -> Type | None:
        """The type of a scaled type's scales."""
        blocks = self._facts.blocks
        return Type(blocks[1]) if blocks else None

    def __call__(self, value: Value) -> Expr:
        return Expr(node(value, f"the value to cast to {self}").cast(plain_type(self, "a cast")))

    def __eq__(self, other: object) -> bool:
        try:
            return str.__eq__(self, Type(other))
        except (TypeError, ValueError):
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __repr__(self) -> str:
        return f"T.{self}"


def plain_type(dtype: Any, user: str) -> Type:
    result = Type(dtype)
    if result.is_scaled:
        raise TypeError(
            f"{user} takes a plain type, got {result}, which is block-scaled: T.quantize into a tile from "
            "T.alloc_shared makes that"
        )
    return result


def _number(value: object) -> object:
    # NumPy's bool and the scalars of ml_dtypes are not registered as numbers.
    return value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value


def is_value(value: object) -> bool:
    return isinstance(_number(value), Expr | Real)


def node(value: object, what: str, beside: _core.Expr | None = None) -> _core.Expr:
    """The builder's form of a value. An integer is int32 if it fits, else uint32 `beside` one, else int64."""
    value = _number(value)
    if isinstance(value, Expr):
        return value._unwrap()
    if isinstance(value, bool):
        return _core.Expr.integer(value).cast("bool")
    if isinstance(value, Integral):
        number = int(value)
        if not -(2**63) <= number < 2**63:
            raise ValueError(f"{what} must fit in 64 bits, got {number}")
        unsigned = beside is not None and beside.dtype == "uint32" and 0 <= number < 2**32
        dtype = "int32" if -(2**31) <= number < 2**31 else "uint32" if unsigned else "int64"
        return _core.Expr.integer(number).cast(dtype)
    if isinstance(value, Real):
        return _core.Expr.real(float(value))
    raise TypeError(f"{what} must be one number or one element, got {shown(value)}")


def shown(value: object) -> str:
    if hasattr(value, "__dlpack__"):
        return f"a {type(value).__name__}, which the kernel cannot see unless it is an argument"
    return repr(value)


def nodes(a: object, b: object, what: str) -> tuple[_core.Expr, _core.Expr]:
    left = node(a, what)
    right = node(b, what, beside=left)
    return node(a, what, beside=right), right


_ON_CONDITIONS = {"&": "&&", "|": "||", "^": "!="}

_UFUNCS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "left_shift": "<<",
    "right_shift": ">>",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}


def binary(operation: str, a: object, b: object) -> Expr:
    left, right = nodes(a, b, f"an operand of {operation}")
    if operation == "/":
        left = left.cast("float32")
    elif left.dtype == right.dtype == "bool":
        operation = _ON_CONDITIONS.get(operation, operation)
    return Expr(_core.Expr.binary(operation, left, right))


def unary(operation: str, a: object) -> Expr:
    return Expr(_core.Expr.unary(operation, node(a, f"the operand of {operation}")))


def _operator(operation: str) -> Callable[[Expr, Value], Expr]:
    return lambda self, other: binary(operation, self, other)


def _operators(operation: str) -> tuple[Callable[[Expr, Value], Expr], Callable[[Expr, Value], Expr]]:
    return _operator(operation), lambda self, other: binary(operation, other, self)


class Expr:
    """A number that the kernel computes when it runs.

    Operators mean what they do in Python: `/` gives float32, and `//` and `%` round down. Conditions combine
    with `&`, `|` and `~`.
    """

    __module__ = "microtile.language"

    def __init__(self, node: _core.Expr) -> None:
        self._node = node
        self._trace = active()

    def _unwrap(self) -> _core.Expr:
        check_owner(self._trace, "this value")
        return self._node

    @property
    def dtype(self) -> Type:
        return Type(self._unwrap().dtype)

    __add__, __radd__ = _operators("+")
    __sub__, __rsub__ = _operators("-")
    __mul__, __rmul__ = _operators("*")
    __truediv__, __rtruediv__ = _operators("/")
    __floordiv__, __rfloordiv__ = _operators("//")
    __mod__, __rmod__ = _operators("%")
    __lshift__, __rlshift__ = _operators("<<")
    __rshift__, __rrshift__ = _operators(">>")
    __and__, __rand__ = _operators("&")
    __or__, __ror__ = _operators("|")
    __xor__, __rxor__ = _operators("^")
    __lt__ = _operator("<")
    __le__ = _operator("<=")
    __gt__ = _operator(">")
    __ge__ = _operator(">=")

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        return binary("==", self, other) if is_value(other) else NotImplemented

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return binary("!=", self, other) if is_value(other) else NotImplemented

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> Expr:
        """An operator comes here when a NumPy scalar is on its left."""
        if ufunc.__name__ not in _UFUNCS or method != "__call__" or options:
            raise TypeError(
                f"np.{ufunc.__name__} cannot take a value that is known only when the kernel runs: write "
                "T.exp, T.max or another function of the language"
            )
        return binary(_UFUNCS[ufunc.__name__], *inputs)

    def __iter__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} is one number and cannot be unpacked: T.Parallel and T.Kernel give one index for each "
            "extent that they are given"
        )

    def __divmod__(self, other: Value) -> tuple[Expr, Expr]:
        return self // other, self % other

    def __rdivmod__(self, other: Value) -> tuple[Expr, Expr]:
        return binary("//", other, self), binary("%", other, self)

    def __pow__(self, exponent: int) -> Expr:
        power = _number(exponent)
        if not isinstance(power, int | float) or power not in range(-64, 65):
            raise TypeError(
                f"** takes a whole exponent from -64 to 64 that is known when the kernel is traced, got "
                f"{exponent!r}: write T.sqrt(x), T.rsqrt(x) or T.exp(y * T.log(x))"
            )
        if isinstance(power, float) or power < 0:
            magnitude = Type("float32")(self) ** abs(int(power))
            return 1 / magnitude if power < 0 else magnitude
        if power <= 1:
            return self * 1 if power else self.dtype(1) * 1
        root = self ** (power // 2)
        return root * root * self if power % 2 else root * root

    def __rpow__(self, base: Value) -> NoReturn:
        raise TypeError(
            "the exponent of ** must be known when the kernel is traced: write 1 << n, T.exp2(x) or T.exp(x)"
        )

    def __neg__(self) -> Expr:
        return unary("-", self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return unary("abs", self)

    def __invert__(self) -> Expr:
        return unary("!", self) if self._unwrap().dtype == "bool" else self ^ -1

    def _constant(self, advice: str) -> int:
        value = self._unwrap().constant
        if value is None:
            raise TypeError(f"this value is known only when the kernel runs, so Python cannot {advice}")
        return value

    def __bool__(self) -> bool:
        advice = (
            "branch on it. For `if`, write `with T.If(c):` or T.if_then_else(c, a, b); for `and`, `or`, "
            "`not` and `a < x < b`, write &, | and ~ with each comparison in parentheses; for min() and "
            "max(), write T.min and T.max"
        )
        return self._constant(advice) != 0

    def __index__(self) -> int:
        return self._constant(
            "count or index with it. For range(), write T.serial or T.Pipelined; for int(), write T.int32(x)"
        )

    def __float__(self) -> float:
        advice = "compute with it. For math.exp and its like, write T.exp; for float(), write T.float32(x)"
        return float(self._constant(advice))

    def __round__(self) -> Expr:
        return unary("round", self)

    def __repr__(self) -> str:
        value = self._node.constant
        return f"<a run-time {self._node.dtype}>" if value is None else f"T.{self._node.dtype}({value})"


def wrap(value: _core.Expr) -> Any:
    """A plain int if the value is known, and else an Expr."""
    return Expr(value) if value.constant is None else value.constant


def static_int(value: Any, what: str) -> int:
    number = value._unwrap().constant if isinstance(value, Expr) else value
    if number is None and value is not None:
        raise TypeError(
            f"{what} must be known when the kernel is traced, got {value!r}: take it as a keyword-only "
            "argument, and loop over the run-time size with T.serial"
        )
    if not isinstance(number, Integral):
        advice = ": divide with //" if isinstance(number, float) else ""
        raise TypeError(f"{what} must be an integer, got {value!r}{advice}")
    if int(number).bit_length() > 31:
        raise ValueError(f"{what} must fit in 32 bits, got {number}")
    return int(number)


def flag(value: object, what: str) -> bool:
    if isinstance(value, Expr) and value._unwrap().constant is None:
        raise TypeError(
            f"{what} must be known when the kernel is traced, got {value!r}: write both cases, under "
            "`with T.If(c):` and `with T.If(~c):`"
        )
    return bool(value)


def condition_node(value: Value, what: str) -> _core.Expr:
    if isinstance(value, int) and value < 0:
        raise TypeError(
            f"{what} is {value}, which is what ~ makes of Python's own bools: write `not` for those"
        )
    return node(value, what)
