"""The part of a random program that stands inside `T.Parallel`."""

from contextlib import nullcontext

from oracle import FORMATS
from plain_types import INTEGERS
from program_memory import PLAIN_WEIGHTS

POINTS = {1: ("r",), 2: ("r", "c"), 3: ("b", "r", "c")}
COMBINATIONS = {
    "({} + {})": 5,
    "({} - {})": 3,
    "{} * {}": 3,
    "T.max({}, {})": 1,
    "T.min({}, {})": 1,
    "T.if_then_else({1} > 0.0, {0}, -{1})": 1,
    "{} / (T.abs({}) + 1.0)": 0.3,
}
FINISHES = (
    "T.abs({})",
    "-{}",
    "{} * 0.5",
    "T.round({})",
    "T.floor({})",
    "T.cast({}, T.bfloat16)",
    "T.cast((T.cast({}, T.int32) & 7) ^ 2, T.float32)",
    "T.cast(T.cast({}, T.int32) >> 1, T.float32)",
    "T.cast(T.cast({}, T.int32) // 3, T.float32)",
)


def element_of(argument, origin, point):
    leading = len(origin) - len(point)
    sums = [f"{start} + {at}".removeprefix("0 + ") for start, at in zip(origin[leading:], point, strict=True)]
    return f"{argument.name}[{', '.join(origin[:leading] + sums)}]"


class ElementwiseWriter:
    """A part of `ProgramWriter`, which it asks for the tiles that it reads."""

    def parallel(self, shape):
        point = POINTS[len(shape)]
        return self.block(f"for {', '.join(point)} in T.Parallel({', '.join(map(str, shape))}):", point=point)

    def number(self, tile, point):
        return f"T.cast({tile[point]}, T.float32)" if tile.dtype in INTEGERS else tile[point]

    def term(self, dst, depth):
        """A float32 for each point of `dst`."""
        point = POINTS[len(dst.shape)]
        kind = self.weighted(
            {"tile": 6, "turned": 1, "broadcast": 4, "reversed": 0.3, "global": 2, "index": 1}
        )
        if kind == "index":
            return f"T.cast(({' + 3 * '.join(point)} + {self.pick(*self.indices).name}) % 5, T.float32)"
        axes = list(range(len(point)))
        if kind == "turned":
            axes.reverse()
        if kind == "broadcast" or (kind == "global" and self.chance(0.6)):
            axes = [self.pick(*axes)]
        shape, point = tuple(dst.shape[axis] for axis in axes), [point[axis] for axis in axes]
        if kind == "reversed":
            point[-1] = f"{shape[-1] - 1} - {point[-1]}"
        if kind != "global":
            return self.number(self.source_of(dst, shape, depth=depth), point)
        argument, origin = self.window(self.like(shape, self.real()))
        if self.chance(0.2):
            rows = [self.random.randrange(shape[0] + 2) for _ in range(shape[0])]
            point[0] = f"{self.table(rows)}[{point[0]}]"
        return element_of(argument, origin, point)

    def expression(self, dst, depth, tiles=()):
        point = POINTS[len(dst.shape)]
        terms = [self.number(tile, point) for tile in tiles]
        terms += [self.term(dst, depth) for _ in range(self.pick(1, 1, 2) + (not tiles and self.chance(0.6)))]
        value = terms.pop(0)
        for term in terms:
            form = self.weighted(COMBINATIONS)
            value = form.format(value, term)
            if "*" in form or "/" in form:
                self.fine.add(dst.name)
        if self.chance(0.3):
            value = self.pick(*FINISHES).format(value)
        return f"T.cast({value}, T.{dst.dtype})" if dst.dtype in INTEGERS or self.chance(0.1) else value

    def elementwise(self, dst, depth, tiles=()):
        value = self.expression(dst, depth, tiles)
        with self.parallel(dst.shape) as point:
            is_masked = tiles and self.chance(0.15)
            with self.block(f"with T.If({' >= '.join([*point, '5'][:2])}):") if is_masked else nullcontext():
                self.emit(f"{dst[point]} = {value}")

    def coarse(self, tile):
        """Wraps a tile's values into a few whole numbers, which still depend on their low bits."""
        if tile.name in self.fine and tile.dtype not in FORMATS:
            with self.parallel(tile.shape) as point:
                value = f"T.cast({self.number(tile, point)} * 4.0, T.int32) % 13 - 6"
                self.emit(f"{tile[point]} = T.cast({value}, T.{tile.dtype})")
            self.fine.discard(tile.name)
        return tile

    def swap(self, dst, depth):
        other = self.source_of(dst, dst.shape, dst.dtype, depth=depth)
        with self.parallel(dst.shape) as point:
            self.emit(f"{dst[point]}, {other[point]} = {other[point]}, {dst[point]}")

    def store_elements(self, shape, depth):
        """Computes straight into an output."""
        dst = self.like(shape, self.weighted(PLAIN_WEIGHTS))
        value = self.expression(dst, depth)
        is_atomic = dst.dtype == "int32" and self.chance(0.8)
        shared_by = [index for index in self.indices if is_atomic and self.chance(0.5)]
        argument, origin = self.output(dst, dst.dtype, shared_by=shared_by, is_read=is_atomic)
        with self.parallel(shape) as point:
            if is_atomic:
                self.call(self.pick("atomic_add", "atomic_max"), element_of(argument, origin, point), value)
            else:
                self.emit(f"{element_of(argument, origin, point)} = {value}")

    def inner_loop(self, dst, depth):
        count = self.pick(2, 3, 8)
        left = self.source_of(dst, (dst.shape[0], count), "float32", "shared", depth=depth)
        right = self.source_of(dst, (count, dst.shape[1]), "bfloat16", "shared", depth=depth)
        with self.parallel(dst.shape) as point, self.block(f"for n in T.serial({count}):"):
            self.emit(f"{dst[point]} += {left['r', 'n']} * {right['n', 'c']}")
        self.fine.add(dst.name)
