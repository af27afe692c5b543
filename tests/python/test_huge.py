"""Arrays of more than 2^31 elements, and of more than 2^32 bytes.

They repeat a few rows. The period is odd, so an offset that wraps at a power of two lands on another row.
"""

import numpy as np
import pytest

import microtile as mt
import operands
import oracle

BF16 = "bfloat16"
PERIOD, REPEATS, WIDTH = 41, 1600, 32768
ROWS = PERIOD * REPEATS

pytestmark = pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.huge), pytest.param("cuda", marks=pytest.mark.gpu)],
    indirect=True,
)


@pytest.fixture(autouse=True)
def return_memory(device):
    yield
    if device.name == "cuda":
        device.library.cuda.empty_cache()


def repeated(device, pattern):
    if isinstance(pattern, oracle.Scaled):
        data, scales = repeated(device, pattern.data), repeated(device, pattern.scales)
        return mt.ScaledTensor(data, scales, pattern.format, (ROWS, pattern.shape[-1]))
    return device.library.tile(device.put(pattern), (REPEATS, 1))


def assert_repeats(device, got, pattern, what="result"):
    __tracebackhide__ = True
    assert tuple(got.shape) == (ROWS, pattern.shape[-1])
    step = 100 * PERIOD
    want = device.library.tile(device.put(pattern), (100, 1))
    wrong = np.concatenate(
        [device.get((got[row : row + step] != want).any(-1)) for row in range(0, ROWS, step)]
    )
    rows = np.flatnonzero(wrong)
    assert not rows.size, f"{what}: {rows.size} rows wrong, from {rows[0]} to {rows[-1]}"


def test_quantize_and_dequantize(device, rng):
    pattern = operands.random(rng, BF16, (PERIOD, WIDTH))
    q, want = mt.quantize(repeated(device, pattern), "mxfp8"), oracle.quantize(pattern, "mxfp8_e4m3")
    assert_repeats(device, q.data, want.data, "data")
    assert_repeats(device, q.scales, want.scales, "scales")
    assert_repeats(device, mt.dequantize(q, BF16), oracle.dequantize(want, BF16), "dequantized")


def test_one_row(device):
    x = device.library.tile(device.put(np.zeros((1, 64), np.float16)), (1, 2**25 + 1))
    x[0, -1] = 672
    q = mt.quantize(x, "nvfp4")
    assert device.get(q.global_scale).item() == 0.25
    assert device.get(mt.dequantize(q[:, -32:])).tolist() == [[0] * 31 + [672]]


def small_integers(rng, type, shape):
    """Their products sum exactly even at this width."""
    return operands.exactly(type, rng.integers(-2, 3, shape).astype(np.float64))


@pytest.mark.parametrize("huge", ["a", "b"])
def test_an_operand(device, rng, huge):
    pattern = small_integers(rng, BF16 if huge == "a" else "mxfp8_e4m3", (PERIOD, WIDTH))
    other = small_integers(rng, "mxfp4" if huge == "a" else BF16, (8, WIDTH))
    pair = repeated(device, pattern), device.put(other)
    got = mt.gemm(*pair, out_dtype="float32") if huge == "a" else mt.gemm(*pair[::-1], out_dtype="float32").T
    assert_repeats(device, got, oracle.gemm(pattern, other).astype(np.float32))


def test_the_result(device, rng):
    pattern, b = operands.grid(rng, BF16, (PERIOD, 32)), operands.grid(rng, "mxfp4", (WIDTH, 32))
    got = mt.gemm(repeated(device, pattern), device.put(b))
    assert_repeats(device, got, oracle.cast(oracle.gemm(pattern, b), BF16))
