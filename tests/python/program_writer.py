"""Writes a random valid tile program.

It works back from the stores: each asks for a tile, and each way of writing a tile asks for others, down to
loads. Any tile may be a slice, one matrix of a batch, or one that was used before, and may be updated in
loops and under conditions. All this follows from the language's rules, never from what a target accepts.
"""

from contextlib import ExitStack, nullcontext
from dataclasses import replace

from oracle import FORMATS, RULES
from plain_types import FP8, INTEGERS
from program_elementwise import ElementwiseWriter
from program_memory import PLAIN_WEIGHTS, REAL_WEIGHTS, MemoryWriter
from program_text import Index, bits, plus

SIZES = {8: 2, 16: 4, 24: 3, 32: 4, 40: 2, 48: 1, 64: 6, 96: 3, 128: 4, 144: 3, 192: 1, 256: 1}
SIZES |= dict.fromkeys((1, 7, 20, 63, 104, 320), 0.3)
RESULT_WEIGHTS = {"sum": 9, "plain": 4, "vector": 2, "scaled": 2, "batch": 2, "direct": 2, "in_place": 1}
SCALED_WEIGHTS = dict.fromkeys(FORMATS, 1)
OPERAND_WEIGHTS = REAL_WEIGHTS | SCALED_WEIGHTS | {"float32": 2, "int8": 1, "uint8": 0.3}


class ProgramWriter(MemoryWriter, ElementwiseWriter):
    def __init__(self, seed):
        super().__init__(seed)
        # With few sizes, tiles often fit one another.
        self.sizes = [self.weighted(SIZES) for _ in range(3)]
        # Tiles that may hold too many bits to be summed exactly.
        self.fine = set()

    def program(self):
        grid = [Index(name, self.pick(1, 2, 2, 3)) for name in "ijl"[: self.weighted({1: 2, 2: 7, 3: 1})]]
        self.indices = grid
        for _ in range(self.weighted({1: 6, 2: 3, 3: 1})):
            with self.control(loops=0.2, conditions=0.1):
                self.result(depth=self.weighted({0: 1, 1: 4, 2: 5, 3: 2}))
        extents = [index.symbolic_stop or str(index.stop) for index in grid]
        extents += [f"threads={self.pick(32, 128, 256, 384)}"] * self.chance(0.1)
        names = ", ".join(index.name for index in grid)
        return self.source(f"T.Kernel({', '.join(extents)}) as {f'({names})' if grid[1:] else names}")

    def control(self, loops, conditions):
        stack = ExitStack()
        while len(self.indices) < 5 and self.chance(loops):
            stack.enter_context(self.loop())
            loops /= 5
        if self.chance(conditions):
            stack.enter_context(self.condition())
        return stack

    def size(self, multiple_of=1):
        sizes = [size for size in self.sizes if size % multiple_of == 0]
        return self.pick(*sizes or [size for size in SIZES if size % multiple_of == 0])

    def result(self, depth):
        shape = self.size(), self.size()
        kind = self.weighted(RESULT_WEIGHTS)
        if kind == "sum":
            acc = self.allocate(shape, self.pick(*["float32"] * 5, "int32"), "fragment")
            self.multiply(acc, max(depth, 1))
            self.live.append(acc)
            while self.chance(0.3):
                self.update(acc, depth)
            self.store(acc)
        elif kind == "plain":
            self.store(self.tile(shape, depth=depth))
        elif kind == "vector":
            self.store(self.tile(shape[:1], depth=max(depth, 1)))
        elif kind == "scaled":
            format = self.weighted(SCALED_WEIGHTS)
            axis = -2 if bits(format) == 8 and self.chance(0.3) else -1
            shape = (self.size(), self.size(FORMATS[format].block))[:: 1 if axis == -1 else -1]
            self.store(self.tile(shape, format, axis=axis, depth=depth))
        elif kind == "batch":
            dtype = self.weighted(PLAIN_WEIGHTS | SCALED_WEIGHTS)
            columns = self.size(FORMATS[dtype].block if dtype in FORMATS else 1)
            self.store(self.tile((self.pick(2, 3, 4), shape[0], columns), dtype, depth=depth))
        elif kind == "in_place":
            # Each iteration loads what the one before it stored, so nothing may run ahead.
            dtype = self.pick("float32", "bfloat16")
            box = self.subscript(*self.output(self.like(shape, dtype), dtype, is_read=True), shape)
            with self.loop():
                tile = self.allocate(shape, dtype, self.space(dtype))
                self.call("copy", box, tile)
                self.elementwise(tile, depth, [tile])
                self.call("copy", tile, box)
        elif self.chance(0.5):
            format = self.weighted(SCALED_WEIGHTS)
            src = self.tile((shape[0], self.size(FORMATS[format].block)), self.real(), depth=depth)
            self.call(
                "quantize", src, self.subscript(*self.output(src, format), src.shape), **self.rule(format)
            )
        else:
            self.store_elements(shape, depth)

    def real(self):
        return self.weighted(REAL_WEIGHTS)

    def space(self, dtype):
        return "shared" if dtype in FORMATS else self.pick("shared", "fragment")

    def rule(self, format):
        return {"rule": f'"{self.pick(*RULES)}"'} if format != "nvfp4" and self.chance(0.5) else {}

    def tile(self, shape, dtype=None, space=None, axis=-1, *, depth, avoid=None):
        """A tile, or a part of one, whose contents are defined."""
        used = [
            tile
            for tile in self.live
            if (tile.shape, tile.axis) == (shape, axis)
            and (tile.dtype == dtype if dtype else tile.dtype not in FORMATS)
            and (avoid is None or tile.name != avoid.name)
        ]
        if used and self.chance(0.4):
            return self.pick(*used)
        dtype = dtype or self.weighted(PLAIN_WEIGHTS | {"float32": 15})
        space = space or self.space(dtype)
        like = self.like(shape, dtype, axis)
        has_whole_blocks = all(size % like.unit(at) == 0 for at, size in enumerate(shape))
        if len(shape) == 3:
            tile = self.batch(shape, dtype, space, axis, depth)
        elif has_whole_blocks and self.chance(0.1):
            at = self.random.randrange(len(shape))
            extra = max(self.pick(shape[at], shape[at], 8, 16, 1) // like.unit(at), 1) * like.unit(at)
            whole = tuple(size + extra * (other == at) for other, size in enumerate(shape))
            start = tuple(extra * (other == at and self.chance(0.7)) for other in range(len(shape)))
            tile = self.tile(whole, dtype, space, axis, depth=depth, avoid=avoid).part(start, shape)
            if self.chance(0.5):
                self.emit(f"{(alias := self.name('part'))} = {tile}")
                tile = replace(tile, alias=alias)
        elif len(shape) == 2 and self.chance(0.06):
            index, count = self.pick(*self.indices).name, self.pick(2, 3, 4)
            batch = self.tile((count, *shape), dtype, space, axis, depth=depth, avoid=avoid)
            is_moving = space == "shared" and self.chance(0.5)
            tile = batch.matrix(f"{index} % {count}" if is_moving else self.random.randrange(count))
        else:
            tile = self.allocate(shape, dtype, space, axis)
            self.write(tile, depth)
        self.live.append(tile)
        while depth > 0 and self.chance(0.2):
            self.update(tile, depth)
        return tile

    def batch(self, shape, dtype, space, axis, depth):
        tile, count = self.allocate(shape, dtype, space, axis), shape[0]
        # Matrices that a source lacks keep what they held.
        if count <= 4 and (axis == -2 or self.chance(0.3)):
            for index in range(count):
                self.write(tile.matrix(index), depth - 1)
        else:
            self.fill(tile)
        if self.chance(0.7):
            self.load(tile)
        else:
            first = self.random.randrange(count)
            src = self.like((self.random.randint(1, count - first), *shape[1:]), dtype, axis)
            argument, origin = self.window(src)
            ranges = ", ".join(f"{at} : {plus(at, size)}" for at, size in zip(origin, src.shape, strict=True))
            self.call("copy", f"{argument.name}[{ranges}]", f"{tile}[{first}, 0, 0]")
        return tile

    def write(self, dst, depth):
        """Defines all of `dst`."""
        is_matrix, is_scaled = len(dst.shape) == 2, dst.dtype in FORMATS
        if len(dst.shape) == 3 and (is_scaled or self.chance(0.5)):
            # A batch is defined already, so a load may leave some of it untouched.
            return self.load(dst)
        if len(dst.shape) == 3:
            return self.pick(self.convert, self.elementwise)(dst, depth)
        ways = {self.load: 1}
        if depth > 0 and is_scaled:
            ways = {self.load: 3, self.convert: 1, self.quantize: 5 * (dst.axis == -1), self.halves: 0.5}
        elif depth > 0:
            is_word = dst.dtype in ("float32", "int32")
            ways |= {self.convert: 3, self.elementwise: 4, self.fill: 0.2, self.halves: 0.5}
            ways |= {self.round_trip: 0.4, self.reduce: (0.5 if is_matrix else 12) * (is_word or 0.2)}
            ways |= {self.dequantize: 3 * (is_matrix and dst.dtype not in INTEGERS)}
            ways |= {self.multiply: 8 * self.can_accumulate(dst)}
        way = self.weighted(ways)
        return way(*(dst,) if way in (self.load, self.fill) else (dst, depth))

    def update(self, dst, depth):
        """Changes a tile whose contents are defined."""
        is_plain = dst.dtype not in FORMATS
        kind = self.weighted(
            {
                "multiply": 5 * self.can_accumulate(dst),
                "elementwise": 5 * is_plain,
                "reduce": 6 * (len(dst.shape) == 1 and dst.dtype in ("float32", "int32")),
                "overwrite": 1,
                "swap": 0.5 * is_plain,
                "inner_loop": 0.5 * (len(dst.shape) == 2 and dst.dtype == "float32"),
            }
        )
        if kind == "multiply":
            self.accumulate(dst, depth)
            return
        if kind == "inner_loop":
            self.inner_loop(dst, depth)
            return
        carried = (
            self.tile(dst.shape, depth=0, avoid=dst) if kind == "elementwise" and self.chance(0.3) else None
        )
        with self.control(loops=0.5, conditions=0.25):
            if kind == "elementwise":
                self.elementwise(dst, depth, [dst, carried] if carried else [dst])
            elif kind == "swap":
                self.swap(dst, depth)
            elif kind == "reduce":
                self.reduce(dst, depth, clear=False)
            else:
                self.write(self.pick(*self.split(dst)), depth - 1)
            if carried:
                self.write(carried, depth - 1)

    def split(self, tile):
        axis = self.random.randrange(len(tile.shape))
        size, unit = tile.shape[axis], tile.unit(axis)
        cut = self.pick(size // 2, size // 2, 8, 5) // unit * unit
        if not 0 < cut < size:
            return [tile]

        def along(value, others):
            return tuple(value if at == axis else other for at, other in enumerate(others))

        zeros = (0,) * len(tile.shape)
        return [
            tile.part(zeros, along(cut, tile.shape)),
            tile.part(along(cut, zeros), along(size - cut, tile.shape)),
        ]

    def halves(self, dst, depth):
        for part in self.split(dst):
            self.write(part, depth - 1)

    def fill(self, dst):
        if dst.dtype in FORMATS or self.chance(0.4):
            self.call("clear", dst)
        else:
            self.call("fill", dst, self.pick(1, 3) if dst.dtype in INTEGERS else self.pick(1.5, -2.0))

    def source_of(self, dst, shape, dtype=None, space=None, axis=-1, *, depth):
        tile = self.tile(shape, dtype, space, axis, depth=depth - 1 - self.chance(0.3), avoid=dst)
        if tile.name in self.fine:
            self.fine.add(dst.name)
        return tile

    def convert(self, dst, depth):
        transpose, like = self.transposed(dst)
        is_scaled = dst.dtype in FORMATS
        src = self.source_of(dst, like.shape, dst.dtype if is_scaled else None, axis=like.axis, depth=depth)
        options = {}
        if not is_scaled and self.chance(0.3):
            options = {"scale": self.coefficient(src.shape[-1]), "relu": self.chance(0.3) or None}
        self.call("copy", src, dst, transpose=transpose, **options)

    def round_trip(self, dst, depth):
        src = self.source_of(dst, dst.shape, depth=depth)
        box = self.subscript(*self.output(src, src.dtype, is_read=True), src.shape)
        self.call("copy", src, box)
        self.call("copy", box, dst)

    def quantize(self, dst, depth):
        if self.chance(0.25):
            src = self.region(self.like(dst.shape, self.real()))
        else:
            src = self.coarse(self.tile(dst.shape, self.real(), depth=depth - 1))
        self.call("quantize", src, dst, **self.rule(dst.dtype))

    def dequantize(self, dst, depth):
        dtype = self.weighted(SCALED_WEIGHTS | {"int8": 5, "uint8": 2})
        axis = -2 if dtype in FORMATS and bits(dtype) == 8 and self.chance(0.2) else -1
        if self.chance(0.3):
            argument, origin = self.window(self.like(dst.shape, dtype, axis))
            argument.has_factor = dtype == "nvfp4" and self.chance(0.7)
            src = self.subscript(argument, origin, dst.shape)
        else:
            src = self.source_of(dst, dst.shape, dtype, axis=axis, depth=depth)
        names = ("scale", "offset") if dtype in INTEGERS else ()
        self.call("dequantize", src, dst, **{name: self.coefficient(dst.shape[0]) for name in names})

    def reduce(self, dst, depth, clear=None):
        dim = self.pick(0, 1, -1)
        if len(dst.shape) == 1:
            shape = (self.size(), *dst.shape)[:: 1 if dim == 0 else -1]
        elif self.chance(0.4):
            dim = self.pick(0, 1, 2)
            shape = (*dst.shape[:dim], self.pick(2, 3, 8), *dst.shape[dim:])
        else:
            shape = tuple(
                size * (self.pick(2, 4) if at == dim % 2 else 1) for at, size in enumerate(dst.shape)
            )
        dtype = self.real() if dst.dtype == "float32" and self.chance(0.3) else dst.dtype
        src = self.source_of(dst, shape, dtype, depth=depth)
        kinds = {"sum": 4 * (dst.dtype in ("float32", "int32")), "max": 2, "absmax": 1, "min": 0.5}
        self.call(f"reduce_{self.weighted(kinds)}", src, dst, dim=dim, clear=clear)
        self.fine.add(dst.name)

    def can_accumulate(self, tile):
        is_matrix = len(tile.shape) == 2 and tile.start is None and all(map(str.isdigit, tile.batch))
        return is_matrix and tile.space == "fragment" and tile.dtype in ("float32", "int32")

    def multiply(self, acc, depth):
        if self.chance(0.2):
            self.accumulate(acc, depth, is_first=True)
            return
        if self.chance(0.8):
            self.call("clear", acc)
        else:
            self.load(acc)
        self.accumulate(acc, depth)

    def accumulate(self, acc, depth, is_first=False):
        """Adds products to `acc`, or if it `is_first`, defines it by one."""
        types = ["int8" if acc.dtype == "int32" else self.weighted(OPERAND_WEIGHTS) for _ in "ab"]
        types[1] = types[self.chance(0.6)]
        block = max(FORMATS[dtype].block if dtype in FORMATS else 1 for dtype in types)
        k = self.size(1 if self.chance(0.1) else block)
        # A sub-byte operand has its blocks, and so K, along its last axis.
        k_is_first = [
            bits(dtype) >= 8 and self.chance(odds) for dtype, odds in zip(types, (0.2, 0.4), strict=True)
        ]

        def operand(side):
            dtype, shape = types[side], (acc.shape[side], k)[:: -1 if k_is_first[side] else 1]
            axis = -2 if dtype in FORMATS and k_is_first[side] else -1
            space = "fragment" if dtype not in FORMATS and self.chance((0.25, 0.08)[side]) else "shared"
            return self.coarse(self.source_of(acc, shape, dtype, space, axis, depth=depth))

        # Only the highest precision promises that FP8 products are summed exactly.
        is_highest = all(dtype in FP8 for dtype in types) or self.chance(0.2)
        early = [operand(side) if self.chance(0.15) else None for side in (0, 1)]
        with nullcontext() if is_first else self.control(loops=0.85, conditions=0.1):
            a, b = (early[side] or operand(side) for side in (0, 1))
            self.call(
                "gemm",
                *(a, b, acc),
                transpose_A=k_is_first[0] or None,
                transpose_B=not k_is_first[1] or None,
                clear_accum=is_first or self.chance(0.03) or None,
                precision='"highest"' if is_highest else None,
            )
            for tile in early:
                if tile and self.chance(0.5):
                    self.write(tile, depth - 1)
                    self.coarse(tile)
        self.fine.add(acc.name)
        if types[0] == "nvfp4" and self.chance(0.7):
            self.apply_factor(acc, a)

    def apply_factor(self, acc, operand):
        """One more product, whose left side has a tensor factor."""
        a = self.allocate(operand.shape, "nvfp4", "shared")
        b = self.source_of(acc, (acc.shape[1], a.shape[1]), "bfloat16", "shared", depth=0)
        argument, origin = self.window(a)
        argument.has_factor = True
        self.call("copy", self.subscript(argument, origin, a.shape), a)
        self.call("gemm", a, self.coarse(b), acc, transpose_B=True)
        with self.parallel(acc.shape) as point:
            self.emit(f"{acc[point]} *= {argument.name}.global_scale[{', '.join(origin[:-1])} + r]")
