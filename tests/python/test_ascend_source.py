"""What Ascend's two dialects print around the instructions: names, scalar arithmetic and the launcher."""

import re

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import operands
import oracle
from checks import assert_equal
from plain_types import PLAIN, convert
from targets import on_ascend

pytestmark = on_ascend

AWKWARD_NAMES = (
    *("int", "half", "int32_t", "mt", "stream", "error", "params", "block_idx", "errno", "rows", "sqrt"),
    *("Add", "TLOAD", "PIPE_V", "AICORE", "__gm__", "9", "é", "*/ x; // \\", "a\n#endif", "<<<", "X", "x"),
)


def test_names_stay_text(target):
    @mt.jit
    def TSTORE(stream, NULL):
        with T.Kernel(1):
            total = NULL.shape[0]
            for name in AWKWARD_NAMES:
                total = T.let(total + 1, name=name)
            last = stream[0, 0]
            for name in AWKWARD_NAMES:
                tile = T.alloc_shared((2, 8), T.int32, name=name)
                T.copy(last, tile)
                last = tile
            for row, column in T.Parallel(2, 8):
                NULL[row, column] = last[row, column] + total

    x, y = np.arange(16, dtype=np.int32).reshape(2, 8), target.output("int32", (2, 8))
    target.run(TSTORE, x, y)
    assert_equal(y.read(), x + 2 + len(AWKWARD_NAMES))


@mt.jit
def on_the_scalar_unit(X, *results, functions):
    with T.Kernel(1):
        for i in T.serial(X.shape[0]):
            for function, result in zip(functions, results, strict=True):
                # A let of a real number would be left to the vector unit.
                result[i] = T.reinterpret(T.let(T.reinterpret(function(X, i), T.int32)), result.dtype)


def assert_scalars(target, x, cases):
    """Each case is a function of an array and an index, its type, and the values that it should give."""
    results = [target.output(dtype, want.shape) for _, dtype, want in cases]
    functions = tuple(function for function, _, _ in cases)
    target.run(on_the_scalar_unit, x, *results, functions=functions)
    kernel = target.compile(on_the_scalar_unit, x, *results, functions=functions)
    assert "mt::bit_cast<int32_t>" in kernel.source
    for index, (result, (_, _, want)) in enumerate(zip(results, cases, strict=True)):
        assert_equal(result.read(), want, f"case {index}")


def test_reals_on_the_scalar_unit(target, rng):
    ties = [
        0.5,
        1.5,
        2.5,
        1 + 2**-8,
        1 + 3 * 2**-11,
        1.0625,
        2**-25,
        3 * 2**-25,
        3 * 2**-10,
        65520,
        464,
        2**23 + 1,
    ]
    edges = [0, 1e-40, 2**31, 3.4e38, np.inf, np.nan, *ties, *np.exp2(rng.uniform(-26, 18, 40))]
    x = np.float32([*edges, *np.negative(edges)])
    wide = np.nan_to_num(x.astype(np.float64), nan=0, posinf=np.inf, neginf=-np.inf)
    with np.errstate(invalid="ignore"):
        cases = [
            (lambda X, i: T.round(X[i]), "float32", np.rint(x)),
            (lambda X, i: T.floor(X[i]), "float32", np.floor(x)),
            (lambda X, i: T.sqrt(T.abs(X[i])), "float32", np.sqrt(abs(x))),
            (lambda X, i: T.min(X[i], 2.0), "float32", np.minimum(x, 2)),
            (lambda X, i: T.max(-X[i], -T.infinity()), "float32", -x),
            (lambda X, i: X[i - 1] / 3 - X[i + 1], "float32", np.pad(x, 1)[:-2] / 3 - np.pad(x, 1)[2:]),
            (lambda X, i: T.int32(X[i]), "int32", convert(np.trunc(wide), "int32")),
            (lambda X, i: T.int32(T.uint8(X[i])), "int32", convert(np.trunc(wide), "uint8")),
            (lambda X, i: T.float32(T.reinterpret(X[i], T.uint32)), "float32", np.float32(x.view(np.uint32))),
            *(
                (lambda X, i, dtype=dtype: T.float32(T.cast(X[i], dtype)), "float32", convert(x, dtype))
                for dtype in ("float16", "bfloat16", "e4m3", "e5m2")
            ),
        ]
    assert_scalars(target, x, cases)


@pytest.mark.parametrize("dtype", ["float16", "e4m3", "e5m2"])
def test_the_scalar_unit_reads_narrow_reals(target, dtype):
    size = np.dtype(PLAIN[dtype]).itemsize
    x = (np.arange(256) * (1 if size == 1 else 257)).astype(f"u{size}").view(PLAIN[dtype])
    with np.errstate(invalid="ignore"):
        values = x.astype(np.float64) + 0
    assert_scalars(target, x, [(lambda X, i: T.float32(X[i]), "float32", values)])


@pytest.mark.parametrize("format", ["mxfp4", "mxfp6_e3m2", "mxint8"])
def test_the_scalar_unit_reads_the_parts_of_a_scaled_array(target, rng, format):
    x = operands.random(rng, format, (45,))
    cases = [(lambda X, i: T.float32(X.data[i]) * T.float32(X.scales[i // 32]), "float32", oracle.values(x))]
    assert_scalars(target, x, cases)


def test_what_the_scalar_unit_lacks_is_refused_at_its_line(target):
    @mt.jit
    def program(X, Y):
        with T.Kernel(1), T.If(T.exp(X[0]) > 2):
            Y[0] = 1

    line = program.__wrapped__.__code__.co_firstlineno + 2
    with pytest.raises(mt.CompileError, match=rf"source\.py:{line}: Ascend's scalar unit has no exp"):
        target.compile(program, np.zeros(4, np.float32), np.zeros(4, np.float32))


@mt.jit
def shifted_square(A, C, Shift):
    with T.Kernel(1):
        a = T.alloc_shared((16, 16), A.dtype)
        acc = T.alloc_fragment((16, 16), T.float32)
        first_row, shift = T.let(A.shape[0] - 16, name="origin"), T.let(Shift[0], name="addend")
        T.copy(A[first_row, 0], a)
        T.gemm(a, a, acc, transpose_B=True, clear_accum=True)
        for row, column in T.Parallel(16, 16):
            C[row, column] = acc[row, column] + shift


def test_each_core_has_only_the_scalars_and_arrays_that_it_needs(target):
    arrays = np.ones((20, 16), np.float16), np.zeros((16, 16), np.float32), np.ones(1, np.int32)
    source = target.compile(shifted_square, *arrays).source
    cube, vector = (
        set(re.findall(r"\w+", re.search(rf"void {core}_core\(.*?^}}", source, re.DOTALL | re.MULTILINE)[0]))
        for core in ("cube", "vector")
    )
    names = {"a", "origin", "c", "shift", "addend"}
    assert (cube & names, vector & names) == ({"a", "origin"}, {"c", "shift", "addend"})


def test_a_pitch_that_no_descriptor_holds_is_refused(target):
    # Nothing is read, so no memory need lie there.
    row, results = np.ones((1, 16), np.float16), np.zeros((16, 16), np.float32)
    far = np.lib.stride_tricks.as_strided(row, (2, 16), (2**40, 2))
    with pytest.raises(ValueError, match="past what Ascend's transfers take"):
        shifted_square(far, results, np.ones(1, np.int32), target=target.name)
    assert not results.any()


@pytest.mark.parametrize("strides", [(20, 4), (-20, 4), (4, 12), (44, 8)], ids=str)
def test_the_launcher_copies_arrays_that_are_off_their_elements(target, strides):
    @mt.jit
    def double(X):
        with T.Kernel(1):
            for row, column in T.Parallel(2, 5):
                X[row, column] *= 2

    memory, expected = np.arange(200, dtype=np.uint8) % 8, np.arange(200, dtype=np.uint8) % 8
    np.ndarray((3, 5), np.int32, expected, 61, strides)[:2] *= 2
    double(np.ndarray((3, 5), np.int32, memory, 61, strides), target=target.name)
    assert_equal(memory, expected)
