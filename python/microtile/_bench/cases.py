"""The products to measure. Every argument is checked here, before any work starts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from safetensors import SafetensorError, safe_open

from .. import FORMATS

DENSE_TYPES = ("float32", "float16", "bfloat16")

# Each row's relative L2 error. "fast" is allowed more only where it takes another path.
ERROR_BOUNDS = {"highest": 5e-5, "high": 2e-4, "fast": 2e-4}
_NARROWED_BOUND = 1e-2
_FOLDED_BOUND = 1e-3


@dataclass(frozen=True)
class Weight:
    """An [N, K] matrix: random, or the tensor `name` of a file."""

    n: int
    k: int
    name: str | None = None
    file: Path | None = None
    transposed: bool = False

    def read(self) -> npt.NDArray[np.float32]:
        with _open(self.file) as tensors:
            stored = tensors.get_tensor(self.name)
        matrix = np.ascontiguousarray(stored.T if self.transposed else stored, np.float32)
        if not np.isfinite(matrix).all():
            raise ValueError(f"{self.name!r} in {self.file} is not finite: leave it out with --filter")
        return matrix


@dataclass(frozen=True)
class Case:
    weight: Weight
    m: int
    a: str
    b: str
    precision: str

    def error_bound(self, target: str) -> float:
        if self.precision == "fast" and target != "cpu":
            if "float32" in (self.a, self.b):
                return _NARROWED_BOUND
            if self.a.startswith("mxfp") and self.b.startswith("mxfp"):
                return _FOLDED_BOUND
        return ERROR_BOUNDS[self.precision]

    def __str__(self) -> str:
        product = f"{self.a} x {self.b}, M={self.m} N={self.weight.n} K={self.weight.k}"
        return product if self.weight.name is None else f"{self.weight.name!r}: {product}"


def _open(file: Path | None) -> Any:
    try:
        return safe_open(file, framework="numpy")
    except (OSError, SafetensorError) as error:
        raise ValueError(f"cannot read {file} as a safetensors file: {error}") from error


def weights_in(file: Path, pattern: str, *, transpose: bool) -> list[Weight]:
    """The file's floating-point matrices whose names match `pattern`, with layer 2 before layer 10."""
    try:
        wanted = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"--filter {pattern!r} is not a regular expression: {error}") from error

    weights = []
    with _open(file) as tensors:
        for name in sorted(filter(wanted.search, tensors.keys()), key=_pad_numbers):
            header = tensors.get_slice(name)
            shape = header.get_shape()
            if header.get_dtype() in ("F32", "F16", "BF16") and len(shape) == 2 and all(shape):
                n, k = shape[::-1] if transpose else shape
                weights.append(Weight(n, k, name, file, transpose))
    if not weights:
        matching = f" whose name matches {pattern!r}" if pattern else ""
        raise ValueError(f"{file} has no float32, float16 or bfloat16 matrix{matching}")
    return weights


def _pad_numbers(name: str) -> str:
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), name)


def pairings(a_types: Sequence[str], b_types: Sequence[str]) -> list[tuple[str, str]]:
    known = [*DENSE_TYPES, "mxfp8", *FORMATS]
    for option, names, allowed in ("-a", a_types, [*known, "same"]), ("-b", b_types, known):
        for name in names:
            if name not in allowed:
                raise ValueError(f"unknown type {name!r} for {option}: expected one of {', '.join(allowed)}")
    return list(dict.fromkeys((b if a == "same" else a, b) for a in a_types for b in b_types))


def cases(
    weights: Sequence[Weight], types: Sequence[tuple[str, str]], row_counts: Sequence[int], precision: str
) -> list[Case]:
    if precision not in ERROR_BOUNDS:
        raise ValueError(f"unknown precision {precision!r}: expected one of {', '.join(ERROR_BOUNDS)}")
    return [Case(weight, m, a, b, precision) for weight in weights for a, b in types for m in row_counts]
