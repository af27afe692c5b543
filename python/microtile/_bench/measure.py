"""Checks and times one case."""

import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from .. import ScaledTensor, _core, explain, gemm, quantize
from .._frameworks import Array
from . import reference
from .backend import Backend
from .cases import DENSE_TYPES, Case, Weight

# Bounds the time that it takes to set up a tiny product.
_MAX_COPIES = 8192

# The most that the cast to a result type can add to a relative error.
_CAST_ERRORS = {"float32": 0.0, "bfloat16": 2.0**-8}


@dataclass(frozen=True)
class Timing:
    seconds: float
    baseline_seconds: float
    flops: int
    bytes_moved: int
    """Both operands and the result, once each."""
    cold: bool
    """False if the operands are so small that their copies may stay in the cache."""

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds

    @property
    def bytes_per_second(self) -> float:
        return self.bytes_moved / self.seconds

    @property
    def speedup(self) -> float:
        return self.baseline_seconds / self.seconds


@dataclass(frozen=True)
class Result:
    case: Case
    plan: _core.Explanation
    timing: Timing | None
    """None for a model of a target: it is slow, and its time says nothing about the card's."""
    error: float
    error_bound: float
    quantization_error: float
    correct: bool


def target_of(backend: Backend, target: str | None) -> str:
    """The full name of the target that products will run on."""
    with backend.scope():
        one = backend.poisoned(1, 1, backend.dense_type)
        return explain(quantize, one, "mxfp4", target=target).target


def measure(case: Case, backend: Backend, rounds: int, target: str) -> Result:
    with backend.scope():
        x, w = backend.random(case.m, case.weight.k, seed=0), _weights(case.weight, backend)
        a, b = _convert(x, case.a, backend), _convert(w, case.b, backend)
        multiply = partial(gemm, precision=case.precision, target=target)
        exact, usual_lengths = reference.multiply(a, b, backend)
        unquantized, _ = reference.multiply(x, w, backend)

        def error_of(result: Array) -> float:
            errors = reference.row_lengths(backend.cast(result, "float64") - exact)
            # A row of a few outputs can cancel to almost nothing, which says nothing about the kernel.
            lengths = backend.xp.maximum(reference.row_lengths(exact), usual_lengths / 2)
            return float((errors / (lengths + sys.float_info.min)).max())

        error = error_of(multiply(a, b, out=backend.poisoned(case.m, case.weight.n, "float32")))

        out = backend.poisoned(case.m, case.weight.n, backend.dense_type)
        timing = None
        if target == target_of(backend, None):
            ours, cold = rotating_timer(multiply, a, b, out, backend)
            dense = backend.cast(x, backend.dense_type), backend.cast(w, backend.dense_type)
            baseline, _ = rotating_timer(
                lambda a, b, out: backend.xp.matmul(a, b.T, out=out), *dense, backend.copy(out), backend
            )
            seconds, baseline_seconds = time_in_turns([ours, baseline], rounds, backend.pause_seconds)
            flops = 2 * case.m * case.weight.n * case.weight.k
            timing = Timing(seconds, baseline_seconds, flops, _bytes(a, b, out), cold)
        else:
            multiply(a, b, out=out)

        plan = explain(gemm, a, b, out=out, precision=case.precision, target=target)
        bound = case.error_bound(plan.target)
        return Result(
            case=case,
            plan=plan,
            timing=timing,
            error=error,
            error_bound=bound,
            quantization_error=_length(exact - unquantized) / (_length(unquantized) + sys.float_info.min),
            correct=error < bound and error_of(out) < bound + _CAST_ERRORS[backend.dense_type],
        )


@lru_cache(maxsize=1)
def _weights(weight: Weight, backend: Backend) -> Array:
    return backend.upload(weight.read()) if weight.file else backend.random(weight.n, weight.k, seed=1)


def _convert(matrix: Array, type: str, backend: Backend) -> Array | ScaledTensor:
    return backend.cast(matrix, type) if type in DENSE_TYPES else quantize(matrix, type)


def _length(matrix: Array) -> float:
    return math.sqrt((matrix * matrix).sum())


def _bytes(*operands: Array | ScaledTensor) -> int:
    return sum(x.data.nbytes + x.scales.nbytes if isinstance(x, ScaledTensor) else x.nbytes for x in operands)


def _copy(x: Array | ScaledTensor, backend: Backend) -> Array | ScaledTensor:
    if not isinstance(x, ScaledTensor):
        return backend.copy(x)
    data, scales = backend.copy(x.data), backend.copy(x.scales)
    return ScaledTensor(data, scales, x.format, x.shape, global_scale=x.global_scale)


def rotating_timer(
    multiply: Callable[..., object], a: Any, b: Any, out: Array, backend: Backend
) -> tuple[Callable[[], float], bool]:
    """A timer over enough copies of the operands that none is in the cache when its turn comes again."""
    total = _bytes(a, b, out)
    # Codes may be streamed with a hint to evict them first, so the rest must overflow the cache on its own.
    resident = total - b.data.nbytes if isinstance(b, ScaledTensor) else total
    needed = math.ceil(max(backend.rotation_bytes / total, 2 * backend.cache_bytes / resident))
    calls = [partial(multiply, a, b, out=out)]
    calls += [
        partial(multiply, _copy(a, backend), _copy(b, backend), out=backend.copy(out))
        for _ in range(min(needed, _MAX_COPIES) - 1)
    ]
    return backend.timer(calls), needed <= _MAX_COPIES


def time_in_turns(timers: list[Callable[[], float]], rounds: int, pause_seconds: float) -> list[float]:
    """Each timer's median. Taking turns spreads any drift in clocks or load evenly."""
    samples: list[list[float]] = [[] for _ in timers]
    for _ in range(rounds):
        for timer, seen in zip(timers, samples, strict=True):
            time.sleep(pause_seconds)
            seen.append(timer())
    return [statistics.median(seen) for seen in samples]
