"""Wrapping, scale layouts, views, moves and concatenation."""

import pickle
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import microtile as mt
import operands
import oracle
from checks import assert_close, assert_equal, assert_same_bits, assert_same_scaled
from oracle import FORMATS, LAYOUTS, Scaled

FLAT_LAYOUTS = LAYOUTS[1:]


def with_scales(scales, format="mxfp4"):
    *rows, blocks = scales.shape
    return Scaled(format, np.zeros((*rows, blocks * FORMATS[format].block), np.uint8), scales)


def with_row_factors(rng, shape):
    return replace(
        operands.random(rng, "nvfp4", shape), factor=rng.uniform(0.01, 1, shape[:-1]).astype(np.float32)
    )


def test_wrapping_keeps_its_arguments(device, rng):
    host = operands.random(rng, "nvfp4", (6, 40))
    data, scales, factor = (device.put(x) for x in (host.data, host.scales, host.factor))
    q = mt.ScaledTensor(data, scales, "nvfp4", (6, 40), global_scale=factor)
    assert (q.format, tuple(q.shape), q.scale_layout, q.axis) == ("nvfp4", (6, 40), "row_major", -1)
    for kept, given in [(q.data, data), (q.scales, scales), (q.global_scale, factor)]:
        assert device.address(kept) == device.address(given)


@pytest.mark.parametrize("case", range(4))
def test_golden_swizzle(device, vectors, case):
    recorded = vectors("swizzle_128x4")
    q = device.put(with_scales(recorded[f"case{case}.scales"]))
    assert_equal(device.get(q.with_scale_layout("nvidia_128x4").scales), recorded[f"case{case}.swizzled"])


@pytest.mark.parametrize(
    "layout", [pytest.param(FLAT_LAYOUTS[0], marks=pytest.mark.sanitizer), *FLAT_LAYOUTS[1:]]
)
def test_to_a_layout_and_back(device, rng, layout):
    for shape in [(1, 5), (2, 5), (31, 5), (130, 9), (3, 33, 3)]:
        host = with_scales(rng.integers(1, 255, shape, np.uint8))
        there = device.put(host).with_scale_layout(layout)
        assert there.scale_layout == layout
        assert_equal(
            device.get(there.scales), oracle.arrange(host.scales, layout), f"{shape}, with zero padding"
        )
        assert_same_scaled(device.get(there.with_scale_layout("row_major")), host, f"{shape}, and back")


@pytest.mark.parametrize(("source", "destination"), list(pairwise(FLAT_LAYOUTS + FLAT_LAYOUTS[:1])))
def test_padding_is_not_carried_between_layouts(device, rng, source, destination):
    host = with_scales(rng.integers(1, 255, (37, 11), np.uint8))
    scales = device.put(oracle.arrange(host.scales, source, padding=0xFF))
    q = mt.ScaledTensor(device.put(host.data), scales, "mxfp4", host.shape, scale_layout=source)
    assert_equal(
        device.get(q.with_scale_layout(destination).scales), oracle.arrange(host.scales, destination)
    )


def test_two_layouts_of_one_size(device):
    scales = np.zeros((128, 8), np.uint8)
    scales[33, 5] = 127
    q = device.put(with_scales(scales))
    assert np.flatnonzero(device.get(q.scales)).tolist() == [269]
    assert np.flatnonzero(device.get(q.with_scale_layout("nvidia_128x4").scales)).tolist() == [533]


@pytest.mark.parametrize(
    "key",
    [
        np.s_[3:9],
        np.s_[1::3],
        np.s_[-2:],
        np.s_[4],
        np.s_[5:5],
        np.s_[:, 32:96],
        np.s_[:, 128:],
        np.s_[2:7, :64],
    ],
    ids=str,
)
@pytest.mark.parametrize("format", ["mxfp6_e2m3", "nvfp4"])
def test_views(device, rng, format, key):
    host = with_row_factors(rng, (12, 150)) if format == "nvfp4" else operands.random(rng, format, (12, 150))
    assert_same_bits(device.get(mt.dequantize(device.put(host)[key])), oracle.dequantize(host)[key])


def test_views_share_memory(device, rng):
    q = device.put(operands.random(rng, "mxfp8_e4m3", (8, 128)))
    assert device.address(q[2:, 64:].data) == device.address(q.data) + 2 * 128 + 64
    assert device.address(q[2:, 64:].scales) == device.address(q.scales) + 2 * 4 + 2
    assert device.address(q.T.data) == device.address(q.data)


def test_one_expert_keeps_its_factor(device, rng):
    host = replace(operands.random(rng, "nvfp4", (3, 8, 64)), factor=np.float32([[0.5], [0.125], [3]]))
    assert_same_bits(device.get(mt.dequantize(device.put(host)[1])), oracle.dequantize(host)[1])


def test_transposing_moves_the_blocks(device, rng):
    host = operands.random(rng, "mxfp8_e4m3", (10, 70))
    q = device.put(host)
    assert (tuple(q.T.shape), q.T.axis, tuple(q.T.scales.shape)) == ((70, 10), 0, (3, 10))
    assert_same_bits(device.get(mt.dequantize(q.T)), oracle.dequantize(host).T)
    assert_same_scaled(device.get(q.T.T), host)


def test_pickling_keeps_the_layout_and_the_factors(device, rng):
    host = with_row_factors(rng, (12, 150))
    q = pickle.loads(pickle.dumps(device.put(host, layout="amd_32x8")))
    assert q.scale_layout == "amd_32x8"
    assert_same_bits(device.get(mt.dequantize(q)), oracle.dequantize(host))


def test_a_cut_through_a_block_is_refused(device, rng):
    w = device.put(operands.random(rng, "nvfp4", (8, 928)))
    with pytest.raises(ValueError, match=r"232.*blocks of 16"):
        w[:, 232:464]


@pytest.mark.parametrize("layout", ["row_major", "nvidia_128x4"])
@pytest.mark.parametrize("format", ["mxfp6_e3m2", "nvfp4"])
def test_concatenated_parts_keep_their_values(device, rng, format, layout):
    parts = [operands.shifted(operands.random(rng, format, (n, 256)), -n % 5) for n in (72, 1, 0, 130)]
    fused = mt.concatenate([device.put(part, layout=layout) for part in parts])
    assert_same_bits(
        device.get(mt.dequantize(fused)), np.concatenate([oracle.dequantize(part) for part in parts])
    )
    x = operands.random(rng, "bfloat16", (5, 256))
    assert_close(device.gemm(x, fused), np.concatenate([oracle.gemm(x, part) for part in parts], axis=-1))


def test_concatenating_stacks_with_and_without_factors(device, rng):
    per_expert = replace(operands.random(rng, "nvfp4", (2, 5, 48)), factor=np.float32([[0.5], [3]]))
    parts = [per_expert, operands.grid(rng, "nvfp4", (2, 3, 48)), with_row_factors(rng, (2, 4, 48))]
    fused = mt.concatenate([device.put(part) for part in parts])
    assert_same_bits(
        device.get(mt.dequantize(fused)), np.concatenate([oracle.dequantize(p) for p in parts], axis=1)
    )


@pytest.mark.gpu
def test_moving_to_the_gpu_and_back(cuda, rng):
    host = with_row_factors(rng, (12, 160))
    q = mt.ScaledTensor(host.data, host.scales, "nvfp4", host.shape, global_scale=host.factor)
    there = q[1::2, 32:].to("cuda")
    want = oracle.dequantize(host)[1::2, 32:]
    assert_same_bits(cuda.get(mt.dequantize(there)), want, "on the GPU")
    assert_same_bits(np.asarray(mt.dequantize(there.to("cpu"))), want, "back on the CPU")
