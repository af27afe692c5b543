"""Wall-clock timing on the host, against NumPy."""

import itertools
import os
import platform
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from .._frameworks import Array
from .backend import Call

_TURN_SECONDS = 0.03


class CpuBackend:
    device = "cpu"
    baseline = "NumPy float32"
    dense_type = "float32"
    # Larger than the last-level cache that one process sees on most machines.
    rotation_bytes = 256 << 20
    # A CPU has no cache hint that would let the scales outlive the codes.
    cache_bytes = 0
    # Idle OpenBLAS threads spin for about 2^28 cycles, and would take cores from OpenMP's.
    pause_seconds = 0.12
    chunk_elements = 1 << 21
    xp: Any = np

    def __init__(self) -> None:
        self.description = f"{platform.machine()} CPU, {len(os.sched_getaffinity(0))} hardware threads"

    def scope(self) -> AbstractContextManager[object]:
        return nullcontext()

    def random(self, rows: int, columns: int, seed: int) -> Array:
        return np.random.default_rng(seed).standard_normal((rows, columns), np.float32)

    def upload(self, array: Array) -> Array:
        return array

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype, copy=False)

    def poisoned(self, rows: int, columns: int, dtype: str) -> Array:
        return np.full((rows, columns), np.nan, dtype)

    def copy(self, array: Array) -> Array:
        return array.copy()

    def timer(self, calls: Sequence[Call]) -> Callable[[], float]:
        rotation = itertools.cycle(calls)
        next(rotation)()

        def turn() -> float:
            marks = [time.perf_counter()]
            while marks[-1] - marks[0] < _TURN_SECONDS:
                next(rotation)()
                marks.append(time.perf_counter())
            return statistics.median(end - start for start, end in itertools.pairwise(marks))

        return turn
