"""grouped_gemm against a loop over the experts in float64."""

from dataclasses import replace

import numpy as np
import pytest

import microtile as mt
import operands
import oracle
from checks import assert_close, assert_equal, assert_same_bits, assert_same_scaled
from devices import Guarded
from oracle import DENSE, FORMATS
from targets import TARGETS, on_every_target
from test_assembly import check_assembles_cleanly
from test_streams import capture

BF16, F16, F32 = "bfloat16", "float16", "float32"
E4M3_NAN = 0x7F
IDLE = [0, 3, 0, 129, 0]


def on(*names):
    """Each simulated kernel takes seconds to build, so the other simulators run only under -m sim."""
    chosen = [pytest.param(name, marks=TARGETS[name].marks) for name in names]
    others = [name for name in TARGETS if name.startswith("sim:") and name not in names]
    return pytest.mark.parametrize(
        "target", chosen + [pytest.param(name, marks=pytest.mark.sim) for name in others], indirect=True
    )


on_all = on(*TARGETS)
on_hardware = on("cpu", "sm90", "sm90:sm120")


def ends(counts, dtype=np.int32):
    return np.cumsum(counts).astype(dtype)


def expected(a, b, offsets, bias=None, activation=None):
    a, b = oracle.values(a), oracle.values(b)
    result = np.zeros((len(a), b.shape[1]))
    for expert, (start, end) in enumerate(zip([0, *offsets], offsets, strict=False)):
        own_bias = bias if bias is None or bias.ndim == 1 else bias[expert]
        if start < end:
            result[start:end] = oracle.gemm(a[start:end], b[expert], own_bias, activation)
    return result


def run(target, a, b, offsets, *, bias=None, old=None, dtype=F32, layout="row_major", **options):
    """Multiplies into a guarded output and brings it back."""
    put = target.device.put
    out = Guarded(target.device, (a.shape[0], b.shape[1]), DENSE[dtype], contents=old)
    options |= {"bias": put(bias), "out": out.array, "accumulate": old is not None, "target": target.name}
    result = mt.grouped_gemm(put(a, layout=layout), put(b, layout=layout), put(offsets), **options)
    assert result is out.array
    return out.read()


@on_all
@pytest.mark.parametrize("counts", [IDLE, [0] * 5, [132, 0, 0, 0, 0], [1, 0, 0, 0, 70]], ids=str)
def test_idle_experts(target, rng, counts):
    a, b = operands.grid(rng, BF16, (132, 96)), operands.grid(rng, "mxfp4", (5, 104, 96))
    a[sum(counts) :] = np.nan
    assert_equal(run(target, a, b, ends(counts), precision="highest"), expected(a, b, ends(counts)))


@on_every_target
def test_a_few_tokens_with_90_byte_scale_rows(target, rng):
    counts = [2, 0, 19, 1, 0, 0, 0, 0, 1, 4, 0, 1]
    a, b = operands.grid(rng, BF16, (30, 2880)), operands.grid(rng, "mxfp4", (12, 136, 2880))
    assert_close(run(target, a, b, ends(counts)), expected(a, b, ends(counts)))


@on_all
def test_each_expert_has_its_bias_and_factor(target, rng):
    counts = [5, 0, 40, 1, 17]
    a = replace(operands.random(rng, "nvfp4", (70, 80)), factor=rng.uniform(1e-3, 2e-3, 70).astype(F32))
    b = replace(
        operands.random(rng, "nvfp4", (5, 72, 80)), factor=rng.uniform(1e-4, 4e-3, (5, 1)).astype(F32)
    )
    bias, old = operands.random(rng, BF16, (5, 72)), operands.random(rng, F32, (70, 72))
    a.factor[63:], a.scales[63:] = np.nan, E4M3_NAN
    got = run(target, a, b, ends(counts, np.int64), bias=bias, activation="silu", old=old)
    assert_close(got, expected(a, b, ends(counts), bias, "silu") + old)
    assert_equal(got[63:], old[63:], "rows past the last offset")


@on_hardware
@pytest.mark.parametrize(
    ("a_type", "b_type"),
    [
        *((BF16, type) for type in (*FORMATS, BF16)),
        *[(F16, "mxfp4"), (F32, "nvfp4"), (F32, F32), ("mxfp8_e4m3", "mxfp4"), ("mxfp6_e2m3", BF16)],
    ],
)
@pytest.mark.parametrize("counts", [[3, 0, 1, 9], [300, 0, 513, 90]], ids=["few", "many"])
def test_pairings(target, rng, a_type, b_type, counts):
    a, b = operands.random(rng, a_type, (sum(counts) + 2, 352)), operands.random(rng, b_type, (4, 264, 352))
    bias = operands.random(rng, F32, (264,))
    assert_close(run(target, a, b, ends(counts), bias=bias), expected(a, b, ends(counts), bias))


@on("cpu", "sm90")
@pytest.mark.parametrize("experts", [1, 2, 7, 32, 33, 128, 1000])
@pytest.mark.parametrize("rows", [1, 33, 3000])
def test_random_routing(target, rng, experts, rows):
    a, b = operands.grid(rng, BF16, (rows, 64)), operands.grid(rng, "mxfp4", (experts, 40, 64))
    for unevenness in (0.05, 10):
        # The last share is of the rows that no expert takes.
        offsets = ends(rng.multinomial(rows, rng.dirichlet([unevenness] * (experts + 1)))[:-1])
        assert_equal(run(target, a, b, offsets), expected(a, b, offsets), f"offsets {offsets}")


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["sm90"], indirect=True)
@pytest.mark.parametrize("b_type", ["mxfp4", "nvfp4", "mxfp6_e2m3", "mxfp8_e4m3"])
@pytest.mark.parametrize("mean", [2, 8, 20, 36, 45, 70, 100, 130, 160, 215])
def test_enough_tiles_for_every_core(target, rng, b_type, mean):
    a, b = operands.random(rng, BF16, (12 * mean, 576)), operands.random(rng, b_type, (12, 1544, 576))
    offsets, bias = (
        ends(rng.multinomial(len(a), rng.dirichlet([1] * 12))),
        operands.random(rng, BF16, (12, 1544)),
    )
    assert_close(run(target, a, b, offsets, bias=bias), expected(a, b, offsets, bias))


@pytest.mark.parametrize("target", ["cpu"], indirect=True)
def test_every_height(target, rng):
    a, b = operands.grid(rng, F32, (300, 32)), operands.grid(rng, "mxfp4", (2, 8, 32))
    for rows in range(300):
        offsets = np.array([rows, 299], np.int32)
        assert_equal(run(target, a, b, offsets), expected(a, b, offsets), f"{rows} rows")


@on("sim:sm90", "sm90")
@pytest.mark.parametrize("experts", [1, 32, 256])
def test_offsets_in_and_out_of_order(target, rng, experts):
    """On a GPU, few experts are counted and many are searched."""
    a, b = operands.grid(rng, BF16, (60, 64)), operands.grid(rng, "mxfp4", (experts, 16, 64))
    candidates = np.concatenate([oracle.gemm(a, b), np.zeros((1, 60, 16))])
    for _ in range(4):
        offsets = ends(rng.multinomial(60, rng.dirichlet([0.1] * (experts + 1)))[:-1])
        assert_equal(run(target, a, b, offsets), expected(a, b, offsets), f"offsets {offsets}")
        bad = rng.choice([*range(-3, 64), -(2**31), 2**31 - 1], experts).astype(np.int32)
        matches = (run(target, a, b, bad) == candidates).all(axis=-1)
        assert matches.any(axis=0).all(), f"a row is no expert's product, and not zero, with offsets {bad}"


@on("sim:sm90", "sim:gfx950", "sm90")
@pytest.mark.parametrize(
    ("offsets", "as_if"),
    [([-(2**31), -5, 3, 200, 2**31 - 1], [0, 0, 3, 132, 132]), ([-1] * 5, [0] * 5)],
    ids=["past_both_ends", "negative"],
)
def test_a_gpu_clamps_offsets_to_the_rows(target, rng, offsets, as_if):
    a, b = operands.grid(rng, BF16, (132, 96)), operands.grid(rng, "mxfp4", (5, 104, 96))
    assert_equal(run(target, a, b, np.array(offsets, np.int32), precision="highest"), expected(a, b, as_if))


@on("cpu", "sim:sm90", "sm90")
def test_a_quantized_result(target, rng):
    a, b = operands.grid(rng, BF16, (140, 64)), operands.grid(rng, "mxfp4", (5, 80, 64))
    put = target.device.put
    got = mt.grouped_gemm(put(a), put(b), put(ends(IDLE)), out_dtype="mxfp8", target=target.name)
    assert_same_scaled(target.device.get(got), oracle.quantize(expected(a, b, ends(IDLE)), "mxfp8_e4m3"))


@on_hardware
@pytest.mark.parametrize("layout", ["nvidia_128x4", "amd_32x8", "ascend_zz"])
def test_scale_layouts(target, rng, layout):
    a, b = operands.grid(rng, "mxfp4", (135, 160)), operands.grid(rng, "mxfp4", (5, 40, 160))
    assert_equal(run(target, a, b, ends(IDLE), layout=layout), expected(a, b, ends(IDLE)))


@on("cpu", "sm90")
def test_views_give_the_bits_of_their_copies(target, rng):
    a, b = operands.random(rng, BF16, (135, 96)), operands.random(rng, BF16, (5, 40, 96))
    bias, device = operands.random(rng, F16, (5, 40)), target.device
    got = mt.grouped_gemm(
        device.put_at(a, 1),
        device.put(b.swapaxes(1, 2)).swapaxes(1, 2),
        device.put(np.repeat(ends(IDLE), 3))[1::3],
        bias=device.put(bias.T).T,
        target=target.name,
    )
    assert_same_bits(device.get(got), run(target, a, b, ends(IDLE), bias=bias, dtype=BF16))


@on("cpu", "sm90")
@pytest.mark.parametrize(
    ("m", "experts", "n", "k"), [(0, 2, 8, 32), (3, 0, 8, 32), (3, 2, 0, 32), (3, 2, 8, 0)]
)
def test_empty_sizes(target, rng, m, experts, n, k):
    a, b = operands.grid(rng, BF16, (m, k)), operands.grid(rng, "mxfp4", (experts, n, k))
    offsets, bias = ends([min(m, 1)] * experts), operands.grid(rng, F32, (experts, n))
    assert_equal(run(target, a, b, offsets, bias=bias), expected(a, b, offsets, bias))


@on("cpu", "sm90")
def test_the_same_bits_on_every_run(target, rng):
    a, b = operands.random(rng, BF16, (135, 1024)), operands.random(rng, "mxfp4", (5, 1000, 1024))
    first = run(target, a, b, ends(IDLE))
    for _ in range(5):
        assert_same_bits(run(target, a, b, ends(IDLE)), first)


@pytest.mark.gpu
def test_a_replay_follows_the_offsets(cuda, rng):
    a, b = operands.grid(rng, BF16, (132, 96)), operands.grid(rng, "mxfp4", (5, 104, 96))
    x, w, offsets = cuda.put(a), cuda.put(b), cuda.put(ends(IDLE))
    graph, y = capture(cuda.library, lambda: mt.grouped_gemm(x, w, offsets, out_dtype=F32))
    for counts in ([26, 26, 26, 26, 28], [0, 0, 0, 0, 1], IDLE):
        offsets.copy_(cuda.put(ends(counts)))
        graph.replay()
        assert_equal(cuda.get(y), expected(a, b, ends(counts)), f"counts {counts}")


def explain(a_type, b_type, rows, target, experts=32):
    a, b = operands.blank(a_type, (rows, 2880)), operands.blank(b_type, (experts, 5760, 2880))
    return mt.explain(mt.grouped_gemm, a, b, np.full(experts, -1, np.int32), target=target)


@pytest.mark.parametrize("target", ["cpu", "sm90", "sm120", "gfx950"])
def test_one_launch_and_no_scratch(target):
    plan = explain("mxfp4", "mxfp4", 64, target)
    assert [kernel.name for kernel in plan.kernels] == ["grouped_gemm"]
    assert plan.scratch_bytes == 0


@pytest.mark.parametrize("rows", [64, 256, 16384])
def test_hopper_kernels_assemble_cleanly(rows):
    check_assembles_cleanly(explain(BF16, "mxfp4", rows, "sm90"))


def zeros(*shape, dtype=F32):
    return np.zeros(shape, dtype)


SHARED = zeros(6, 8)
MISUSES = {
    r"a must be \[M, K\].*\[2, 3, 32\]": {"a": zeros(2, 3, 32)},
    r"b must be \[E, N, K\].*\[8, 32\]": {"b": zeros(8, 32)},
    "K = 32.*K = 64": {"b": zeros(2, 8, 64)},
    "65537 experts, and the limit is 65536": {"b": zeros(65537, 1, 32)},
    r"offsets must have shape \[2\].*\[3\]": {"offsets": ends([0, 2, 4])},
    r"offsets\[1\] is 2, but that expert starts at row 4": {"offsets": np.array([4, 2])},
    r"offsets\[0\] is -1, but that expert starts at row 0": {"offsets": ends([-1, 3])},
    r"offsets\[1\] is 4294967296, but a has only 6 rows": {"offsets": np.array([1, 2**32])},
    r"bias must have shape \[2, 8\], or \[8\].*\[3, 8\]": {"bias": zeros(3, 8)},
    r"out must have the result's shape \[6, 8\]": {"out": zeros(2, 6, 8)},
    "out overlaps offsets": {"out": SHARED, "offsets": SHARED.view(np.int32)[0, :2]},
    "accumulate needs an out": {"out": None, "accumulate": True},
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_refused_before_anything_is_written(message):
    out = np.ones((6, 8), F32)
    arguments = {"a": zeros(6, 32), "b": zeros(2, 8, 32), "offsets": ends([2, 4]), "out": out}
    with pytest.raises(ValueError, match=message):
        mt.grouped_gemm(**arguments | MISUSES[message])
    assert out.all()


@pytest.mark.parametrize(
    ("offsets", "message"),
    [(zeros(2), "offsets must be int32 or int64, got float32"), ([2, 6], "offsets.*list")],
)
def test_offsets_are_an_array_of_integers(offsets, message):
    with pytest.raises(TypeError, match=message):
        mt.grouped_gemm(zeros(6, 32), zeros(2, 8, 32), offsets)
