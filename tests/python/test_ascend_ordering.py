"""Ascend's rings, shared addresses and synchronisation under control flow, against the CPU."""

import re

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
from checks import assert_equal
from targets import on_ascend
from test_tile_movement import whole_numbers

pytestmark = on_ascend


def assert_matches_cpu(target, program, inputs, shape):
    """Returns the kernel."""
    want, got = np.ones(shape, np.float32), np.ones(shape, np.float32)
    program(*inputs, want, target="cpu")
    program(*inputs, got, target=target.name)
    assert_equal(got, want)
    return program.compile(*inputs, got, target=target.name)


@mt.jit
def loops(Trips, A, B, C):
    with T.Kernel(C.shape[0]) as block:
        sums = T.alloc_fragment((2, 32, 32), T.float32)
        changed = T.alloc_fragment((32, 32), T.float32)
        T.clear(sums)
        T.fill(changed, 1)
        # Three loops load to L1, which is one more than has flags for a ring.
        for i in T.Pipelined(Trips[0]):
            a = T.alloc_shared((32, 64), A.dtype)
            T.copy(A[block, i * 64], a)
            for j in T.Pipelined(Trips[1]):
                b = T.alloc_shared((32, 64), B.dtype)
                T.copy(B[j, i * 64], b)
                with T.If(j != Trips[2]):
                    T.gemm(a, b, sums[0], transpose_B=True)
                T.gemm(b, a, changed, transpose_B=True)
            T.copy(sums[0], C[block, 0, 0, 0], atomic_add=True)
            with T.If(i == 1):
                T.clear(sums[0])
        for i in T.Pipelined(Trips[2]):
            b = T.alloc_shared((32, 64), B.dtype)
            T.copy(B[i, 0], b)
            T.gemm(b, b, sums[1], transpose_B=True, clear_accum=i == Trips[1])
            for r, c in T.Parallel(32, 32):
                changed[r, c] = sums[1, r, c] - changed[r, c]
        T.copy(sums, C[block, 1, 0, 0])
        T.copy(changed, C[block, 3, 0, 0])


def test_nested_and_sibling_loops_of_any_length(target, rng):
    a, b = (whole_numbers(rng, "bfloat16", (50, 170), 2) for _ in "ab")
    # The last has more blocks than there are cores.
    for blocks, *trips in (1, 0, 0, 0), (1, 3, 0, 1), (1, 1, 1, 0), (1, 0, 1, 3), (35, 3, 3, 2):
        assert_matches_cpu(target, loops, (np.int32(trips), a, b), (blocks, 4, 30, 31))


@pytest.mark.parametrize("layout", [None, "nz"])
def test_tiles_share_addresses_but_not_one_that_a_loop_carries(target, rng, layout):
    @mt.jit
    def program(X, Y):
        with T.Kernel(1):
            for i in T.serial(3):
                # Each takes over a third of its memory.
                shape = (256, 192 if layout else 96)
                carried, *passing = (T.alloc_shared(shape, X.dtype, layout=layout) for _ in range(3))
                with T.If(i == 0):
                    T.copy(X[0, 0], carried)
                T.copy(carried, Y[i, 0, 0, 0])
                for index, tile in enumerate(passing, 1):
                    T.copy(X[i + index, 0], tile)
                    T.copy(tile, Y[i, index, 0, 0])

    kernel = assert_matches_cpu(target, program, [whole_numbers(rng, "float32", (9, 40))], (3, 3, 9, 40))
    addresses = re.findall(rf"{'L1' if layout else 'UB'}:\w+: (?:196608|98304) bytes at (\d+)", kernel.ir)
    assert (len(addresses), len(set(addresses))) == (3, 2)


def test_more_pairs_of_pipes_than_semaphores(target, rng):
    @mt.jit
    def program(X, Y):
        with T.Kernel(1):
            pinned, operand = (T.alloc_shared((16, 16), X.dtype, layout=layout) for layout in ("nz", None))
            acc, held = (T.alloc_fragment((16, 16), T.float32) for _ in range(2))
            for tile in pinned, operand, acc, held:
                T.clear(tile)
            T.copy(X, operand)
            T.gemm(operand, operand, acc)
            # Twelve different pairs of pipes meet across the cores.
            places = {"p": pinned, "h": held, "a": acc, "0": Y[0, 0, 0], "1": Y[1, 0, 0]}
            for src, dst in "ph", "p1", "1h", "a1", "1h", "ah", "ah", "p0", "1p", "h1", "p1", "a1":
                T.copy(places[src], places[dst], atomic_add=dst.isdigit())

    kernel = assert_matches_cpu(target, program, [whole_numbers(rng, "float32", (16, 16))], (2, 16, 16))
    assert {int(id) for id in re.findall(r"semaphore .* id=(\d+)", kernel.ir)} == set(range(11))
