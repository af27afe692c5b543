"""What the compiler does for speed on Hopper, in kernels that are not the library's."""

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import operands
import oracle
from checks import assert_equal
from devices import Device
from plain_types import FP8, convert
from targets import Target

BF16 = "bfloat16"
on_hopper = pytest.mark.parametrize(
    "target", ["sim:sm90", pytest.param("sm90", marks=pytest.mark.gpu)], indirect=True
)


@mt.jit
def matmul(A, B, C, *, bm, bn, bk, threads):
    """The sums start from one, and the tile's rows all go to C, those past the edge of A too."""
    with T.Kernel(1, threads=threads):
        a, b = T.alloc_shared((bm, bk), A.dtype), T.alloc_shared((bn, bk), B.dtype)
        acc = T.alloc_fragment((bm, bn), T.float32)
        T.fill(acc, 1)
        for k in T.Pipelined(T.ceildiv(A.shape[1], bk), num_stages=2):
            T.copy(A[0, k * bk], a)
            T.copy(B[0, k * bk], b)
            T.gemm(a, b, acc, transpose_B=True)
        T.copy(acc, C[0, 0])


# The weights' format, M, the tile, the threads, and what the report must say of the case.
CASES = {
    "warpgroups_along_k": ("mxfp6_e3m2", 13, (16, 64, 256), 512, "4 warpgroups along K"),
    "reordered_in_place": ("mxfp6_e2m3", 33, (64, 128, 256), 256, "K reordered"),
    "short_rows_of_scales": ("mxfp4", 65, (96, 128, 128), 256, "B_scales -> b_scales: TMA"),
}


@on_hopper
@pytest.mark.parametrize("case", CASES)
def test_decoding(target, rng, case):
    format, m, (bm, bn, bk), threads, claim = CASES[case]
    a, b = operands.grid(rng, BF16, (m, 1536)), operands.grid(rng, format, (bn, 1536))
    c = target.output("float32", (bm, bn))
    constants = {"bm": bm, "bn": bn, "bk": bk, "threads": threads}
    assert claim in "\n".join(target.compile(matmul, a, b, c, **constants).report.instructions)
    target.run(matmul, a, b, c, **constants)
    assert_equal(c.read(), np.pad(oracle.gemm(a, b), [(0, bm - m), (0, 0)]) + 1)


@on_hopper
@pytest.mark.parametrize("format", ["mxfp4", "mxfp6_e3m2"])
def test_a_lone_large_scale_is_found_in_any_block(target, rng, format):
    """Each warp meets one, in another of the eight blocks of a step. Each row of A picks a k in one block."""
    scales = rng.integers(120, 128, (128, 8), np.uint8)
    scales[np.arange(8) * 17, np.arange(8)] = [128, 129, 130, 131, 135, 140, 133, 132]
    b = oracle.Scaled(format, rng.integers(1, 8, (128, 256), np.uint8), scales)
    a = operands.exactly(BF16, np.eye(256)[np.arange(64) * 4 + rng.integers(4, size=64)])
    c = target.output("float32", (64, 128))
    target.run(matmul, a, b, c, bm=64, bn=128, bk=256, threads=256)
    assert_equal(c.read(), oracle.gemm(a, b) + 1)


@mt.jit
def rescale(Q, Factors, Out):
    with T.Kernel(1):
        for i, j in T.Parallel(16, 64):
            Out[i, j] = Q.data[i, j] * Factors[i]


@on_hopper
@pytest.mark.parametrize("dtype", ["e4m3", "e5m2"])
def test_nibbles_times_a_factor_are_looked_up(target, rng, dtype):
    codes = rng.permuted(np.tile(np.arange(64, dtype=np.uint8) % 16, (16, 1)), axis=1)
    q = oracle.Scaled("mxfp4", codes, np.full((16, 2), 127, np.uint8))
    factors = np.float32([1, -1, 0, 1.1, -0.3, 2**-9, 2**-16, 2**-30, 64, 100, 2**14, 1e30, 3, 5, 7, np.nan])
    out = target.output(dtype, (16, 64))
    assert "mt::look_up(results" in target.compile(rescale, q, factors, out).source
    target.run(rescale, q, factors, out)
    want = convert(oracle.values(q).astype(np.float32) * factors[:, None], dtype)
    assert_equal(out.read().astype(np.float64), want)


def interleaved(k):
    return k // 128 * 128 + k % 32 // 4 * 16 + k % 128 // 32 * 4 + k % 4


@mt.jit
def narrowing_matmul(A, B, C, *, bm, bk, interleaves):
    with T.Kernel(T.ceildiv(B.shape[0], 128)) as block:
        a, b = T.alloc_shared((bm, bk), A.dtype), T.alloc_shared((128, bk), B.dtype)
        acc = T.alloc_fragment((bm, 128), T.float32)
        T.clear(acc)
        for step in T.Pipelined(T.ceildiv(A.shape[1], bk), num_stages=2):
            T.copy(A[0, step * bk], a)
            T.copy(B[block * 128, step * bk], b)
            for k in range(0, bk, 128):
                w = T.alloc_fragment((128, 128), A.dtype)
                if interleaves:
                    for i, j in T.Parallel(128, 128):
                        w[i, interleaved(j)] = b.data[i, k + j] * b.scales[i, k // 32 + j // 32]
                else:
                    T.dequantize(b[:, k : k + 128], w)
                T.gemm(a[:, k : k + 128], w, acc, transpose_B=True)
        T.copy(acc, C[0, block * 128])


@on_hopper
@pytest.mark.parametrize(
    ("dtype", "bm", "bk", "interleaves"),
    [("e4m3", 256, 128, True), ("e5m2", 128, 256, True), ("e4m3", 96, 128, False)],
)
def test_nibbles_become_an_fp8_operand_in_registers(target, rng, dtype, bm, bk, interleaves):
    """Each row of A picks one k, and each row of B has a scale byte of its own."""
    n, k = 256, 512
    scales = np.arange(n)[:, None] - rng.integers(2, size=(n, k // 32))
    b = oracle.Scaled("mxfp4", rng.integers(16, size=(n, k), dtype=np.uint8), scales.clip(0).astype(np.uint8))
    picked = rng.permutation(k)[:bm]
    a = np.eye(k)[interleaved(picked) if interleaves else picked].astype(FP8[dtype])
    c, constants = target.output("float32", (bm, n)), {"bm": bm, "bk": bk, "interleaves": interleaves}
    report = target.compile(narrowing_matmul, a, b, c, **constants).report
    assert "w: looked up in a table of products" in report.instructions
    assert not any("through shared memory" in note for note in report.notes)
    target.run(narrowing_matmul, a, b, c, **constants)
    rounded = convert(oracle.values(b), dtype)
    assert_equal(c.read(), rounded[:, picked].T + 0 * rounded.sum(axis=1))


@pytest.mark.parametrize(("bm", "evicted"), [(16, ["B_data"]), (128, [])])
def test_only_the_codes_of_weights_that_meet_few_rows_leave_l2_first(bm, evicted):
    a, b = operands.blank(BF16, (bm, 1024)), operands.blank("mxfp4", (128, 1024))
    c = np.zeros((bm, 128), np.float32)
    report = matmul.compile(a, b, c, bm=bm, bn=128, bk=256, threads=256, target="sm90").report
    assert [line.split()[0] for line in report.instructions if "first to leave L2" in line] == evicted


@mt.jit
def sum_of_tiles(X, Out):
    with T.Kernel(1):
        tile, total = T.alloc_shared((64, 64), X.dtype), T.alloc_fragment((64, 64), T.float32)
        T.clear(total)
        for step in T.Pipelined(X.shape[0] // 64):
            T.copy(X[step * 64, 0], tile)
            for i, j in T.Parallel(64, 64):
                total[i, j] += tile[i, j]
        T.copy(total, Out[0, 0])


def fences_its_release(program, *arguments, **constants):
    source = Target("sm90", Device()).compile(program, *arguments, **constants).source
    lines = [line.strip() for line in source[source.index("__global__") :].splitlines()]
    (release,) = (number for number, line in enumerate(lines) if line.startswith("mt::arrive("))
    return lines[release - 1] == "mt::fence_async();"


def test_loads_into_registers_are_fenced_before_tma_may_overwrite_their_tile():
    x = np.zeros((128, 64), np.float32)
    assert fences_its_release(sum_of_tiles, x, x.copy())


@mt.jit
def held_matmul(A, B, C, *, order, bk=128):
    """The first operand goes through a fragment. The sums hold nothing until a product clears them."""
    with T.Kernel(1, threads=128):
        a, b = T.alloc_shared((64, bk), A.dtype), T.alloc_shared((40, bk), B.dtype)
        held, acc = T.alloc_fragment((64, bk), A.dtype), T.alloc_fragment((64, 40), T.float32)
        T.copy(A[0, 0], held)
        T.copy(B[0, 0], b)
        for step in T.Pipelined(A.shape[1] // bk, num_stages=2):
            T.copy(A[0, step * bk], a)
            if "stream" in order:
                b = T.alloc_shared((40, bk), B.dtype)
                T.copy(B[0, step * bk], b)
            for word in order.split():
                if word == "load":
                    T.copy(a, held)
                elif word in ("clear", "add"):
                    T.gemm(held, b, acc, transpose_B=True, clear_accum=word == "clear")
        T.copy(acc, C[0, 0])


@pytest.mark.parametrize(
    ("order", "is_fenced"), [("stream load clear", False), ("stream clear load", True), ("load clear", True)]
)
def test_loads_need_no_fence_only_if_a_product_takes_them_before_the_release(order, is_fenced):
    a, b = (np.zeros((rows, 256), FP8["e4m3"]) for rows in (64, 40))
    fences = fences_its_release(held_matmul, a, b, np.zeros((64, 40), np.float32), order=order)
    assert fences == is_fenced


@on_hopper
@pytest.mark.parametrize(("order", "bk"), [("clear add", 128), ("clear", 256)])
def test_fp8_products_that_clear_their_sums_in_a_loop(target, rng, order, bk):
    a, b = (rng.integers(-2, 3, (rows, 3 * bk)).astype(np.float32) for rows in (64, 40))
    c = target.output("float32", (64, 40))
    target.run(
        held_matmul, a.astype(FP8["e4m3"]), b.astype(FP8["e4m3"]), c, order=f"stream load {order}", bk=bk
    )
    assert_equal(c.read(), len(order.split()) * a[:, -bk:] @ b[:, -bk:].T)


@mt.jit
def copy_beside_padding(X, Out):
    with T.Kernel(1, threads=128):
        tile, held = T.alloc_shared((64, 96), X.dtype), T.alloc_fragment((64, 96), X.dtype)
        padded = T.alloc_fragment((64, 40), T.int32)
        T.fill(padded, 1)
        T.copy(padded, Out[0, 0])
        for step in T.Pipelined(2, num_stages=2):
            T.copy(X[0, step * 96], tile)
            T.copy(tile, held)
            T.copy(held, Out[64, step * 96])


def test_threads_that_clear_different_padding_meet_again_to_read_a_ring(rng):
    x, out = rng.integers(99, size=(64, 192), dtype=np.uint8), np.zeros((128, 192), np.int32)
    assert "= mt::hidden(" in copy_beside_padding.compile(x, out, target="sim:sm90").source
    copy_beside_padding(x, out, target="sim:sm90")
    assert_equal(out[64:], x.astype(np.int32))


@mt.jit
def sum_of_shuffled_tiles(X, Out):
    with T.Kernel(1):
        tile, shuffled = (T.alloc_shared((64, 64), X.dtype) for _ in range(2))
        total = T.alloc_fragment((64, 64), T.float32)
        T.clear(total)
        for step in T.Pipelined(X.shape[0] // 64, num_stages=2):
            T.copy(X[step * 64, 0], tile)
            for i, j in T.Parallel(64, 64):
                shuffled[i, j] = tile[i, j // 4 * 4 + (3 - j % 4)]
            for i, j in T.Parallel(64, 64):
                total[i, j] += shuffled[i, j]
        T.copy(total, Out[0, 0])


@pytest.mark.parametrize("name", ["sm90", "sm120"])
def test_a_shuffled_tile_that_threads_read_lies_apart_from_what_tma_refills(name):
    x = np.zeros((128, 64), np.float32)
    report = Target(name, Device()).compile(sum_of_shuffled_tiles, x, x.copy()).report
    assert report.shared_bytes >= 2 * 2 * 64 * 64 * 4


@mt.jit
def increment_own_bytes(X):
    with T.Kernel(4) as block:
        tile, held = T.alloc_shared((32, 4), X.dtype), T.alloc_fragment((32, 4), X.dtype)
        for step in T.Pipelined(2):
            T.copy(X[step * 32, block * 4], tile)
            T.copy(tile, held)
            for i, j in T.Parallel(32, 4):
                X[step * 32 + i, block * 4 + j] = held[i, j] + 1


@on_hopper
def test_a_short_row_is_read_alone_where_other_blocks_write_beside_it(target, rng):
    x = rng.integers(200, size=(64, 16), dtype=np.uint8)
    placed = target.put(x)
    target.run(increment_own_bytes, placed)
    assert_equal(placed.read(), x + 1)


@mt.jit
def matmul_from_row(A, B, steps, C):
    with T.Kernel(1):
        row = T.let(T.let(steps[0] + 1) + steps[1])
        a, b = T.alloc_shared((64, 64), A.dtype), T.alloc_shared((64, 64), B.dtype)
        acc = T.alloc_fragment((64, 64), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(A.shape[1], 64), num_stages=2):
            T.copy(A[row, k * 64], a)
            T.copy(B[0, k * 64], b)
            T.gemm(a, b, acc, transpose_B=True)
        T.copy(acc, C[row - 8, 0])


@on_hopper
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_values_that_every_role_reads_are_computed_once(target, rng, dtype):
    a, b = operands.grid(rng, BF16, (80, 256)), operands.grid(rng, BF16, (64, 256))
    steps, c = np.array([-3, 10], dtype), target.output("float32", (64, 64))
    source = target.compile(matmul_from_row, a, b, steps, c).source
    assert source.partition("__global__")[2].count("read_global") == 2
    target.run(matmul_from_row, a, b, steps, c)
    assert_equal(c.read(), oracle.gemm(a[8:72], b))
