"""Products that must be exact, on each way through the kernels and at the edges of their tiles."""

import numpy as np
import pytest

import microtile as mt
import operands
import oracle
from checks import assert_equal
from devices import POISON
from oracle import FORMATS

BF16, F16, F32 = "bfloat16", "float16", "float32"

# The types of a and b, then M, N and K. Only below "highest" are there registers for the largest tiles.
PATHS = {
    "8_tokens": (BF16, "mxfp4", 5, 200, 512),
    "16_tokens": (BF16, "nvfp4", 16, 200, 512),
    "32_tokens": (BF16, "mxfp8_e4m3", 27, 200, 512),
    "64_tokens": (BF16, "mxfp6_e2m3", 64, 200, 512),
    "small_dense": (BF16, BF16, 5, 200, 512),
    "small_split_k": (BF16, "mxfp4", 7, 256, 7168),
    "small_uneven_split_k": (BF16, "mxint8", 50, 72, 4320),
    "small_many_tiles": (BF16, "mxfp4", 3, 18000, 256),
    "small_unaligned": (BF16, "mxfp4", 5, 201, 333),
    "small_widened_a": ("mxfp8_e4m3", "mxfp4", 5, 200, 512),
    "small_split_terms": (F32, F16, 5, 200, 512),
    "128_tokens": (BF16, "mxfp4", 100, 264, 512),
    "256_tokens": (BF16, "mxfp4", 250, 8456, 256, "high"),
    "256_channels": (BF16, BF16, 250, 8456, 256, "high"),
    "large_dense": (BF16, BF16, 300, 264, 512),
    "large_persistent": (BF16, "mxfp4", 2100, 2824, 256),
    "large_unaligned": (BF16, "mxfp6_e3m2", 131, 201, 333),
    "large_widened_a": ("nvfp4", "nvfp4", 300, 264, 512),
    "large_split_k": (BF16, "mxfp4", 100, 136, 2880),
    "large_split_terms": (F32, F32, 150, 136, 256),
}


def check_exact(device, rng, a_type, b_type, m, n, k, precision="highest", **options):
    __tracebackhide__ = True
    a, b = operands.grid(rng, a_type, (m, k)), operands.grid(rng, b_type, (n, k))
    assert_equal(device.gemm(a, b, precision=precision, **options), oracle.gemm(a, b), f"M={m} N={n} K={k}")


@pytest.mark.sanitizer
@pytest.mark.parametrize("path", PATHS)
def test_path(device, rng, path):
    check_exact(device, rng, *PATHS[path])


@pytest.mark.parametrize(
    "types", [(BF16, "mxfp4"), (BF16, BF16), ("mxfp4", "mxfp4"), (F32, "nvfp4")], ids="-".join
)
def test_many_ragged_tiles_for_each_core(device, rng, types):
    check_exact(device, rng, *types, 4100, 2570, 160)


@pytest.mark.parametrize(
    ("b_type", "dtype", "m", "n"),
    [
        *((format, F32, 250, 8456) for format in FORMATS),
        (BF16, BF16, 2000, 4088),
        ("mxfp4", BF16, 2000, 4088),
    ],
)
def test_the_largest_tiles(device, rng, b_type, dtype, m, n):
    a, b = operands.grid(rng, BF16, (m, 256)), operands.grid(rng, b_type, (n, 256))
    assert_equal(device.gemm(a, b, dtype=dtype), oracle.cast(oracle.gemm(a, b), dtype))


@pytest.mark.parametrize("types", [(BF16, "mxfp4"), ("mxfp4", "mxfp4"), (F32, "nvfp4")], ids="-".join)
@pytest.mark.parametrize("k", [32, 96, 1824, 2880])
def test_k_off_the_tile_grid(device, rng, types, k):
    check_exact(device, rng, *types, 33, 96, k)


@pytest.mark.parametrize("pitched", [False, True], ids=["contiguous", "pitched"])
@pytest.mark.parametrize("types", [(BF16, "mxfp4"), ("mxfp4", "mxfp4")], ids="-".join)
@pytest.mark.parametrize("n", [1, 8, 104, 5472])
def test_tails_in_m_and_n_together(device, rng, types, n, pitched):
    check_exact(device, rng, *types, 129, n, 256, pitched=pitched)


@pytest.mark.parametrize(
    "m", [1, 2, 3, 4, 7, 8, 9, 16, 17, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 513]
)
def test_m_at_the_edges_of_tiles(device, rng, m):
    check_exact(device, rng, BF16, "mxfp4", m, 136, 1536, pitched=True)


@pytest.mark.parametrize("m", [6, 140])
def test_short_k(device, rng, m):
    for k in [1, 3, 15, 17, 31, 33, 63, 65]:
        check_exact(device, rng, BF16, "nvfp4", m, 24, k)


@pytest.mark.parametrize("m", [6, 140])
@pytest.mark.parametrize(
    "types", [(BF16, "mxfp4"), ("mxfp4", "mxfp4"), ("mxfp6_e2m3", "nvfp4")], ids="-".join
)
def test_spare_bits_in_the_last_byte_are_ignored(device, rng, types, m):
    def put(operand):
        if not isinstance(operand, oracle.Scaled):
            return operand
        data = operand.data
        data[:, -1] |= (POISON << (333 * FORMATS[operand.format].element.bits % 8)) & 0xFF
        return mt.ScaledTensor(device.put(data), device.put(operand.scales), operand.format, operand.shape)

    a, b = operands.grid(rng, types[0], (m, 333)), operands.grid(rng, types[1], (201, 333))
    assert_equal(device.gemm(put(a), put(b), precision="highest"), oracle.gemm(a, b))


@pytest.mark.parametrize("layout", oracle.LAYOUTS[1:])
@pytest.mark.parametrize(("a_type", "m"), [(BF16, 6), (BF16, 140), ("mxfp4", 140)])
def test_scale_layouts(device, rng, layout, a_type, m):
    a, b = operands.grid(rng, a_type, (m, 608)), operands.grid(rng, "mxfp4", (200, 608))
    got = device.gemm(device.put(a, layout=layout), device.put(b, layout=layout), precision="highest")
    assert_equal(got, oracle.gemm(a, b))


@pytest.mark.parametrize("layout", oracle.LAYOUTS[1:])
def test_poisoned_scale_padding(device, rng, layout):
    def put(q):
        scales = device.put(oracle.arrange(q.scales, layout, padding=0x7F))
        return mt.ScaledTensor(device.put(q.data), scales, "nvfp4", q.shape, scale_layout=layout)

    a, b = operands.grid(rng, "nvfp4", (1, 80)), operands.grid(rng, "nvfp4", (40, 80))
    assert_equal(device.gemm(put(a), put(b), precision="highest"), oracle.gemm(a, b))


@pytest.mark.parametrize("m", [6, 140])
def test_blocks_along_the_first_axis_enter_transposed(device, rng, m):
    a, weight = operands.grid(rng, BF16, (m, 200)), operands.grid(rng, F32, (72, 200))
    q = mt.quantize(device.put(np.ascontiguousarray(weight.T)), "mxfp8", axis=0)
    assert_equal(device.gemm(a, q.T, precision="highest"), oracle.gemm(a, weight))


@pytest.mark.parametrize("b_type", [BF16, "mxfp4"])
@pytest.mark.parametrize(
    ("a_shape", "n"), [((0, 2880), 96), ((5, 2880), 0), ((2, 0, 64), 8), ((0, 3, 64), 8)], ids=str
)
def test_an_empty_result(device, rng, b_type, a_shape, n):
    a, b = operands.grid(rng, BF16, a_shape), operands.grid(rng, b_type, (n, a_shape[-1]))
    assert tuple(mt.gemm(device.put(a), device.put(b)).shape) == (*a_shape[:-1], n)


@pytest.mark.parametrize("types", [(BF16, "mxfp4"), ("nvfp4", "nvfp4")], ids="-".join)
@pytest.mark.parametrize("m", [5, 140])
def test_an_empty_sum_leaves_the_bias(device, rng, types, m):
    a, b = operands.grid(rng, types[0], (m, 0)), operands.grid(rng, types[1], (24, 0))
    assert_equal(device.gemm(a, b, bias=np.full(24, 1.5, np.float32)), np.full((m, 24), 1.5))
