"""The faults that a tile program can have, as its author sees them."""

import inspect
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import microtile as mt
import microtile.language as T

SIMULATED = {"target": "sim:sm90"}


def line_of(program, text):
    """A pattern for the place of the line that holds `text`."""
    lines, first = inspect.getsourcelines(inspect.unwrap(program))
    (number,) = (first + index for index, line in enumerate(lines) if text in line)
    return f"{re.escape(os.path.basename(inspect.getfile(inspect.unwrap(program))))}:{number}"


def fault_of(program, *arrays, **constants):
    with pytest.raises(mt.SimulationError) as raised:
        program(*arrays, **SIMULATED, **constants)
    return str(raised.value)


def ints(*values):
    return np.array(values, np.int32)


@mt.jit
def shift(X, Y, steps):
    with T.Kernel(2) as block:
        tile = T.alloc_shared((4, 32), T.float32)
        T.copy(X[block * 4, 0], tile)
        T.copy(tile, Y[block * steps[0], 0])


X = np.arange(256, dtype=np.float32).reshape(8, 32)


@pytest.mark.parametrize("seed", range(3))
def test_blocks_that_write_one_element(monkeypatch, seed):
    monkeypatch.setenv("MICROTILE_SIM_SEED", str(seed))
    y = np.zeros_like(X)
    message = fault_of(shift, X, y, ints(3))
    place = line_of(shift, "T.copy(tile, Y")
    assert re.search(rf"^\S*{place}: race on Y\[3, \d+\]", message)
    assert sorted(re.findall(rf"{place}: thread \d+ of block (\d) writes it", message)) == ["0", "1"]
    assert message.endswith(f"in shift on sim:sm90, with MICROTILE_SIM_SEED={seed}")

    shift(X, y, ints(4), **SIMULATED)
    assert np.array_equal(y, X)


def test_a_report_quotes_the_generated_source():
    arguments = X, np.zeros_like(X), ints(0)
    number, quote = re.search(r"(\d+) \| (.{40})", fault_of(shift, *arguments)).groups()
    assert quote in shift.compile(*arguments, **SIMULATED).source.splitlines()[int(number) - 1]


def test_arguments_that_share_memory():
    memory = np.zeros((12, 32), np.float32)
    message = fault_of(shift, memory[:8], memory[4:], ints(4))
    assert re.search(rf"{line_of(shift, 'T.copy(X')}: thread \d+ of block 1 reads it", message)
    assert re.search(rf"{line_of(shift, 'T.copy(tile, Y')}: thread \d+ of block 0 writes it", message)
    # In place, each block touches only its own rows.
    shift(memory[:8], memory[:8], ints(4), **SIMULATED)


def test_atomic_updates_race_only_with_other_accesses():
    @mt.jit
    def count(total, seen, looks):
        with T.Kernel(40) as block:
            for _ in T.Parallel(128):
                T.atomic_add(total[0], 1)
            with T.If(looks[0] != 0):
                seen[block] = total[0]

    total, seen = ints(0), np.zeros(40, np.int32)
    count(total, seen, ints(0), **SIMULATED)
    assert total[0] == 40 * 128
    message = fault_of(count, total, seen, ints(1))
    assert "race on total[0]" in message and "updates it atomically" in message and "reads it" in message


def test_a_tile_that_is_partly_written():
    @mt.jit
    def half(X, Y):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 32), T.float32)
            T.copy(X[0:7, 0:32], tile[0:7, 0:32])
            T.copy(tile, Y)

    place = line_of(half, "T.copy(tile, Y)")
    assert re.search(rf"{place}: uninitialised read of tile\[7, \d+\]", fault_of(half, X, X.copy()))


@pytest.mark.parametrize("multiplies", [True, False])
def test_a_fragment_that_one_block_does_not_clear(multiplies):
    @mt.jit
    def add_up(A, C, *, multiplies):
        with T.Kernel(2) as block:
            a = T.alloc_shared((64, 64), A.dtype)
            acc = T.alloc_fragment((64, 64), T.float32)
            T.copy(A, a)
            with T.If(block == 0):
                T.clear(acc)
            if multiplies:
                T.gemm(a, a, acc, transpose_B=True)
            else:
                for i, j in T.Parallel(64, 64):
                    acc[i, j] += a[i, j]
            T.copy(acc, C[block * 64, 0])

    message = fault_of(
        add_up, np.ones((64, 64), np.float16), np.ones((128, 64), np.float32), multiplies=multiplies
    )
    assert re.search(
        rf"{line_of(add_up, 'T.gemm' if multiplies else '+=')}: uninitialised read of acc", message
    )


@mt.jit
def look_up(table, settings, out):
    with T.Kernel(1):
        tile = T.alloc_shared((32,), T.int32)
        T.copy(table, tile)
        for step in T.serial(0, 4, settings[2]):
            out[step] = tile[settings[0]] // settings[1]


@pytest.mark.parametrize(
    ("settings", "text", "fault"),
    [
        ((32, 1, 1), "out[step]", "out of range: index 32 into tile, on an axis of 32"),
        ((-1, 1, 1), "out[step]", "out of range: index -1 into tile"),
        ((5, 0, 1), "out[step]", "an integer division by zero"),
        ((5, 1, 0), "T.serial", "endless loop"),
    ],
)
def test_values_that_a_program_cannot_take(settings, text, fault):
    table, out = np.arange(32, dtype=np.int32), np.zeros(4, np.int32)
    assert re.search(f"{line_of(look_up, text)}: {fault}", fault_of(look_up, table, ints(*settings), out))
    look_up(table, ints(31, 2, 2), out, **SIMULATED)
    assert list(out) == [15, 0, 15, 0]


def test_floats_become_integers_as_on_a_device():
    @mt.jit
    def truncate(x, *outputs):
        with T.Kernel(1):
            for out in outputs:
                for i in T.Parallel(8):
                    out[i] = T.cast(x[i], out.dtype)

    x = np.float32([np.nan, np.inf, -np.inf, 3e9, -3e9, 1e19, -2.9, 2.9])
    outputs = [np.zeros(8, dtype) for dtype in (np.int8, np.int32, np.uint32, np.int64)]
    truncate(x, *outputs, **SIMULATED)
    for out in outputs:
        limits = np.iinfo(out.dtype)
        assert out.tolist() == [min(max(int(value), limits.min), limits.max) for value in np.nan_to_num(x)]


def test_the_seed_changes_the_order(monkeypatch):
    @mt.jit
    def add_up(x, total):
        with T.Kernel(4) as block:
            for i in T.Parallel(256):
                T.atomic_add(total[0], x[block * 256 + i])

    def total_for(seed):
        monkeypatch.setenv("MICROTILE_SIM_SEED", seed)
        total = np.zeros(1, np.float32)
        add_up(x, total, **SIMULATED)
        return total[0]

    x = np.random.default_rng(0).standard_normal(1024, np.float32)
    assert total_for("") == total_for("0")
    assert len({total_for(str(seed)) for seed in range(8)}) > 1
    with pytest.raises(ValueError, match=r"MICROTILE_SIM_SEED must be an integer.*'7x'"):
        total_for("7x")


def test_threads_simulate_side_by_side():
    def run(step):
        y = np.zeros_like(X)
        try:
            shift(X, y, ints(step), **SIMULATED)
        except mt.SimulationError:
            return "fault"
        return np.array_equal(y, X)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, [4, 1] * 16)) == [True, "fault"] * 16


def test_the_host_compiler(tmp_path):
    def run(compiler):
        script = (
            "import microtile as mt, numpy; mt.quantize(numpy.ones((1, 32), 'f'), 'mxfp8', target='sim:sm90')"
        )
        environment = os.environ | {"CXX": compiler, "MICROTILE_CACHE_DIR": str(tmp_path)}
        return subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, text=True
        ).stderr

    assert re.search(
        r"DeviceError: a simulator needs a C\+\+ compiler.*set CXX.*No such file", run(f"{tmp_path}/c++")
    )
    compiler = f"{os.environ.get('CXX', 'c++')} -g0"
    assert run(compiler) == ""
    (binary,) = tmp_path.glob("sim_quantize*/kernel.so")
    built = binary.stat().st_mtime_ns
    assert run(compiler) == "" and binary.stat().st_mtime_ns == built
