"""Batches, tensor factors, and the steps between the sum and the output."""

from dataclasses import replace

import numpy as np
import pytest

import microtile as mt
import operands
import oracle
from checks import assert_close, assert_equal, assert_none, assert_same_bits, assert_same_scaled
from devices import Guarded
from oracle import DENSE, MX_FORMATS

BF16, F16, F32 = "bfloat16", "float16", "float32"
N, K = 136, 512
both_sizes = pytest.mark.parametrize("m", [13, 150])


def grid_pair(rng, m, n=N, k=K, a_type=BF16):
    return operands.grid(rng, a_type, (m, k)), operands.grid(rng, "mxfp4", (n, k))


def with_factor(rng, shape, factor_shape):
    factor = np.asarray(rng.uniform(0.001, 0.01, factor_shape), np.float32)
    return replace(operands.random(rng, "nvfp4", shape), factor=factor)


@pytest.mark.parametrize("a_type", [BF16, "mxfp8_e4m3"])
@pytest.mark.parametrize(
    ("a_rows", "b_rows"),
    [
        ((3, 4), (N,)),
        ((2, 3, 25), (N,)),
        ((2, 1, 2, 3), (N,)),
        ((3, 13), (3, N)),
        ((3, 150), (3, N)),
        ((150, 9), (150, 24)),
    ],
    ids=str,
)
def test_batches(device, rng, a_type, a_rows, b_rows):
    a, b = operands.grid(rng, a_type, (*a_rows, K)), operands.grid(rng, "mxfp4", (*b_rows, K))
    assert_equal(device.gemm(a, b), oracle.gemm(a, b))


@pytest.mark.parametrize(
    ("a_rows", "b_rows"),
    [((), (N,)), ((), (3, N)), ((13,), (3, N)), ((2, 1, 13), (3, N)), ((3, 13), (1, N))],
    ids=str,
)
def test_batches_broadcast_as_in_matmul(device, rng, a_rows, b_rows):
    a, b = operands.grid(rng, BF16, (*a_rows, K)), operands.grid(rng, "mxfp4", (*b_rows, K))
    assert_equal(device.get(mt.gemm(device.put(a), device.put(b), out_dtype=F32)), oracle.gemm(a, b))


@both_sizes
def test_batches_in_a_flat_scale_layout(device, rng, m):
    a, b = operands.grid(rng, "mxfp4", (3, m, 160)), operands.grid(rng, "mxfp4", (3, N, 160))
    got = device.gemm(device.put(a, layout="nvidia_128x4"), device.put(b, layout="amd_32x8"))
    assert_equal(got, oracle.gemm(a, b))


def test_batches_with_split_k(device, rng):
    a, b = operands.grid(rng, BF16, (2, 7, 4096)), operands.grid(rng, "mxfp4", (2, 72, 4096))
    assert_equal(device.gemm(a, b), oracle.gemm(a, b))


@both_sizes
@pytest.mark.parametrize("per", ["tensor", "row", "expert", "expert_and_row"])
def test_tensor_factors(device, rng, per, m):
    def operand(rows):
        shapes = {"tensor": (), "row": (rows,), "expert": (3, 1), "expert_and_row": (3, rows)}
        return with_factor(rng, (3, rows, K), shapes[per])

    a, b = operand(m), operand(N)
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


def test_factors_of_a_batch_that_shares_b(device, rng):
    a, b = with_factor(rng, (3, 5, K), (3, 1)), with_factor(rng, (N, K), (N,))
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


@both_sizes
@pytest.mark.parametrize("dtype", DENSE)
def test_bias(device, rng, dtype, m):
    (a, b), bias = grid_pair(rng, m), operands.grid(rng, dtype, (N,))
    assert_equal(device.gemm(a, b, bias=bias), oracle.gemm(a, b, bias))


def test_a_strided_bias(device, rng):
    (a, b), bias = grid_pair(rng, 13), operands.grid(rng, F32, (3 * N,))
    assert_equal(device.gemm(a, b, bias=device.put(bias)[1::3]), oracle.gemm(a, b, bias[1::3]))


@pytest.mark.parametrize(
    ("m", "k"),
    [
        (13, K),
        pytest.param(13, 7168, marks=pytest.mark.sanitizer),
        pytest.param(150, K, marks=pytest.mark.sanitizer),
    ],
)
def test_the_order_of_the_steps(device, rng, m, k):
    a, b = with_factor(rng, (m, k), (m,)), operands.shifted(with_factor(rng, (N, k), ()), -3)
    bias, old = operands.random(rng, F32, (N,)), operands.random(rng, F32, (m, N))
    got = device.gemm(a, b, bias=bias, activation="silu", old=old)
    assert_close(got, oracle.gemm(a, b, bias, "silu") + old)


@both_sizes
@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
def test_activations(device, rng, activation, m):
    """Exact sums, from far below zero to far above, are checked one by one; NaN passes through."""
    a, b = grid_pair(rng, m)
    a = operands.shifted(a, rng.integers(-12, 0, (m, 1)))
    b.scales[9, 0] = 255
    got = device.gemm(a, b, activation=activation)
    sums, want = oracle.gemm(a, b), oracle.gemm(a, b, activation=activation)
    assert_equal(np.isnan(got), np.isnan(want), "is NaN")
    assert_none(np.abs(got - want) > 1e-6 * np.abs(sums), got, want)


@pytest.mark.parametrize(("m", "n"), [(13, N), (150, N), (6, 77), (131, 77)])
@pytest.mark.parametrize("dtype", [F16, BF16])
def test_the_result_is_rounded_once(device, rng, dtype, m, n):
    a, b = grid_pair(rng, m, n)
    assert_equal(device.gemm(a, b, dtype=dtype), oracle.cast(oracle.gemm(a, b), dtype))


@both_sizes
def test_float16_overflows_to_infinity(device, rng, m):
    a, b = grid_pair(rng, m)
    a = operands.shifted(a, 8)
    want = oracle.cast(oracle.gemm(a, b), F16)
    assert np.isinf(want).any()
    assert_equal(device.gemm(a, b, dtype=F16), want)


@pytest.mark.parametrize(("m", "k"), [(13, K), (7, 7168), (150, K)])
@pytest.mark.parametrize("dtype", [F32, BF16])
def test_accumulate_adds_before_the_cast(device, rng, dtype, m, k):
    (a, b), old = grid_pair(rng, m, k=k), operands.grid(rng, dtype, (m, N))
    got = device.gemm(a, b, dtype=dtype, old=old, pitched=True)
    assert_equal(got, oracle.cast(oracle.gemm(a, b) + oracle.values(old), dtype))


@both_sizes
def test_a_transposed_output(device, rng, m):
    a, b = grid_pair(rng, m)
    out = Guarded(device, (N, m), np.float32, pitched=True)
    mt.gemm(device.put(a), device.put(b), out=out.array.T)
    assert_equal(out.read().T, oracle.gemm(a, b))


def test_out_is_returned(device, rng):
    a, b = grid_pair(rng, 13)
    out = device.put(np.zeros((13, N), np.float32))
    assert mt.gemm(device.put(a), device.put(b), out=out) is out


@pytest.mark.parametrize(
    ("a_type", "out_dtype", "expected"),
    [
        (F32, None, F32),
        (F16, None, F16),
        (BF16, None, BF16),
        ("mxfp4", None, F32),
        (BF16, F32, F32),
        (BF16, F16, F16),
    ],
)
def test_the_type_of_the_result(device, rng, a_type, out_dtype, expected):
    a, b = grid_pair(rng, 13, a_type=a_type)
    got = device.get(mt.gemm(device.put(a), device.put(b), out_dtype=out_dtype))
    assert_same_bits(got, oracle.cast(oracle.gemm(a, b), expected))


@pytest.mark.parametrize(("m", "n"), [(13, 160), (150, 160), (131, 77)])
@pytest.mark.parametrize("format", MX_FORMATS)
def test_quantized_output_is_the_quantized_result(device, rng, format, m, n):
    a, b = device.put(operands.random(rng, BF16, (m, K))), device.put(operands.random(rng, "mxfp4", (n, K)))
    q, want = mt.gemm(a, b, out_dtype=format), oracle.quantize(device.gemm(a, b), format)
    assert_same_scaled(device.get(q), want)
    assert_equal(device.get(q.data), want.data, "packed with zero spare bits")


@pytest.mark.sanitizer
def test_quantized_output_after_split_k_and_the_other_steps(device, rng):
    """Past the last column the bias and the activation must not reach the last block's scale."""
    a, b = operands.grid(rng, BF16, (2, 5, 7168)), operands.grid(rng, "mxfp4", (77, 7168))
    bias = operands.grid(rng, F32, (77,))
    q = mt.gemm(device.put(a), device.put(b), bias=device.put(bias), activation="relu", out_dtype="mxfp4")
    assert_same_scaled(device.get(q), oracle.quantize(oracle.gemm(a, b, bias, "relu"), "mxfp4"))


@both_sizes
def test_quantized_output_into_given_bytes(device, rng, m):
    a, b = grid_pair(rng, m, 77)
    data, scales = (Guarded(device, (m, width), np.uint8, pitched=True) for width in (58, 3))
    mt.gemm(
        device.put(a), device.put(b), out=mt.ScaledTensor(data.array, scales.array, "mxfp6_e2m3", (m, 77))
    )
    want = oracle.quantize(oracle.gemm(a, b), "mxfp6_e2m3")
    assert_equal(scales.read(), want.scales, "scales")
    assert_equal(data.read(), want.data, "data")


@pytest.mark.parametrize(
    ("a_type", "m", "n", "k", "plan"),
    [
        (BF16, 7, 256, 7168, ""),
        (BF16, 300, 264, 2048, ""),
        ("mxfp4", 818, 904, 512, "folded"),
        ("mxfp4", 200, 264, 4096, "packed"),
    ],
)
def test_the_same_bits_from_run_to_run(device, rng, monkeypatch, a_type, m, n, k, plan):
    monkeypatch.setenv("MICROTILE_FP8", plan)
    a, b = device.put(operands.random(rng, a_type, (m, k))), device.put(operands.random(rng, "mxfp4", (n, k)))
    first = device.gemm(a, b)
    for run in range(10):
        assert_same_bits(device.gemm(a, b), first, f"run {run}")
