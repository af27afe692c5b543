"""Spellings that an author may well choose, and that must not go wrong silently."""

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import oracle
from checks import assert_equal


@pytest.fixture(params=["cpu", "sim:sm90"])
def target(request):
    return request.param


@pytest.mark.parametrize("format", ["mxfp8_e4m3", "mxfp6_e2m3", "mxfp4"])
@pytest.mark.parametrize("width", [41, 48])
def test_columns_past_the_edge_do_not_choose_a_scale(target, format, width, rng):
    @mt.jit
    def kernel(X, Q):
        with T.Kernel(1):
            tile = T.alloc_fragment((16, 64), T.float32)
            T.copy(X, tile)
            for r, c in T.Parallel(16, 64):
                tile[r, c] -= 128
            T.quantize(tile, Q[0, 0])

    x = rng.integers(-6, 7, (13, width)).astype(np.float32)
    q = mt.quantize(np.zeros_like(x), format)
    kernel(x + 128, q, target=target)
    expected = oracle.quantize(x, format)
    assert_equal(q.scales, expected.scales)
    assert_equal(mt.dequantize(q), oracle.dequantize(expected))


def test_a_tensor_factor_is_not_lost_in_a_tile(target):
    @mt.jit
    def read(Q, X):
        with T.Kernel(1):
            tile = T.alloc_shared((16, 64), Q.dtype)
            T.copy(Q, tile)
            T.dequantize(tile, X)

    @mt.jit
    def write(Q, X):
        with T.Kernel(1):
            tile = T.alloc_shared((16, 64), Q.dtype)
            T.quantize(X, tile)
            T.copy(tile, Q)

    x = np.ones((16, 64), np.float32)
    for kernel, remedy in ((read, "multiply"), (write, "divide")):
        with pytest.raises(mt.CompileError, match=f"never reads: {remedy} by Q.global_scale"):
            kernel(mt.quantize(x, "nvfp4"), x, target=target)


@pytest.mark.parametrize("length", [1, 40])
def test_a_whole_argument_scales_each_column_or_all(target, length):
    @mt.jit
    def kernel(X, S, Y):
        with T.Kernel(3) as j:
            tile = T.alloc_fragment((8, 16), T.float32)
            T.copy(X[0, j * 16], tile)
            T.copy(tile, Y[0, j * 16], scale=S)

    x, s = np.arange(320, dtype=np.float32).reshape(8, 40), np.arange(2, 2 + length, dtype=np.float32)
    y = np.zeros_like(x)
    kernel(x, s, y, target=target)
    assert_equal(y, x * s)


def test_a_guarded_division_never_divides_by_zero(target):
    @mt.jit
    def kernel(X, Y):
        with T.Kernel(1):
            for i in T.Parallel(5):
                Y[i] = T.if_then_else(X[i] != 0, 7 // X[i], -5)

    y = np.zeros(5, np.int32)
    kernel(np.array([2, 0, -2, 0, 7], np.int32), y, target=target)
    assert y.tolist() == [3, -5, -4, -5, 1]


@pytest.mark.parametrize("allocate", [T.alloc_shared, T.alloc_fragment])
def test_a_tile_may_be_read_where_no_point_writes(target, allocate, rng):
    @mt.jit
    def kernel(X, Y):
        with T.Kernel(1):
            tile = allocate((16, 12), T.float32)
            T.copy(X, tile[0:8])
            for k in T.serial(1, 12):
                for r in T.Parallel(8):
                    tile[r, k] += tile[r, k - 1]
            T.copy(tile[0:8], tile[8:16])
            T.copy(tile, Y)

    x, y = rng.integers(-9, 9, (8, 12)).astype(np.float32), np.zeros((16, 12), np.float32)
    kernel(x, y, target=target)
    assert_equal(y, np.tile(x.cumsum(axis=1), (2, 1)))


def test_a_declared_block_axis_and_a_run_time_clear(target, rng):
    @mt.jit
    def kernel(A, B, C):
        with T.Kernel(1):
            a = T.alloc_shared((16, 32), T.bfloat16)
            b = T.alloc_shared((32, 24), T.mxfp8, block_axis=0)
            acc = T.alloc_fragment((16, 24), T.float32)
            for k in T.serial(3):
                T.copy(A[0, k * 32], a)
                T.quantize(B[k * 32, 0], b)
                T.gemm(a, b, acc, clear_accum=k <= 1)
            T.copy(acc, C)

    a = rng.integers(-4, 5, (16, 96)).astype(np.float32)
    # Exact only if each column has scales of its own.
    b = (rng.integers(-4, 5, (96, 24)) * 4.0 ** np.arange(24)).astype(np.float32)
    c = np.zeros((16, 24), np.float32)
    kernel(a, b, c, target=target)
    assert_equal(c, a[:, 32:] @ b[32:])


def test_a_negative_index_does_not_give_a_slice_of_zeros(target):
    @mt.jit
    def kernel(X, Y):
        with T.Kernel(1):
            T.copy(X[-1, 0:8], Y)

    with pytest.raises(mt.CompileError, match="index -1 is outside X"):
        kernel(np.ones((2, 8), np.float32), np.ones(8, np.float32), target=target)


@pytest.mark.parametrize("allocate", [T.alloc_shared, T.alloc_fragment])
def test_a_slice_of_a_tile_may_have_a_run_time_length(target, allocate, rng):
    @mt.jit
    def kernel(X, Lengths, Y, Q):
        with T.Kernel(1):
            rows, columns = Lengths[0], Lengths[1]
            tile = allocate((16, 64), T.float32)
            T.copy(X, tile)
            T.copy(tile[:rows, :columns], Y[1 : 1 + rows, :columns], scale=2)
            T.quantize(tile[:rows, :columns], Q[0, 0])

    x = rng.integers(-6, 7, (16, 64)).astype(np.float32)
    x[:, 9:] = 2.0**40
    y, q = np.full((20, 64), 7, np.float32), mt.quantize(np.full((16, 64), 7, np.float32), "mxfp8")
    kernel(x, np.array([5, 9], np.int32), y, q, target=target)
    expected = np.full((20, 64), 7, np.float32)
    expected[1:6, :9] = 2 * x[:5, :9]
    assert_equal(y, expected)
    values = mt.dequantize(q)
    assert_equal(values[:5, :9], x[:5, :9])
    assert (values[5:] == 7).all()
    assert (values[:, 32:] == 7).all()


def test_a_reduction_goes_to_an_origin_and_a_fragment_fills_by_rows(target, rng):
    @mt.jit
    def kernel(X, Y):
        with T.Kernel(2) as i:
            tile = T.alloc_fragment((16, 16), T.float32)
            for r in T.serial(16):
                T.copy(X[i * 16 + r, :], tile[r, :])
            T.reduce_sum(tile, Y[i * 16])

    x, y = rng.integers(-9, 9, (30, 16)).astype(np.float32), np.zeros(30, np.float32)
    kernel(x, y, target=target)
    assert_equal(y, x.sum(axis=1))


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4"])
def test_tensor_factors_serve_as_a_scale(target, format):
    @mt.jit
    def kernel(X, Q, Y, Z):
        with T.Kernel(2) as j:
            T.copy(X[0:4, j * 8 : j * 8 + 8], Y[0, j * 8], scale=Q.global_scale)
            T.copy(X[0:4, j * 8 : j * 8 + 8], Z[0, j * 8], scale=Q.global_scale[j * 8 : j * 8 + 8])

    x, y, z = np.ones((3, 4, 16), np.float32)
    factors = np.arange(1, 17, dtype=np.float32) if format == "nvfp4" else None
    kernel(x, mt.quantize(np.ones((16, 32), np.float32), format, global_scale=factors), y, z, target=target)
    for result in (y, z):
        assert_equal(result, x if factors is None else x * factors)


def test_clearing_part_of_a_block_keeps_the_rest(target):
    @mt.jit
    def kernel(Q, Y, Bytes):
        with T.Kernel(1):
            tile = T.alloc_shared((2, 64), Q.dtype)
            T.copy(Q, tile)
            T.clear(tile[:, 0:42])
            T.dequantize(tile, Y)
            T.copy(tile.scales, Bytes)

    y, scales = np.ones((2, 64), np.float32), np.ones((2, 2), np.uint8)
    kernel(mt.quantize(y, "mxfp8"), y, scales, target=target)
    assert_equal(y, np.tile(np.arange(64) >= 42, (2, 1)).astype(np.float32))
    assert scales.tolist() == [[0, 119]] * 2


def test_inverting_a_host_condition_is_refused(target):
    @mt.jit
    def kernel(Y):
        with T.Kernel(1), T.If(-2):
            Y[0] = 1

    with pytest.raises(TypeError, match="write `not`"):
        kernel(np.zeros(1, np.float32), target=target)


@pytest.mark.parametrize("guard", ["right", "wrong"])
def test_a_masked_read_of_a_neighbour(target, guard):
    @mt.jit
    def kernel(X, Y):
        with T.Kernel(1):
            tile = T.alloc_shared((16,), T.float32)
            T.copy(X, tile)
            for c in T.Parallel(16):
                Y[c] = T.if_then_else(c < 15 if guard == "right" else c > 0, tile[c + 1], 0)

    x, y = np.arange(16, dtype=np.float32), np.ones(16, np.float32)
    if guard == "wrong" and target != "cpu":
        with pytest.raises(mt.SimulationError, match="16"):
            kernel(x, y, target=target)
    else:
        kernel(x, y, target=target)
        assert y[1:].tolist() == [*range(2, 16), 0]


def test_a_small_accumulator_that_is_cleared_too_late():
    @mt.jit
    def kernel(A, C):
        with T.Kernel(1):
            a = T.alloc_shared((16, 16), T.bfloat16)
            acc = T.alloc_fragment((16, 16), T.float32)
            T.copy(A, a)
            for _ in T.serial(2):
                T.gemm(a, a, acc)
                T.copy(acc, C)
                T.clear(acc)

    with pytest.raises(mt.SimulationError, match="uninitialised read of acc"):
        kernel(*np.ones((2, 16, 16), np.float32), target="sim:sm90")


@mt.jit
def add_to_chosen_rows(X, Limits, Y, *, wakes_rows):
    with T.Kernel(1):
        sums, limits = T.alloc_fragment((64, 64), T.int32), T.alloc_fragment((64,), T.int32)
        T.clear(sums)
        T.copy(Limits, limits)
        for step in T.serial(X.shape[0]):
            for i, j in T.Parallel(64, 64):
                with T.If(limits[i] > 0):
                    sums[i, j] += X[step, i, j]
            if wakes_rows:
                for i in T.Parallel(64):
                    with T.If(limits[i] < 0):
                        limits[i] = 1
        T.copy(sums, Y)


@pytest.mark.parametrize("wakes_rows", [False, True])
def test_a_loop_that_most_threads_have_no_part_in(target, rng, wakes_rows):
    """They may skip it, unless the loop changes who has."""
    x, limits = rng.integers(1, 9, (3, 64, 64), np.int32), np.zeros(64, np.int32)
    limits[[5, 63]], limits[40] = 1, -1
    y = np.zeros((64, 64), np.int32)
    add_to_chosen_rows(x, limits, y, wakes_rows=wakes_rows, target=target)
    late = x[1:].sum(0) * (limits < 0)[:, None] * wakes_rows
    assert_equal(y, x.sum(0) * (limits > 0)[:, None] + late)
