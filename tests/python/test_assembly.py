"""Hopper kernels assemble cleanly. This needs NVRTC but no GPU."""

import os
import re
from pathlib import Path

import pytest

import microtile as mt
import operands

BF16, F16, F32 = "bfloat16", "float16", "float32"

# The types of a and b, then M, N and K, and other options.
PRODUCTS = {
    "8_tokens": (BF16, "mxfp4", 1, 8192, 8192, {}),
    "16_tokens": (BF16, "nvfp4", 16, 8192, 8192, {}),
    "64_tokens": (BF16, "mxfp6_e3m2", 64, 8192, 8192, {"activation": "silu"}),
    "small_widened_a": ("mxfp4", "mxint8", 32, 256, 8192, {"out_dtype": "mxfp4"}),
    "small_unaligned": (F16, "mxfp8_e5m2", 5, 201, 333, {}),
    "64_tokens_many_channels": (BF16, "mxfp4", 64, 28672, 8192, {}),
    "tallest_unaligned_scales": (BF16, "mxfp4", 4096, 5760, 2880, {"out_dtype": F32}),
    "256_rows": (BF16, "mxfp4", 256, 8192, 8192, {}),
    "72_rows_many_channels": (BF16, "mxfp4", 70, 20000, 1024, {}),
    "three_warpgroups_split_k": (BF16, "nvfp4", 192, 6144, 4096, {}),
    "three_launches": (BF16, "mxfp4", 1025, 5120, 25600, {}),
    "large_dense": (BF16, BF16, 4096, 8192, 8192, {"activation": "gelu"}),
    "large_quantized_output": (BF16, "mxfp4", 4096, 8192, 8192, {"out_dtype": "mxfp8"}),
    "large_widened_a": ("nvfp4", "nvfp4", 4096, 8192, 8192, {}),
    "large_longest_k": (BF16, BF16, 4096, 4096, 32768, {"precision": "highest"}),
    "large_split_terms": (F32, F32, 4096, 4096, 4096, {}),
    "fp8_packed_short": ("mxfp4", "mxfp4", 256, 4096, 4096, {"out_dtype": BF16}),
    "fp8_packed_split": ("mxfp4", "mxfp4", 256, 8192, 8192, {"out_dtype": BF16}),
    "fp8_packed_tall": ("mxfp4", "mxfp4", 256, 28672, 8192, {"out_dtype": BF16}),
    "fp8": ("mxfp4", "mxfp4", 4096, 8192, 8192, {"out_dtype": BF16}),
    "fp8_short_sums": (
        "mxfp8_e4m3",
        "mxfp8_e4m3",
        4096,
        8192,
        8192,
        {"out_dtype": BF16, "precision": "fast"},
    ),
}


def assembler_log(kernel):
    try:
        binary = kernel.binary()
    except mt.DeviceError as error:
        if "needs NVRTC" not in str(error):
            raise
        pytest.skip("needs NVRTC")
    entries = Path(os.environ["MICROTILE_CACHE_DIR"]).glob(f"*{kernel.name}*/kernel.cubin")
    entry = next(entry for entry in entries if entry.read_bytes() == binary)
    return entry.with_name("compile.log").read_text()


def check_assembles_cleanly(explanation):
    __tracebackhide__ = True
    assert explanation.kernels
    for report, kernel in zip(explanation.kernels, explanation._compiled, strict=True):
        log, what = assembler_log(kernel), f"{report.name} ({report.constants})"
        spills = [int(count) for count in re.findall(r"(\d+) bytes spill", log)]
        assert spills, f"{what}: the log does not count spills"
        assert not any(spills), f"{what} spills {max(spills)} bytes"
        losses = re.findall(r".*(?:serialized|setmaxnreg|Performance Loss).*", log)
        assert not losses, f"{what}: {losses[0]}"


@pytest.mark.parametrize("product", PRODUCTS)
def test_gemm(product):
    a_type, b_type, m, n, k, options = PRODUCTS[product]
    a, b = operands.blank(a_type, (m, k)), operands.blank(b_type, (n, k))
    check_assembles_cleanly(mt.explain(mt.gemm, a, b, target="sm90", **options))


@pytest.mark.parametrize("format", ["mxfp6_e2m3", "nvfp4"])
def test_quantize(format):
    check_assembles_cleanly(mt.explain(mt.quantize, operands.blank(BF16, (64, 1024)), format, target="sm90"))


def test_dequantize():
    check_assembles_cleanly(mt.explain(mt.dequantize, operands.blank("mxfp4", (64, 1024)), target="sm90"))
