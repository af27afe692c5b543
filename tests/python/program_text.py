"""The text of a tile program as it is written: its lines, tiles, indices in scope and arguments."""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from oracle import FORMATS
from plain_types import PLAIN

# What an author could declare on a GPU, with room left for the compiler's own tiles.
SHARED_BYTES = 128 * 1024
FRAGMENT_BYTES = 128 * 1024


class Unusable(Exception):
    """The draw is given up."""


def bits(dtype):
    return FORMATS[dtype].element.bits if dtype in FORMATS else 8 * np.dtype(PLAIN[dtype]).itemsize


def plus(text, number):
    return text if number == 0 else str(number) if text == "0" else f"{text} + {number}".replace("+ -", "- ")


@dataclass(frozen=True)
class Tile:
    """A tile, or a part of one."""

    name: str
    dtype: str
    space: str
    shape: tuple
    # Of a scaled tile's blocks.
    axis: int = -1
    # For one matrix of a batched tile, its index.
    batch: tuple = ()
    # For a slice, where it begins.
    start: tuple | None = None
    # The variable that a part is bound to.
    alias: str | None = None

    def __str__(self):
        if self.start is None:
            return f"{self.name}[{self.batch[0]}]" if self.batch else self.name
        ranges = [f"{start}:{start + size}" for start, size in zip(self.start, self.shape, strict=True)]
        return self.alias or f"{self.name}[{', '.join([*self.batch, *ranges])}]"

    def __getitem__(self, indices):
        start = self.start or (0,) * len(self.shape)
        return f"{self.name}[{', '.join([*self.batch, *map(plus, indices, start)])}]"

    def part(self, start, shape):
        outer = self.start or (0,) * len(shape)
        return replace(self, start=tuple(map(sum, zip(outer, start, strict=True))), shape=shape, alias=None)

    def matrix(self, index):
        return replace(self, batch=(str(index),), shape=self.shape[1:])

    def unit(self, axis):
        """A part begins at a multiple of this."""
        is_blocked = self.dtype in FORMATS and axis == self.axis % len(self.shape)
        return FORMATS[self.dtype].block if is_blocked else 1


@dataclass
class Index:
    """A block's or a loop's index, which stays below `stop`."""

    name: str
    stop: int
    stages: int = 1
    # An expression in an argument's size that equals `stop`.
    symbolic_stop: str | None = None


@dataclass
class Argument:
    name: str
    dtype: str
    shape: tuple
    order: str
    axis: int = -1
    scale_layout: str = "row_major"
    is_read: bool = True
    is_written: bool = False
    has_factor: bool = False
    # Without these, the contents are random.
    integers: list | None = None

    def __str__(self):
        notes = [f"{self.dtype} {list(self.shape)}", self.order]
        notes += ["blocks down the columns"] * (self.axis == -2) + ["tensor factor"] * self.has_factor
        notes += [self.scale_layout] * (self.scale_layout != "row_major") + ["written"] * self.is_written
        return ", ".join(notes + [str(self.integers)] * (0 < len(self.integers or ()) < 10))


class ProgramText:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.arguments = []
        self.indices = []
        # The tiles in scope whose contents are defined.
        self.live = []
        self._declarations = []
        self._lines = []
        self._indent = 2
        self._counts = {}
        self._bytes = {"shared": 0, "fragment": 0}

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def name(self, prefix):
        self._counts[prefix] = self._counts.get(prefix, -1) + 1
        return f"{prefix}{self._counts[prefix]}"

    def emit(self, line):
        """`line` may be a function, for text that is known only at the end."""
        self._lines.append((self._indent, line))

    def call(self, function, *operands, **options):
        """Leaves out the options that are None."""
        keywords = [f"{name}={value}" for name, value in options.items() if value is not None]
        self.emit(f"T.{function}({', '.join([*map(str, operands), *keywords])})")

    @contextmanager
    def block(self, header, index=None, point=None):
        self.emit(header)
        outer = self.live, self.indices
        self.live, self.indices = [*self.live], self.indices + [index] * (index is not None)
        self._indent += 1
        yield point
        self._indent -= 1
        self.live, self.indices = outer

    def like(self, shape, dtype, axis=-1):
        """Describes a box. The language requires its rows to be whole bytes."""
        if shape[-1] * bits(dtype) % 8 != 0:
            raise Unusable
        return Tile("", dtype, "global", shape, axis)

    def allocate(self, shape, dtype, space, axis=-1):
        tile = replace(self.like(shape, dtype, axis), name=self.name(space[0]), space=space)
        stages = max(index.stages for index in self.indices) if space == "shared" else 1
        self._bytes[space] += math.prod(shape) * bits(dtype) // 8 * stages
        if self._bytes["shared"] > SHARED_BYTES or self._bytes["fragment"] > FRAGMENT_BYTES:
            raise Unusable
        layout = ', layout="nz"' * (space == "shared" and len(shape) > 1 and self.chance(0.1))
        line = f"{tile.name} = T.alloc_{space}({shape}, T.{dtype}{layout})"
        if self.chance(0.85):
            self._declarations.append((2, line))
        else:
            self.emit(line)
        return tile

    def source(self, kernel):
        lines = ["@mt.jit", "def program("]
        lines += [f"    {argument.name},  # {argument}" for argument in self.arguments]
        lines += ["):", f"    with {kernel}:"]
        for indent, line in self._declarations + self._lines:
            lines.append("    " * indent + (line() if callable(line) else line))
        return "\n".join(lines) + "\n"
