"""The kernels in examples/kernels are right on ragged sizes, on every target."""

import runpy
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import operands
import oracle
from checks import assert_close, assert_equal, assert_none
from devices import Guarded
from targets import TARGETS

FOLDER = Path(__file__).resolve().parents[2] / "examples" / "kernels"
NAMES = [
    "attention",
    "batched_matmul",
    "gated_mlp",
    "matmul",
    "quantized_matmul",
    "rmsnorm_quantize",
    "split_k",
]
BF16, MXFP8 = "bfloat16", "mxfp8_e4m3"
ON_GPU = [pytest.mark.gpu, pytest.mark.sanitizer]


@pytest.fixture(autouse=True)
def _import_path(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)


@cache
def example(name):
    return runpy.run_path(FOLDER / f"{name}.py")[name]


def cases(**by_name):
    """Runs every case on the CPU and the GPU. Simulators, which are slow to build, take the first."""
    first = next(iter(by_name.values()))
    rows = [pytest.param("cpu", target, first, id=target) for target in TARGETS if target.startswith("sim:")]
    rows.append(pytest.param("cuda", "sm90:sm120", first, id="sm90:sm120", marks=pytest.mark.gpu))
    for name, case in by_name.items():
        rows.append(pytest.param("cpu", "cpu", case, id=f"cpu-{name}"))
        rows.append(pytest.param("cuda", "sm90", case, id=f"cuda-{name}", marks=ON_GPU))
    return pytest.mark.parametrize(("device", "target", "case"), rows, indirect=["device"])


def scaled_output(device, rng, format, shape):
    return device.put(operands.random(rng, format, shape))


def assert_quantizes(got, exact):
    """`got` is no further from `exact` than the oracle's own rounding, but for a tie that float32 tips."""
    rounded = oracle.quantize(exact, got.format, factor=got.factor)
    values, wanted = oracle.values(got), oracle.values(rounded)
    slack = 1e-4 * abs(exact).max(axis=-1, keepdims=True)
    assert_none(~(abs(values - exact) <= abs(wanted - exact) + slack), values, wanted)


@cases(
    nvfp4=(BF16, "nvfp4", 130, 136, 208, {}),
    wide_tiles=(BF16, BF16, 200, 300, 328, {"bm": 128, "bn": 256, "bk": 64, "stages": 4}),
    both_scaled=(MXFP8, "mxfp4", 33, 129, 96, {"bm": 64, "bn": 64}),
    unaligned=("float16", "mxfp6_e3m2", 5, 131, 77, {"bm": 64, "bn": 64}),
)
def test_matmul(device, target, case, rng):
    a_type, b_type, m, n, k, tiles = case
    a, b = operands.random(rng, a_type, (m, k)), operands.random(rng, b_type, (n, k))
    c = Guarded(device, (m, n), np.float32)
    example("matmul")(device.put(a), device.put(b), c.array, target=target, **tiles)
    assert_close(c.read(), oracle.gemm(a, b))


@cases(
    mxfp8=(BF16, MXFP8, 7, 1120, True),
    no_weight=("float32", "mxfp4", 9, 77, False),
    nvfp4=("float16", "nvfp4", 5, 528, True),
)
def test_rmsnorm_quantize(device, target, case, rng):
    dtype, format, m, k, has_weight = case
    x = operands.random(rng, dtype, (m, k))
    weight = operands.random(rng, dtype, (k,)) if has_weight else None
    y = scaled_output(device, rng, format, (m, k))
    example("rmsnorm_quantize")(device.put(x), device.put(weight), y, eps=0.01, target=target)
    rows = oracle.values(x)
    normalized = rows / np.sqrt(np.mean(rows**2, axis=1, keepdims=True) + 0.01)
    assert_quantizes(device.get(y), normalized * (oracle.values(weight) if has_weight else 1))


@cases(mxfp4=("mxfp4", 130, 96, 160), nvfp4=("nvfp4", 3, 75, 80), dense=(BF16, 129, 160, 72))
def test_gated_mlp(device, target, case, rng):
    weight_type, m, n, k = case
    x = operands.shifted(operands.random(rng, BF16, (m, k)), -3)
    gate, up = (operands.random(rng, weight_type, (n, k)) for _ in range(2))
    y = scaled_output(device, rng, MXFP8, (m, n))
    example("gated_mlp")(device.put(x), device.put(gate), device.put(up), y, target=target)
    assert_quantizes(device.get(y), oracle.gemm(x, gate, activation="silu") * oracle.gemm(x, up))


@cases(mxfp8=(BF16, MXFP8, 70, 150, 416), mxfp4=("float32", "mxfp4", 9, 65, 77))
def test_quantized_matmul(device, target, case, rng):
    dtype, format, m, n, k = case
    x, w = operands.random(rng, dtype, (m, k)), operands.random(rng, format, (n, k))
    c = Guarded(device, (m, n), np.float32)
    example("quantized_matmul")(device.put(x), device.put(w), c.array, target=target)
    assert_close(c.read(), oracle.gemm(oracle.quantize(x, format), w))


@cases(dense=(BF16, 3, 50, 72, 136), scaled=("mxfp4", 5, 65, 9, 96), one_batch=(BF16, 1, 7, 9, 11))
def test_batched_matmul(device, target, case, rng):
    b_type, batches, m, n, k = case
    a, b = operands.grid(rng, BF16, (batches, m, k)), operands.grid(rng, b_type, (batches, n, k))
    c = Guarded(device, (batches, m, n), np.float32, pitched=True)
    example("batched_matmul")(device.put(a), device.put(b), c.array, target=target)
    assert_equal(c.read(), oracle.gemm(a, b))


@cases(uneven_shares=("mxfp4", 9, 72, 608), idle_splits=(BF16, 65, 31, 72))
def test_split_k(device, target, case, rng):
    b_type, m, n, k = case
    a, b = operands.grid(rng, BF16, (m, k)), operands.grid(rng, b_type, (n, k))
    c = Guarded(device, (m, n), np.float32, contents=1.5)
    example("split_k")(device.put(a), device.put(b), c.array, target=target)
    assert_equal(c.read(), 1.5 + oracle.gemm(a, b))


@cases(causal=(2, 70, 150, 64, True), full=(3, 65, 200, 128, False), decode=(2, 1, 33, 64, True))
def test_attention(device, target, case, rng):
    heads, queries, keys, dim, causal = case
    q, v = (operands.random(rng, BF16, (heads, length, dim)) for length in (queries, keys))
    k = operands.random(rng, MXFP8, (heads, keys, dim))
    out = Guarded(device, q.shape, np.float32)
    example("attention")(*map(device.put, (q, k, v)), out.array, dim=dim, causal=causal, target=target)

    weights = np.exp(oracle.gemm(q, k) / np.sqrt(dim))
    weights = np.tril(weights, keys - queries) if causal else weights
    weights /= weights.sum(axis=-1, keepdims=True)
    got, want = out.read(), weights @ oracle.values(v)
    # Each weight is rounded to bfloat16, by at most 2^-8 of itself.
    assert_none(~(abs(got - want) <= 2**-8 * (weights @ abs(oracle.values(v)))), got, want)


@pytest.mark.parametrize("target", ["cpu", pytest.param("sm90", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", NAMES)
def test_runs_as_a_script(name, target, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--target", target])
    runpy.run_path(FOLDER / f"{name}.py", run_name="__main__")
    assert "relative error" in capsys.readouterr().out


# Each operand's type and rank, and the constants.
SIGNATURES = {
    "attention": ([(BF16, 3), (MXFP8, 3), (BF16, 3), (BF16, 3)], {"dim": 128, "causal": True}),
    "batched_matmul": ([(BF16, 3), (BF16, 3), (BF16, 3)], {}),
    "gated_mlp": ([(BF16, 2), ("mxfp4", 2), ("mxfp4", 2), (MXFP8, 2)], {}),
    "matmul": ([(BF16, 2), (BF16, 2), (BF16, 2)], {"bm": 128, "bn": 256, "bk": 64, "stages": 4}),
    "quantized_matmul": ([(BF16, 2), (MXFP8, 2), ("float32", 2)], {}),
    "rmsnorm_quantize": ([(BF16, 2), (BF16, 1), (MXFP8, 2)], {}),
    "split_k": ([(BF16, 2), ("mxfp4", 2), ("float32", 2)], {}),
}


@pytest.mark.parametrize("name", NAMES)
def test_assembles_without_spills(name):
    signature, constants = SIGNATURES[name]
    arguments = [operands.blank(type, (2, 256, 512)[-rank:]) for type, rank in signature]
    kernel = example(name).compile(*arguments, target="sm90", **constants)
    if kernel.report.registers is None:
        pytest.skip("needs NVRTC")
    assert kernel.binary.startswith(b"\x7fELF")
    assert kernel.report.spill_bytes == 0
