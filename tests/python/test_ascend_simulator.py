"""The faults that a tile program can have on Ascend, as its author sees them."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
from test_simulator import X, ints, line_of, look_up, shift

pytestmark = pytest.mark.parametrize("simulator", ["sim:ascend950", "sim:ascend950-pto"])


def fault_of(program, *arrays, target):
    with pytest.raises(mt.SimulationError) as raised:
        program(*arrays, target=target)
    return str(raised.value)


def test_blocks_that_write_one_element(simulator):
    y = np.zeros_like(X)
    message = fault_of(shift, X, y, ints(3), target=simulator)
    place = line_of(shift, "T.copy(tile, Y")
    assert re.search(rf"^\S*{place}: race on Y\[3, 0\]", message)
    blocks = re.findall(rf"{place}: pipe MTE3 of vector core 0 of block (\d) writes it", message)
    assert sorted(blocks) == ["0", "1"]
    assert message.endswith(f"in shift on {simulator}, with MICROTILE_SIM_SEED=0")

    # A fault leaves nothing behind, and launches from several threads share nothing.
    outputs = [np.zeros_like(X) for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda y: shift(X, y, ints(4), target=simulator), outputs))
    assert all(np.array_equal(y, X) for y in outputs)


def test_undefined_data_is_blamed_on_its_first_reader(simulator):
    @mt.jit
    def square(X, Y):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 32), T.float32)
            squares = T.alloc_fragment((8, 32), T.float32)
            T.copy(X[0:7, 0:32], tile[0:7, 0:32])
            for i, j in T.Parallel(8, 32):
                squares[i, j] = tile[i, j] * tile[i, j]
            T.copy(squares, Y)

    message = fault_of(square, X, X.copy(), target=simulator)
    assert re.search(
        rf"^\S*({line_of(square, 'T.Parallel')}|{line_of(square, '] * tile')}): uninitialised read of tile",
        message,
    )
    assert re.search(rf"{line_of(square, 'T.copy(squares')}: .* stores what depends on it to Y", message)

    # An output of seven rows drops the undefined one.
    y = np.zeros_like(X[:7])
    square(X, y, target=simulator)
    assert np.array_equal(y, X[:7] ** 2)


def test_a_loop_that_never_ends(simulator):
    arrays = np.arange(32, dtype=np.int32), ints(5, 1, 0), np.zeros(4, np.int32)
    assert re.search(
        f"{line_of(look_up, 'T.serial')}: endless loop", fault_of(look_up, *arrays, target=simulator)
    )
