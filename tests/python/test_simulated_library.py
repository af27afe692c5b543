"""A sample of the library's Hopper kernels, on sim:sm90 and against a GPU. `-m sim` runs the rest."""

import numpy as np
import pytest

import microtile as mt
import operands
import oracle
from checks import assert_close, assert_equal, assert_same_bits, assert_same_scaled
from devices import Device
from oracle import FORMATS
from test_dequantize import every_code_under_every_scale
from test_gemm_fp8 import wide_pair

BF16, F16, F32 = "bfloat16", "float16", "float32"

# The types of a and b, then M, N and K, and what the plan must say for the case to be what it claims.
PRODUCTS = {
    **{format: (BF16, format, 20, 72, 288, f"{format} decoded") for format in FORMATS},
    "reordered_mxfp4": (BF16, "mxfp4", 5, 200, 512, "K reordered"),
    "reordered_nvfp4": (BF16, "nvfp4", 16, 72, 512, "K reordered"),
    "split_k": (BF16, BF16, 7, 64, 4320, "summed in order over a cluster"),
    "multicast": (BF16, BF16, 250, 8456, 128, "multicast"),
    "tma_stores": (BF16, BF16, 140, 136, 192, "strip -> out: TMA"),
    "cp_async": (BF16, BF16, 40, 72, 330, "cp.async"),
    "loads_and_stores": (BF16, "mxfp6_e3m2", 70, 73, 333, "2-byte loads and 16-byte stores"),
    "widened_a": ("nvfp4", "mxfp4", 20, 72, 288, "dequantize"),
    "float16": (F16, F16, 20, 72, 256, "f16.f16"),
    "terms": (F32, F16, 5, 72, 256, "split into bfloat16 terms"),
}
SIMULATED = {"target": "sim:sm90"}


def exact_operands(rng, product):
    a_type, b_type, m, n, k, _ = PRODUCTS[product]
    return operands.grid(rng, a_type, (m, k)), operands.grid(rng, b_type, (n, k))


@pytest.mark.parametrize("product", PRODUCTS)
def test_gemm(sim, rng, product):
    a, b = exact_operands(rng, product)
    assert PRODUCTS[product][-1] in str(mt.explain(mt.gemm, sim.put(a), sim.put(b), out_dtype=F32))
    assert_equal(sim.gemm(a, b), oracle.gemm(a, b))


@pytest.mark.parametrize(
    ("plan", "wide_rows", "m", "n", "k"),
    [("folded", [3], 801, 808, 96), ("packed", [], 130, 200, 2048), ("packed", [3], 130, 200, 2048)],
)
def test_the_fp8_fold_and_its_fallback(sim, rng, monkeypatch, plan, wide_rows, m, n, k):
    monkeypatch.setenv("MICROTILE_FP8", plan)
    a, b = wide_pair(rng, wide_rows, [], m=m, n=n, k=k)
    assert "e4m3.e4m3" in str(mt.explain(mt.gemm, sim.put(a), sim.put(b)))
    assert_close(sim.gemm(a, b), oracle.gemm(a, b))


@pytest.mark.parametrize("wide_rows", [[], [3]], ids=["narrow", "wide"])
def test_packed_weights_with_no_memory_to_pad_the_rows(sim, rng, monkeypatch, wide_rows):
    """Both programs of the kernel then clear their tiles' missing rows, in the same shared memory."""
    monkeypatch.setenv("MICROTILE_FP8", "packed")
    a, b = wide_pair(rng, wide_rows, [], m=66, n=8, k=32768)
    assert mt.explain(mt.gemm, sim.put(a), sim.put(b)).scratch_bytes < (128 + 2 * 66) * 32768
    assert_close(sim.gemm(a, b), oracle.gemm(a, b))


def test_the_epilogue(sim, rng):
    a, b = operands.random(rng, BF16, (70, 128)), operands.random(rng, "nvfp4", (96, 128))
    bias = operands.random(rng, F32, (96,))
    got = sim.get(mt.gemm(a, sim.put(b), bias=bias, activation="gelu", out_dtype="mxfp8"))
    dense = sim.gemm(a, b, bias=bias, activation="gelu")
    assert_close(dense, oracle.gemm(a, b, bias, "gelu"))
    assert_same_scaled(got, oracle.quantize(dense, "mxfp8_e4m3"))


@pytest.mark.parametrize("format", FORMATS)
def test_quantize(sim, rng, format):
    x = operands.random(rng, BF16, (33, 256))
    assert_same_scaled(sim.get(mt.quantize(x, format)), oracle.quantize(x, format))


@pytest.mark.parametrize(("format", "dtype"), list(zip(FORMATS, [F16, BF16, F32] * 3, strict=False)))
def test_dequantize(sim, format, dtype):
    q = every_code_under_every_scale(format)
    assert_same_bits(mt.dequantize(sim.put(q), dtype), oracle.dequantize(q, dtype))


def test_no_order_of_warps_changes_a_bit(sim, rng, monkeypatch):
    a, b = operands.random(rng, BF16, (7, 4320)), operands.random(rng, BF16, (64, 4320))
    want = sim.gemm(a, b)
    for seed in (1, 2, 2**64 - 1):
        monkeypatch.setenv("MICROTILE_SIM_SEED", str(seed))
        assert_same_bits(sim.gemm(a, b), want, f"seed {seed}")


@pytest.mark.gpu
@pytest.mark.parametrize("product", PRODUCTS)
def test_a_gpu_agrees_on_exact_products(cuda, rng, product):
    a, b = exact_operands(rng, product)
    assert_same_bits(cuda.gemm(a, b), Device().gemm(a, b, **SIMULATED))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("a_type", "b_type", "m"),
    [
        (BF16, BF16, 140),
        (F16, F16, 140),
        (BF16, "nvfp4", 5),
        (F32, F32, 70),
        ("mxfp6_e2m3", "mxfp6_e3m2", 808),
        ("mxfp4", "mxfp4", 140),
    ],
)
def test_a_gpu_agrees_on_rounded_products(cuda, rng, monkeypatch, a_type, b_type, m):
    """Only the tensor cores' own way of cutting sums short gives these bits. The last pairs run in FP8."""
    monkeypatch.setenv("MICROTILE_FP8", "packed")
    a, b = operands.random(rng, a_type, (m, 256)), operands.random(rng, b_type, (808, 256))
    assert_same_bits(cuda.gemm(a, b), Device().gemm(a, b, **SIMULATED))


@pytest.mark.gpu
@pytest.mark.parametrize("format", FORMATS)
def test_a_gpu_agrees_on_conversions(cuda, rng, format):
    host = Device()
    x = np.ldexp(operands.random(rng, F32, (67, 203)), rng.integers(-140, 120, (67, 1)))
    assert_same_scaled(
        cuda.get(mt.quantize(cuda.put(x), format)), host.get(mt.quantize(x, format, **SIMULATED))
    )
    q = every_code_under_every_scale(format)
    for dtype in (F16, BF16, F32):
        want = mt.dequantize(host.put(q), dtype, **SIMULATED)
        assert_same_bits(cuda.get(mt.dequantize(cuda.put(q), dtype)), want, dtype)
