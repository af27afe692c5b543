"""Plans, as explain reports them: these need no GPU, except to confirm the memory that it reports."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

import microtile as mt
import operands
from oracle import DENSE, FORMATS, TYPES

BF16, F32 = "bfloat16", "float32"
MEGABYTE = 2**20
both_targets = pytest.mark.parametrize("target", ["cpu", "sm90"])
PAIRINGS = [
    (BF16, "mxfp4"),
    (F32, "nvfp4"),
    (F32, F32),
    ("mxfp4", BF16),
    ("mxfp4", "mxfp4"),
    ("mxfp8_e4m3", "mxfp8_e4m3"),
    ("nvfp4", "nvfp4"),
]
some_pairings = pytest.mark.parametrize("types", PAIRINGS, ids="-".join)


def explain_gemm(types, m, n, k, **options):
    return mt.explain(mt.gemm, operands.blank(types[0], (m, k)), operands.blank(types[1], (n, k)), **options)


def instructions(explanation):
    return "\n".join(line for kernel in explanation.kernels for line in kernel.instructions)


def memory_bound(m, n, k):
    """One 16-bit copy of both operands, but none of the weights at small M, plus 4 MB."""
    return 2 * k * (m + (n if m > 64 else 0)) + 4 * MEGABYTE


def test_the_report_is_for_the_operands_device(device, rng):
    a, b = (
        device.put(operands.random(rng, BF16, (13, 512))),
        device.put(operands.random(rng, "mxfp4", (136, 512))),
    )
    explanation = mt.explain(mt.gemm, a, b)
    assert explanation.target == {"cpu": "cpu", "cuda": "sm90", "sim": "sim:sm90"}[device.name]
    (kernel,) = explanation.kernels
    assert kernel.constants
    assert kernel.instructions
    for text in [explanation.target, kernel.name, kernel.constants, *kernel.instructions]:
        assert text in str(explanation)


def test_nothing_runs():
    x, out = np.ones((4, 64), np.float32), np.zeros((4, 4), np.float32)
    assert mt.explain(mt.gemm, x, x, out=out).kernels
    assert not out.any()


def test_misuse_is_refused_as_by_the_call():
    with pytest.raises(ValueError, match=r"K = 64.*K = 96"):
        mt.explain(mt.gemm, operands.blank(F32, (4, 64)), operands.blank(F32, (4, 96)), target="sm90")


@pytest.mark.parametrize("a_type", TYPES)
def test_every_pairing_lowers_to_tensor_cores(a_type):
    for b_type, m in product(TYPES, [16, 4096]):
        explanation = explain_gemm((a_type, b_type), m, 1024, 1024, target="sm90")
        assert "wgmma" in instructions(explanation), f"times {b_type} at M={m}"
        assert all(kernel.shared_bytes <= 227 * 1024 for kernel in explanation.kernels)


@both_targets
@pytest.mark.parametrize("format", FORMATS)
def test_conversions_lower(format, target):
    for dtype, k in product(DENSE, [1024, 333]):
        x, q = operands.blank(dtype, (64, k)), operands.blank(format, (64, k))
        assert mt.explain(mt.quantize, x, format, target=target).kernels
        assert mt.explain(mt.dequantize, q, dtype, target=target).kernels


def test_a_slower_path_gives_its_reason():
    def notes(k):
        explanation = explain_gemm((BF16, "mxfp4"), 256, 1024, k, target="sm90")
        return {*explanation.notes, *(note for kernel in explanation.kernels for note in kernel.notes)}

    assert any("align" in note for note in notes(1001) - notes(1024))


def test_the_cpu_says_when_it_gathers_weights():
    x, w = operands.blank(F32, (1, 256)), operands.blank(F32, (256, 256))
    assert mt.explain(mt.gemm, x, w).kernels[0].notes == []
    (note,) = mt.explain(mt.gemm, x, w.T).kernels[0].notes
    assert note.startswith("b has no unit stride")


@both_targets
@pytest.mark.parametrize("types", [(BF16, "mxfp4"), ("mxfp4", "mxfp4")], ids="-".join)
def test_a_sweep_of_m_needs_a_handful_of_kernels(types, target):
    a, b = operands.blank(types[0], (4096, 4096)), operands.blank(types[1], (4096, 4096))
    plans = (mt.explain(mt.gemm, a[:m], b, target=target) for m in range(1, 4097))
    kernels = {(kernel.name, kernel.constants) for plan in plans for kernel in plan.kernels}
    assert len(kernels) <= (8 if types[0] == BF16 else 14), sorted(kernels)


@pytest.mark.parametrize("weights", [(1024, 4096), (8192, 8192), (28672, 8192), (5760, 2880)], ids=str)
def test_no_weights_need_more_kernels(weights):
    a, b = operands.blank(BF16, (8192, weights[1])), operands.blank("mxfp4", weights)
    plans = (mt.explain(mt.gemm, a[:m], b, target="sm90") for m in [1, *range(9, 8192, 24)])
    assert len({kernel.constants for plan in plans for kernel in plan.kernels}) <= 8


def test_many_weights_are_planned_once_for_all_threads():
    a, b = operands.blank(BF16, (300, 4096)), operands.blank("mxfp4", (5000, 4096))

    def time_to_plan():
        start = time.thread_time()
        for n in range(4900, 5000):
            mt.explain(mt.gemm, a, b[:n], target="sm90")
        return time.thread_time() - start

    first = time_to_plan()
    with ThreadPoolExecutor(1) as other_thread:
        # Planning takes hundreds of times as long as looking a plan up.
        assert other_thread.submit(time_to_plan).result() < first / 4


@both_targets
@some_pairings
def test_scratch_is_within_the_bound(types, target):
    sizes = [(8192, 8192), (256, 32768), (32768, 96), (4099, 4099)]
    for m, (n, k), precision in product([1, 64, 65, 512, 8192], sizes, ["highest", "high", "fast"]):
        explanation = explain_gemm(types, m, n, k, precision=precision, target=target)
        assert explanation.scratch_bytes <= memory_bound(m, n, k), f"M={m} N={n} K={k} {precision}"


@both_targets
@pytest.mark.parametrize("m", [16, 4096])
def test_views_and_quantized_output_are_within_the_bound(m, target):
    n, k = 8192, 1024
    x, w = operands.blank(BF16, (m, k)), operands.blank("mxfp4", (n, k))
    across_rows = mt.quantize(np.zeros((k, n), np.float16), "mxfp8", axis=0)
    calls = {
        "transposed": (operands.blank(F32, (k, m)).T, operands.blank(F32, (k, n)).T, {}),
        "blocks across rows": (x, across_rows.T, {}),
        "swizzled": (x, w.with_scale_layout("nvidia_128x4"), {}),
        "quantized output": (x, w, {"out_dtype": "mxfp8"}),
    }
    for name, (a, b, options) in calls.items():
        assert mt.explain(mt.gemm, a, b, target=target, **options).scratch_bytes <= memory_bound(m, n, k), (
            name
        )


@pytest.mark.gpu
@pytest.mark.parametrize("m", [16, 1024])
@pytest.mark.parametrize("types", [(BF16, "mxfp4"), ("mxfp4", "mxfp4"), ("nvfp4", "nvfp4")], ids="-".join)
def test_peak_memory_is_what_was_explained(cuda, rng, types, m):
    n = k = 4096
    memory = cuda.library.cuda
    a, b = cuda.put(operands.random(rng, types[0], (m, k))), cuda.put(operands.random(rng, types[1], (n, k)))
    out = cuda.put(np.zeros((m, n), np.float32))
    memory.reset_peak_memory_stats()
    before = memory.memory_stats()["requested_bytes.all.current"]
    mt.gemm(a, b, out=out)
    after = memory.memory_stats()
    peak = after["requested_bytes.all.peak"] - before
    assert peak <= memory_bound(m, n, k)
    assert peak == pytest.approx(mt.explain(mt.gemm, a, b, out=out).scratch_bytes, abs=4096)
    assert after["requested_bytes.all.current"] <= before


def test_an_empty_operand_gets_no_tensor_map():
    """The driver cannot describe one, and a copy through a blank map would fault."""
    a, b = operands.blank(BF16, (4, 0)), operands.blank(BF16, (128, 0))
    (kernel,) = mt.explain(mt.gemm, a, b, target="sm90").kernels
    assert not any("TMA" in line for line in kernel.instructions)
    assert any("it is empty" in note for note in kernel.notes)
