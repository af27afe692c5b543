"""What a device provides to the benchmark."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from .._frameworks import Array

Call: TypeAlias = Callable[[], object]


class Backend(Hashable, Protocol):
    device: str
    description: str
    baseline: str
    dense_type: str
    """The type of the baseline's operands, and of both sides' results."""
    cache_bytes: int
    rotation_bytes: int
    """How much the copies of all operands add up to."""
    pause_seconds: float
    """The rest before each turn."""
    chunk_elements: int
    """How many weights the float64 reference decodes at a time."""
    xp: Any
    """NumPy or PyTorch, for the functions that they spell alike."""

    def scope(self) -> AbstractContextManager[object]:
        """Surrounds all the work of one case."""

    def random(self, rows: int, columns: int, seed: int) -> Array:
        """Standard normal float32."""

    def upload(self, array: Array) -> Array: ...

    def cast(self, array: Array, dtype: str) -> Array: ...

    def poisoned(self, rows: int, columns: int, dtype: str) -> Array: ...

    def copy(self, array: Array) -> Array: ...

    def timer(self, calls: Sequence[Call]) -> Callable[[], float]:
        """Warms up. The result takes one turn, cycling through `calls`, and returns seconds per call."""
