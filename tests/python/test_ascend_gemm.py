"""Products on Ascend: the library's, and where the tiles of a user's are placed."""

import re

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import operands
import oracle
from checks import assert_close, assert_equal, assert_same_bits, assert_same_scaled
from devices import Device
from oracle import FORMATS, LAYOUTS
from targets import on_ascend
from test_ascend_transfers import instructions
from test_dequantize import every_code_under_every_scale

pytestmark = on_ascend

BF16, F16, F32, MXFP8 = "bfloat16", "float16", "float32", "mxfp8_e4m3"
HOST = Device()


def uses_vector_core(kernel):
    return "vector." in kernel.ir


@pytest.mark.parametrize(
    ("a_type", "b_type", "instruction"),
    [
        ("mxfp4", "mxfp4", "mad_mx e2m1 by e2m1"),
        (MXFP8, "mxfp8_e5m2", "mad_mx e4m3 by e5m2"),
        ("mxfp6_e2m3", "mxfp6_e3m2", "mad_mx e4m3 by e4m3"),
        ("mxfp8_e5m2", "mxfp4", "mad_mx e5m2 by e4m3"),
        ("nvfp4", "nvfp4", "mad bfloat16 by bfloat16"),
        ("mxint8", "mxfp4", "mad bfloat16 by bfloat16"),
        (BF16, "mxfp4", "mad bfloat16 by bfloat16"),
        (F16, F16, "mad float16 by float16"),
        (F16, MXFP8, "mad float32 by float32"),
        (F32, BF16, "mad float32 by float32"),
    ],
)
def test_gemm_is_exact_on_the_instruction_that_it_names(target, rng, a_type, b_type, instruction):
    # Three steps and more, an odd number of blocks, and tails in M and N.
    a, b = operands.grid(rng, a_type, (70, 800)), operands.grid(rng, b_type, (104, 800))
    report = str(mt.explain(mt.gemm, HOST.put(a), HOST.put(b), target=target.name))
    scaled, types = instruction.split(" ", 1)
    assert re.search(
        rf"{types}, \w+: {'(MmadMx|TMATMUL_MX)' if scaled == 'mad_mx' else '(Mmad|TMATMUL)'}\b", report
    )
    assert_equal(HOST.gemm(a, b, target=target.name), oracle.gemm(a, b))


@pytest.mark.parametrize("format", ["mxfp4", MXFP8])
def test_any_k_and_the_largest_tiles(target, rng, format):
    for m, n, k in (33, 96, 32), (33, 96, 96), (33, 96, 0), (33, 96, 75), (130, 4200, 640):
        a, b = operands.grid(rng, format, (m, k)), operands.grid(rng, format, (n, k))
        assert_equal(HOST.gemm(a, b, target=target.name), oracle.gemm(a, b), f"K = {k}")


@pytest.mark.parametrize("k", [320, 288])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_scales_in_every_layout_with_nan_in_their_padding(target, rng, layout, k):
    a, b = operands.grid(rng, "mxfp4", (21, k)), operands.grid(rng, "mxfp4", (70, k))
    placed = [target.put(x, "contiguous", scale_layout=layout) for x in (a, b)]
    c = target.output(F32, (21, 70))
    target.run(matmul, *placed, c)
    assert_equal(c.read(), oracle.gemm(a, b))
    is_direct = layout == "row_major" or (layout == "ascend_zz" and k % 64 == 0)
    assert uses_vector_core(target.compile(matmul, *placed, c)) != is_direct


@pytest.mark.parametrize(("a_type", "b_type"), [(MXFP8, MXFP8), (BF16, "mxfp4")])
def test_nan_propagates(target, rng, a_type, b_type):
    a, b = operands.grid(rng, a_type, (20, 128)), operands.grid(rng, b_type, (40, 128))
    b.scales[7, 2] = 0xFF
    if a_type == BF16:
        a[3, 100] = np.nan
    else:
        a.codes[3, 100] = 0x7F
    want = oracle.gemm(a, b)
    assert np.isnan(want).sum() == 20 + 40 - 1
    assert_equal(HOST.gemm(a, b, target=target.name), want)


def test_tensor_factors_keep_every_bit_and_the_epilogue_follows(target, rng):
    a, b = operands.grid(rng, BF16, (70, 128)), operands.grid(rng, "nvfp4", (96, 128))
    b = oracle.Scaled(b.format, b.codes, b.scales, np.float32(1 / 3))
    assert_same_bits(HOST.gemm(a, b, target=target.name), HOST.gemm(a, b))
    options = {"bias": operands.random(rng, F32, (96,)), "activation": "gelu", "target": target.name}
    dense = HOST.gemm(a, b, **options)
    assert_close(dense, oracle.gemm(a, b, options["bias"], "gelu"))
    assert_same_scaled(
        HOST.get(mt.gemm(a, HOST.put(b), out_dtype="mxfp8", **options)), oracle.quantize(dense, MXFP8)
    )


@pytest.mark.parametrize(("format", "dtype"), list(zip(FORMATS, [BF16, F16, F32] * 3, strict=False)))
def test_quantize_and_dequantize(target, rng, format, dtype):
    x = operands.random(rng, dtype, (19, 203))
    x[1, :32] = 0
    if format != "nvfp4":
        x[2, 5], x[3, 40] = np.nan, np.inf
    assert_same_scaled(HOST.get(mt.quantize(x, format, target=target.name)), oracle.quantize(x, format))
    q = every_code_under_every_scale(format)
    assert_same_bits(mt.dequantize(HOST.put(q), dtype, target=target.name), oracle.dequantize(q, dtype))


@mt.jit
def matmul(A, B, C, *, bm=32, bn=64, bk=128, b_is_k_by_n=False, doubles=False):
    with T.Kernel(T.ceildiv(C.shape[0], bm), T.ceildiv(C.shape[1], bn)) as (i, j):
        a = T.alloc_shared((bm, bk), A.dtype)
        b = T.alloc_shared((bk, bn) if b_is_k_by_n else (bn, bk), B.dtype)
        acc = T.alloc_fragment((bm, bn), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(A.shape[1], bk)):
            T.copy(A[i * bm, k * bk], a)
            T.copy(B[k * bk, j * bn] if b_is_k_by_n else B[j * bn, k * bk], b)
            T.gemm(a, b, acc, transpose_B=not b_is_k_by_n)
        if doubles:
            for r, c in T.Parallel(bm, bn):
                acc[r, c] *= 2
        T.copy(acc, C[i * bm, j * bn])


@pytest.mark.parametrize("dtype", [MXFP8, BF16, F32])
def test_b_as_k_by_n(target, rng, dtype):
    a, b = operands.grid(rng, dtype, (33, 288)), operands.grid(rng, dtype, (70, 288))
    placed, c = target.put(b, axis=-2) if dtype in FORMATS else target.put(b.T), target.output(F32, (33, 70))
    target.run(matmul, a, placed, c, b_is_k_by_n=True)
    assert_equal(c.read(), oracle.gemm(a, b))
    kernel = target.compile(matmul, a, placed, c, b_is_k_by_n=True)
    assert instructions(kernel, "mad_mx" if dtype in FORMATS else "extract_transposed")


@pytest.mark.parametrize(("dtype", "bk", "b_is_k_by_n"), [("mxfp4", 4096, False), (BF16, 4112, True)])
def test_tiles_deeper_than_one_instruction_stay_on_the_cube(target, rng, dtype, bk, b_is_k_by_n):
    a, b, c = (
        operands.grid(rng, dtype, (9, bk)),
        operands.grid(rng, dtype, (16, bk)),
        target.output(F32, (9, 16)),
    )
    arguments = a, b.T if b_is_k_by_n else b, c
    constants = {"bm": 16, "bn": 16, "bk": bk, "b_is_k_by_n": b_is_k_by_n}
    target.run(matmul, *arguments, **constants)
    assert_equal(c.read(), oracle.gemm(a, b))
    assert not uses_vector_core(target.compile(matmul, *arguments, **constants))


def test_tiles_are_placed_by_their_uses_and_double_buffered(target):
    a, b = operands.blank("mxfp4", (64, 512)), operands.blank("mxfp4", (64, 512))
    c, tiles = np.empty((64, 64), np.float32), {"bm": 256, "bn": 256, "bk": 256}
    kernel = matmul.compile(a, b, c, target=target.name, **tiles)
    assert not uses_vector_core(kernel)
    for area in "L1:a_data: 2 x 32768", "L1:b_scales: 2 x 2048", "L0A:left: 2 x 32768", "L0C:acc: 262144":
        assert area in kernel.ir
    assert kernel.ir == kernel.ir_after(kernel.passes[-1])
    assert kernel.ir_after("traced") == matmul.compile(a, b, c, target="cpu", **tiles).ir
    assert "-> UB:acc" in matmul.compile(a, b, c, target=target.name, doubles=True).ir


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"bm": 256, "bn": 512}, "needs 524288 bytes of L0C, and Ascend 950 has 262144"),
        ({"bm": 256, "bn": 256, "doubles": True}, "acc needs 262144 bytes of UB, and Ascend 950 has 253952"),
        ({"bm": 1, "bn": 1, "bk": 2**24}, "a_data needs 268435456 bytes of L1"),
        (
            {"bm": 256, "bn": 256, "bk": 2048},
            "kernel needs .* of L1, and Ascend 950 has 524288: .* with a_data",
        ),
        ({"bm": 16, "bn": 1024}, "takes up to 512 rows of b"),
    ],
)
def test_what_does_not_fit_is_refused_at_its_line(target, constants, message):
    a, c = operands.blank(MXFP8, (64, 512)), np.empty((64, 64), np.float32)
    with pytest.raises(mt.CompileError, match=rf"test_ascend_gemm.py:\d+: .*{message}"):
        matmul.compile(a, a, c, target=target.name, **constants)


@pytest.mark.parametrize(("batches", "sums", "memory"), [(2**22, 1, "L1"), (1, 2**22, "L0C")])
def test_a_tile_that_padding_takes_to_4_gib_is_refused(target, batches, sums, memory):
    @mt.jit
    def program(A, C):
        with T.Kernel(1):
            a, acc = T.alloc_shared((batches, 1, 1), A.dtype), T.alloc_fragment((sums, 1, 1), T.float32)
            T.copy(A[0, 0], a[0])
            T.gemm(a[0], a[0], acc[0], transpose_B=True, clear_accum=True)
            T.copy(acc[0], C)

    with pytest.raises(mt.CompileError, match=f"needs {2**32} bytes of {memory}"):
        program.compile(*np.empty((2, 1, 16), np.float32), target=target.name)


def test_the_hardware_target_gives_source_and_says_so(target):
    name = target.name.removeprefix("sim:")
    a, c = operands.blank(MXFP8, (64, 512)), np.empty((64, 64), np.float32)
    kernel = matmul.compile(a, a, c, target=name)
    assert kernel.source == matmul.compile(a, a, c, target=target.name).source
    with pytest.raises(mt.DeviceError, match="gives source and no binary"):
        _ = kernel.binary
    with pytest.raises(ValueError, match=f"run on sim:{name}"):
        matmul(a, a, c, target=name)
