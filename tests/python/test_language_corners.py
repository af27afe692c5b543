"""Spellings that an author may well choose, and that must not go wrong silently."""

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import oracle
from checks import assert_equal

pytestmark = pytest.mark.parametrize("target", ["cpu", "sim:sm90"])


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
