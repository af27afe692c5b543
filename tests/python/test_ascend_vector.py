"""What Ascend's vector core builds from several instructions gives the CPU's results, bit for bit."""

import ml_dtypes
import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import oracle
from checks import assert_equal, assert_same_scaled
from devices import Device
from targets import Target

# The lowering differs between the dialects only in gathers and quantization.
on_ascendc = pytest.mark.parametrize(
    "target", ["sim:ascend950", pytest.param("sim:ascend950-pto", marks=pytest.mark.sim)], indirect=True
)
on_both = pytest.mark.parametrize("target", ["sim:ascend950", "sim:ascend950-pto"], indirect=True)
SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40, -1e-45, 3e38, 2.0**31, -(2.0**31), 2.0**32, 2.0**63]


def assert_as_on_cpu(target, program, *arrays, orders=(), **constants):
    """Every array is an output too, and lies between guards."""
    results = []
    for each in (Target("cpu", Device()), target):
        padded = [*orders, *["pitched"] * (len(arrays) - len(orders))]
        placed = [each.put(array, order) for array, order in zip(arrays, padded, strict=True)]
        each.run(program, *placed, **constants)
        results.append([array.read() for array in placed])
    for number, (want, got) in enumerate(zip(*results, strict=True)):
        if isinstance(want, oracle.Scaled):
            want, got = (np.concatenate([q.codes, q.scales], axis=-1) for q in (want, got))
        assert_equal(got, want, f"array {number}")
        # As float64, large integers and the two zeros would pass for each other.
        assert got[got == got].tobytes() == want[want == want].tobytes(), f"array {number}"


@mt.jit
def tabulate(Y, *inputs, functions):
    with T.Kernel(1):
        for row, function in enumerate(functions):
            for i in T.Parallel(256):
                Y[row, i] = function(*(X[i] for X in inputs))


def assert_tables_agree(target, functions, dtype, *inputs):
    table = np.zeros((len(functions), 256), dtype)
    assert_as_on_cpu(target, tabulate, table, *inputs, functions=tuple(functions))


def reals(rng):
    """Ties of every narrow type, their neighbours, and what is not finite."""
    ties = rng.integers(-64, 65, 122) * 2.0 ** rng.integers(-6, 1, 122)
    near = np.float32(ties * 2.0 ** rng.choice([0, 0, -9, 4, 12], 122)).view(np.int32) + rng.integers(
        0, 2, 122
    )
    return np.concatenate([np.float32([*SPECIALS, *ties]), near.view(np.float32)])


@on_ascendc
def test_every_code_is_decoded(target):
    types = T.e4m3, T.e5m2, T.e2m3, T.e3m2, T.e2m1, T.fixed8, T.e8m0, T.int8
    functions = [lambda byte, to=to: T.reinterpret(byte, to) for to in types]
    assert_tables_agree(target, functions, np.float32, np.arange(256, dtype=np.uint8))


@on_ascendc
def test_reals_are_rounded_and_saturated_to_every_type(target, rng):
    types = (
        T.bfloat16,
        T.float16,
        T.e4m3,
        T.e5m2,
        T.int8,
        T.uint8,
        T.int16,
        T.uint16,
        T.int32,
        T.uint32,
        T.bool,
    )
    functions = [lambda x, to=to: T.cast(x, to) for to in types]
    # These have no NaN, and give any code for it.
    types = T.e2m3, T.e3m2, T.e2m1, T.fixed8
    functions += [lambda x, to=to: T.cast(T.if_then_else(x == x, x, 0.0), to) for to in types]
    assert_tables_agree(target, functions, np.float32, reals(rng))


@on_ascendc
def test_real_arithmetic(target, rng):
    functions = [T.min, T.max, lambda x, y: x / y, lambda x, y: 1.5 - x * y, lambda x, y: T.sqrt(-x)]
    functions += [lambda x, y: T.if_then_else(~(x < y) & ((x != 0.0) | (y <= 2.0)), T.round(x), T.floor(y))]
    assert_tables_agree(target, functions, np.float32, reals(rng), rng.permutation(reals(rng)))


@on_ascendc
def test_functions_are_accurate(target, rng):
    x = np.float32([*rng.normal(0, 2, 250), 1e-20, 50, -50, np.inf, -np.inf, np.nan])
    functions = T.erf, T.tanh, T.exp, T.log, T.rsqrt
    want, got = (np.zeros((len(functions), 256), np.float32) for _ in range(2))
    tabulate(want, x, functions=functions)
    tabulate(got, x, functions=functions, target=target.name)
    np.testing.assert_allclose(got, want, rtol=4e-7)


@on_ascendc
@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_integer_arithmetic(target, dtype, rng):
    a, b = (rng.integers(0, 2**32, 256).astype(dtype) >> rng.integers(0, 31, 256).astype(dtype) for _ in "ab")
    functions = [
        *(T.min, T.max, lambda a, b: a ^ b, lambda a, b: a >> (b & 31), lambda a, b: a < b),
        *(lambda a, b: a // (b | 1), lambda a, b: a % (b | 1), lambda a, b: a // 8 + a % 8),
        *(lambda a, b, to=to: T.cast(a, to) for to in (T.int8, T.uint8, T.int16, T.uint16)),
        lambda a, b: T.reinterpret(T.float32(a), T.int32),
        lambda a, b: T.reinterpret(T.int16(a), T.uint16) + T.reinterpret(T.uint8(b), T.int8),
    ]
    assert_tables_agree(target, functions, dtype, a, b)


@on_ascendc
def test_int64_goes_through_the_scalar_unit_and_says_so(target, rng):
    functions = (
        lambda x, n: x,
        lambda x, n: T.float32(n),
        lambda x, n: n // 3 + (n >> 40),
        lambda x, n: n < 5,
    )
    inputs = reals(rng), rng.integers(-(2**62), 2**62, 256) >> rng.integers(0, 62, 256)
    assert_tables_agree(target, functions, np.int64, *inputs)
    kernel = target.compile(tabulate, np.zeros((4, 256), np.int64), *inputs, functions=functions)
    assert "Y is computed an element at a time" in str(kernel.report)


@mt.jit
def irregular_reads(X, Rows, Y):
    with T.Kernel(1):
        tile = T.alloc_shared((9, 44), X.dtype)
        rows = T.alloc_shared((9,), T.int32)
        T.copy(X[0, 0], tile)
        T.copy(Rows[:6], rows[:6])
        for r, c in T.Parallel(9, 44):
            with T.If(r < 6):
                Y[0, r, c] = X[rows[r], c - Rows[0]]
                Y[1, r, c] = tile[rows[r] % 9, (5 * c + r) % 44]
            Y[2, r, c] = X[8 - r, (c + Rows[1]) // 2]
            Y[3, r, c] = X[c % 9, Rows[c % 6]]


@on_both
@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.bfloat16])
def test_reads_by_any_indices(target, dtype, rng):
    x, rows = rng.integers(-99, 99, (10, 50)).astype(dtype), np.int32([3, 7, -1, 12, 0, 9])
    assert_as_on_cpu(target, irregular_reads, x, rows, np.zeros((4, 9, 44), dtype))


@mt.jit
def irregular_writes(X, At, Y):
    with T.Kernel(1):
        tile = T.alloc_shared((9, 70), X.dtype)
        T.fill(tile, 3)
        T.copy(X[:4, :21], tile[1, At[0]])
        T.copy(X[:2, :5], tile[6, 0])
        for r, c in T.Parallel(9, 12):
            tile[8 - r, 69 - c] = X[r, c]
            with T.If((r + c) % 3 == 0), T.If(r < 8):
                tile[r + 1, 2 * c + 30] = X[r, c]
        for r, c in T.Parallel(9, 70):
            Y[0, At[r], c - At[1]] = tile[r, c]
            with T.If((c <= 7 * r) & (c >= r)):
                Y[1, r, c] = tile[r, c]
            with T.If(X[r, c] > 0):
                Y[2, r, c] = tile[r, c]


@on_ascendc
@pytest.mark.parametrize(("dtype", "order"), [(np.int8, "pitched"), (np.float32, "fractal")])
def test_writes_by_any_indices_and_conditions(target, dtype, order, rng):
    x, at = rng.integers(-99, 99, (9, 70)).astype(dtype), np.int32([5, 3, 8, -2, 0, 1, 11, 7, 2])
    y = np.ones((3, 9, 66), dtype)
    assert_as_on_cpu(target, irregular_writes, x, at, y, orders=(order, "pitched", order))


@on_ascendc
def test_strides_of_any_sign(target, rng):
    @mt.jit
    def add(A, B, Y):
        with T.Kernel(1):
            for r, c in T.Parallel(5, 24):
                Y[r, c] = A[r, c] + B[r, c]

    a, b = np.float32(rng.normal(size=(2, 5, 20)))
    a, b, y = a[::-1], np.broadcast_to(b[0, ::-1], a.shape), np.zeros((5, 20), np.float32)
    add(a, b, y[::-1, ::-1], target=target.name)
    assert_equal(y[::-1, ::-1], a + b)


@on_ascendc
def test_atomics_that_share_their_elements(target, rng):
    @mt.jit
    def update(X, Largest, Sums):
        with T.Kernel(2) as block:
            for r, c in T.Parallel(5, 12):
                T.atomic_max(Largest[c], X[5 * block + r, c])
                T.atomic_add(Sums[X[5 * block + r, c] % 3], X[5 * block + r, c])

    x = rng.integers(0, 2**32, (10, 12), np.uint32)
    assert_as_on_cpu(target, update, x, np.zeros(11, np.uint32), np.ones(3, np.uint32))


@on_both
def test_a_gather_from_more_bytes_than_its_indices_reach(target, rng):
    @mt.jit
    def look_up(Table, At, Y):
        with T.Kernel(1):
            table = T.alloc_shared((140_000,), T.uint8)
            T.copy(Table[0], table)
            for i in T.Parallel(100):
                Y[i] = table[At[i]]

    table, at = rng.integers(0, 256, 140_000, np.uint8), rng.integers(0, 140_000, 100, np.int32)
    assert_as_on_cpu(target, look_up, table, at, np.zeros(100, np.uint8))


@on_ascendc
@pytest.mark.parametrize("dtype", [np.float32, np.uint32])
def test_reductions_of_long_and_ragged_runs(target, dtype, rng):
    @mt.jit
    def reduce(X, Y):
        with T.Kernel(1):
            long = T.alloc_fragment((2, 13_001), X.dtype)
            cube = T.alloc_fragment((6, 5, 30), X.dtype)
            T.copy(X[0, 0], long)
            for b, r, c in T.Parallel(6, 5, 30):
                cube[b, r, c] = long[b % 2, 150 * b + 30 * r + c]
            T.reduce_min(long, Y[0, 0, :2])
            T.reduce_max(cube, Y[1:7, :5, :3])
            T.reduce_sum(cube, Y[7, :5, :30], dim=0, clear=False)
            T.reduce_absmax(cube, Y[8, :6, :30], dim=1)

    x = rng.integers(-99, 99, (2, 13_001)).astype(dtype)
    if dtype == np.float32:
        x[0, 40] = -np.nan
    assert_as_on_cpu(target, reduce, x, np.ones((9, 6, 30), dtype))


@on_ascendc
@pytest.mark.parametrize("format", ["mxfp4", "mxfp6_e2m3"])
def test_packed_tiles_are_written_in_parts(target, format, rng):
    @mt.jit
    def patch(Q, At, Y):
        with T.Kernel(1):
            tile = T.alloc_shared((3, 160), Q.data.dtype)
            T.copy(Q.data[0, -4], tile)
            T.copy(Q.data[:2, 8:28], tile[1, 4 * At[0]])
            for r, c in T.Parallel(3, 12):
                tile[r, c + 132] = 0.5 * (c - r)
            T.copy(tile, Y[0, 0])

    q = oracle.quantize(np.float32(rng.normal(size=(3, 149))), format)
    arrays = q, np.int32([15]), np.zeros((3, 160), np.float32)
    assert_as_on_cpu(target, patch, *arrays, orders=("stepped" if format == "mxfp4" else "pitched",))


@pytest.mark.parametrize("target", ["sim:ascend950-pto"], indirect=True)
@pytest.mark.parametrize(
    ("format", "dtype"), [("mxfp8_e4m3", np.float32), ("mxfp4", ml_dtypes.bfloat16), ("mxfp4", np.float16)]
)
def test_tquant_gives_way_where_its_bytes_differ(target, format, dtype, rng):
    @mt.jit
    def quantize(X, Q, Y):
        with T.Kernel(4, 2) as (i, j):
            T.quantize(X[4 * i : 4 * i + 4, 64 * j : 64 * j + 64], Q[4 * i, 64 * j])
            # TQUANT leaves the core saturating, unless CTRL is restored.
            Y[i, j] = T.float32(X[4 * i, 64 * j])

    x = (rng.normal(size=(16, 128)) * 2.0 ** rng.integers(-20, 9, (16, 1))).astype(dtype)
    x[4, 0], x[8, 0], x[13, :32], x[:, 104:] = np.inf, np.nan, -0.0, 1000
    q, y = target.output(format, (16, 104)), target.output("bfloat16", (4, 2))
    target.run(quantize, x, q, y)
    want = oracle.quantize(x[:, :104], format)
    assert_same_scaled(q.read(), want)
    assert not q.read().codes[[4, 8], :32].any()
    assert_equal(y.read(), x[::4, ::64].astype(ml_dtypes.bfloat16))
    assert "TQUANT" in target.compile(quantize, x, q, y).source


@on_ascendc
def test_tiles_that_nearly_fill_ub_leave_short_strips(target, rng):
    @mt.jit
    def square(X, Y):
        with T.Kernel(1):
            tile = T.alloc_shared((236, 256), T.float32)
            T.copy(X[0, 0], tile)
            for r, c in T.Parallel(236, 256):
                Y[r, c] = tile[r, c] * tile[r, 0]

    x = np.float32(rng.normal(size=(236, 256)))
    y = np.zeros(x.shape, np.float16)
    assert_as_on_cpu(target, square, x, y)
    assert "short strips" in str(target.compile(square, x, y).report)
