"""The code that is generated for gfx950, on sim:gfx950."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import operands
import oracle
from checks import assert_close, assert_equal, assert_same_bits, assert_same_scaled
from devices import Device
from plain_types import PLAIN
from targets import Target
from test_dequantize import every_code_under_every_scale
from test_tile_cases import matmul

BF16, F16, F32 = "bfloat16", "float16", "float32"
NATIVE = ["mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4"]
SCALED_MFMA = "v_mfma_scale_f32_16x16x128_f8f6f4"
NAN_SCALE = 0xFF
NAME = "sim:gfx950"
SIM = Target(NAME, Device())


@mt.jit
def every_pair(C, *matrices, depth, used):
    """C[i, j] = A[i] @ B[j].T over the columns `used`, for matrices A[0], B[0], A[1], ... of 32 rows each."""
    with T.Kernel(T.ceildiv(C.shape[2], 32), threads=64) as i:
        tiles = [T.alloc_shared((32, depth), x.dtype) for x in matrices]
        acc = T.alloc_fragment((32, 32), T.float32)
        for k in T.Pipelined(1, num_stages=1):
            for index, (x, tile) in enumerate(zip(matrices, tiles, strict=True)):
                T.copy(x[0 if index % 2 else i * 32, k * depth], tile)
            for (m, a), (n, b) in itertools.product(enumerate(tiles[::2]), enumerate(tiles[1::2])):
                T.gemm(a[:, slice(*used)], b[:, slice(*used)], acc, transpose_B=True, clear_accum=True)
                T.copy(acc, C[m, n, i * 32, 0])


def check_every_pair(a, b, *, layout="row_major", used=(0, 256)):
    __tracebackhide__ = True
    c = SIM.output(F32, (len(a), len(b), a[0].shape[0], b[0].shape[0]))
    placed = [SIM.put(x, scale_layout=layout) for pair in zip(a, b, strict=True) for x in pair]
    source = SIM.compile(every_pair, c, *placed, depth=256, used=used).source
    SIM.run(every_pair, c, *placed, depth=256, used=used)
    for (m, x), (n, y) in itertools.product(enumerate(a), enumerate(b)):
        assert f"mfma_scaled<{NATIVE.index(y.format)}, {NATIVE.index(x.format)}," in source
        left, right = (oracle.values(z)[:, slice(*used)] for z in (x, y))
        with np.errstate(invalid="ignore"):
            assert_equal(c.read()[m, n], left @ right.T, f"{x.format} by {y.format}")


def under_own_scales(rng, format, elements):
    rows, k = elements.shape
    return operands.exactly(format, elements, rng.integers(-20, 20, (rows, k // 32)))


def test_all_25_pairs(rng):
    check_every_pair(*([operands.grid(rng, format, (rows, 256)) for format in NATIVE] for rows in (64, 32)))


def test_one_hot_rows_pick_each_element_and_its_scale(rng):
    values = oracle.ELEMENTS["e2m1"].values
    dense = [under_own_scales(rng, format, rng.choice(values[values != 0], (32, 256))) for format in NATIVE]
    one_hot = [under_own_scales(rng, format, np.eye(256)[rng.permutation(256)]) for format in NATIVE]
    check_every_pair(one_hot, dense)


@pytest.mark.parametrize("layout", ["row_major", "amd_32x8"])
@pytest.mark.parametrize("used", [(0, 128), (128, 256)])
def test_op_sel_leaves_the_other_bytes_of_a_word(rng, layout, used):
    """The other step's scales are all NaN, and so are a few of this one's."""

    def operand(format, row):
        x = operands.grid(rng, format, (32, 256))
        scales = np.full_like(x.scales, NAN_SCALE)
        blocks = slice(used[0] // 32, used[1] // 32)
        scales[:, blocks] = x.scales[:, blocks]
        scales[row, blocks.start + row % 4] = NAN_SCALE
        return replace(x, scales=scales)

    check_every_pair([operand("mxfp8_e4m3", 5)], [operand("mxfp4", 22)], layout=layout, used=used)


def test_scale_byte_zero_is_not_one():
    a, b = (operands.exactly("mxfp4", np.ones((32, 256)), exponent) for exponent in (-127, 127))
    check_every_pair([a], [b], used=(0, 128))


# The types of a and b, their scale layout, M, N and K, and what the plan must say.
PRODUCTS = {
    "transposed_scales": ("mxfp4", "mxfp8_e4m3", "row_major", 70, 72, 1152, "transposed in registers"),
    "nan_in_amd_padding": ("mxfp8_e5m2", "mxfp6_e2m3", "amd_32x8", 45, 83, 832, "kept in amd_32x8 order"),
    "other_layout": ("mxfp4", "mxfp4", "nvidia_128x4", 33, 40, 288, "its layout is nvidia_128x4"),
    "unaligned": ("mxfp6_e3m2", "mxfp4", "row_major", 5, 37, 333, "its rows are not aligned"),
    "nvfp4": ("nvfp4", "nvfp4", "row_major", 20, 72, 320, "takes E8M0 scales"),
    "mxint8": ("mxfp4", "mxint8", "row_major", 20, 72, 256, "mxint8 has integers"),
    "weights_only": (BF16, "mxfp4", "row_major", 20, 72, 640, "takes no dense operand"),
    "float16": (F16, F16, "row_major", 20, 72, 264, "v_mfma_f32_16x16x32_f16"),
    "terms": (F32, F16, "row_major", 5, 72, 136, "split into bfloat16 terms"),
}


@pytest.mark.parametrize("product", PRODUCTS)
def test_gemm(rng, product):
    a_type, b_type, layout, m, n, k, said = PRODUCTS[product]
    a, b = operands.grid(rng, a_type, (m, k)), operands.grid(rng, b_type, (n, k))
    placed = [SIM.put(x, "contiguous", scale_layout=layout).argument for x in (a, b)]
    plan = str(mt.explain(mt.gemm, *placed, out_dtype=F32, target=NAME))
    assert said in plan
    assert (SCALED_MFMA in plan) == (a_type in NATIVE and b_type in NATIVE)
    assert_equal(SIM.device.gemm(*placed, target=NAME), oracle.gemm(a, b))


def test_the_epilogue(rng):
    a, b = operands.random(rng, "mxfp8_e4m3", (70, 128)), operands.random(rng, "mxfp4", (96, 128))
    options = {"bias": operands.random(rng, F32, (96,)), "activation": "gelu"}
    dense = SIM.device.gemm(a, b, target=NAME, **options)
    assert_close(dense, oracle.gemm(a, b, **options))
    got = mt.gemm(SIM.device.put(a), SIM.device.put(b), out_dtype="mxfp8", target=NAME, **options)
    assert_same_scaled(SIM.device.get(got), oracle.quantize(dense, "mxfp8_e4m3"))


@pytest.mark.parametrize("format", ["mxfp8_e5m2", "mxfp6_e2m3", "nvfp4"])
def test_quantize(rng, format):
    x = operands.random(rng, BF16, (33, 200))
    assert_same_scaled(SIM.device.get(mt.quantize(x, format, target=NAME)), oracle.quantize(x, format))


@pytest.mark.parametrize(("format", "dtype"), [("mxfp8_e4m3", F32), ("nvfp4", F16)])
def test_dequantize(format, dtype):
    q = every_code_under_every_scale(format)
    assert_same_bits(mt.dequantize(SIM.device.put(q), dtype, target=NAME), oracle.dequantize(q, dtype))


@pytest.mark.parametrize("stages", [1, 2, 5])
def test_loops_of_any_length(rng, stages):
    for k in (0, 8, 64, 72, 200, 712):
        a, b = operands.grid(rng, BF16, (40, k)), operands.grid(rng, BF16, (33, k))
        c = SIM.output(F32, (40, 33))
        SIM.run(matmul, a, b, c, bm=32, bn=64, bk=64, stages=stages)
        assert_equal(c.read(), oracle.gemm(a, b), f"K = {k}")


@mt.jit
def nested_sums(X, W, bounds, Y):
    """Y = sum over i of W[i] * (sum of X[12 // (bounds[i] - j)] for j in range(i, bounds[i]))."""
    with T.Kernel(1, splits=3):
        x, w = (T.alloc_shared((8, 32), T.float32) for _ in range(2))
        total = T.alloc_fragment((8, 32), T.float32)
        T.clear(total)
        first = T.split_index() * 4
        for i in T.Pipelined(first, T.min(first + 4, bounds.shape[0]), num_stages=3):
            T.copy(W[i * 8, 0], w)
            for j in T.Pipelined(i, bounds[i], num_stages=4):
                T.copy(X[12 // (bounds[i] - j) * 8, 0], x)
                for r, c in T.Parallel(8, 32):
                    total[r, c] += x[r, c] * w[r, c]
        with T.If(T.sum_splits(total)):
            T.copy(total, Y)


def test_nested_pipelines_look_at_no_iteration_past_the_end(rng):
    """One would divide by zero."""
    bounds = np.array([12, 0, 4, 4, 9, 5, 20, 8, 9, 13, 2], np.int32)
    x, w = (rng.integers(-9, 9, (count, 8, 32)).astype(np.float32) for count in (13, len(bounds)))
    y = SIM.output(F32, (8, 32))
    arrays = x.reshape(-1, 32), w.reshape(-1, 32), bounds, y
    assert SIM.compile(nested_sums, *arrays).source.count("mt::wait_for_loads<0>();") >= 2
    SIM.run(nested_sums, *arrays)
    want = sum(w[i] * x[12 // (stop - j)] for i, stop in enumerate(bounds) for j in range(i, stop))
    assert_equal(y.read(), want)


@mt.jit
def elementwise(X, *results, functions):
    with T.Kernel(T.ceildiv(X.shape[0], 2048)) as block:
        for Y, function in zip(results, functions, strict=True):
            for i in T.Parallel(2048):
                x = X[block * 2048 + i]
                Y[block * 2048 + i] = getattr(T, function)(x) if function else x


def every_bfloat16():
    return (np.arange(2**16, dtype=np.uint32) << 16).view(np.float32)


def test_fp8_conversions_give_the_bytes_of_the_cpu():
    """Each tie is a bfloat16, and so are its two neighbours but for their last bits."""
    bits = every_bfloat16().view(np.uint32)
    x = np.concatenate([bits, bits + 1, bits - 1]).view(np.float32)
    codes = {}
    for target in (SIM, Target("cpu", Device())):
        outputs = [target.output(dtype, x.shape) for dtype in ("e4m3", "e5m2")]
        target.run(elementwise, x, *outputs, functions=("", ""))
        codes[target.name] = np.stack([y.read().view(np.uint8) for y in outputs])
        for y, dtype in zip(outputs, ("e4m3", "e5m2"), strict=True):
            assert y.read().dtype == PLAIN[dtype]
            assert_equal(np.isnan(y.read().astype(np.float32)), np.isnan(x))
    assert_equal(*(np.where(np.isnan(x), 0, code) for code in codes.values()))


def test_functions_that_have_no_instruction():
    x = every_bfloat16()
    results = {name: SIM.output(F32, x.shape) for name in ("erf", "tanh", "rsqrt")}
    SIM.run(elementwise, x, *results.values(), functions=tuple(results))
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        wanted = np.vectorize(math.erf)(wide), np.tanh(wide), 1 / np.sqrt(wide)
    for (name, y), want in zip(results.items(), wanted, strict=True):
        np.testing.assert_allclose(y.read(), want, rtol=2**-22, atol=2**-149, err_msg=name)


def test_all_of_the_lds_can_be_used():
    arrays = operands.blank(BF16, (128, 64)), operands.blank(BF16, (128, 64)), operands.blank(F32, (128, 128))
    assert "SHARED_MEMORY(163840)" in SIM.compile(matmul, *arrays, bm=128, bn=128, bk=64, stages=5).source
    with pytest.raises(mt.CompileError, match=r"the limit is 163840 .*num_stages=5 fits"):
        SIM.compile(matmul, *arrays, bm=128, bn=128, bk=64, stages=6)
