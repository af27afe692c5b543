"""Ascend's loads to L1 and stores from L0C, by value in the simulator and by the descriptors they use."""

import re
from itertools import product

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import oracle
from checks import assert_equal
from plain_types import PLAIN, convert
from targets import on_ascend, ten_bits
from test_tile_movement import assert_same, random, whole_numbers

pytestmark = on_ascend

ORDERS = ("pitched", "pitched_columns", "fractal")


def instructions(kernel, name):
    return re.findall(rf"^ *\w+\.\w+ {name}\b.*", kernel.ir, re.MULTILINE)


@mt.jit
def round_trip(*arrays, tile):
    with T.Kernel(T.ceildiv(arrays[0].shape[0], tile[0]), T.ceildiv(arrays[0].shape[1], tile[1])) as (i, j):
        for src, dst in zip(arrays[::2], arrays[1::2], strict=True):
            held = T.alloc_shared(tile, src.dtype, layout="nz")
            T.copy(src[i * tile[0], j * tile[1]], held)
            T.copy(held, dst[i * tile[0], j * tile[1]])


@pytest.mark.parametrize(
    ("shape", "tile"), [((37, 100), (24, 64)), ((64, 64), (64, 64))], ids=["ragged", "square"]
)
def test_a_round_trip_through_l1(target, rng, shape, tile):
    types = ("float32", "bfloat16", "int8", "int16", "int32", "mxfp8_e4m3")
    cases = [*product(types, ORDERS), ("mxfp4", "pitched"), ("mxfp4", "fractal"), ("mxfp6_e2m3", "pitched")]
    sources = [random(rng, dtype, shape) for dtype, _ in cases]
    results = [target.output(dtype, shape) for dtype, _ in cases]
    pairs = [(target.put(x, order), y) for x, (_, order), y in zip(sources, cases, results, strict=True)]
    kernel = target.compile(round_trip, *sum(pairs, ()), tile=tile)
    assert len(instructions(kernel, "dn2nz")) == len(types)
    assert len(instructions(kernel, "bursts L1")) == len(cases)
    assert not instructions(kernel, "bursts UB"), "no load may need the vector core"
    target.run(round_trip, *sum(pairs, ()), tile=tile)
    for case, x, y in zip(cases, sources, results, strict=True):
        assert_same(y.read(), x, str(case))


def test_a_tile_taller_than_one_move_from_l1(target, rng):
    x, y = random(rng, "int8", (4100, 20)), target.output("int8", (4100, 20))
    target.run(round_trip, x, y, tile=(4100, 32))
    assert_equal(y.read(), x)
    assert instructions(target.compile(round_trip, x, y, tile=(4100, 32)), "bursts L1")


def test_a_load_that_starts_before_the_array(target, rng):
    @mt.jit
    def program(Origin, *arrays):
        with T.Kernel(1):
            for src, dst in zip(arrays[::2], arrays[1::2], strict=True):
                tile = T.alloc_shared((32, 64), src.dtype, layout="nz")
                T.fill(tile, 1)
                T.copy(src[Origin[0], Origin[1] * 16], tile)
                T.copy(tile, dst)

    x = random(rng, "float16", (21, 43))
    for row, group in (-3, -1), (5, 1), (-40, 0), (0, 9):
        pairs = [(target.put(x, order), target.output("float16", (32, 64))) for order in ORDERS]
        target.run(program, np.int32([row, group]), *sum(pairs, ()))
        want = np.pad(x, 200)[200 + row :, 200 + group * 16 :][:32, :64]
        for order, (_, y) in zip(ORDERS, pairs, strict=True):
            assert_equal(y.read(), want, f"{order} from {row}, {group}")


@pytest.mark.parametrize(
    ("order", "transpose", "transfer"),
    [("pitched", False, "nd2nz"), ("interleaved", False, "nd2nz"), ("pitched", True, "dn2nz")],
)
def test_a_batch_is_one_descriptor_and_only_valid_matrices_are_touched(
    target, rng, order, transpose, transfer
):
    @mt.jit
    def program(First, X, Y):
        with T.Kernel(1):
            tile = T.alloc_shared((6, 24, 48), X.dtype, layout="nz")
            T.fill(tile, -1)
            T.copy(X[First[0], 0, 0], tile[1:5], transpose=transpose)
            T.copy(tile, Y)

    x = random(rng, "bfloat16", (5, 13, 21))
    matrices = x.swapaxes(1, 2) if transpose else x
    for first in 0, 3, 5, -1, -9:
        y = target.output("bfloat16", (6, 24, 48))
        operands = np.int32([first]), target.put(x, order), y
        target.run(program, *operands)
        want = np.full((6, 24, 48), -1.0)
        for batch in range(max(first, 0), min(first + 4, 5)):
            want[1 + batch - first] = np.pad(matrices[batch], (0, 48))[:24, :48]
        assert_equal(y.read(), want, f"from batch {first}")
    (load,) = instructions(target.compile(program, *operands), "[nd]+2nz")
    assert re.search(rf"{transfer} .* count=end_matrix - first_matrix ", load)


@mt.jit
def store(A, B, Scale, *results, accumulator, options):
    with T.Kernel(T.ceildiv(A.shape[0], 32), T.ceildiv(B.shape[0], 32)) as (i, j):
        a, b = (T.alloc_shared((32, 64), A.dtype) for _ in "ab")
        acc = T.alloc_fragment((32, 32), accumulator)
        T.copy(A[i * 32, 0], a)
        T.copy(B[j * 32, 0], b)
        T.gemm(a, b, acc, transpose_B=True, clear_accum=True)
        for result, (scale, relu, adds) in zip(results, options, strict=True):
            scale = {"none": None, "number": 0.375, "columns": Scale}[scale]
            T.copy(acc, result[i * 32, j * 32], scale=scale, relu=relu, atomic_add=adds)


# The accumulator, the result, its mode with no scale, and its mode with one.
MODES = [
    ("float32", "float32", "NoQuant", "VQF322F32_PRE"),
    ("float32", "float16", "F322F16", "VQF322F16_PRE"),
    ("float32", "bfloat16", "F322BF16", "VQF322BF16_PRE"),
    ("float32", "e4m3", "VQF322FP8_PRE", "VQF322FP8_PRE"),
    ("float32", "int8", "VQF322B8_PRE", "VQF322B8_PRE"),
    ("float32", "uint8", "VQF322B8_PRE", "VQF322B8_PRE"),
    ("int32", "int32", "NoQuant", None),
    ("int32", "float16", "VDEQF16", "VDEQF16"),
    ("int32", "bfloat16", "VQS322BF16_PRE", "VQS322BF16_PRE"),
    ("int32", "int8", "VREQ8", "VREQ8"),
    ("int32", "uint8", "VREQ8", "VREQ8"),
]


@pytest.mark.parametrize(("accumulator", "dtype", "plain_mode", "scaled_mode"), MODES)
def test_every_store_of_sums(target, rng, accumulator, dtype, plain_mode, scaled_mode):
    may_add = np.dtype(PLAIN[dtype]).itemsize > 1
    cases = list(product(ORDERS, ["none", "number", "columns"], [False, True], [False, True][: 1 + may_add]))
    options = tuple(case[1:] for case in cases)
    # The first is one square tile, so that only strides can tell its layouts apart.
    for m, n in (32, 32), (45, 59):
        a, b = (
            whole_numbers(rng, "int8" if accumulator == "int32" else "bfloat16", (x, 64), 9) for x in (m, n)
        )
        scale = rng.choice(np.float32([0, 0.25, 0.5, 3]), n)
        old = rng.integers(0, 9, (m, n)).astype(PLAIN[dtype])
        # In groups of 16 columns, which is how the fixpipe writes four-byte types.
        results = [
            target.put(old, "fractal16" if case[0] == "fractal" and old.itemsize == 4 else case[0])
            for case in cases
        ]
        operands = a, b, scale, *results
        target.run(store, *operands, accumulator=accumulator, options=options)
        for case, result in zip(cases, results, strict=True):
            want = oracle.gemm(a, b) * {"none": 1, "number": 0.375, "columns": scale}[case[1]]
            want = convert(np.maximum(want, 0) if case[2] else want, dtype)
            assert_equal(
                result.read(), convert(old.astype(np.float64) + want, dtype) if case[3] else want, str(case)
            )

    kernel = target.compile(store, *operands, accumulator=accumulator, options=options)
    for index, (order, scale, relu, adds) in enumerate(cases):
        transfer = dict(zip(ORDERS, ["nz2nd", "nz2dn", "nz2nz"], strict=True))[order]
        mode = plain_mode if scale == "none" else scaled_mode
        ending = f"mode={mode}( words=.* through FB:\\w+)?{' relu' * relu}{' atomic_add' * adds}$"
        pattern = rf"-> results_{index}_.*{ending}"
        assert any(re.search(pattern, line) for line in instructions(kernel, transfer)) == (mode is not None)


def test_the_fixpipe_keeps_ten_bits_of_a_scale_and_its_relu_follows_the_scale(target, rng):
    a, b = whole_numbers(rng, "bfloat16", (32, 64)), whole_numbers(rng, "bfloat16", (64, 64))
    scale = np.abs(random(rng, "float32", 64))
    # A negative scale sends its block to the vector core, which keeps every bit.
    scale[40] *= -1
    plain, rectified = (target.output("float32", (32, 64)) for _ in range(2))
    options = ("columns", False, False), ("columns", True, False)
    target.run(store, a, b, scale, plain, rectified, accumulator="float32", options=options)
    sums = np.float32(oracle.gemm(a, b))
    assert_equal(plain.read(), sums * ten_bits(scale))
    assert_equal(rectified.read(), np.maximum(sums * np.concatenate([ten_bits(scale[:32]), scale[32:]]), 0))


def test_the_launcher_stages_a_misaligned_transposed_output(target, rng):
    a, b = whole_numbers(rng, "bfloat16", (45, 64)), whole_numbers(rng, "bfloat16", (27, 64))
    turned = target.output("float32", (27, 45), "misaligned")
    operands = a, b, None, turned.array.T.view()
    constants = {"accumulator": "float32", "options": (("none", False, False),)}
    store(*operands, target=target.name, **constants)
    assert_equal(turned.read().T, oracle.gemm(a, b))
    kernel = store.compile(*operands, target=target.name, **constants)
    assert instructions(kernel, "nz2dn")
    assert "aligned to 32" in kernel.ir


def test_sums_are_stored_from_an_origin_before_the_array(target, rng):
    @mt.jit
    def program(Origin, A, B, *results):
        with T.Kernel(1):
            a, b = (T.alloc_shared((48, 32), A.dtype) for _ in "ab")
            acc = T.alloc_fragment((48, 48), T.float32)
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, acc, transpose_B=True, clear_accum=True)
            for result in results:
                T.copy(acc[5:, 16:], result[Origin[0] * 16, Origin[1] * 16], scale=0.5)

    a, b = whole_numbers(rng, "bfloat16", (48, 32), 2), whole_numbers(rng, "bfloat16", (48, 32), 2)
    results = [target.put(np.zeros((40, 40), PLAIN["float16"]), order) for order in ORDERS]
    target.run(program, np.int32([-1, -1]), a, b, *results)
    for order, result in zip(ORDERS, results, strict=True):
        assert_equal(result.read(), np.pad(oracle.gemm(a, b)[21:, 32:] / 2, [(0, 13), (0, 24)]), order)
