"""Loads, stores, batches, conversions and quantization of tiles. One kernel makes each test's copies."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import operands
import oracle
from checks import assert_equal, assert_same_bits, assert_same_scaled
from oracle import FORMATS, RULES
from plain_types import INTEGERS, PLAIN, convert
from targets import SENTINEL, blank, on_every_target, ten_bits

pytestmark = on_every_target

MEMORY_ORDERS = ("pitched", "pitched_columns", "fractal")


def random(rng, dtype, shape):
    if dtype in FORMATS:
        return replace(operands.random(rng, dtype, shape), factor=None)
    if dtype in INTEGERS:
        limits = np.iinfo(INTEGERS[dtype])
        return rng.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)
    return rng.standard_normal(shape).astype(PLAIN[dtype])


def whole_numbers(rng, dtype, shape, largest=4):
    return rng.integers(-largest, largest + 1, shape).astype(PLAIN[dtype])


def assert_same(got, want, what):
    (assert_same_scaled if isinstance(want, oracle.Scaled) else assert_same_bits)(got, want, what)


@mt.jit
def move(*arrays, tile, space="shared", transposes=None):
    """Copies the first half of its arguments to the second. Each may be transposed on "load" or "store"."""
    sources, results = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
    rows, columns = tile
    with T.Kernel(T.ceildiv(sources[0].shape[0], rows), T.ceildiv(sources[0].shape[1], columns)) as (i, j):
        for src, dst, when in zip(sources, results, transposes or [None] * len(sources), strict=True):
            held = getattr(T, f"alloc_{space}")(tile[::-1] if when == "load" else tile, src.dtype)
            T.copy(src[i * rows, j * columns], held, transpose=when == "load")
            place = dst[j * columns, i * rows] if when else dst[i * rows, j * columns]
            T.copy(held, place, transpose=when == "store")


@pytest.mark.parametrize(
    ("dtype", "space"),
    [("bfloat16", "shared"), ("float32", "fragment"), ("int8", "shared"), ("mxfp8_e4m3", "shared")],
)
def test_loads_and_stores_in_every_memory_order(target, rng, dtype, space):
    x, orders = random(rng, dtype, (37, 101)), list(product(MEMORY_ORDERS, repeat=2))
    results = [target.output(dtype, x.shape, order) for _, order in orders]
    target.run(move, *(target.put(x, order) for order, _ in orders), *results, tile=(24, 64), space=space)
    for order, result in zip(orders, results, strict=True):
        assert_same(result.read(), x, str(order))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "mxfp8_e5m2"])
def test_transposes_in_every_memory_order(target, rng, dtype):
    x, cases = random(rng, dtype, (37, 101)), list(product(MEMORY_ORDERS, ["load", "store"]))
    if dtype in FORMATS:
        want, results = x, [target.output(dtype, x.shape, order, axis=-2) for order, _ in cases]
    else:
        want, results = x.T, [target.output(dtype, x.T.shape, order) for order, _ in cases]
    sources = [target.put(x, order) for order, _ in cases]
    target.run(move, *sources, *results, tile=(24, 64), transposes=tuple(when for _, when in cases))
    for case, result in zip(cases, results, strict=True):
        assert_same(result.read(), want, str(case))


def test_sub_byte_tiles_are_stored_back(target, rng):
    cases = [*product(["mxfp4", "nvfp4"], ["pitched", "fractal"]), ("mxfp6_e2m3", "misaligned")]
    sources = [random(rng, format, (37, 101)) for format, _ in cases]
    results = [target.output(format, (37, 101), order) for format, order in cases]
    placed = [target.put(x, order) for x, (_, order) in zip(sources, cases, strict=True)]
    target.run(move, *placed, *results, tile=(24, 64))
    for case, x, result in zip(cases, sources, results, strict=True):
        assert_same(result.read(), x, str(case))


def test_reads_past_any_edge_give_zero(target, rng):
    @mt.jit
    def program(*arrays):
        with T.Kernel(1):
            for src, dst in zip(arrays[::2], arrays[1::2], strict=True):
                tile = T.alloc_shared((32, 64), src.dtype)
                T.fill(tile, 1)
                T.copy(src[-3, -8], tile)
                T.copy(tile, dst)

    x, orders = random(rng, "float16", (21, 43)), (*MEMORY_ORDERS, "misaligned", "stepped")
    pairs = [(target.put(x, order), target.output("float16", (32, 64))) for order in orders]
    target.run(program, *sum(pairs, ()))
    for order, (_, y) in zip(orders, pairs, strict=True):
        assert_equal(y.read(), np.pad(x, [(3, 8), (8, 13)]), order)


def test_origins_beyond_32_bits_are_past_the_edge(target):
    @mt.jit
    def program(X, Rows, Y, Z):
        with T.Kernel(1):
            tile = T.alloc_shared((16, 32), X.dtype)
            for k in T.Pipelined(Rows.shape[0], num_stages=2):
                T.copy(X[Rows[k], 0], tile)
                T.copy(tile, Y[k * 16, 0])
                T.copy(tile, Z[Rows[k], 0])

    x, y, z = np.ones((16, 32), np.float32), *(target.output("float32", (rows, 32)) for rows in (48, 16))
    target.run(program, x, np.int64([2**32, 1 - 2**32, 2**40]), y, z)
    assert_equal(y.read(), np.zeros((48, 32)))
    assert_equal(z.read(), blank("float32", (16, 32)))


@pytest.mark.parametrize("transposed_by", ["copy", "gemm"])
def test_b_as_k_by_n_with_its_blocks_down_the_columns(target, rng, transposed_by):
    @mt.jit
    def program(A, B, C):
        is_turned = transposed_by == "copy"
        with T.Kernel(T.ceildiv(B.shape[1], 48)) as j:
            a = T.alloc_shared((64, 64), A.dtype)
            b = T.alloc_shared((48, 64) if is_turned else (64, 48), B.dtype)
            acc = T.alloc_fragment((64, 48), T.float32)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(B.shape[0], 64), num_stages=2):
                T.copy(A[0, k * 64], a)
                T.copy(B[k * 64, j * 48], b, transpose=is_turned)
                T.gemm(a, b, acc, transpose_B=is_turned)
            T.copy(acc, C[0, j * 48])

    a, b = operands.grid(rng, "bfloat16", (33, 160)), operands.grid(rng, "mxfp8_e4m3", (70, 160))
    placed, c = target.put(b, axis=-2), target.output("float32", (33, 70))
    assert (placed.argument.shape, tuple(placed.argument.scales.shape)) == ((160, 70), (5, 70))
    target.run(program, a, placed, c)
    assert_equal(c.read(), oracle.gemm(a, b))


def test_batches_keep_their_strides_and_only_valid_ones_are_padded(target, rng):
    @mt.jit
    def program(First, *arrays):
        with T.Kernel(1):
            for src, dst in zip(arrays[::2], arrays[1::2], strict=True):
                # The tile's matrices lie further apart than those that are copied.
                tile = T.alloc_shared((4, 24, 48), src.dtype)
                T.fill(tile, -1)
                T.copy(src[First[0], 0, 0], tile[:, 0:16, 0:32])
                T.copy(tile, dst)

    x, orders = random(rng, "bfloat16", (5, 13, 27)), (*MEMORY_ORDERS, "interleaved", "misaligned")
    for first in 0, 3, 5, -1:
        pairs = [(target.put(x, order), target.output("bfloat16", (4, 24, 48))) for order in orders]
        target.run(program, np.int32([first]), *sum(pairs, ()))
        want = np.full((4, 24, 48), -1.0)
        for batch in range(max(first, 0), min(first + 4, 5)):
            want[batch - first, :16, :32] = np.pad(x[batch], [(0, 3), (0, 5)])
        for order, (_, y) in zip(orders, pairs, strict=True):
            assert_equal(y.read(), want, f"{order}, from batch {first}")


def test_batches_are_stored_in_the_destinations_own_layout(target, rng):
    @mt.jit
    def program(X, *results):
        with T.Kernel(T.ceildiv(X.shape[0], 2)) as b:
            tile = T.alloc_shared((2, 16, 32), X.dtype)
            T.copy(X[b * 2, 0, 0], tile)
            for result in results:
                T.copy(tile, result[b * 2, 0, 0], transpose=result is results[-1])

    x, orders = random(rng, "float32", (5, 13, 27)), (*MEMORY_ORDERS, "interleaved")
    results = [target.output("float32", x.shape, order) for order in orders]
    turned = target.output("float32", (5, 27, 13))
    target.run(program, x, *results, turned)
    for order, result in zip(orders, results, strict=True):
        assert_equal(result.read(), x, order)
    assert_equal(turned.read(), x.swapaxes(1, 2))


def test_missing_batches_of_a_scaled_tile_keep_elements_and_scales(target, rng):
    @mt.jit
    def program(X, Y):
        with T.Kernel(1):
            tile = T.alloc_shared((4, 16, 64), X.dtype)
            T.copy(Y, tile)
            T.copy(X, tile)
            T.copy(tile, Y)

    x, old = random(rng, "mxfp4", (2, 13, 40)), random(rng, "mxfp4", (4, 16, 64))
    y = target.put(old)
    target.run(program, x, y)
    padded = np.pad(oracle.values(x), [(0, 0), (0, 3), (0, 24)])
    assert_equal(oracle.values(y.read()), np.concatenate([padded, oracle.values(old)[2:]]))


def product_of(A, B, i, j, k, accumulator):
    a = T.alloc_shared((64, 64), A.dtype)
    b = T.alloc_shared((32, 64), B.dtype)
    acc = T.alloc_fragment((64, 32), accumulator)
    T.copy(A[i * 64, k * 64], a)
    T.copy(B[j * 32, k * 64], b)
    T.gemm(a, b, acc, transpose_B=True, clear_accum=True)
    return acc


@pytest.mark.parametrize(("dtype", "accumulator"), [("bfloat16", "float32"), ("int8", "int32")])
def test_accumulator_stores_scale_then_rectify_then_round(target, rng, dtype, accumulator):
    types = ("float32", "float16", "bfloat16", "e4m3", "e5m2", "int8")

    @mt.jit
    def program(A, B, Scale, *results):
        with T.Kernel(T.ceildiv(A.shape[0], 64), T.ceildiv(B.shape[0], 32)) as (i, j):
            acc = product_of(A, B, i, j, 0, accumulator)
            for by_number, by_column in zip(results[::2], results[1::2], strict=True):
                T.copy(acc, by_number[i * 64, j * 32], scale=2.5)
                T.copy(acc, by_column[i * 64, j * 32], scale=Scale[j * 32 : j * 32 + 32], relu=True)

    a, b = whole_numbers(rng, dtype, (70, 60), 9), whole_numbers(rng, dtype, (45, 60), 9)
    scale = rng.choice(np.float32([-1.5, -0.25, 0.5, 3]), 45)
    pairs = [(target.output(name, (70, 45)), target.output(name, (70, 45))) for name in types]
    target.run(program, a, b, scale, *sum(pairs, ()))
    sums = oracle.gemm(a, b)
    assert np.abs(sums * 2.5).max() > 448, "E4M3 and int8 must saturate"
    for name, (by_number, by_column) in zip(types, pairs, strict=True):
        assert_equal(by_number.read(), convert(sums * 2.5, name), name)
        assert_equal(by_column.read(), convert(np.maximum(sums * scale, 0), name), f"{name}, by column")


def test_a_scale_may_lie_in_any_memory(target, rng):
    @mt.jit
    def program(A, B, Scale, *results):
        with T.Kernel(T.ceildiv(B.shape[0], 32)) as j:
            acc = product_of(A, B, 0, j, 0, T.float32)
            in_shared = T.alloc_shared((32,), T.float32)
            in_registers = T.alloc_fragment((32,), T.float32)
            T.copy(Scale[j * 32], in_shared)
            T.copy(Scale[j * 32], in_registers)
            for result, scale in zip(results, (Scale, in_shared, in_registers, Scale[7]), strict=True):
                T.copy(acc, result[0, j * 32], scale=scale)

    a, b = whole_numbers(rng, "bfloat16", (50, 64)), whole_numbers(rng, "bfloat16", (45, 64))
    scale, results = random(rng, "float32", 45), [target.output("float32", (50, 45)) for _ in range(4)]
    target.run(program, a, b, scale, *results)
    kept = ten_bits(scale) if "ascend" in target.name else scale
    for result, factor in zip(results, (kept, kept, kept, kept[7]), strict=True):
        assert_equal(result.read(), np.float32(oracle.gemm(a, b)) * factor)


def test_atomic_stores_add_after_scale_relu_and_rounding(target, rng):
    cases = [*product(["float32"], MEMORY_ORDERS), *product(["float16", "bfloat16", "int32"], ["pitched"])]

    @mt.jit
    def program(A, B, *results):
        with T.Kernel(T.ceildiv(B.shape[0], 32), T.ceildiv(A.shape[1], 64)) as (j, k):
            acc = product_of(A, B, 0, j, k, T.float32)
            for result in results:
                T.copy(acc, result[0, j * 32], scale=-0.5, relu=True, atomic_add=True)

    # Halves below 128 add up exactly even in bfloat16.
    a, b = whole_numbers(rng, "bfloat16", (50, 190), 2), whole_numbers(rng, "bfloat16", (45, 190), 1)
    old = rng.integers(-9, 10, (50, 45))
    results = [target.put(old.astype(PLAIN[dtype]), order) for dtype, order in cases]
    target.run(program, a, b, *results)
    parts = [np.maximum(oracle.gemm(a[:, k : k + 64], b[:, k : k + 64]) * -0.5, 0) for k in (0, 64, 128)]
    for case, result in zip(cases, results, strict=True):
        assert_equal(result.read(), old + sum(convert(part, case[0]) for part in parts), str(case))


def test_conversions_round_ties_to_even_and_saturate(target):
    @mt.jit
    def program(X, *results):
        with T.Kernel(1):
            x = T.alloc_fragment((8,), T.float32)
            T.copy(X, x)
            for result in results:
                T.copy(x, result)

    x = np.float32([0.5, 1.5, -2.5, 17, 257, 2049, -1e6, np.inf])
    wanted = {
        "int8": [0, 2, -2, 17, 127, 127, -128, 127],
        "uint8": [0, 2, 0, 17, 255, 255, 0, 255],
        "e4m3": [0.5, 1.5, -2.5, 16, 256, 448, -448, 448],
        "e5m2": [0.5, 1.5, -2.5, 16, 256, 2048, -57344, 57344],
        "bfloat16": [0.5, 1.5, -2.5, 17, 256, 2048, -999424, np.inf],
        "float16": [0.5, 1.5, -2.5, 17, 257, 2048, -np.inf, np.inf],
    }
    results = {dtype: target.output(dtype, x.shape) for dtype in wanted}
    target.run(program, x, *results.values())
    for dtype, want in wanted.items():
        assert_equal(results[dtype].read(), want, dtype)


@pytest.mark.parametrize("length", [16, 96])
def test_both_halves_of_a_register_are_converted(target, rng, length):
    """NVRTC 13.0 miscompiles one way of finding an odd element of a packed fragment."""

    @mt.jit
    def program(X, *results):
        with T.Kernel(1):
            for result, dtype in zip(results, (T.float16, T.bfloat16), strict=True):
                halves = T.alloc_fragment((length,), dtype)
                for r in T.Parallel(length):
                    halves[r] = X[r] * 0.5
                T.copy(halves, result, relu=dtype == T.float16)

    x = np.float32(rng.permutation(length) - 4)
    rectified, converted = (target.output("float16", (length - 1,)) for _ in range(2))
    target.run(program, x, rectified, converted)
    assert_equal(rectified.read(), np.maximum(x[:-1] / 2, 0))
    assert_equal(converted.read(), x[:-1] / 2)


def test_a_negated_integer_keeps_its_sign_in_a_maximum(target, rng):
    """ptxas 13.0 loses it when it joins two maxima into one instruction."""

    @mt.jit
    def program(X, Peaks, Mixed):
        with T.Kernel(1):
            tile = T.alloc_shared((40, 8), T.int16)
            T.copy(X, tile)
            T.reduce_absmax(tile, Peaks)
            for r in T.Parallel(40):
                Mixed[r] = T.max(tile[r, 0], T.max(tile[r, 1], -tile[r, 2]))

    x = np.int16(rng.integers(-99, 99, (40, 8)))
    peaks, mixed = (target.output("int32", (40,)) for _ in range(2))
    target.run(program, x, peaks, mixed)
    assert_equal(peaks.read(), np.abs(x).max(axis=1))
    assert_equal(mixed.read(), (x[:, :3] * [1, 1, -1]).max(axis=1))


def test_int8_products_sum_exactly_past_what_float32_holds(target, rng):
    @mt.jit
    def program(A, B, C):
        with T.Kernel(1):
            a = T.alloc_shared((64, 128), T.int8)
            b = T.alloc_shared((24, 128), T.int8)
            acc = T.alloc_fragment((64, 24), T.int32)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(A.shape[1], 128), num_stages=3):
                T.copy(A[0, k * 128], a)
                T.copy(B[0, k * 128], b)
                T.gemm(a, b, acc, transpose_B=True)
            T.copy(acc, C)

    a, b = rng.integers(-128, -100, (40, 1500), np.int8), rng.integers(101, 128, (21, 1500), np.int8)
    c, want = target.output("int32", (40, 21)), oracle.gemm(a, b)
    target.run(program, a, b, c)
    assert (np.float32(want) != want).any()
    assert_equal(c.read(), want)


@pytest.mark.parametrize("space", ["shared", "fragment"])
def test_tiles_quantize_to_the_oracles_bytes_and_back(target, rng, space):
    rules = [None if format == "nvfp4" else rule for format, rule in zip(FORMATS, RULES * 2, strict=False)]

    @mt.jit
    def program(X, *results):
        allocate = getattr(T, f"alloc_{space}")
        with T.Kernel(T.ceildiv(X.shape[1], 64)) as j:
            x, y = allocate((24, 64), X.dtype), allocate((24, 64), T.float32)
            T.copy(X[0, j * 64], x)
            for Q, Y, rule in zip(results[::2], results[1::2], rules, strict=True):
                q = T.alloc_shared((24, 64), Q.dtype)
                T.quantize(x, q, rule=rule)
                T.dequantize(q, y)
                T.copy(q, Q[0, j * 64])
                T.copy(y, Y[0, j * 64])

    x = operands.random(rng, "bfloat16", (21, 104))
    pairs = [(target.output(format, x.shape), target.output("float32", x.shape)) for format in FORMATS]
    target.run(program, x, *sum(pairs, ()))
    for format, rule, (q, y) in zip(FORMATS, rules, pairs, strict=True):
        want = oracle.quantize(x, format, rule, factor=1 if format == "nvfp4" else None)
        assert_same_scaled(q.read(), want, format)
        assert_equal(y.read(), oracle.dequantize(want), format)


def test_slices_quantize_and_dequantize_in_place(target, rng):
    @mt.jit
    def program(X, Q, Y):
        with T.Kernel(1):
            x = T.alloc_shared((16, 80), T.float32)
            q = T.alloc_shared((16, 128), Q.dtype)
            y = T.alloc_shared((16, 80), T.bfloat16)
            T.copy(X, x)
            T.copy(Q, q)
            T.fill(y, SENTINEL)
            middle = q[4:12, 32:96]
            T.quantize(x[1:9, 7:71], middle)
            T.dequantize(middle, y[8:16, 3:67])
            T.copy(q, Q)
            T.copy(y, Y)

    x, want = operands.random(rng, "float32", (16, 80)), blank("mxfp6_e3m2", (16, 128))
    q, y = target.put(want), target.output("bfloat16", (16, 80))
    target.run(program, x, q, y)
    part = oracle.quantize(x[1:9, 7:71], "mxfp6_e3m2")
    want.codes[4:12, 32:96], want.scales[4:12, 1:3] = part.codes, part.scales
    assert_same_scaled(q.read(), want)
    assert_equal(y.read(), np.pad(oracle.values(part), [(8, 0), (3, 13)], constant_values=SENTINEL))


def test_a_gemm_quantizes_its_activations_as_it_goes(target, rng):
    @mt.jit
    def program(X, W, C):
        with T.Kernel(1):
            x = T.alloc_shared((64, 64), X.dtype)
            q = T.alloc_shared((64, 64), T.mxfp4)
            w = T.alloc_shared((40, 64), W.dtype)
            acc = T.alloc_fragment((64, 40), T.float32)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(X.shape[1], 64), num_stages=2):
                T.copy(X[0, k * 64], x)
                T.copy(W[0, k * 64], w)
                T.quantize(x, q)
                T.gemm(q, w, acc, transpose_B=True)
            T.copy(acc, C)

    x, w = operands.random(rng, "bfloat16", (50, 224)), operands.grid(rng, "mxfp8_e4m3", (37, 224))
    c = target.output("float32", (50, 37))
    target.run(program, x, w, c)
    assert_equal(c.read(), oracle.gemm(oracle.quantize(x, "mxfp4"), w))


def test_elements_and_scales_are_reached_as_parts(target, rng):
    @mt.jit
    def program(Q, Doubled, Codes):
        with T.Kernel(1):
            q = T.alloc_shared((24, 96), Q.dtype)
            T.copy(Q, q)
            T.copy(q.data, Codes)
            for r, b in T.Parallel(24, 3):
                exponent = T.reinterpret(q.scales[r, b], T.uint8) + 1
                q.scales[r, b] = T.reinterpret(T.cast(exponent, T.uint8), T.e8m0)
            T.copy(q, Doubled)

    x = random(rng, "mxfp4", (21, 90))
    doubled, codes = target.output("mxfp4", x.shape), target.output("float32", x.shape)
    target.run(program, x, doubled, codes)
    assert_same_scaled(doubled.read(), operands.shifted(x, 1))
    assert_equal(codes.read(), FORMATS["mxfp4"].element.values[x.codes])
