"""SM120's kernels, simulated, and on Hopper with the block-scaled instruction modelled."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import operands
import oracle
from checks import assert_close, assert_equal, assert_same_bits, assert_same_scaled
from oracle import FORMATS, Scaled
from plain_types import PLAIN
from test_dequantize import every_code_under_every_scale

BF16, F16, F32 = "bfloat16", "float16", "float32"
NVFP4, MXFP4, MXFP8, E5M2, E2M3, E3M2 = (
    "nvfp4",
    "mxfp4",
    "mxfp8_e4m3",
    "mxfp8_e5m2",
    "mxfp6_e2m3",
    "mxfp6_e3m2",
)
SIMULATED, ON_HOPPER = "sim:sm120", "sm90:sm120"
MX_FLOATS = (MXFP8, E5M2, E2M3, E3M2, MXFP4)
MAIN_PAIRS = [(NVFP4, NVFP4), (MXFP4, MXFP4), (MXFP8, MXFP8)]
MIXED_PAIRS = [(E2M3, MXFP4), (E5M2, E3M2)]
DECODED_PAIRS = [(BF16, MXFP4), (NVFP4, MXFP8), (BF16, BF16), ("mxint8", "mxint8"), (F16, F16), (F32, E2M3)]


def cases(pairs, *, more=(), sanitized=()):
    """The simulator, which is slow to build, takes `more` only under -m sim."""
    rows = []
    for pair in dict.fromkeys([*pairs, *more]):
        rows.append(pytest.param(SIMULATED, *pair, marks=() if pair in pairs else pytest.mark.sim))
        marks = [pytest.mark.gpu, *[pytest.mark.sanitizer] * (pair in sanitized)]
        rows.append(pytest.param(ON_HOPPER, *pair, marks=marks))
    return pytest.mark.parametrize(("target", "a_type", "b_type"), rows, indirect=["target"])


def instruction(a_type, b_type):
    if (a_type, b_type) == (NVFP4, NVFP4):
        return "m16n8k64.kind::mxf4nvf4"
    if (a_type, b_type) == (MXFP4, MXFP4):
        return "m16n8k64.kind::mxf4."
    return "m16n8k32.kind::mxf8f6f4" if {a_type, b_type} <= {*MX_FLOATS} else "m16n8k16"


def gemm(target, a, b, *, order="pitched", scale_layout="row_major", **options):
    """There is NaN between the rows of all operands, and in the padding of tiled scales."""
    a, b = (target.put(x, order, scale_layout=scale_layout).argument for x in (a, b))
    return target.device.gemm(a, b, target=target.name, **options)


@cases(
    MAIN_PAIRS + MIXED_PAIRS + DECODED_PAIRS[:3],
    more=[*product(MX_FLOATS, repeat=2), *DECODED_PAIRS],
    sanitized=MAIN_PAIRS + MIXED_PAIRS[:1] + DECODED_PAIRS[:1],
)
def test_tails_in_every_direction(target, a_type, b_type, rng):
    """K takes the ring round more than once."""
    a, b = operands.grid(rng, a_type, (70, 1696)), operands.grid(rng, b_type, (75, 1696))
    assert_equal(gemm(target, a, b), oracle.gemm(a, b))


@cases(MAIN_PAIRS[:1], more=MAIN_PAIRS + MIXED_PAIRS + DECODED_PAIRS, sanitized=MAIN_PAIRS[:1])
def test_full_tiles_with_tiled_scales(target, a_type, b_type, rng):
    """There are more tiles than cores, so blocks take a second one."""
    m, n, k = (130, 11000, 64) if target.name == SIMULATED else (1300, 2200, 1184)
    a, b = operands.grid(rng, a_type, (m, k)), operands.grid(rng, b_type, (n, k))
    assert_equal(gemm(target, a, b, scale_layout="nvidia_128x4"), oracle.gemm(a, b))


@cases([(MXFP4, MXFP4)], more=[*MAIN_PAIRS, (E3M2, MXFP8)])
@pytest.mark.parametrize("scale_layout", ["row_major", "nvidia_128x4"])
def test_any_k(target, a_type, b_type, scale_layout, rng):
    for k in (1, 33, 333):
        a, b = operands.grid(rng, a_type, (37, k)), operands.grid(rng, b_type, (41, k))
        got = gemm(target, a, b, order="misaligned", scale_layout=scale_layout)
        assert_equal(got, oracle.gemm(a, b), f"K = {k}")


def every_finite_code(rng, format, shape):
    """Under scales that differ from row to row and from block to block."""
    element, block = FORMATS[format].element, FORMATS[format].block
    codes = rng.choice(np.flatnonzero(np.isfinite(element.values)), shape).astype(np.uint8)
    low, high = (1, 127) if format == NVFP4 else (90, 160)
    return Scaled(format, codes, rng.integers(low, high, (shape[0], shape[1] // block), np.uint8))


@cases(MAIN_PAIRS + MIXED_PAIRS, more=list(product(MX_FLOATS, repeat=2)))
def test_one_hot_rows_pick_single_elements(target, a_type, b_type, rng):
    """Each result is one product, so an order of K that is wrong in both operands cannot cancel."""
    k = 256
    exponents = rng.integers(-3, 4, (k, k // FORMATS[a_type].block))
    a, b = operands.exactly(a_type, np.eye(k), exponents), every_finite_code(rng, b_type, (75, k))
    assert_equal(gemm(target, a, b), oracle.gemm(a, b), "one-hot a")
    a, b = every_finite_code(rng, a_type, (70, k)), operands.exactly(b_type, np.eye(k), exponents)
    assert_equal(gemm(target, a, b), oracle.gemm(a, b), "one-hot b")


def with_nan_scales(operand, where):
    nan = len(FORMATS[operand.format].scale_values) - 1
    return replace(operand, scales=np.where(where, np.uint8(nan), operand.scales))


@cases(MAIN_PAIRS)
def test_a_nan_scale_reaches_only_its_row_or_column(target, a_type, b_type, rng):
    a, b = operands.grid(rng, a_type, (70, 256)), operands.grid(rng, b_type, (75, 256))
    a, b = (with_nan_scales(x, rng.random(x.scales.shape) < 0.3 / x.scales.shape[1]) for x in (a, b))
    want = oracle.gemm(a, b)
    assert 0.1 < np.isnan(want).mean() < 0.9
    assert_equal(gemm(target, a, b), want)


@mt.jit
def multiply_a_window(A, B, C, *, start, depth):
    with T.Kernel(1):
        a, b = T.alloc_shared((64, 256), A.dtype), T.alloc_shared((64, 256), B.dtype)
        acc = T.alloc_fragment((32, 64), T.float32)
        T.copy(A[0, 0], a)
        T.copy(B[0, 0], b)
        window = slice(start, start + depth)
        T.gemm(a[32:64, window], b[:, window], acc, transpose_B=True, clear_accum=True)
        T.copy(acc, C[0, 0])


@cases(MAIN_PAIRS)
def test_scale_bytes_beside_the_selected_ones_may_be_nan(target, a_type, b_type, rng):
    start, depth = (96, 32) if a_type == MXFP8 else (64, 64)
    a, b = operands.grid(rng, a_type, (64, 256)), operands.grid(rng, b_type, (64, 256))
    want = oracle.values(a)[32:, start : start + depth] @ oracle.values(b)[:, start : start + depth].T
    k = np.arange(0, 256, FORMATS[a_type].block)
    outside = (k < start) | (k >= start + depth)
    a, b = with_nan_scales(a, outside | (np.arange(64) < 32)[:, None]), with_nan_scales(b, outside)
    c = target.output(F32, (32, 64))
    kernel = target.compile(multiply_a_window, a, b, c, start=start, depth=depth)
    assert instruction(a_type, b_type) in str(kernel.report)
    target.run(multiply_a_window, a, b, c, start=start, depth=depth)
    assert_equal(c.read(), want)


@cases(MAIN_PAIRS[1:])
def test_the_least_and_the_largest_scale_cancel(target, a_type, b_type):
    a, b = (
        operands.exactly(a_type, np.ones((70, 256)), -127),
        operands.exactly(b_type, np.ones((75, 256)), 127),
    )
    assert_equal(gemm(target, a, b), np.full((70, 75), 256))


@cases([(MXFP8, MXFP8)], more=MAIN_PAIRS + DECODED_PAIRS[:1])
@pytest.mark.parametrize("precision", ["high", "highest"])
def test_the_longest_sums_keep_their_precision(target, a_type, b_type, precision, rng):
    a, b = operands.random(rng, a_type, (8, 32768)), operands.random(rng, b_type, (24, 32768))
    assert_close(gemm(target, a, b, precision=precision), oracle.gemm(a, b), precision)


@cases(MAIN_PAIRS[:1], more=MAIN_PAIRS)
def test_the_epilogue(target, a_type, b_type, rng):
    a, b = operands.random(rng, a_type, (70, 128)), operands.random(rng, b_type, (96, 128))
    bias, device = operands.random(rng, F32, (96,)), target.device
    options = {"bias": device.put(bias), "activation": "gelu", "target": target.name}
    dense = device.gemm(a, b, **options)
    assert_close(dense, oracle.gemm(a, b, bias, "gelu"))
    got = device.get(mt.gemm(device.put(a), device.put(b), out_dtype="mxfp8", **options))
    assert_same_scaled(got, oracle.quantize(dense, MXFP8))


@cases([(BF16, NVFP4)], more=[(F32, E2M3)])
def test_conversions(target, a_type, b_type, rng):
    x, device = operands.random(rng, a_type, (33, 203)), target.device
    got = device.get(mt.quantize(device.put(x), b_type, target=target.name))
    assert_same_scaled(got, oracle.quantize(x, b_type))
    q = every_code_under_every_scale(b_type)
    got = device.get(mt.dequantize(device.put(q), a_type, target=target.name))
    assert_same_bits(got, oracle.dequantize(q, a_type))


@mt.jit
def multiply_plain(A, B, C, *, turned):
    with T.Kernel(1):
        shape = (128, 64) if turned else (64, 128)
        a, b = T.alloc_shared(shape, A.dtype), T.alloc_shared(shape, B.dtype)
        acc = T.alloc_fragment((64, 64), C.dtype)
        T.copy(A[0, 0], a)
        T.copy(B[0, 0], b)
        T.gemm(a, b, acc, transpose_A=turned, transpose_B=not turned, clear_accum=True)
        T.copy(acc, C[0, 0])


@cases([(BF16, F32), ("int8", "int32"), ("e4m3", F32)], more=[("e5m2", F32), (F16, F32)])
def test_plain_instructions(target, a_type, b_type, rng):
    """The second type is the sum's. Operands of 16 bits have K as their rows."""
    turned = a_type in (BF16, F16)
    a, b = rng.integers(-4, 5, (2, 64, 128))
    x, y = ((m.T if turned else m).astype(PLAIN[a_type]) for m in (a, b))
    c = target.output(b_type, (64, 64))
    report = str(target.compile(multiply_plain, x, y, c, turned=turned).report)
    assert ("ldmatrix.trans" if turned else "ldmatrix") in report
    assert ("m16n8k16" if turned else "m16n8k32") in report
    target.run(multiply_plain, x, y, c, turned=turned)
    assert_equal(c.read(), a @ b.T)


@mt.jit
def multiply_under_common_names(A, B, C):
    with T.Kernel(1):
        a, b = T.alloc_shared((2, 64, 128), A.dtype), T.alloc_shared((2, 64, 128), B.dtype)
        across = T.alloc_fragment((64, 64), T.float32)
        T.copy(A[0, 0, 0], a)
        T.copy(B[0, 0, 0], b)
        T.clear(across)
        for i in T.serial(2):
            for j in T.serial(2):
                matrix, other = T.let(1 - i, name="matrix"), T.let(1 - j, name="byte")
                T.gemm(a[matrix], b[other], across, transpose_B=True)
        T.copy(across, C[0, 0])


@cases([(BF16, BF16)])
def test_names_do_not_meet_those_of_the_generated_code(target, a_type, b_type, rng):
    a, b = (operands.grid(rng, type, (2, 64, 128)) for type in (a_type, b_type))
    c = target.output(F32, (64, 64))
    target.run(multiply_under_common_names, a, b, c)
    assert_equal(c.read(), oracle.values(a).sum(0) @ oracle.values(b).sum(0).T)


def explain(a_type, b_type, target="sm120"):
    a, b = operands.blank(a_type, (256, 512)), operands.blank(b_type, (256, 512))
    return mt.explain(mt.gemm, a, b, target=target)


@pytest.mark.parametrize(("a_type", "b_type"), list(product([BF16, *FORMATS], FORMATS)))
def test_the_report_names_the_instruction_and_any_reason_to_decode(a_type, b_type):
    explanation, wanted = explain(a_type, b_type), instruction(a_type, b_type)
    (kernel,) = explanation.kernels
    assert any(wanted in line for line in kernel.instructions)
    assert any("decodes to bfloat16" in note for note in explanation.notes) == (wanted == "m16n8k16")
    assert any("no instruction multiplies" in note for note in kernel.notes) == (wanted == "m16n8k16")


def test_only_the_stand_in_says_that_it_models_the_instruction():
    assert "modelled by shuffles" in str(explain(NVFP4, NVFP4, ON_HOPPER))
    assert "modelled" not in str(explain(NVFP4, NVFP4))


@mt.jit
def product_of_one_tile(A, B, C, *, k):
    with T.Kernel(1):
        a, b = T.alloc_shared((128, k), A.dtype), T.alloc_shared((24, k), B.dtype)
        acc = T.alloc_fragment((128, 24), T.float32)
        T.copy(A[0, 0], a)
        T.copy(B[0, 0], b)
        T.gemm(a, b, acc, transpose_B=True, clear_accum=True, precision="highest")
        T.copy(acc, C[0, 0])


@pytest.mark.parametrize("target", [pytest.param(ON_HOPPER, marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("dtype", ["e4m3", "e5m2"])
def test_the_padding_of_fp8_operands_adds_nothing(target, dtype):
    a, b = np.ones((128, 144), PLAIN[dtype]), np.zeros((24, 144), PLAIN[dtype])
    c = target.output(F32, (128, 24))
    target.run(product_of_one_tile, a, b, c, k=144)
    assert_equal(c.read(), np.zeros((128, 24)))
