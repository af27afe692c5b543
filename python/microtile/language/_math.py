"""Functions of scalar values."""

from __future__ import annotations

import math
import operator
from numbers import Integral
from typing import Any, overload

from ._expr import Expr, Type, Value, binary, condition_node, node, nodes, plain_type, unary


def cast(value: Value, dtype: Any) -> Expr:
    """Rounds to nearest even. Reals become integers by truncation, and small types saturate."""
    return Type(dtype)(value)


def reinterpret(value: Value, dtype: Any) -> Expr:
    """The same bits as another type. Types under 8 bits pair with uint8."""
    if isinstance(value, str):  # TileLang has also had the type first.
        value, dtype = dtype, value
    return Expr(node(value, "the value to reinterpret").reinterpret(plain_type(dtype, "T.reinterpret")))


def if_then_else(condition: Value, then_value: Value, else_value: Value) -> Expr:
    values = nodes(then_value, else_value, "a value of T.if_then_else")
    return Expr(condition_node(condition, "a condition").select(*values))


@overload
def ceildiv(a: int, b: int) -> int: ...
@overload
def ceildiv(a: Expr, b: Expr | int) -> Expr: ...
@overload
def ceildiv(a: int, b: Expr) -> Expr: ...
def ceildiv(a: Any, b: Any) -> Any:
    """`a / b`, rounded up. Plain integers give a plain integer."""
    if isinstance(a, Integral) and isinstance(b, Integral):
        return -(-operator.index(a) // operator.index(b))
    return binary("ceildiv", a, b)


def min(a: Value, b: Value, *more: Value) -> Expr:
    """NaN if any operand is."""
    return min(binary("min", a, b), *more) if more else binary("min", a, b)


def max(a: Value, b: Value, *more: Value) -> Expr:
    """NaN if any operand is."""
    return max(binary("max", a, b), *more) if more else binary("max", a, b)


def clamp(value: Value, low: Value, high: Value) -> Expr:
    return min(max(value, low), high)


def abs(value: Value) -> Expr:
    return unary("abs", value)


def exp(value: Value) -> Expr:
    return unary("exp", value)


def exp2(value: Value) -> Expr:
    """Exact for a whole exponent, as code that computes scales expects."""
    whole = clamp(round(value), -200, 200)
    # Two factors reach the subnormals, and each is a normal number.
    exponent = cast(whole, "int32")
    low, high = (reinterpret((n + 127) << 23, "float32") for n in (exponent >> 1, (exponent + 1) >> 1))
    return exp((value - whole) * math.log(2)) * low * high


def log(value: Value) -> Expr:
    return unary("log", value)


def erf(value: Value) -> Expr:
    return unary("erf", value)


def tanh(value: Value) -> Expr:
    return unary("tanh", value)


def sigmoid(value: Value) -> Expr:
    return 1 / (1 + exp(-cast(value, "float32")))


def sqrt(value: Value) -> Expr:
    return unary("sqrt", value)


def rsqrt(value: Value) -> Expr:
    return unary("rsqrt", value)


def round(value: Value) -> Expr:
    """The nearest whole float32, with ties to even."""
    return unary("round", value)


def floor(value: Value) -> Expr:
    """The whole float32 at or below `value`."""
    return unary("floor", value)


def infinity(dtype: Any = "float32") -> Expr:
    """Cast to `dtype`, so a type that saturates gives its largest value."""
    return cast(math.inf, dtype)
