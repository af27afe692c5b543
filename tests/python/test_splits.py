"""Splits that share out the totals of a sum."""

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import operands
import oracle
from checks import assert_equal
from targets import on_every_target


def add_held_parts(acc, C, length, dim):
    """Adds, so that a part with two holders would show."""
    for part, holds in enumerate(T.scatter_splits(acc, length, dim)):
        start = part * length
        cut = (slice(None),) * dim + (slice(start, min(start + length, acc.shape[dim])),)
        with T.If(holds):
            T.copy(acc[cut], C[cut], atomic_add=True)


@mt.jit
def add_layers(X, Y, *, shape, splits, length, dim):
    with T.Kernel(1, splits=splits):
        acc = T.alloc_fragment(shape, T.float32)
        T.copy(X[T.split_index(), 0, 0], acc)
        add_held_parts(acc, Y, length, dim)


@mt.jit
def product(A, B, C, *, rows, splits, length, dim):
    with T.Kernel(1, splits=splits):
        a, b = T.alloc_shared((rows, 128), A.dtype), T.alloc_shared((128, 128), B.dtype)
        acc = T.alloc_fragment((rows, 128), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.split_index() * 2, T.split_index() * 2 + 2, num_stages=3):
            T.copy(A[0, k * 128], a)
            T.copy(B[0, k * 128], b)
            T.gemm(a, b, acc, transpose_B=True)
        add_held_parts(acc, C, length, dim)


@on_every_target
@pytest.mark.parametrize(
    ("shape", "splits", "length", "dim"),
    [((64, 128), 2, 32, 0), ((80, 128), 3, 32, 0), ((48, 128), 8, 16, 0), ((8, 64), 4, 16, 1)],
)
def test_each_part_has_one_holder_that_adds_in_order(target, rng, shape, splits, length, dim):
    x = (rng.standard_normal((splits, *shape)) * 2.0 ** rng.integers(0, 20, (splits, *shape))).astype("f4")
    y = target.put(np.zeros(shape, np.float32))
    target.run(add_layers, x, y, shape=shape, splits=splits, length=length, dim=dim)
    assert_equal(y.read(), np.cumsum(x, axis=0, dtype=np.float32)[-1])


@pytest.mark.parametrize(
    "target", ["sim:sm90", pytest.param("sm90", marks=pytest.mark.gpu)], indirect=["target"]
)
@pytest.mark.parametrize(
    ("b_type", "rows", "splits", "length", "dim", "parts"),
    [
        ("mxfp4", 256, 4, 64, 0, 4),  # The totals arrive where the ring was.
        ("mxfp4", 224, 3, 80, 0, 3),
        ("mxfp4", 224, 3, 112, 0, 2),
        ("mxfp4", 64, 8, 8, 0, 8),
        ("bfloat16", 128, 2, 64, 1, 2),
        ("bfloat16", 128, 2, 64, 0, 1),  # Each warpgroup has one part's rows.
    ],
)
def test_hopper_shares_out_the_sums_of_a_product(target, rng, b_type, rows, splits, length, dim, parts):
    a, b = (
        operands.grid(rng, "bfloat16", (rows, 256 * splits)),
        operands.grid(rng, b_type, (128, 256 * splits)),
    )
    c = target.put(np.zeros((rows, 128), np.float32))
    constants = {"rows": rows, "splits": splits, "length": length, "dim": dim}
    target.run(product, a, b, c, **constants)
    assert_equal(c.read(), oracle.gemm(a, b))
    report = str(target.compile(product, a, b, c, **constants).report)
    assert (f"in {parts} parts" if parts > 1 else "one split holds all the totals") in report


@pytest.mark.parametrize(("length", "dim", "message"), [(8, 0, "use a length of 16"), (16, 2, "dim must be")])
def test_parts_that_do_not_suit_the_splits_are_refused(length, dim, message):
    x, y = np.zeros((2, 32, 8), np.float32), np.zeros((32, 8), np.float32)
    with pytest.raises(mt.CompileError, match=message):
        add_layers(x, y, shape=(32, 8), splits=2, length=length, dim=dim)


@mt.jit
def guarded_sums(X, Y, Flags, *, choice="layer", named=False):
    with T.Kernel(1, splits=2) as block:
        for layer in range(2):
            flag = Flags[{"layer": layer, "split": T.split_index(), "block": block}[choice]]
            with T.If((T.let(flag) if named else flag) * T.num_cores() != 0):
                acc = T.alloc_fragment((16, 64), T.float32)
                T.copy(X[layer, T.split_index(), 0, 0], acc)
                add_held_parts(acc, Y, 8, 0)


@on_every_target
@pytest.mark.parametrize("flags", [(0, 0), (0, 1), (1, 0), (1, 1)], ids=str)
def test_sums_under_conditions_of_the_whole_grid(target, rng, flags):
    x, y = rng.integers(99, size=(2, 2, 16, 64)).astype("f4"), target.put(np.zeros((16, 64), np.float32))
    target.run(guarded_sums, x, y, np.int32(flags), named=flags[0] == 1)
    assert_equal(y.read(), flags[0] * x[0].sum(0) + flags[1] * x[1].sum(0))


@pytest.mark.parametrize("choice", ["split", "block"])
@pytest.mark.parametrize("named", [False, True])
def test_a_sum_under_any_other_condition_is_refused(choice, named):
    x, y = np.zeros((2, 2, 16, 64), np.float32), np.zeros((16, 64), np.float32)
    with pytest.raises(mt.CompileError, match="under a condition"):
        guarded_sums(x, y, np.int32([1, 0]), choice=choice, named=named)
