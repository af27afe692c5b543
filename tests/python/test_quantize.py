"""quantize gives the bytes of torchao and gfloat."""

import numpy as np
import pytest

import golden
import microtile as mt
import operands
import oracle
from checks import assert_equal, assert_same_bits, assert_same_scaled
from oracle import DENSE, FORMATS, MX_FORMATS, RULES

EIGHT_BIT = ["mxfp8_e4m3", "mxfp8_e5m2", "mxint8"]


@pytest.mark.parametrize(
    ("file", "format", "options"), golden.RECIPES, ids=[row[0] for row in golden.RECIPES]
)
def test_golden_bytes(device, vectors, file, format, options):
    for name, x, want, decoded in golden.cases(vectors, file, format):
        q = mt.quantize(device.put(x), format, **options)
        assert_same_scaled(device.get(q), want, name)
        assert_same_bits(device.get(mt.dequantize(q)), decoded, f"{name}, dequantized")


@pytest.mark.parametrize(
    ("format", "options"), [("mxfp4", {"rule": "rceil"}), ("nvfp4", {})], ids=["mxfp4", "nvfp4"]
)
def test_golden_swizzled_bytes(device, vectors, format, options):
    recorded = vectors("swizzle_128x4")
    q = mt.quantize(device.put(recorded["input"]), format, **options).with_scale_layout("nvidia_128x4")
    assert_equal(device.get(q.data), recorded[f"{format}.elements"], "data")
    assert_equal(device.get(q.scales), recorded[f"{format}.swizzled"].reshape(-1), "scales")


@pytest.mark.parametrize("dtype", DENSE)
@pytest.mark.parametrize("format", FORMATS)
def test_ragged_rows(device, rng, format, dtype):
    for shape in [(1, 1), (3, 31), (5, 33), (67, 203), (2, 4099)]:
        x = operands.random(rng, dtype, shape)
        q, want = mt.quantize(device.put(x), format), oracle.quantize(x, format)
        assert (q.format, tuple(q.shape), q.scale_layout, q.axis) == (format, shape, "row_major", -1)
        assert_same_scaled(device.get(q), want, f"{shape}")
        assert_equal(device.get(q.data), want.data, f"{shape}, packed with zero spare bits")


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("format", [name for name in MX_FORMATS if name != "mxint8"])
def test_rules_over_the_whole_range(device, rng, format, rule):
    x = operands.shifted(operands.random(rng, "float32", (64, 256)), rng.integers(-149, 124, (64, 8)))
    assert_same_scaled(
        device.get(mt.quantize(device.put(x), format, rule=rule)), oracle.quantize(x, format, rule)
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("format", MX_FORMATS)
def test_every_finite_16_bit_value(device, rng, format, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(DENSE[dtype])
    with np.errstate(invalid="ignore"):
        x = x[np.isfinite(x)]
    # Shuffled within a few binades, so that most values meet a scale under which they do not vanish.
    x = x[np.argsort(np.arange(x.size) + rng.integers(0, 2048, x.size))].reshape(-1, 256)
    assert_same_scaled(device.get(mt.quantize(device.put(x), format)), oracle.quantize(x, format))


@pytest.mark.sanitizer
@pytest.mark.parametrize(
    ("format", "shape"), [("mxfp4", (300, 1024)), ("mxfp6_e3m2", (33, 203)), ("nvfp4", (130, 2880))], ids=str
)
def test_round_trip(device, rng, format, shape):
    x = operands.random(rng, "bfloat16", shape)
    q, want = mt.quantize(device.put(x), format), oracle.quantize(x, format)
    assert_same_scaled(device.get(q), want)
    assert_same_bits(device.get(mt.dequantize(q)), oracle.dequantize(want), "dequantized")


@pytest.mark.parametrize("shape", [(96,), (2, 3, 96), (2, 1, 3, 2, 96), (0, 96), (4, 0), (2, 0, 96)], ids=str)
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
def test_any_rank_and_empty_sizes(device, rng, format, shape):
    x = operands.random(rng, "float32", shape)
    block = FORMATS[format].block
    q = mt.quantize(device.put(x), format)
    assert tuple(q.scales.shape) == (*shape[:-1], shape[-1] // block)
    want = oracle.quantize(x, format)
    assert_same_scaled(device.get(q), want)
    assert_same_bits(device.get(mt.dequantize(q)), oracle.dequantize(want), "dequantized")


@pytest.mark.parametrize("format", EIGHT_BIT)
def test_blocks_along_the_first_axis(device, rng, format):
    x = operands.random(rng, "bfloat16", (75, 50))
    q, want = mt.quantize(device.put(x), format, axis=0), oracle.quantize(x.T, format)
    assert (tuple(q.shape), q.axis, q.T.axis) == ((75, 50), 0, -1)
    assert_equal(device.get(q.data), want.codes.T, "data")
    assert_equal(device.get(q.scales), want.scales.T, "scales")
    assert_same_bits(device.get(mt.dequantize(q)), oracle.dequantize(want).T, "dequantized")


def test_mxfp8_means_e4m3(device, rng):
    x = operands.random(rng, "float32", (4, 64))
    assert_same_scaled(device.get(mt.quantize(device.put(x), "mxfp8")), oracle.quantize(x, "mxfp8_e4m3"))


@pytest.mark.parametrize("factor_shape", [(), (1,), (5,), (3, 1), (3, 5)], ids=str)
def test_given_factors(device, rng, factor_shape):
    x = operands.random(rng, "float32", (3, 5, 80))
    factor = np.asarray(rng.uniform(0.002, 0.2, factor_shape), np.float32)
    q = mt.quantize(device.put(x), "nvfp4", global_scale=device.put(factor))
    assert_same_scaled(device.get(q), oracle.quantize(x, "nvfp4", factor=factor))


@pytest.mark.parametrize("position", [(0, 0), (200, 517), (399, 1026)], ids=str)
def test_the_factor_sees_every_element(device, rng, position):
    x = operands.random(rng, "bfloat16", (400, 1027))
    x[position] = -672
    assert_equal(device.get(mt.quantize(device.put(x), "nvfp4").global_scale).reshape(-1), [0.25])


def test_an_all_zero_nvfp4_tensor_has_factor_one(device):
    q = mt.quantize(device.put(np.zeros((3, 64), np.float32)), "nvfp4")
    assert_equal(device.get(q.global_scale).reshape(-1), [1], "factor")
    assert_equal(device.get(mt.dequantize(q)), np.zeros((3, 64)))


def test_a_scale_beyond_e4m3_saturates(device):
    q = mt.quantize(device.put(np.full((1, 16), 12, np.float32)), "nvfp4", global_scale=1 / 448)
    assert device.get(q.scales).tolist() == [[0x7E]]


def test_ties_and_subnormals(device):
    x = np.zeros((1, 32), np.float32)
    x[0, :9] = [0.25, 0.25000006, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6]
    decoded = device.get(mt.dequantize(mt.quantize(device.put(x), "mxfp4")))
    assert decoded[0, :9].tolist() == [0, 0.5, 1, 1, 2, 2, 4, 4, 6]


@pytest.mark.parametrize("special", [np.nan, -np.inf])
@pytest.mark.parametrize("format", MX_FORMATS)
def test_a_nan_poisons_its_own_block_only(device, format, special):
    # Each matrix of the batch has the NaN in another place.
    here = np.eye(128, dtype=bool).reshape(128, 2, 64)
    poisoned = here.reshape(128, 2, 2, 32).any(axis=-1)
    q = mt.quantize(device.put(np.where(here, special, 1).astype(np.float32)), format)
    assert_equal(device.get(q.scales) == 0xFF, poisoned, "scale is 0xFF")
    assert_equal(device.get(mt.dequantize(q)), np.where(poisoned.repeat(32, axis=-1), np.nan, 1))
