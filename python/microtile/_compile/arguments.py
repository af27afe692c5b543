"""A call's arguments, from the words of a command line."""

import ast
import re
from collections.abc import Sequence
from typing import Any

from .. import FORMATS, Fractal, ScaledTensor, _core
from .._frameworks import ELEMENT_TYPES, Array, Framework, register

SCALED_TYPES = ("mxfp8", *FORMATS)

_WORDS = {"none": None, "true": True, "false": False}
_DIALECTS = {"ascendc": "ascend950", "pto": "ascend950-pto"}
_SCALE_LAYOUTS = ("nvidia_128x4", "amd_32x8", "ascend_zz")
_DENSE_OPTIONS = ("column_major", "fractal", "c0=N")
_SCALED_OPTIONS = ("column_major", "fractal", *_SCALE_LAYOUTS, "axis=N", "no_global_scale")


class _Placeholders(Framework):
    """Tensors without memory, which can be compiled for but never launched on."""

    def borrow(self, array: Array, argument: str) -> _core.Tensor:
        tensor: _core.Tensor = array
        return tensor

    def export(self, tensor: _core.Tensor) -> Array:
        return tensor


_PLACEHOLDERS = _Placeholders()
register(_core.Tensor, _PLACEHOLDERS)


def parse_target(target: str | None, dialect: str | None) -> str:
    """Each of Ascend's dialects is a target of its own."""
    if dialect is None:
        return "sm90" if target is None else target
    if dialect not in _DIALECTS:
        raise ValueError(f"unknown dialect {dialect!r}: expected one of {', '.join(_DIALECTS)}")
    simulator, colon, hardware = ("ascend950" if target is None else target).rpartition(":")
    if hardware not in ("ascend950", _DIALECTS[dialect]):
        raise ValueError(f"--dialect {dialect} needs --target ascend950, got {target}")
    return simulator + colon + _DIALECTS[dialect]


def parse_arguments(words: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """Each word is `VALUE` or `NAME=VALUE`."""
    positional: list[Any] = []
    named: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not (equals and name.isidentifier()):
            positional.append(parse_value(word))
        elif name == "target":
            raise ValueError(f"give the target as --target {text}")
        elif name in named:
            raise ValueError(f"{name} is given twice")
        else:
            named[name] = parse_value(text)
    return positional, named


def parse_value(text: str) -> Any:
    """A Python literal, an array such as `bfloat16:16x4096`, or else the text itself."""
    try:
        return _WORDS[text] if text in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        if ":" not in text:
            return text
    try:
        return _array(*text.split(":"))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{text}: {error}") from None


def _array(type_name: str, sizes: str, *words: str) -> Any:
    if not re.fullmatch(r"([0-9]{1,15}(x[0-9]{1,15})*)?", sizes):
        raise ValueError("an array is TYPE:SHAPE, such as bfloat16:16x4096")
    shape = [int(size) for size in sizes.split("x") if size]
    options = _options(words, _SCALED_OPTIONS if type_name in SCALED_TYPES else _DENSE_OPTIONS)
    tensor = _core.placeholder(ELEMENT_TYPES.get(type_name, type_name), shape, **options)
    array = tensor if isinstance(tensor, _core.Tensor) else ScaledTensor._adopt(tensor, _PLACEHOLDERS)
    return Fractal(array, shape) if "fractal_c0" in options else array


def _options(words: Sequence[str], allowed: Sequence[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for word in words:
        if re.sub(r"(?<=^c0=)[1-9][0-9]{0,3}$|(?<=^axis=)-?[0-9]$", "N", word) not in allowed or "=N" in word:
            raise ValueError(f"unknown layout {word!r} for this type: expected one of {', '.join(allowed)}")
        match word.split("="):
            case ["column_major"]:
                options["column_major"] = True
            case ["fractal"]:
                options.setdefault("fractal_c0", 0)
            case ["c0", number]:
                options["fractal_c0"] = int(number)
            case ["axis", number]:
                options["axis"] = int(number)
            case ["no_global_scale"]:
                options["global_scale"] = False
            case _:
                options["scale_layout"] = word
    return options
