"""dequantize is element times scale, for every byte of each."""

import numpy as np
import pytest

import microtile as mt
import operands
import oracle
from checks import assert_same_bits
from oracle import DENSE, FORMATS, LAYOUTS, Scaled


def every_code_under_every_scale(name):
    format = FORMATS[name]
    scale_bytes = np.arange(len(format.scale_values), dtype=np.uint8)[:, None]
    # Each row is rotated, so that a code also visits every position in a block.
    codes = ((np.arange(256) + scale_bytes) % len(format.element.values)).astype(np.uint8)
    return Scaled(name, codes, scale_bytes.repeat(256 // format.block, axis=1))


@pytest.mark.parametrize("dtype", DENSE)
@pytest.mark.parametrize("format", FORMATS)
def test_every_code_under_every_scale(device, format, dtype):
    q = every_code_under_every_scale(format)
    assert_same_bits(device.get(mt.dequantize(device.put(q), dtype)), oracle.dequantize(q, dtype))


@pytest.mark.parametrize("factor_shape", [(), (128,)], ids=str)
def test_the_combined_scale_is_rounded_first(device, rng, factor_shape):
    q = every_code_under_every_scale("nvfp4")
    q.factor = np.asarray(rng.uniform(1e-3, 1e-2, factor_shape), np.float32)
    assert_same_bits(device.get(mt.dequantize(device.put(q))), oracle.dequantize(q))


@pytest.mark.parametrize("format", FORMATS)
def test_ragged_rows(device, rng, format):
    for shape in [(1, 1), (5, 33), (67, 203)]:
        q = operands.random(rng, format, shape)
        assert_same_bits(device.get(mt.dequantize(device.put(q))), oracle.dequantize(q), f"{shape}")


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_scale_layouts(device, rng, layout):
    q = operands.random(rng, "mxfp4", (2, 130, 288))
    assert_same_bits(device.get(mt.dequantize(device.put(q, layout=layout))), oracle.dequantize(q))
