"""Every pairing meets the error table, over the whole range of scales."""

from itertools import product

import numpy as np
import pytest

import operands
import oracle
from checks import assert_close, assert_equal
from oracle import FORMATS, MX_FORMATS, TYPES

BF16, F16, F32 = "bfloat16", "float16", "float32"
PAIRINGS = list(product(TYPES, TYPES))
# The tests of range share these sizes, and so their kernels.
N, K = 136, 512
both_sizes = pytest.mark.parametrize("m", [13, 150])


def pairings(*chosen):
    return pytest.mark.parametrize("types", chosen, ids="-".join)


def random_pair(rng, types, m, n=N, k=K):
    return operands.random(rng, types[0], (m, k)), operands.random(rng, types[1], (n, k))


# Each type that can span the range, on each side of a dense and of a scaled operand.
WIDE_RANGE = [
    *((BF16, format) for format in MX_FORMATS),
    *zip(MX_FORMATS, MX_FORMATS[1:] + MX_FORMATS[:1], strict=True),
    (BF16, BF16),
    (F32, F32),
    (F32, "mxfp4"),
    ("mxfp8_e4m3", F32),
]


@pytest.mark.parametrize("size", ["small", "large"])
@pairings(*PAIRINGS)
def test_every_pairing(device, rng, types, size):
    """Half have aligned rows that end inside a block; the others have packed rows of 22 blocks."""
    row, column = TYPES.index(types[0]), TYPES.index(types[1])
    m = [5, 13, 29, 61][(row + column // 2) % 4] if size == "small" else [75, 150, 270][(row + column) % 3]
    padded = (row + column + (size == "small")) % 2 == 0
    a, b = random_pair(rng, types, m, 200, 587 if padded else 704)
    want = oracle.gemm(a, b)
    a, b = device.put(a, padded=padded), device.put(b, padded=padded)
    assert_close(device.gemm(a, b, precision="highest"), want, "highest", f"M={m} K={a.shape[-1]}")


@pytest.mark.parametrize("m", [6, 131])
@pairings(*((BF16, type) for type in TYPES), *((type, type) for type in TYPES if type != BF16))
def test_odd_sizes_with_no_alignment(device, rng, types, m):
    a, b = random_pair(rng, types, m, 201, 333)
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


@pairings((BF16, "mxfp4"), (F32, F32), ("mxfp4", "mxfp6_e2m3"))
@both_sizes
def test_fast_is_as_good_as_high_where_nothing_is_narrowed(device, rng, types, m):
    a, b = operands.grid(rng, types[0], (m, K)), operands.grid(rng, types[1], (N, K))
    assert_close(device.gemm(a, b, precision="fast"), oracle.gemm(a, b))


@pytest.mark.parametrize("m", [4, 70])
@pairings(
    (BF16, BF16),
    (F32, F32),
    (F16, F16),
    (BF16, "mxfp4"),
    (BF16, "nvfp4"),
    (F32, "mxint8"),
    ("mxfp8_e4m3", "mxfp8_e4m3"),
    ("mxfp6_e2m3", "mxfp4"),
)
def test_the_longest_k(device, rng, types, m):
    a, b = random_pair(rng, types, m, 72, 32768)
    want = oracle.gemm(a, b)
    a, b = device.put(a), device.put(b)
    for precision in ["high", "highest"]:
        assert_close(device.gemm(a, b, precision=precision), want, precision, precision)


@both_sizes
@pairings(*WIDE_RANGE, (BF16, "nvfp4"), ("nvfp4", "nvfp4"))
def test_operands_at_the_ends_of_the_range(device, rng, types, m):
    a, b = random_pair(rng, types, m)
    for a_shift, b_shift in [
        (-96, 96),
        (96, -96),
        (-96, 0),
        (0, -96),
        (-49, -49),
        (92, 0),
        (0, 92),
        (46, 46),
    ]:
        x, w = operands.shifted(a, a_shift), operands.shifted(b, b_shift)
        assert_close(device.gemm(x, w), oracle.gemm(x, w), what=f"a * 2^{a_shift}, b * 2^{b_shift}")


@both_sizes
@pairings(*WIDE_RANGE)
def test_rows_far_apart(device, rng, types, m):
    a, b = random_pair(rng, types, m)
    a_shifts, b_shifts = rng.integers(-46, 47, (m, 1)), rng.integers(-46, 47, (N, 1))
    got = device.gemm(operands.shifted(a, a_shifts), operands.shifted(b, b_shifts))
    # Undoing the shifts keeps the largest columns from hiding the others.
    assert_close(np.ldexp(got.astype(np.float64), -a_shifts - b_shifts.T), oracle.gemm(a, b))


@pytest.mark.parametrize("binades", [30, 190])
@both_sizes
@pairings(*WIDE_RANGE)
def test_scales_far_apart_in_one_row(device, rng, types, m, binades):
    a, b = random_pair(rng, types, m)
    large = rng.permutation(K // 32) % 2 == 0
    shifts = np.where(large, binades // 2, -binades // 2)
    cases = {
        "tiny under large": (operands.shifted(a, shifts), operands.shifted(b, -shifts)),
        "b is zero under large": (operands.shifted(a, shifts), operands.zeroed(b, large.repeat(32))),
        "a is zero under large": (operands.zeroed(a, large.repeat(32)), operands.shifted(b, shifts)),
    }
    for name, (x, w) in cases.items():
        assert_close(device.gemm(x, w), oracle.gemm(x, w), what=name)


@both_sizes
@pairings((F16, F16), (F16, "mxfp4"), (BF16, F16))
def test_float16_at_the_ends_of_its_range(device, rng, types, m):
    a, b = random_pair(rng, types, m)
    for a_shift, b_shift in [(-20, 12), (12, -20), (12, 12), (-20, -20)]:
        x, w = operands.shifted(a, a_shift), operands.shifted(b, b_shift)
        assert_close(device.gemm(x, w), oracle.gemm(x, w), what=f"a * 2^{a_shift}, b * 2^{b_shift}")


@both_sizes
@pairings((F32, F32), (F32, "mxfp4"), (BF16, F32), (F16, "mxfp4"), (BF16, F16))
def test_dense_operands_are_never_rounded(device, rng, types, m):
    """A permutation matrix passes on every bit of the other operand, which two 16-bit terms would not."""
    a, b = random_pair(rng, types, m)
    if types[0] == BF16:
        a = operands.exactly(BF16, np.eye(K)[rng.permutation(K)[:m]])
    else:
        b = operands.exactly(types[1], np.eye(K)[rng.permutation(K)[:N]])
    assert_equal(device.gemm(a, b), oracle.gemm(a, b))


@both_sizes
@pytest.mark.parametrize("format", FORMATS)
def test_every_finite_code_is_decoded_exactly(device, rng, format, m):
    element, block = FORMATS[format].element, FORMATS[format].block
    codes = rng.choice(np.flatnonzero(np.isfinite(element.values)), (N, K)).astype(np.uint8)
    scales = rng.integers(*((0, 127) if format == "nvfp4" else (43, 212)), (N, K // block), np.uint8)
    a, b = operands.exactly(BF16, np.eye(K)[rng.permutation(K)[:m]]), oracle.Scaled(format, codes, scales)
    assert_equal(device.gemm(a, b), oracle.gemm(a, b))


def units(type, rows, scale_byte):
    """Ones under a scale byte, or a dense operand of the same value."""
    if type in FORMATS:
        codes = FORMATS[type].element.encode(np.ones((rows, K)))
        return oracle.Scaled(type, codes, np.full((rows, K // 32), scale_byte, np.uint8))
    return np.full((rows, K), 2.0 ** (scale_byte - 127), oracle.DENSE[type])


@both_sizes
@pairings(*(types for types in WIDE_RANGE if types[1] in FORMATS))
def test_unit_codes_under_bytes_0_and_254(device, types, m):
    for a_byte, b_byte in [(254, 0), (0, 254)] if types[0] in FORMATS else [(227, 0), (27, 254)]:
        got = device.gemm(units(types[0], m, a_byte), units(types[1], N, b_byte))
        assert_equal(got, np.full((m, N), K * 2.0 ** (a_byte + b_byte - 254)), f"bytes {a_byte} and {b_byte}")


@both_sizes
@pairings(*(types for types in WIDE_RANGE if types[1] in FORMATS), (BF16, "nvfp4"), ("nvfp4", "nvfp4"))
def test_a_nan_scale_spoils_one_row_or_column(device, rng, types, m):
    a, b = random_pair(rng, types, m)
    for q in (a, b):
        if isinstance(q, oracle.Scaled):
            block = FORMATS[q.format].block
            q.scales[3, 1] = q.scales[-1, -1] = q.scales[7, 4] = len(FORMATS[q.format].scale_values) - 1
            q.codes[7, 4 * block : 5 * block] = 0
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


@both_sizes
@pairings(
    (BF16, "mxfp8_e4m3"), (BF16, "mxfp8_e5m2"), ("mxfp8_e4m3", "mxfp8_e5m2"), ("mxfp8_e5m2", "mxfp6_e2m3")
)
def test_nan_and_inf_codes(device, rng, types, m):
    a, b = random_pair(rng, types, m)
    for q in (a, b):
        if isinstance(q, oracle.Scaled):
            for row, code in enumerate(np.flatnonzero(~np.isfinite(FORMATS[q.format].element.values))):
                q.codes[row, rng.integers(K)] = code
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


@both_sizes
@pairings((BF16, "mxfp4"), (F16, "mxfp4"), (F32, "mxfp4"), (F32, F32))
def test_nan_and_inf_in_a_dense_operand_stay_in_their_rows(device, rng, types, m):
    a, b = random_pair(rng, types, m)
    a[[2, 5, -1], [0, 77, K - 1]] = [np.nan, np.inf, -np.inf]
    got, want = device.gemm(a, b), oracle.gemm(a, b)
    if types[1] == F32:
        # Inf times the terms of a split operand, which may be zero or differ in sign, is NaN.
        got, want = (np.where(np.isinf(x), np.nan, x) for x in (got, want))
    assert_close(got, want)
