"""Python's operators, types and subscripts mean in a kernel what they mean outside."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import operands
import oracle
from checks import assert_equal

INTEGERS = np.array([-100, -9, -8, -7, -1, 1, 2, 7, 8, 9, 31, 1000], np.int32)
REALS = np.array([-6, -2.5, -1.5, -0.5, 0.25, 0.5, 1, 1.5, 2.5, 3, 7.75, 20], np.float32)


@mt.jit
def elementwise(Y, *inputs, function):
    with T.Kernel(T.ceildiv(Y.shape[0], 16)) as block:
        for i in T.Parallel(16):
            at = block * 16 + i
            with T.If(at < Y.shape[0]):
                Y[at] = function(*(X[at] for X in inputs))


def evaluate(function, *inputs, dtype=np.float32):
    y = np.zeros(len(inputs[0]), dtype)
    elementwise(y, *inputs, function=function)
    return y


def pairs(left, right):
    return np.repeat(left, len(right)), np.tile(right, len(left))


ARITHMETIC = "add sub mul truediv lt le gt ge eq ne"


@pytest.mark.parametrize("name", f"{ARITHMETIC} floordiv mod and_ or_ xor lshift rshift".split())
def test_integer_operators(name):
    operation = getattr(operator, name)
    right = np.arange(1, 9, dtype=np.int32) if "shift" in name else INTEGERS

    def expected(left, right):
        return np.float32([operation(int(a), int(b)) for a, b in np.broadcast(left, right)])

    assert_equal(evaluate(operation, *pairs(INTEGERS, right)), expected(*pairs(INTEGERS, right)))
    for scalar in (7, np.int64(7), np.uint8(7)):
        assert_equal(evaluate(lambda x, s=scalar: operation(x, s), INTEGERS), expected(INTEGERS, 7))
        assert_equal(evaluate(lambda x, s=scalar: operation(s, x), right), expected(7, right))


@pytest.mark.parametrize("name", ARITHMETIC.split())
def test_real_operators(name):
    operation = getattr(operator, name)
    assert_equal(evaluate(operation, *pairs(REALS, REALS)), operation(*pairs(REALS, REALS)))
    for scalar in (1.5, np.float64(1.5), np.float16(1.5), ml_dtypes.bfloat16(1.5)):
        assert_equal(evaluate(lambda x, s=scalar: operation(x, s), REALS), operation(REALS, np.float32(1.5)))
        assert_equal(evaluate(lambda x, s=scalar: operation(s, x), REALS), operation(np.float32(1.5), REALS))


# Each is run on an expression, and on a NumPy array.
AS_IN_NUMPY = {
    "negate": lambda x: -x + +x * 3,
    "abs": abs,
    "invert": lambda x: ~x,
    "divmod": lambda x: divmod(x, -4)[0] * 10 + divmod(50, x)[1],
    "powers": lambda x: x**0 + x**1 + x**2 + (x % 4) ** 5,
    "real powers": lambda x: (x % 2 + 1) ** -2.0,
    "and": lambda x: (x > -8) & (x < 8),
    "or": lambda x: (x < -8) | (x > 8) | False,
    "xor": lambda x: (x < 2) ^ (x > -8),
    "not": lambda x: ~((x > 0) & np.True_),
}


@pytest.mark.parametrize("name", AS_IN_NUMPY)
def test_unary_operators_and_conditions(name):
    assert_equal(evaluate(AS_IN_NUMPY[name], INTEGERS), AS_IN_NUMPY[name](INTEGERS))


def test_large_integers_take_a_type_that_holds_them():
    x = INTEGERS.astype(np.uint32)
    assert_equal(evaluate(lambda x: x * 2654435761 >> 8, x, dtype=np.int64), x * np.uint32(2654435761) >> 8)
    assert_equal(evaluate(lambda x: x & 0xFFFFFFFF, INTEGERS, dtype=np.int64), x)
    assert_equal(evaluate(lambda x: x * 2**40, INTEGERS, dtype=np.int64), INTEGERS * 2.0**40)


FUNCTIONS = {
    "exp": (T.exp, np.exp),
    "exp2": (T.exp2, np.exp2),
    "log": (lambda x: T.log(T.abs(x)), lambda x: np.log(abs(x))),
    "sqrt": (lambda x: T.sqrt(x + 6), lambda x: np.sqrt(x + 6)),
    "rsqrt": (lambda x: T.rsqrt(x + 7), lambda x: (x + 7) ** -0.5),
    "erf": (T.erf, np.vectorize(math.erf)),
    "tanh": (T.tanh, np.tanh),
    "sigmoid": (T.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "round": (lambda x: T.round(x) + round(x), lambda x: 2 * np.rint(x)),
    "floor": (T.floor, np.floor),
    "clamp": (lambda x: T.clamp(x, -1, 2), lambda x: np.clip(x, -1, 2)),
    "min": (lambda x: T.min(x, -x, -1), lambda x: np.minimum(-abs(x), -1)),
    "max": (lambda x: T.max(x, -x, 1), lambda x: np.maximum(abs(x), 1)),
    "select": (lambda x: T.if_then_else(x > 0, x, -T.infinity()), lambda x: np.where(x > 0, x, -np.inf)),
    "cast": (
        lambda x: T.cast(x, "int32") + T.int8(x * 10),
        lambda x: np.trunc(x) + np.minimum(x * 10 // 1, 127),
    ),
    "reinterpret": (
        lambda x: T.reinterpret(x, T.uint32) >> 23,
        lambda x: np.float32(x).view(np.uint32) >> 23,
    ),
    "ceildiv": (lambda x: T.ceildiv(T.int32(x + 6), 4), lambda x: np.ceil(np.trunc(x + 6) / 4)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    ours, numpys = FUNCTIONS[name]
    np.testing.assert_allclose(evaluate(ours, REALS), numpys(REALS.astype(np.float64)), rtol=2e-6)


def test_exp2_is_exact_on_whole_numbers():
    x = np.float32([-np.inf, -300, *range(-149, 128), 128, 300, np.inf, np.nan])
    with np.errstate(over="ignore"):
        assert_equal(evaluate(T.exp2, x), np.float32(np.exp2(np.float64(x))))


def test_types():
    assert T.mxfp8 == T.mxfp8_e4m3 == "mxfp8" != T.mxfp8_e5m2
    assert T.bfloat16 == T.Type(ml_dtypes.bfloat16) == np.dtype(ml_dtypes.bfloat16)
    assert T.e4m3 == T.Type(ml_dtypes.float8_e4m3fn)
    assert T.float32 not in (None, "nonsense", np.float64, 32)
    assert {T.mxfp4: 1}[T.Type("mxfp4")] == 1
    assert (T.int8.is_integer, T.int8.is_scaled, T.int8.block, T.int8.scale) == (True, False, 1, None)
    assert (T.nvfp4.element, T.nvfp4.scale) == (T.e2m1, T.e4m3)
    for name, format in oracle.FORMATS.items():
        dtype = getattr(T, name)
        assert (dtype.is_scaled, dtype.bits, dtype.block) == (True, format.element.bits, format.block)
    assert mt.quantize(REALS, T.mxfp4).format == "mxfp4"
    assert type(T.ceildiv(np.int64(9), 4)) is int
    assert T.ceildiv(9, 4) == 3


def test_shapes_are_plain_where_they_are_known():
    @mt.jit
    def probe(Y, X):
        tile = T.alloc_shared((4, 16, 64), T.mxfp4)
        assert tile.shape == tile.data.shape == (4, 16, 64)
        assert (tile.scales.shape, tile.scales.dtype, tile.data.dtype) == ((4, 16, 2), T.e8m0, T.e2m1)
        assert tile[1].shape == tile[1, ...].shape == tile[1, :, :].shape == (16, 64)
        assert (tile[..., 32:].shape, tile[:, 3].shape, tile[1:][:2, 4:].shape) == (
            (4, 16, 32),
            (4, 64),
            (2, 12, 64),
        )
        assert (tile[1].dtype, tile[1].ndim) == (T.mxfp4, 2)
        with T.Kernel(1) as i:
            assert X[i * 8 : (i + 1) * 8, :4].shape == (8, 4)
            assert list(T.unroll(1, 8, 3)) == [1, 4, 7]
            Y[0], Y[1] = X.shape
            Y[2], Y[3] = X[2:, 1:][1:].shape

    y = np.zeros(4, np.int32)
    probe(y, np.zeros((9, 5), np.float32))
    assert_equal(y, [9, 5, 6, 4])


def test_regions_nest_and_are_read_and_written_by_element():
    @mt.jit
    def kernel(Y, X):
        with T.Kernel(1):
            source, destination = X[1, 2:][:, 3:], Y[..., 1]
            for r, c in T.Parallel(2, 3):
                destination[r, c] += source[r + 1][c]

    x, y = np.arange(240, dtype=np.float32).reshape(3, 8, 10), np.ones((2, 3, 2), np.float32)
    kernel(y, x)
    assert_equal(y, np.stack([np.ones((2, 3)), 1 + x[1, 3:5, 3:6]], axis=-1))


def test_an_element_keeps_the_value_that_it_had_when_read():
    @mt.jit
    def swap(A, B):
        with T.Kernel(1):
            a, b = T.alloc_fragment(12, T.float32), T.alloc_fragment(12, T.float32)
            T.copy(A, a)
            T.copy(B, b)
            for i in T.Parallel(12):
                a[i], b[i] = b[i], a[i]
            T.copy(a, A)
            T.copy(b, B)

    a, b = REALS.copy(), REALS * 3
    swap(a, b)
    assert_equal([a, b], [REALS * 3, REALS])


@pytest.mark.parametrize(
    "scale",
    [lambda S: S[2], lambda S: S, lambda S: S[4:8], lambda S: 0.5],
    ids=["element", "buffer", "slice", "number"],
)
def test_a_scale_is_a_value_or_a_vector(scale):
    @mt.jit
    def kernel(Y, X, S):
        with T.Kernel(1):
            tile = T.alloc_fragment((3, 4), T.float32)
            T.copy(X, tile)
            T.copy(tile, Y, scale=scale(S), relu=True)

    x, y = REALS.reshape(3, 4), np.zeros((3, 4), np.float32)
    kernel(y, x, REALS)
    assert_equal(y, np.maximum(x * np.atleast_1d(scale(REALS))[:4], 0))


def test_parts_and_factors_of_a_scaled_argument(rng):
    @mt.jit
    def decode(Y, Q):
        with T.Kernel(1):
            for r, c in T.Parallel(4, 32):
                Y[r, c] = Q.data[r, c] * (Q.scales[r, c // Q.dtype.block] * Q.global_scale[r])

    q, y = operands.random(rng, "nvfp4", (4, 32)), np.zeros((4, 32), np.float32)
    decode(y, mt.ScaledTensor(q.data, q.scales, "nvfp4", q.shape, global_scale=q.factor))
    assert_equal(y, oracle.dequantize(q))


def test_control_and_atomics():
    @mt.jit
    def segments(Sums, Peak, X, Ends):
        with T.Kernel(Ends.shape[0], splits=2) as segment:
            start = T.let(Ends[segment - 1])
            total = T.alloc_fragment(1, T.float32)
            T.clear(total)
            for k in T.serial(start + T.split_index(), Ends[segment], 2):
                total[0] += X[k]
                T.atomic_max(Peak[0], X[k])
            with T.If(T.sum_splits(total) & (T.num_cores() > 0)):
                T.atomic_add(Sums[segment], total[0])

    sums, peak = np.ones(3, np.float32), np.zeros(1, np.int32)
    segments(sums, peak, INTEGERS, np.int32([5, 5, 11]))
    assert_equal(sums, [1 + INTEGERS[:5].sum(), 1, 1 + INTEGERS[5:11].sum()])
    assert_equal(peak, [31])


def test_a_persistent_grid_covers_every_tile():
    @mt.jit
    def count(Y):
        with T.Kernel(T.num_cores()) as core:
            for tile in T.Persistent(core, T.ceildiv(Y.shape[0], 8), T.num_cores()):
                for i in T.Parallel(8):
                    Y[tile * 8 + i] += tile

    y = np.ones(5001, np.int32)
    count(y)
    assert_equal(y, 1 + np.arange(5001) // 8)


@pytest.mark.parametrize("name", ["sum", "max", "min", "absmax"])
def test_reductions(name):
    @mt.jit
    def kernel(Y, X):
        with T.Kernel(1):
            tile, result = T.alloc_fragment((3, 4), T.float32), T.alloc_fragment(4, T.float32)
            T.copy(X, tile)
            T.fill(result, 1)
            getattr(T, f"reduce_{name}")(tile, result, dim=0, clear=False)
            T.copy(result, Y)

    x, y = (REALS - 3).reshape(3, 4), np.zeros(4, np.float32)
    kernel(y, x)
    rows = np.vstack([abs(x) if name == "absmax" else x, np.ones(4)])
    assert_equal(y, getattr(np, name.removeprefix("abs"))(rows, axis=0))
