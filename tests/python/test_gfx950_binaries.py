"""What LLVM makes of the library's gfx950 kernels. This needs clang-22, lld-22 and llvm-22, but no GPU."""

import re
import subprocess

import numpy as np
import pytest

import microtile as mt
import operands
import oracle

BF16, F16, F32 = "bfloat16", "float16", "float32"
LDS_BYTES = 163840
FORMAT_CODES = {"mxfp8_e4m3": 0, "mxfp8_e5m2": 1, "mxfp6_e2m3": 2, "mxfp6_e3m2": 3, "mxfp4": 4}


class CodeObject:
    """The last kernel of an operation, after checking what holds for every kernel."""

    def __init__(self, folder, op, *args, **options):
        explanation = mt.explain(op, *args, target="gfx950", **options)
        path = folder / "kernel.hsaco"
        for kernel in explanation._compiled:
            path.write_bytes(kernel.binary())
            notes = subprocess.check_output(["llvm-readelf-22", "--notes", path], text=True)
            fields = {name: int(value) for name, value in re.findall(r"\.(\w+): +(\d+)\n", notes)}
            assert fields["vgpr_spill_count"] == fields["private_segment_fixed_size"] == 0
            assert fields["sgpr_spill_count"] == 0
            assert fields["group_segment_fixed_size"] <= LDS_BYTES
            assert fields["max_flat_workgroup_size"] == kernel.report().threads
            listing = subprocess.check_output(
                ["llvm-objdump-22", "-d", "--symbolize-operands", path], text=True
            )
            self.lines = [line.split("//")[0].strip() for line in listing.splitlines()]
            loads = set(re.findall(r"\t((?:global|buffer|flat|scratch)_load\w+|ds_read\w+)", listing))
            assert not {name for name in loads if not re.fullmatch(r"(global|ds)_\w+", name)}
            assert max(map(bits_loaded, loads), default=0) <= 128
        self.notes = explanation.notes + explanation.kernels[-1].notes

    def main_loop(self):
        """From the target of the backward branches that span the matrix instructions to the last of them."""
        products = [at for at, line in enumerate(self.lines) if line.startswith("v_mfma")]
        labels = {m[1]: at for at, line in enumerate(self.lines) if (m := re.search(r"<(L\d+)>:", line))}
        loops = [
            (labels[m[1]], at)
            for at, line in enumerate(self.lines)
            if (m := re.match(r"s_c?branch\w* (L\d+)", line)) and labels[m[1]] < at
        ]
        loops = [(start, end) for start, end in loops if start < products[-1] and end > products[0]]
        return "\n".join(self.lines[min(start for start, _ in loops) : max(end for _, end in loops) + 1])


def bits_loaded(name):
    if match := re.search(r"dwordx(\d+)", name):
        return 32 * int(match[1])
    if match := re.fullmatch(r"ds_read(2?)\w*?_[bui](\d+)\w*", name):
        return int(match[1] or 1) * int(match[2])
    return {"dword": 32, "short": 16, "byte": 8}[re.search("dword|short|byte", name)[0]]


def blank(type, shape, layout):
    if layout == "row_major":
        return operands.blank(type, shape)
    plain = operands.blank(type, shape)
    scales = oracle.arrange(np.zeros_like(plain.scales), layout)
    return mt.ScaledTensor(plain.data, scales, type, shape, scale_layout=layout)


def build_gemm(folder, a, b, m, layout="row_major", **options):
    return CodeObject(folder, mt.gemm, blank(a, (m, 4096), layout), blank(b, (8192, 4096), layout), **options)


def check_runs_ahead(loop):
    __tracebackhide__ = True
    assert "global_load_lds_dwordx4" in loop
    assert not re.search(r"global_load_(?!lds)", loop)
    waits = re.findall(r"vmcnt\((\d+)\)", loop)
    assert len(waits) == 1
    assert int(waits[0]) > 0


def selected_bytes(line):
    low, high = (re.search(rf"{name}:\[(\d),(\d)", line) or "000" for name in ("op_sel", "op_sel_hi"))
    return tuple(int(low[side]) + 2 * int(high[side]) for side in (1, 2))


@pytest.mark.parametrize(
    ("a", "b", "m", "layout", "bytes_in_use"),
    [
        ("mxfp4", "mxfp4", 4096, "row_major", 4),
        ("mxfp8_e4m3", "mxfp8_e4m3", 4096, "row_major", 2),
        ("mxfp8_e4m3", "mxfp8_e5m2", 4096, "amd_32x8", 4),
        ("mxfp6_e2m3", "mxfp6_e3m2", 4096, "row_major", 4),
        ("mxfp8_e4m3", "mxfp4", 1, "amd_32x8", 4),
    ],
)
def test_mx_pairs_use_the_scaled_instruction(tmp_path, a, b, m, layout, bytes_in_use):
    code = build_gemm(tmp_path, a, b, m, layout, out_dtype=BF16)
    loop = code.main_loop()
    assert code.notes == []
    check_runs_ahead(loop)
    products = re.findall(r"v_mfma.*", loop)
    for line in products:
        assert line.startswith("v_mfma_scale_f32_16x16x128_f8f6f4")
        formats = [int((re.search(rf"{name}:(\d)", line) or "00")[1]) for name in ("cbsz", "blgp")]
        assert sorted(formats) == sorted([FORMAT_CODES[a], FORMAT_CODES[b]])
        # From any other place, the hardware takes the scale out of other bits.
        assert re.search(r", v\d+, v\d+( |$)", line)
    for selected in zip(*map(selected_bytes, products), strict=True):
        assert set(selected) == set(range(bytes_in_use))
    assert not re.search(r"ds_read_[ui]8", loop)
    assert ("v_perm_b32" in loop) == (layout == "row_major")


@pytest.mark.parametrize(
    ("a", "b", "options", "instruction"),
    [
        (BF16, BF16, {"activation": "gelu"}, "bf16"),
        (F16, F16, {"precision": "highest"}, "f16"),
        ("nvfp4", "nvfp4", {}, "bf16"),
        (BF16, "mxfp4", {"out_dtype": "mxfp8"}, "bf16"),
    ],
)
def test_other_pairs_use_a_16_bit_instruction(tmp_path, a, b, options, instruction):
    loop = build_gemm(tmp_path, a, b, 4096, **options).main_loop()
    check_runs_ahead(loop)
    assert set(re.findall(r"v_mfma\w+", loop)) == {f"v_mfma_f32_16x16x32_{instruction}"}


def test_quantize_and_dequantize(tmp_path):
    CodeObject(tmp_path, mt.quantize, operands.blank(BF16, (64, 1024)), "nvfp4")
    CodeObject(tmp_path, mt.dequantize, operands.blank("mxfp6_e2m3", (64, 1024)))
