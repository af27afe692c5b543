"""Tile programs of the kinds that have broken other tile compilers."""

import re
from dataclasses import replace

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import operands
import oracle
from checks import assert_equal, assert_same_scaled
from devices import Device
from plain_types import INTEGERS, PLAIN
from targets import Target, on_every_target

BFLOAT16 = PLAIN["bfloat16"]


@mt.jit
def matmul(A, B, C, *, bm, bn, bk, stages=2):
    (M, K), (N, _) = A.shape, B.shape
    with T.Kernel(T.ceildiv(M, bm), T.ceildiv(N, bn)) as (i, j):
        a = T.alloc_shared((bm, bk), A.dtype)
        b = T.alloc_shared((bn, bk), B.dtype)
        acc = T.alloc_fragment((bm, bn), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, bk), num_stages=stages):
            T.copy(A[i * bm, k * bk], a)
            T.copy(B[j * bn, k * bk], b)
            T.gemm(a, b, acc, transpose_B=True)
        T.copy(acc, C[i * bm, j * bn])


@mt.jit
def through_shared(*arrays, shapes):
    """Copies each even argument to the one after it."""
    with T.Kernel(1):
        for src, dst, shape in zip(arrays[::2], arrays[1::2], shapes, strict=True):
            tile = T.alloc_shared(shape, src.dtype)
            T.copy(src, tile)
            T.copy(tile, dst)


def counting(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)


@on_every_target
@pytest.mark.parametrize(("bm", "bn", "bk"), [(64, 64, 24), (16, 104, 32)])
def test_tile_off_the_instruction_grid(target, bm, bn, bk):
    m, n, k = 2 * bm, 2 * bn, 3 * bk
    c = target.output("float32", (m, n))
    target.run(matmul, np.ones((m, k), BFLOAT16), np.ones((n, k), BFLOAT16), c, bm=bm, bn=bn, bk=bk)
    assert_equal(c.read(), np.full((m, n), k))


@on_every_target
def test_nan_beside_a_tile_off_the_instruction_grid(target, rng):
    @mt.jit
    def program(A, B, C):
        with T.Kernel(1):
            a = T.alloc_shared((64, 64), A.dtype)
            b = T.alloc_shared((32, 64), B.dtype)
            acc = T.alloc_fragment((40, 20), T.float32)
            ones = T.alloc_fragment((40, 20), T.bfloat16)
            out = T.alloc_fragment((40, 24), T.float32)
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a[8:48, 0:24], b[8:28, 16:40], acc, transpose_B=True, clear_accum=True)
            # Whatever pads the fragment becomes 0 / 0.
            for r, c in T.Parallel(40, 20):
                ones[r, c] = acc[r, c] / acc[r, c]
            T.gemm(ones, b[8:28, 16:40], out, clear_accum=True)
            T.copy(out, C)

    a, b = np.full((64, 64), np.nan, BFLOAT16), np.full((32, 64), np.nan, BFLOAT16)
    a[8:48, 0:24], b[8:28, 16:40] = rng.integers(1, 5, (40, 24)), rng.integers(1, 5, (20, 24))
    c = target.output("float32", (40, 24))
    target.run(program, a, b, c)
    assert_equal(c.read(), np.ones((40, 20)) @ oracle.values(b[8:28, 16:40]))


@on_every_target
def test_transfer_off_the_16_byte_grid(target, rng):
    floats, row = counting(63), counting(1, 90, dtype=np.uint8)
    scaled = operands.random(rng, "mxfp4", (1, 90 * 32))
    outputs = [
        target.output(dtype, x.shape, "contiguous")
        for dtype, x in [("float32", floats), ("uint8", row), ("mxfp4", scaled)]
    ]
    inputs = [target.put(x, "contiguous") for x in (floats, row, scaled)]
    arrays = [array for pair in zip(inputs, outputs, strict=True) for array in pair]
    target.run(through_shared, *arrays, shapes=(floats.shape, row.shape, scaled.shape))
    assert_equal(outputs[0].read(), floats)
    assert_equal(outputs[1].read(), row)
    assert_same_scaled(outputs[2].read(), scaled)


def test_too_much_shared_memory():
    sm90, limit, stage_bytes = Target("sm90", Device()), 227 * 1024, 2 * 128 * (128 + 4)
    arrays = operands.blank("mxfp8_e4m3", (256, 512)), operands.blank("mxfp8_e4m3", (256, 512))
    arrays += (operands.blank("float32", (256, 256)),)
    with pytest.raises(mt.CompileError, match=r"test_tile_cases\.py:\d+: ") as refusal:
        sm90.compile(matmul, *arrays, bm=128, bn=128, bk=128, stages=8)
    message = str(refusal.value)
    needed = int(re.search(r"(\d+) bytes", message)[1])
    assert needed >= 8 * stage_bytes
    assert str(limit) in message
    stages = int(re.search(r"num_stages=(\d+)", message)[1])
    assert sm90.compile(matmul, *arrays, bm=128, bn=128, bk=128, stages=stages).report.shared_bytes <= limit
    with pytest.raises(mt.CompileError):
        sm90.compile(matmul, *arrays, bm=128, bn=128, bk=128, stages=stages + 1)


@on_every_target
def test_buffer_reuse(target):
    a = np.broadcast_to(np.repeat(counting(5), 64), (64, 320)).astype(BFLOAT16)
    c = target.output("float32", (64, 64))
    target.run(matmul, a, np.ones((64, 320), BFLOAT16), c, bm=64, bn=64, bk=64, stages=2)
    assert_equal(c.read(), np.full((64, 64), 960))


@on_every_target
def test_square_tiles(target):
    x = counting(16, 16, dtype=np.float16)
    orders = [
        (source, result) for source in ("contiguous", "columns") for result in ("contiguous", "columns")
    ]
    pairs = [(target.put(x, source), target.output("float16", x.shape, result)) for source, result in orders]
    target.run(through_shared, *sum(pairs, ()), shapes=(x.shape,) * len(pairs))
    for order, (_, y) in zip(orders, pairs, strict=True):
        assert_equal(y.read(), x, str(order))


@on_every_target
def test_integer_tiles(target, rng):
    types = ["int8", "int16", "int32"]
    limits = [np.iinfo(INTEGERS[dtype]) for dtype in types]
    inputs = [rng.integers(limit.min, limit.max, (24, 40), limit.dtype, endpoint=True) for limit in limits]
    for x, limit in zip(inputs, limits, strict=True):
        x[0, :2] = limit.min, limit.max
    pairs = [(x, target.output(dtype, x.shape)) for x, dtype in zip(inputs, types, strict=True)]
    target.run(through_shared, *sum(pairs, ()), shapes=((24, 40),) * 3)
    for x, y in pairs:
        assert_equal(y.read(), x, str(x.dtype))


@on_every_target
def test_unit_axis_not_in_front(target):
    @mt.jit
    def program(X, Y):
        with T.Kernel(1):
            tile = T.alloc_shared((1, 16, 32), X.dtype)
            T.fill(tile, -1)
            T.copy(X[0:16, 0:32, 0:1], tile)
            T.copy(tile[0], Y)

    # Were it a batch of 16, the rows that the source lacks would keep their -1.
    for rows in 16, 11:
        x, y = counting(rows, 32, 1), target.output("float32", (16, 32))
        target.run(program, target.put(x, "contiguous"), y)
        assert_equal(y.read(), np.pad(x[..., 0], [(0, 16 - rows), (0, 0)]))


@pytest.mark.parametrize("name", ["cpu", "sm90"])
def test_batch_too_large(name):
    @mt.jit
    def program(X):
        with T.Kernel(1):
            batches = T.alloc_shared((8, 16, 32), X.dtype)
            T.copy(X[0:4, 0:16, 0:32], batches[0:2])

    with pytest.raises(mt.CompileError, match=r"test_tile_cases\.py:\d+: .*\[4, 16, 32\].*\[2, 16, 32\]"):
        program.compile(counting(4, 16, 32), target=name)


@on_every_target
def test_origin_as_destination(target):
    @mt.jit
    def program(X, Y):
        with T.Kernel(1):
            dst = T.alloc_shared((8, 16, 32), X.dtype)
            T.fill(dst, -1)
            T.copy(X[0:4, 0:16, 0:32], dst[1, 0, 0])
            T.copy(dst, Y)

    x, y = counting(6, 16, 32), target.output("float32", (8, 16, 32))
    target.run(program, x, y)
    want = np.full((8, 16, 32), -1.0)
    want[1:5] = x[:4]
    assert_equal(y.read(), want)


@on_every_target
@pytest.mark.parametrize("format", ["mxfp8_e4m3", "mxfp4"])
def test_unaligned_valid_width(target, rng, format):
    width = 42

    @mt.jit
    def program(X, Q, Y):
        with T.Kernel(1):
            x = T.alloc_shared((8, 96), T.float32)
            y = T.alloc_shared((8, 96), T.float32)
            q = T.alloc_shared((8, 96), Q.dtype)
            T.copy(X, x)
            T.copy(Q, q)
            T.fill(y, -1)
            T.quantize(x[:, 0:width], q[:, 0:width])
            T.dequantize(q[:, 0:width], y[:, 0:width])
            T.copy(q, Q)
            T.copy(y, Y)

    # Reading past the valid part would raise the last block's scale.
    x = operands.random(rng, "float32", (8, 96))
    x[:, width:] = 1e6
    old = operands.random(rng, format, (8, 96))
    q, y = target.put(old), target.output("float32", (8, 96))
    target.run(program, x, q, y)

    valid, want = (
        oracle.quantize(x[:, :width], format),
        replace(old, codes=old.codes.copy(), scales=old.scales.copy()),
    )
    want.codes[:, :width], want.scales[:, :2] = valid.codes, valid.scales
    assert_same_scaled(q.read(), want)
    assert_equal(y.read(), np.pad(oracle.values(valid), [(0, 0), (0, 96 - width)], constant_values=-1))


@on_every_target
def test_optional_operands_names_and_symbols(target, rng):
    @mt.jit
    def program(Q, Scale, Y, Offset=None):
        K = Q.shape[1]
        with T.Kernel(1):
            q = T.alloc_shared((16, 32), T.int8)
            y = T.alloc_fragment((16, 32), T.float32)
            for k in T.Pipelined(T.ceildiv(K, 32)):
                columns = Q[0:16, k * 32 : T.min(k * 32 + 32, K)]
                T.copy(columns, q)
                T.dequantize(q, y, scale=Scale[0:16], offset=None if Offset is None else Offset[0:16])
                T.copy(y, Y[0, k * 32])

    scale, offset = counting(16) / 4, counting(16) - 8
    for k, given in [(32, None), (75, None), (75, offset)]:
        q, y = rng.integers(-128, 128, (16, k), np.int8), target.output("float32", (16, k))
        target.run(program, q, scale, y, *[given] * (given is not None))
        assert_equal(y.read(), (q - (0 if given is None else given[:, None])) * scale[:, None], f"K = {k}")
