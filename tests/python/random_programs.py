"""A random valid tile program for each seed, with its inputs and the results that it must give.

python tests/python/random_programs.py 17    prints program 17
"""

import runpy
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

import oracle
import tile_oracle
from checks import assert_equal
from oracle import FORMATS, Scaled
from plain_types import INTEGERS, PLAIN, convert
from program_text import Unusable
from program_writer import ProgramWriter
from targets import blank

IMPORTS = "import microtile as mt\nimport microtile.language as T\n\n\n"


def _contents(rng, argument):
    """Random values of a few bits. Scaled ones have their blocks along the last axis, as the oracle's do."""
    dtype, shape = argument.dtype, list(argument.shape)
    shape[-1], shape[argument.axis] = shape[argument.axis], shape[-1]
    if argument.integers is not None:
        return np.array(argument.integers, np.int32)
    if not argument.is_read:
        return blank(dtype, shape)
    if dtype in INTEGERS:
        return convert(rng.integers(-9, 10, shape), dtype).astype(PLAIN[dtype])
    values = rng.integers(-32, 33, shape) / 8
    if dtype in PLAIN:
        return convert(values, dtype).astype(PLAIN[dtype])
    format = FORMATS[dtype]
    choices = [0.5, 1, 1.5, 2] if dtype == "nvfp4" else [2, 4, 8] if dtype == "mxint8" else [0.5, 1, 2]
    scales = rng.choice(choices, (*shape[:-1], oracle.ceildiv(shape[-1], format.block)))
    return Scaled(
        dtype,
        format.element.encode(values / 4 if dtype == "mxint8" else values),
        np.searchsorted(format.scale_values[:-1], scales).astype(np.uint8),
        rng.choice(np.float32([0.5, 1.5, 2]), shape[:-1]) if argument.has_factor else None,
    )


def _values(contents, argument):
    """As the program indexes them, and without the tensor factor."""
    if isinstance(contents, Scaled):
        contents = Scaled(contents.format, contents.codes, contents.scales)
    return oracle.values(contents).swapaxes(-1, argument.axis)


@dataclass
class Program:
    seed: int
    body: str
    arguments: list
    contents: list
    results: list

    @property
    def source(self):
        return IMPORTS + self.body

    def load(self, folder):
        """From a file, so that messages can name its lines."""
        path = folder / f"program_{self.seed}.py"
        path.write_text(self.source)
        return runpy.run_path(str(path))["program"]

    def place(self, target):
        return [
            target.put(contents, argument.order, axis=argument.axis, scale_layout=argument.scale_layout)
            for contents, argument in zip(self.contents, self.arguments, strict=True)
        ]

    def check(self, placed):
        for array, argument, want in zip(placed, self.arguments, self.results, strict=True):
            if argument.scale_layout == "row_major":
                assert_equal(_values(array.read(), argument), want, argument.name)

    @contextmanager
    def shown_on_failure(self):
        try:
            yield
        except Exception:
            lines = enumerate(self.source.splitlines(), 1)
            print(f"seed {self.seed}:", *(f"{number:3} {line}" for number, line in lines), sep="\n")
            raise


def _evaluate(seed, body, arguments):
    rng = np.random.default_rng(seed)
    contents = [_contents(rng, argument) for argument in arguments]
    before = [_values(*pair) for pair in zip(contents, arguments, strict=True)]
    factors = [getattr(operand, "factor", None) for operand in contents]
    types = [argument.dtype for argument in arguments]
    results = tile_oracle.run(body, zip(before, types, factors, strict=True))
    computed = [new[(new != old) & ~np.isnan(new)] for old, new in zip(before, results, strict=True)]
    return Program(seed, body, arguments, contents, results), np.unique(np.concatenate(computed, axis=None))


@lru_cache(maxsize=128)
def generate(seed):
    """Draws until a program fits a GPU, sums exactly, and gives results that could show a mistake."""
    for attempt in range(100):
        writer = ProgramWriter(f"{seed}.{attempt}")
        try:
            program, distinct_results = _evaluate(seed, writer.program(), writer.arguments)
        except (Unusable, tile_oracle.Inexact):
            continue
        if distinct_results.size > 3:
            return program
    raise AssertionError(f"seed {seed} gives no usable program")


if __name__ == "__main__":
    print(generate(int(sys.argv[1])).source, end="")
