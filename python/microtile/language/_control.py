"""The grid, loops and conditions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from .. import _core
from . import _source
from ._buffer import Buffer
from ._expr import Expr, Value, condition_node, node, static_int, wrap
from ._trace import Scope, builder, current, locate, refuse, user_frame


def _one_or_all(indices: list[_core.Expr]) -> Any:
    return Expr(indices[0]) if len(indices) == 1 else tuple(map(Expr, indices))


class Kernel:
    """`with T.Kernel(m, n) as (i, j):` declares the grid. Its body is the work of one block.

    Args:
        grid: How many blocks there are along each axis. With one axis, `as` gives a single index.
        threads: A hint: how many threads compute.
        splits: Runs each block this many times, up to 8. See `split_index` and `sum_splits`.
    """

    def __init__(self, *grid: Expr | int, threads: int | None = None, splits: int = 1) -> None:
        self._grid = grid
        self._threads = 0 if threads is None else static_int(threads, "threads")
        self._splits = static_int(splits, "splits")

    def __enter__(self) -> Any:
        grid = [node(extent, "an extent of T.Kernel") for extent in self._grid]
        self._trace = current()
        self._scope = Scope("T.Kernel", locate())
        *indices, self._trace.split = _core.Builder.kernel(grid, self._threads, self._splits)
        return _one_or_all(indices)

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        self._trace.kernel_has_ended = True
        if error is not None:
            self._trace.abandon(self._scope)


def split_index() -> Expr:
    """Which of its block's `splits` runs this is."""
    split = current().split
    if split is None:
        refuse("T.split_index() stands before `with T.Kernel(...)`, and must be inside it")
    return Expr(split)


def sum_splits(fragment: Buffer) -> Expr:
    """Adds a float32 fragment over the splits of a block, in their order.

    Returns whether this split is the one that holds the total. It may not stand in a loop, or under a
    condition that can differ within the grid.
    """
    if not isinstance(fragment, Buffer):
        raise TypeError(f"T.sum_splits takes a whole fragment, got {fragment!r}")
    return Expr(builder().sum_splits(fragment._unwrap_buffer()))


def scatter_splits(fragment: Buffer, length: int, dim: int = 0) -> list[Expr]:
    """As `sum_splits`, but lets the splits share out the totals, and so the work that follows.

    The fragment is cut along `dim` into parts of `length` indices, at most one for each split; the last may
    be shorter. Returns for each part whether this split holds its totals. A split may hold several.
    """
    if not isinstance(fragment, Buffer):
        raise TypeError(f"T.scatter_splits takes a whole fragment, got {fragment!r}")
    arguments = fragment._unwrap_buffer(), static_int(length, "length"), static_int(dim, "dim")
    return [Expr(holds) for holds in builder().scatter_splits(*arguments)]


def num_cores() -> Expr:
    """How many blocks the device runs side by side: its multiprocessors or its threads."""
    return Expr(builder().num_cores())


def let(value: Value, *, name: str | None = None) -> Expr:
    """Computes a block-wide value once, here. It may read arguments that the kernel does not write."""
    return Expr(builder().let(name_for(name, "value"), node(value, "the value of T.let")))


def name_for(name: str | None, fallback: str) -> str:
    """`name`, or else that of the variable that the user's call is assigned to."""
    if name is not None and not isinstance(name, str):
        raise TypeError(f"name must be a str, got {name!r}")
    return name or _source.assigned_name(user_frame()) or fallback


class If:
    """`with T.If(condition):` runs its body where the condition holds.

    Only inside `T.Parallel` may the condition differ within a block.
    """

    def __init__(self, condition: Value) -> None:
        self._condition = condition

    def __enter__(self) -> None:
        self._trace, frame = current(), user_frame()
        if jump := _source.jump_out_of_with(frame):
            refuse(
                f"`{type(jump).__name__.lower()}` under T.If would be taken whatever the condition, as "
                "Python runs it while tracing: put the work to skip under `with T.If(~condition):`",
                (frame.f_code.co_filename, jump.lineno),
            )
        _core.Builder.open_if(condition_node(self._condition, "the condition of T.If"))
        self._scope = self._trace.enter("T.If")

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if error is None:
            self._trace.leave(self._scope)
        else:
            self._trace.abandon(self._scope)

    def __bool__(self) -> bool:
        raise TypeError("T.If is entered by `with`, not `if`: write `with T.If(condition):`")


class Loop:
    """Yields symbolic indices once, and collects what is traced until it is asked for more."""

    def __init__(self, word: str, open: Callable[[], list[_core.Expr]]) -> None:
        self._word = word
        self._open = open

    def __iter__(self) -> Iterator[Any]:
        trace, frame = current(), user_frame()
        carried = _source.carried_names(frame)
        before = {name: frame.f_locals[name] for name in carried if name in frame.f_locals}
        indices = self._open()
        scope = trace.enter(self._word)
        # The frame holds this generator, and a cycle would put off the news of a break.
        del frame
        try:
            yield _one_or_all(indices)
        except GeneratorExit:
            trace.abandon(scope)
            raise
        trace.leave(scope)
        for name, value in before.items():
            if user_frame().f_locals.get(name, value) is not value:
                refuse(
                    f"{name} is a Python variable, which cannot carry a value from one iteration of "
                    f"{self._word} to the next: compute it from the index, or keep it in a fragment",
                    (scope.where[0], carried[name]),
                )


def _bounds(word: str, start: Expr | int, stop: Expr | int | None, *step: Expr | int) -> list[_core.Expr]:
    bounds = (0, start, *step) if stop is None else (start, stop, *step)
    return [node(bound, f"a bound of {word}") for bound in bounds]


def serial(start: Expr | int, stop: Expr | int | None = None, step: Expr | int = 1) -> Loop:
    """As `range`, with bounds that may be known only when the kernel runs. The step is positive."""
    return Loop("T.serial", lambda: _core.Builder.open_serial(*_bounds("T.serial", start, stop, step)))


def unroll(start: Expr | int, stop: Expr | int | None = None, step: Expr | int = 1) -> Loop | list[int]:
    """With constant bounds, gives up to 256 plain ints. With others it is `serial`."""
    bounds = _bounds("T.unroll", start, stop, step)
    if any(bound.constant is None for bound in bounds):
        return Loop("T.unroll", lambda: _core.Builder.open_serial(*_bounds("T.unroll", start, stop, step)))
    return [wrap(index) for index in builder().unrolled(*bounds)]


def Persistent(start: Expr | int, stop: Expr | int, step: Expr | int) -> Loop:
    """`serial`, with the promise that no two iterations store to one element of an argument.

    Their stores then need no order, as when a block takes its share of a matrix's tiles.
    """
    return Loop(
        "T.Persistent", lambda: _core.Builder.open_persistent(*_bounds("T.Persistent", start, stop, step))
    )


def Pipelined(start: Expr | int, stop: Expr | int | None = None, num_stages: int = 0) -> Loop:
    """Gives `serial`'s result, while copies into shared tiles may run `num_stages` iterations ahead.

    Zero stages takes as many as fit.
    """
    stages = static_int(num_stages, "num_stages")
    return Loop(
        "T.Pipelined", lambda: _core.Builder.open_pipelined(stages, *_bounds("T.Pipelined", start, stop))
    )


def Parallel(*shape: int) -> Loop:
    """Elementwise work: `for i, j in T.Parallel(m, n): dst[i, j] = ...`.

    Each store inside is made for every point of the box before the next store begins.
    """
    extents = [static_int(extent, "an extent of T.Parallel") for extent in shape]
    return Loop("T.Parallel", lambda: _core.Builder.open_parallel(extents))
