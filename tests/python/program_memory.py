"""The part of a random program that faces global memory: its arguments, loads, stores and control flow."""

from contextlib import contextmanager
from dataclasses import replace

from oracle import FORMATS, LAYOUTS, ceildiv
from plain_types import FP8, INTEGERS
from program_text import Argument, Index, ProgramText, bits, plus

REAL_WEIGHTS = {"float32": 5, "bfloat16": 5, "float16": 3, "e4m3": 1, "e5m2": 1}
PLAIN_WEIGHTS = REAL_WEIGHTS | {"int8": 2, "uint8": 0.3, "int16": 0.5, "int32": 1}


class MemoryWriter(ProgramText):
    def argument(self, dtype, shape, axis=-1, **roles):
        weights = {"pitched": 10, "contiguous": 3, "misaligned": 2, "stepped": 1}
        if len(shape) > 1:
            weights |= {"fractal": 2 * (bits(dtype) != 6), "interleaved": 4 * (len(shape) > 2)}
            weights |= {"columns": 1, "pitched_columns": 3} if bits(dtype) >= 8 else {}
        argument = Argument(
            self.name("Y" if roles else "X"), dtype, tuple(shape), self.weighted(weights), axis
        )
        if (
            dtype in FORMATS
            and axis == -1
            and not roles
            and argument.order != "fractal"
            and self.chance(0.15)
        ):
            argument.scale_layout = self.pick(*LAYOUTS)
        self.arguments.append(replace(argument, **roles))
        return self.arguments[-1]

    def table(self, integers):
        argument = Argument(self.name("table"), "int32", (len(integers),), "contiguous", integers=integers)
        self.arguments.append(argument)
        return argument.name

    def ragged(self, size, step):
        return size - self.random.randrange(step) if size and self.chance(0.6) else size

    def subscript(self, argument, origin, shape):
        """Spells a box as an origin or as a slice."""
        if len(shape) > 1 and self.chance(0.7):
            return f"{argument.name}[{', '.join(origin)}]"
        leading = len(origin) - len(shape)
        ranges = [f"{at} : {plus(at, size)}" for at, size in zip(origin[leading:], shape, strict=True)]
        return f"{argument.name}[{', '.join(origin[:leading] + ranges)}]"

    def window(self, tile, indices=None):
        """An input, and the origin of a box like `tile` in it that moves with some of the indices."""
        rank = len(tile.shape)
        if indices is None:
            indices = [self.indices[-1], *self.random.sample(self.indices[:-1] + [None] * 2, 2)]
            indices = self.random.sample(indices[:rank], rank)
        origin, shape, steps = [], [], []
        for axis, (index, size) in enumerate(zip(indices, tile.shape, strict=True)):
            unit = tile.unit(axis)
            steps.append(step := ceildiv(size, unit) * unit)
            shift = self.pick(-1, 1, 3, 8, 16) * unit * self.chance(0.1)
            origin.append(plus(f"{index.name} * {step}" if index else "0", shift))
            count = index.stop if index else 1
            shape.append(self.ragged((count - (count > 1 and self.chance(0.05))) * step, step))
        if rank == 2 and self.chance(0.1):
            index = self.pick(*self.indices)
            origin, shape = [index.name, *origin], [index.stop, *shape]
        for argument in self.arguments:
            fits = (argument.dtype, argument.axis, len(argument.shape)) == (tile.dtype, tile.axis, len(shape))
            is_free = not (argument.is_written or argument.has_factor or argument.integers)
            if fits and is_free and len(shape) == rank and tile.dtype != "nvfp4" and self.chance(0.1):
                return argument, origin
        argument = self.argument(tile.dtype, shape, tile.axis)
        for axis, (index, step) in enumerate(zip(indices, steps, strict=True), -rank):
            if index and ceildiv(shape[axis], step) == index.stop:
                index.symbolic_stop = f"T.ceildiv({argument.name}.shape[{axis % len(shape)}], {step})"
        return argument, origin

    def region(self, tile):
        """A box of an input, like `tile`."""
        return self.subscript(*self.window(tile), tile.shape)

    def transposed(self, tile):
        """Whether to transpose a copy of `tile`, and what its other side is then like."""
        if len(tile.shape) == 1 or bits(tile.dtype) < 8 or self.chance(0.75):
            return None, tile
        *batch, rows, columns = tile.shape
        axis = -3 - tile.axis if tile.dtype in FORMATS else -1
        return True, replace(tile, shape=(*batch, columns, rows), axis=axis)

    def load(self, dst):
        transpose, src = self.transposed(dst)
        if dst.dtype not in FORMATS and self.chance(0.2):
            src = replace(src, dtype=self.weighted(PLAIN_WEIGHTS))
        self.call("copy", self.region(src), dst, transpose=transpose)

    def output(self, tile, dtype, *, shared_by=(), is_read=False):
        """An output, and a box in it that differs with every index in scope but those in `shared_by`."""
        indices = [index for index in self.indices if index not in shared_by]
        rank = len(tile.shape)
        extents = [1] * (rank < 3 and self.chance(0.2)) + list(tile.shape)
        origin, shape, lone_indices = [], [], []
        places = [self.random.randrange(len(extents)) for _ in indices]
        if rank == 2 and self.chance(0.7):
            places[:2] = [len(extents) - 2, len(extents) - 1][: len(places)]
        for axis, step in enumerate(extents):
            own = [index for index, place in zip(indices, places, strict=True) if place == axis]
            terms, span = [], step
            for index in own:
                terms.append(f"{index.name} * {span}".removesuffix(" * 1"))
                span *= max(index.stop, 1)
            origin.append(" + ".join(reversed(terms)) or "0")
            # Where a block of a scaled output ends is no business of the edge.
            unit = replace(tile, dtype=dtype, shape=extents).unit(axis) if tile.dtype != dtype else 1
            shape.append(ceildiv(self.ragged(span, step), unit) * unit + 3 * unit * self.chance(0.1))
            lone_indices.append(own[0] if len(own) == 1 else None)
        argument = self.argument(dtype, shape, tile.axis, is_written=True, is_read=is_read)
        for axis, (index, step) in enumerate(zip(lone_indices, extents, strict=True)):
            if index and ceildiv(shape[axis], step) == index.stop:
                index.symbolic_stop = f"T.ceildiv({argument.name}.shape[{axis}], {step})"
        return argument, origin

    def coefficient(self, count):
        """Nothing, a number, or `count` of them in any memory."""
        kind = self.weighted({"none": 4, "number": 2, "global": 2, "tile": 1})
        if kind == "global":
            return self.region(self.like((count,), self.pick("float32", "float32", "bfloat16")))
        if kind == "tile":
            return self.tile((count,), "float32", depth=0)
        return self.pick(0.5, -2.0, 0.375, 3.0) if kind == "number" else None

    def store(self, src):
        transpose, dst = self.transposed(src)
        options, shared_by = {}, ()
        dtype = src.dtype if src.dtype in FORMATS or self.chance(0.5) else self.weighted(PLAIN_WEIGHTS)
        if dtype not in FORMATS and self.chance(0.5):
            options = {"scale": self.coefficient(src.shape[-1]), "relu": self.chance(0.4) or None}
            if dtype not in FP8 and bits(dtype) >= (32 if dtype in INTEGERS else 16) and self.chance(0.4):
                options["atomic_add"] = True
                # Narrower sums round, so their order would matter.
                shared_by = [index for index in self.indices if bits(dtype) == 32 and self.chance(0.5)]
        box = self.output(dst, dtype, shared_by=shared_by, is_read="atomic_add" in options)
        self.call("copy", src, self.subscript(*box, dst.shape), transpose=transpose, **options)

    @contextmanager
    def loop(self):
        kind = self.weighted({"Pipelined": 7, "serial": 2, "unroll": 1})
        stages = self.pick(None, 1, 2, 3, 4, 5) if kind == "Pipelined" else None
        stop = self.weighted({0: 0.5, 1: 1, 2: 2, 3: 2, 4: 1, 6: 1, 7: 0.5})
        stop = min(stop, 3) if kind == "unroll" or len(self.indices) > 2 else stop
        index = Index(self.name("k"), stop, stages or 1 + (kind == "Pipelined"))
        outer = self.pick(*self.indices)
        way = self.weighted({"size": 5, "constant": 2, "late_start": 1, "loaded": 2, "triangle": 1})
        bounds = f"1, {stop}" if way == "late_start" else str(stop)
        if way == "triangle":
            bounds = f"T.min({outer.name} + 1, {stop})"
        if way == "loaded":
            ends = [self.random.randint(0, stop) for _ in range(outer.stop + 1)]
            table = self.table(sorted(ends) if self.chance(0.7) else ends)
            bounds = f"{table}[{outer.name}], {table}[{outer.name} + 1]"

        def header():
            text = index.symbolic_stop if way == "size" and index.symbolic_stop else bounds
            return f"for {index.name} in T.{kind}({text}{f', num_stages={stages}' * bool(stages)}):"

        with self.block(header, index):
            yield index

    def condition(self):
        index = self.pick(self.indices[-1], *self.indices)
        if self.chance(0.3):
            flags = [self.pick(0, 1, 1) for _ in range(max(index.stop, 1))]
            return self.block(f"with T.If({self.table(flags)}[{index.name}] != 0):")
        test = self.pick("% 2 == 0", "% 3 != 1", "> 0", "== 0", "< 2")
        return self.block(f"with T.If({index.name} {test}):")
