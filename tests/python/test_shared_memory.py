"""Tiles that are never in use together share memory, where they would not fit otherwise."""

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import operands
import oracle
from checks import assert_equal
from devices import Device
from targets import Target

BF16 = "bfloat16"
LIMITS = {"sm90": 227 * 1024, "gfx950": 160 * 1024}


def rows_that_fit(target, count):
    """The height at which `count` float32 tiles of 128 columns fit, and one more would not."""
    return LIMITS[target.name.removeprefix("sim:")] // (count * 512) // 8 * 8


@mt.jit
def carry(X, Out, *, rows):
    with T.Kernel(1):
        carried, first, second = (T.alloc_shared((rows, 128), T.float32) for _ in range(3))
        T.clear(carried)
        for step in T.serial(X.shape[0] // rows):
            for i, j in T.Parallel(rows, 128):
                first[i, j] = carried[rows - 1 - i, j]
            for i, j in T.Parallel(rows, 128):
                carried[i, j] = first[i, j] + X[step * rows + i, j]
                Out[0, step * rows + i, j] = first[i, 127 - j]
            # The text never mentions `carried` again, but the next iteration reads it.
            T.copy(X[step * rows, 0], second)
            for i, j in T.Parallel(rows, 128):
                Out[1, step * rows + i, j] = second[rows - 1 - i, j]


@pytest.mark.parametrize(
    "target", ["sim:sm90", "sim:gfx950", pytest.param("sm90", marks=pytest.mark.gpu)], indirect=True
)
def test_tiles_take_turns_beside_one_that_a_loop_carries(target, rng):
    rows = rows_that_fit(target, 2)
    x = rng.integers(100, size=(3, rows, 128)).astype(np.float32)
    out = target.output("float32", (2, 3 * rows, 128), "misaligned")
    target.run(carry, x.reshape(-1, 128), out, rows=rows)
    sums = np.array([0 * x[0], x[0], x[0, ::-1] + x[1]])[:, ::-1, ::-1]
    assert_equal(out.read(), np.reshape([sums, x[:, ::-1]], (2, -1, 128)))


def test_tiles_that_are_in_use_together_do_not_share():
    sm90 = Target("sm90", Device())
    x, out = np.zeros((8, 128), np.float32), np.zeros((2, 8, 128), np.float32)
    with pytest.raises(mt.CompileError, match="shared memory"):
        sm90.compile(carry, x, out, rows=rows_that_fit(sm90, 2) + 8)


def test_tiles_that_fit_lie_apart():
    x, out = np.zeros((8, 128), np.float32), np.zeros((2, 8, 128), np.float32)
    assert Target("sm90", Device()).compile(carry, x, out, rows=16).report.shared_bytes == 3 * 16 * 512


@mt.jit
def product_then_reversal(A, B, C, *, bk, splits):
    with T.Kernel(1, splits=splits):
        a, b = T.alloc_shared((64, bk), A.dtype), T.alloc_shared((128, bk), B.dtype)
        acc = T.alloc_fragment((64, 128), T.float32)
        result = T.alloc_shared((2, 64, 128), T.float32)
        steps = A.shape[1] // (bk * splits)
        T.clear(acc)
        for k in T.Pipelined(T.split_index() * steps, (T.split_index() + 1) * steps, num_stages=2):
            T.copy(A[0, k * bk], a)
            T.copy(B[0, k * bk], b)
            T.gemm(a, b, acc, transpose_B=True)
        with T.If(T.sum_splits(acc)):
            for layer in range(2):
                T.copy(acc, result[layer])
            for i, j in T.Parallel(64, 128):
                C[i, j] = result[0, 63 - i, j] + result[1, i, j]


@pytest.mark.parametrize(
    ("target", "bk", "splits"),
    [
        ("sim:sm90", 256, 3),
        ("sim:sm120", 128, 2),
        ("sim:gfx950", 192, 1),
        pytest.param("sm90", 256, 3, marks=pytest.mark.gpu),
    ],
    indirect=["target"],
)
def test_a_finished_ring_makes_room_for_sums_and_tiles(target, rng, bk, splits):
    a, b = (operands.grid(rng, BF16, (rows, 3 * bk * splits)) for rows in (64, 128))
    c = target.output("float32", (64, 128))
    target.run(product_then_reversal, a, b, c, bk=bk, splits=splits)
    product = oracle.gemm(a, b)
    assert_equal(c.read(), product[::-1] + product)


@mt.jit
def either_way(X, Flags, Out, *, rows, opposite):
    with T.Kernel(2) as block:
        is_set = Flags[block] != 0
        for sign, condition in [(1, is_set), (-1, ~is_set if opposite else Flags[1 - block] != 0)]:
            with T.If(condition):
                tile = T.alloc_shared((rows, 128), T.float32)
                for step in T.Pipelined(3, num_stages=2):
                    T.copy(X[step * rows, 0], tile)
                    for i, j in T.Parallel(rows, 128):
                        Out[block, step * rows + i, j] = sign * tile[rows - 1 - i, j]


@pytest.mark.parametrize(
    "target", ["sim:sm90", "sim:gfx950", pytest.param("sm90", marks=pytest.mark.gpu)], indirect=True
)
def test_rings_under_opposite_conditions_share(target, rng):
    rows = rows_that_fit(target, 2)
    x = rng.integers(100, size=(3, rows, 128)).astype(np.float32)
    out = target.put(np.zeros((2, 3 * rows, 128), np.float32))
    target.run(either_way, x.reshape(-1, 128), np.int32([1, 0]), out, rows=rows, opposite=True)
    assert_equal(out.read(), np.reshape([x[:, ::-1], -x[:, ::-1]], (2, -1, 128)))


def test_rings_under_other_conditions_do_not_share():
    sm90 = Target("sm90", Device())
    x, out = np.zeros((8, 128), np.float32), np.zeros((2, 8, 128), np.float32)
    with pytest.raises(mt.CompileError, match="shared memory"):
        sm90.compile(either_way, x, np.int32([1, 0]), out, rows=rows_that_fit(sm90, 2), opposite=False)
