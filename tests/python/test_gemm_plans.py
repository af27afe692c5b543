"""Hopper's tiles of odd sizes, and products that several launches share, on the GPU and in the simulator."""

import re
from dataclasses import replace

import numpy as np
import pytest

import microtile as mt
import operands
import oracle
from checks import assert_close, assert_equal, assert_same_bits, assert_same_scaled
from devices import Guarded

BF16, F32 = "bfloat16", "float32"
# N and K of small weights whose plans make each cut for some M.
WEIGHTS = {"rows": (2056, 2048), "columns": (17000, 512)}
# Every M is a multiple of this, so that its rows can have three axes.
LINES = 6

on_hopper = pytest.mark.parametrize(
    "device", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)
both_cuts = pytest.mark.parametrize("cut", WEIGHTS)


def parts_of(explanation):
    """The first and the end row, then column, of each launch. A single launch has none."""
    found = re.findall(r"rows (\d+):(\d+) of columns (\d+):(\d+)", " ".join(explanation.notes))
    return [tuple(map(int, part)) for part in found]


def cut_of(a, b):
    """Which axis the plan cuts, if it makes one cut."""
    parts = parts_of(mt.explain(mt.gemm, a, b, out_dtype=F32))
    return None if len(parts) != 2 else "rows" if parts[1][0] > 0 else "columns"


def shape_with_cut(device, cut, b_type="mxfp4"):
    """The least M that is cut so, with N and K."""
    n, k = WEIGHTS[cut]
    a, b = device.put(operands.blank(BF16, (1500, k))), operands.blank(b_type, (n, k))
    b = mt.ScaledTensor(
        device.put(b.data), device.put(b.scales), b_type, (n, k), global_scale=device.put(b.global_scale)
    )
    return next(m for m in range(LINES, 1500, LINES) if cut_of(a[:m], b) == cut), n, k


@on_hopper
@pytest.mark.parametrize(
    ("m", "n", "k", "tile"),
    [
        (70, 1601, 1024, "tile=72x64"),
        (70, 4500, 1024, "tile=72x192"),
        (16, 9000, 1024, "tile=16x192"),
        (16, 1600, 3072, "split_k=3"),
    ],
)
def test_tiles_that_are_no_powers_of_two(device, rng, m, n, k, tile):
    a, b = operands.grid(rng, BF16, (m, k)), operands.grid(rng, "mxfp4", (n, k))
    assert tile in str(mt.explain(mt.gemm, device.put(a), device.put(b), out_dtype=F32))
    assert_equal(device.gemm(a, b, pitched=True), oracle.gemm(a, b))


@both_cuts
@on_hopper
def test_each_element_is_finished_once(device, rng, cut):
    m, n, k = shape_with_cut(device, cut)
    a, b = operands.grid(rng, BF16, (m, k)), operands.grid(rng, "mxfp4", (n, k))
    bias, old = operands.grid(rng, F32, (n,)), operands.grid(rng, F32, (m, n))
    assert len(mt.explain(mt.gemm, device.put(a), device.put(b), out_dtype=F32).kernels) == 2
    got = device.gemm(a, b, bias=bias, activation="relu", old=old, pitched=True)
    assert_equal(got, oracle.gemm(a, b, bias, "relu") + old)


@both_cuts
@on_hopper
def test_tensor_factors_follow_their_rows(device, rng, cut):
    m, n, k = shape_with_cut(device, cut, "nvfp4")
    a, b = (
        replace(operands.random(rng, "nvfp4", (rows, k)), factor=rng.uniform(0.01, 1, rows).astype(F32))
        for rows in (m, n)
    )
    assert cut_of(device.put(a), device.put(b)) == cut
    assert_close(device.gemm(a, b), oracle.gemm(a, b))


@pytest.mark.parametrize("layout", oracle.LAYOUTS[1:])
@on_hopper
def test_columns_are_cut_between_the_tiles_of_a_scale_layout(device, rng, layout):
    m, n, k = shape_with_cut(device, "columns")
    a, b = operands.grid(rng, BF16, (m, k)), operands.grid(rng, "mxfp4", (n, k))
    assert cut_of(device.put(a), device.put(b, layout=layout)) == "columns"
    assert_equal(device.gemm(a, device.put(b, layout=layout)), oracle.gemm(a, b))


@pytest.mark.parametrize("lines", [(2, 3, -1), (2, -1, 3), (-1, 3, 2)], ids=str)
@on_hopper
def test_a_view_is_cut_at_the_same_row_as_its_copy(device, rng, lines):
    """No two axes fuse, so the longest gives a launch its rows, the next its batch, and the host loops."""
    m, n, k = shape_with_cut(device, "rows")
    a, b = operands.random(rng, BF16, (m, k)), device.put(operands.random(rng, "mxfp4", (n, k)))
    want = device.gemm(a, b)
    turned = device.gemm(a[::-1].copy(), b)[::-1]
    assert (turned != want).any(), "both kernels add in one order, so a misplaced row would not show"

    a = a.reshape(*lines, k)
    view = device.put(np.pad(a, [(0, 0), (0, 1), (0, 1), (0, 0)]))[:, :-1, :-1]
    out = Guarded(device, (*a.shape[:-1], n), np.float32)
    mt.gemm(view, b, out=out.array)
    assert_same_bits(out.read().reshape(m, n), want)


@on_hopper
def test_a_batch_of_weights_and_a_scaled_result_are_not_cut(device, rng):
    """Their scale layouts could not be."""
    m, n, k = shape_with_cut(device, "columns")
    a, b = operands.grid(rng, BF16, (m, k)), operands.grid(rng, "mxfp4", (2, n // 2, k))
    assert_equal(device.gemm(np.stack([a, a]), device.put(b, layout="nvidia_128x4")), oracle.gemm(a, b))

    b = operands.grid(rng, "mxfp4", (n, k))
    out = device.put(oracle.quantize(np.zeros((m, n), F32), "mxfp4"), layout="nvidia_128x4")
    mt.gemm(device.put(a), device.put(b), out=out)
    got = device.get(out.with_scale_layout("row_major"))
    assert_same_scaled(got, oracle.quantize(oracle.gemm(a, b), "mxfp4"))


def test_the_parts_cover_the_result_once():
    n, k = 25600, 5120
    a, b = operands.blank(BF16, (2048, k)), operands.blank("mxfp4", (n, k))
    counts = set()
    for m in range(65, 2048, 16):
        explanation = mt.explain(mt.gemm, a[:m], b, target="sm90")
        parts = parts_of(explanation) or [(0, m, 0, n)]
        assert len(explanation.kernels) == len(parts)
        covered = np.zeros((m, n // 128), int)
        for top, bottom, left, right in parts:
            assert left % 128 == right % 128 == 0
            covered[top:bottom, left // 128 : right // 128] += 1
        assert (covered == 1).all(), parts
        counts.add(len(parts))
    assert counts == {1, 2, 3}
