"""The compile-time constants of a traced function, as keys and as text."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from enum import Enum
from numbers import Number
from types import CellType, FunctionType
from typing import Any

import numpy as np

from ._fractal import Fractal
from ._scaled_tensor import ScaledTensor
from .language._source import outer_names

_EXACT = frozenset({int, bool, str, type(None)})
_IMMUTABLE = (Number, str, Enum, np.generic, np.dtype, type, FunctionType, type(None))


def is_constant(value: object) -> bool:
    """Whether a value that is passed by position, or captured, is a constant. Any keyword's is."""
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return isinstance(value, _IMMUTABLE) or _is_torch_dtype(value)


def _is_torch_dtype(value: object) -> bool:
    return (type(value).__module__, type(value).__name__) == ("torch", "dtype")


def key_of(value: Any, name: str) -> object:
    """Equal only for values that trace alike, which 1, 1.0 and True do not, nor 0.0 and -0.0."""
    kind = type(value)
    if kind in _EXACT:
        return kind, value
    if isinstance(value, float | np.generic):  # A NaN equals nothing.
        return kind, repr(value.item() if isinstance(value, np.generic) else value)
    if isinstance(value, tuple | list):
        return kind, *(key_of(item, name) for item in value)
    if isinstance(value, dict):
        return kind, key_of(list(value.items()), name)
    is_array = isinstance(value, ScaledTensor | Fractal) or hasattr(kind, "__dlpack__")
    if is_array or not isinstance(value, Hashable):
        raise TypeError(
            f"{name} is keyword-only, so it is a compile-time constant, and must be hashable and no array, "
            f"got {kind.__name__}: arrays are the parameters before the *"
        )
    # The repr tells apart the fields of a dataclass, which compare as numbers do.
    return kind, value, repr(value)


def key_of_all(constants: dict[str, Any]) -> Hashable:
    values = tuple(constants.values())
    kinds = tuple(map(type, values))
    # Every call comes through here, and most have only sizes and flags.
    return (
        tuple(constants),
        kinds,
        values if _EXACT.issuperset(kinds) else tuple(map(key_of, values, constants)),
    )


def describe(constants: dict[str, Any]) -> str:
    return ", ".join(f"{name}={getattr(value, '__name__', value)}" for name, value in constants.items())


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # Not assigned yet.
        return None


class Captures:
    """The constants that a function reads from its module and from the functions around it."""

    def __init__(self, function: FunctionType) -> None:
        self._globals = function.__globals__
        self._names, free = outer_names(function.__code__)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        self._cells = [cells[name] for name in free]
        self._last: tuple[list[object], Hashable] = [], ()

    def key(self) -> Hashable:
        values = [*map(self._globals.get, self._names), *map(_contents, self._cells)]
        last, key = self._last
        if not last or any(map(operator.is_not, values, last)):
            key = tuple(key_of(value, "") if is_constant(value) else None for value in values)
            self._last = values, key
        return key
