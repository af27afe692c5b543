"""Products whose scales sm90 folds into E4M3, and the rows that it must not fold.

Most are too small for that to pay, so they ask for each plan by name. The CPU runs them too: it has no such
path, and must give the same answers.
"""

import re
from dataclasses import replace

import numpy as np
import pytest

import microtile as mt
import operands
import oracle
from checks import assert_close, assert_equal
from devices import Device
from oracle import FORMATS, Scaled

# How many block exponents of each format E4M3 holds without loss.
SPANS = {"mxfp4": 15, "mxfp6_e2m3": 12, "mxfp6_e3m2": 10}
M, N, K = 818, 904, 512


@pytest.fixture(
    params=[
        "cpu",
        *(
            pytest.param(f"{name}_{plan}", marks=mark)
            for name, mark in [("cuda", pytest.mark.gpu), ("sim", pytest.mark.sim)]
            for plan in ["packed", "folded"]
        ),
    ]
)
def device(request, monkeypatch):
    name, _, plan = request.param.partition("_")
    monkeypatch.setenv("MICROTILE_FP8", plan)
    return Device() if name == "cpu" else request.getfixturevalue(name)


def pairings(*chosen):
    return pytest.mark.parametrize("types", chosen, ids="-".join)


def random_pair(rng, types=("mxfp4", "mxfp4"), m=M, n=N, k=K):
    return operands.random(rng, types[0], (m, k)), operands.random(rng, types[1], (n, k))


def plan_of(a, b, **options):
    """What becomes of the weights, or None on the 16-bit tensor cores."""
    kernels = mt.explain(mt.gemm, a, b, **{"target": "sm90"} | options).kernels
    if not any("e4m3" in line and "wgmma" in line for kernel in kernels for line in kernel.instructions):
        return None
    return re.search(r"weights=(\w+)", kernels[0].constants)[1]


def wide_pair(rng, a_rows, b_rows, **sizes):
    """Rows too wide to fold, whose large blocks meet only zeros: the small blocks make the whole result."""
    a, b = random_pair(rng, **sizes)
    first, second = (np.arange(a.shape[-1]) // 32 == block for block in (0, 1))
    a, b = operands.zeroed(a, second), operands.zeroed(b, first)
    a.scales[a_rows, 0] += 30
    b.scales[b_rows, 1] += 30
    return a, b


@pytest.mark.parametrize(
    ("a_type", "b_type", "m", "precision", "expected"),
    [
        ("mxfp4", "mxfp4", 4096, "high", "folded"),
        ("mxfp6_e2m3", "mxfp6_e3m2", 4096, "high", "folded"),
        ("mxfp8_e4m3", "mxfp4", 4096, "fast", "folded"),
        ("mxfp8_e4m3", "mxfp4", 4096, "high", None),
        ("mxfp4", "mxfp4", 4096, "highest", None),
        ("mxfp4", "mxfp4", 16, "high", None),
        ("mxfp4", "mxfp4", 64, "high", None),
        ("mxfp4", "mxfp4", 256, "high", "packed"),
        ("mxfp8_e4m3", "mxfp4", 256, "fast", "packed"),
        ("mxfp6_e2m3", "mxfp4", 256, "high", None),
        ("mxfp4", "mxfp6_e2m3", 256, "fast", None),
        ("nvfp4", "nvfp4", 4096, "fast", None),
        ("mxint8", "mxfp4", 4096, "high", None),
        ("bfloat16", "mxfp4", 4096, "high", None),
    ],
)
def test_which_products_fold(a_type, b_type, m, precision, expected):
    a, b = operands.blank(a_type, (m, 8192)), operands.blank(b_type, (8192, 8192))
    assert plan_of(a, b, precision=precision) == expected


def test_the_environment_chooses_a_plan(monkeypatch):
    small = operands.blank("mxfp4", (M, K)), operands.blank("mxfp4", (N, K))
    large = [operands.blank("mxfp4", (4096, 4096))] * 2
    assert plan_of(*small) is None
    for name in ["packed", "folded"]:
        monkeypatch.setenv("MICROTILE_FP8", name)
        assert plan_of(*small) == plan_of(*large) == name
        assert plan_of(*small, precision="highest") is None
        assert plan_of(small[0], operands.blank("mxfp6_e2m3", (N, K))) == "folded"
    monkeypatch.setenv("MICROTILE_FP8", "never")
    assert plan_of(*large) is None
    monkeypatch.setenv("MICROTILE_FP8", "yes")
    with pytest.raises(ValueError, match="never, packed or folded"):
        plan_of(*large)


@pairings(
    pytest.param(("mxfp4", "mxfp4"), marks=pytest.mark.sanitizer),
    *((a, b) for a in SPANS for b in SPANS if (a, b) != ("mxfp4", "mxfp4")),
)
def test_every_pairing(device, rng, types):
    a, b = random_pair(rng, types)
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


@pytest.mark.parametrize(
    "shape", [(801, 809, 333), (800, 800, 32), (2310, 2824, 416), (2000, 4088, 288)], ids=str
)
def test_ragged_shapes(device, rng, shape):
    a, b = random_pair(rng, ("mxfp4", "mxfp6_e2m3"), *shape)
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


@pytest.mark.parametrize(
    "shape", [(201, 809, 333), (65, 130, 47), (130, 300, 2880), (70, 200, 8320)], ids=str
)
@pytest.mark.parametrize("marked", [False, True], ids=["narrow", "wide"])
def test_ragged_mxfp4_pairs(device, rng, shape, marked):
    """Rows of scales that are read as bytes, halves and words."""
    m, n, k = shape
    a, b = wide_pair(rng, [], [n - 1] * marked, m=m, n=n, k=k)
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape",
    [(256, 4096, 4096), (500, 4096, 4096), (250, 8100, 8192), (300, 17000, 2048), (256, 1024, 16384)],
    ids=str,
)
@pytest.mark.parametrize("marked", [False, True], ids=["narrow", "wide"])
def test_each_tile_for_packed_weights(cuda, rng, monkeypatch, shape, marked):
    monkeypatch.setenv("MICROTILE_FP8", "packed")
    m, n, k = shape
    a, b = wide_pair(rng, [m - 1] * marked, [], m=m, n=n, k=k)
    bias, old = operands.random(rng, "float32", (n,)), operands.random(rng, "float32", (m, n))
    assert_close(cuda.gemm(a, b, bias=bias, old=old), oracle.gemm(a, b, bias) + old)


@pairings(("mxfp4", "mxfp4"), ("mxfp6_e2m3", "mxfp6_e3m2"))
def test_the_longest_k(device, rng, types):
    a, b = random_pair(rng, types, 800, 800, 32768)
    sample = Scaled(a.format, a.codes[::9], a.scales[::9])
    assert_close(device.gemm(a, b)[::9], oracle.gemm(sample, b), what="every ninth row")


@pairings(("mxfp4", "mxfp4"), ("mxfp6_e2m3", "mxfp6_e3m2"))
def test_all_positive_sums_are_promoted(device, rng, types):
    """FP8 sums are truncated, which biases them when nothing cancels: by 6% if they are never promoted."""
    a, b = (operands.absolute(q) for q in random_pair(rng, types, k=8192))
    want = oracle.gemm(a, b)
    assert np.abs(device.gemm(a, b) / want - 1).max() < 2e-3


@pairings(("mxfp4", "mxfp4"), ("mxfp4", "mxfp6_e2m3"), ("mxfp6_e3m2", "mxfp6_e3m2"))
@pytest.mark.parametrize("binades", [2, 4, 6, 8])
def test_uneven_blocks_keep_the_bound(device, rng, types, binades):
    """Beside a few large blocks, FP8 units would drop the low bits of the others."""
    a, b = random_pair(rng, types, k=1024)
    a, b = (operands.shifted(q, rng.integers(binades, size=q.scales.shape)) for q in (a, b))
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


@pytest.mark.parametrize("side", ["a", "b"])
@pytest.mark.parametrize("beyond", [0, 1], ids=["inside", "outside"])
@pytest.mark.parametrize("format", SPANS)
def test_spans_at_the_limit(device, rng, format, beyond, side):
    """Each output is one code from a row's smallest block, so a lost bit shows as an inequality."""
    codes = rng.integers(len(FORMATS[format].element.values), size=(N, K), dtype=np.uint8)
    scales = np.repeat(rng.integers(100, 140, (N, 1), np.uint8), K // 32, axis=1)
    scales[np.arange(N), rng.integers(K // 32, size=N)] += SPANS[format] - 1 + beyond
    spanning = Scaled(format, codes, scales)
    picking = operands.exactly(format, np.eye(K)[np.arange(M) % K])
    a, b = (spanning, picking) if side == "a" else (picking, spanning)
    assert_equal(device.gemm(a, b), oracle.gemm(a, b))


@pytest.mark.parametrize(
    ("a_rows", "b_rows"),
    [
        pytest.param([3], [N - 1], marks=pytest.mark.sanitizer, id="both"),
        pytest.param([M - 1], [], id="last_of_a"),
        pytest.param([], [130, 300], id="two_of_b"),
        pytest.param(slice(None), slice(None), id="all"),
    ],
)
def test_wide_rows_among_narrow_ones(device, rng, a_rows, b_rows):
    a, b = wide_pair(rng, a_rows, b_rows)
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


@pytest.mark.parametrize(("m", "n"), [(2310, 2824), (2000, 4088)])
def test_wide_rows_among_many_tiles(device, rng, m, n):
    a, b = wide_pair(rng, [0, 1000, m - 1], [129, n - 1], m=m, n=n, k=256)
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


def test_each_tile_accumulates_once(device, rng):
    a, b = wide_pair(rng, [200], [5, 600])
    bias, old = operands.random(rng, "float32", (N,)), operands.random(rng, "float32", (M, N))
    got = device.gemm(a, b, bias=bias, activation="relu", old=old)
    assert_close(got, oracle.gemm(a, b, bias, "relu") + old)


@pytest.mark.parametrize("shared", [True, False], ids=["one_b", "b_for_each"])
def test_a_wide_row_in_one_batch(device, rng, shared):
    a = operands.random(rng, "mxfp4", (3, M, K))
    b = operands.zeroed(operands.random(rng, "mxfp4", (N, K) if shared else (3, N, K)), np.arange(K) < 32)
    a.scales[1, 140, 0] += 30
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


def test_quantized_output_with_wide_rows(device, rng):
    a, b = (device.put(q) for q in wide_pair(rng, [200], [5, 600]))
    want = oracle.quantize(device.gemm(a, b), "mxfp8_e4m3")
    assert_equal(oracle.values(device.get(mt.gemm(a, b, out_dtype="mxfp8"))), oracle.values(want))


@pytest.mark.parametrize("side", ["a", "b"])
@pytest.mark.parametrize("format", SPANS)
def test_zero_blocks_do_not_count(device, rng, format, side):
    """Whatever their scale bytes and signs, they change neither the values nor the path taken."""
    blocks = rng.random((M, K // 32)) < 0.3
    blocks[7] = True
    a, b = random_pair(rng, (format, format))
    a = operands.zeroed(a, blocks.repeat(32, axis=1))
    negative_zero = len(FORMATS[format].element.values) // 2
    odd = replace(
        a,
        codes=np.where(blocks.repeat(32, axis=1), rng.choice(np.uint8([0, negative_zero]), a.shape), a.codes),
        scales=np.where(blocks, rng.choice(np.uint8([0, 1, 60, 200, 254]), blocks.shape), a.scales),
    )
    order = 1 if side == "a" else -1
    got = device.gemm(*(odd, b)[::order])
    assert_close(got, oracle.gemm(*(a, b)[::order]))
    assert_equal(got, device.gemm(*(a, b)[::order]), "against ordinary scale bytes")


@pytest.mark.parametrize("side", ["a", "b"])
def test_zero_blocks_do_not_hide_an_uneven_row(device, rng, side):
    """Counted, they would lift the mean of these rows to within a binade of their top."""
    a, b = random_pair(rng, m=200, n=200, k=4096)
    blocks = np.arange(4096 // 32)
    a = operands.zeroed(a, (blocks >= 12).repeat(32))
    a.scales[:] = np.where((blocks % 4 == 0) | (blocks >= 12), 130, 122)
    pair = (a, b) if side == "a" else (b, a)
    got = device.gemm(*pair)
    assert_close(got, oracle.gemm(*pair), precision="highest")
    if device.name == "cuda":
        assert (device.gemm(*pair, precision="fast") != got).any(), "FP8 sums would not show"


def test_a_row_of_zeros_under_large_scales(device, rng):
    """Its factor must not make an infinity with the other operand's."""
    a, b = random_pair(rng, m=200, n=200)
    a, b = operands.shifted(a, 40), operands.zeroed(b, np.arange(200)[:, None] == 9)
    b.scales[9] = 254
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


def test_a_nan_scale_spoils_one_row_or_column(device, rng):
    a, b = random_pair(rng)
    a.scales[3, 2] = a.scales[400, 0] = b.scales[N - 1, -1] = 255
    a.codes[400, :32] = 0
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


@pairings(("mxfp4", "mxfp4"), ("mxfp6_e2m3", "mxfp6_e3m2"))
def test_operands_at_the_ends_of_the_range(device, rng, types):
    a, b = random_pair(rng, types)
    want = oracle.gemm(a, b)
    shifts = [(-96, 96), (96, -96), (-96, 0), (0, 92), (-49, -49), (46, 46)]
    for a_shift, b_shift in [*shifts, (rng.integers(-46, 47, (M, 1)), rng.integers(-46, 47, (N, 1)))]:
        got = device.gemm(operands.shifted(a, a_shift), operands.shifted(b, b_shift)).astype(np.float64)
        what = f"a * 2^{a_shift}, b * 2^{b_shift}" if np.isscalar(a_shift) else "rows far apart"
        assert_close(np.ldexp(got, -a_shift - np.transpose(b_shift)), want, what=what)


@pytest.mark.parametrize("format", SPANS)
def test_unit_codes_under_bytes_0_and_254(device, format):
    low, high = (operands.shifted(operands.exactly(format, np.ones((M, K))), shift) for shift in (-127, 127))
    assert_equal(device.gemm(low, high), np.full((M, M), K), "bytes 0 and 254")
    assert_equal(device.gemm(high, low), np.full((M, M), K), "bytes 254 and 0")


@pytest.mark.parametrize("layout", oracle.LAYOUTS[1:])
def test_scale_layouts(device, rng, layout):
    a, b = wide_pair(rng, [200], [])
    assert_close(device.gemm(device.put(a, layout=layout), device.put(b, layout=layout)), oracle.gemm(a, b))


@pairings(("mxfp8_e4m3", "mxfp8_e4m3"), ("mxfp8_e5m2", "mxfp4"))
def test_fast_mxfp8_loses_only_bits_far_below_the_largest(device, rng, types):
    a, b = random_pair(rng, types)
    assert_close(device.gemm(a, b, precision="fast"), oracle.gemm(a, b))


@pairings(("mxfp8_e4m3", "mxfp8_e4m3"), ("mxfp8_e5m2", "mxfp4"))
def test_fast_mxfp8_keeps_nan(device, rng, types):
    a, b = random_pair(rng, types)
    a.codes[5, 100], b.scales[300, 3] = 0x7F, 255
    assert_close(device.gemm(a, b, precision="fast"), oracle.gemm(a, b))


def test_high_mxfp8_is_never_rounded(device, rng):
    a, b = random_pair(rng, ("mxfp8_e4m3", "mxfp4"))
    a, b = operands.shifted(a, 14 * (np.arange(K // 32) == 0)), operands.zeroed(b, np.arange(K) < 32)
    assert_close(device.gemm(a, b), oracle.gemm(a, b))
