"""What NVIDIA's compiler makes of SM120's kernels. This needs NVRTC and nvdisasm, but no GPU."""

import re
import runpy
from pathlib import Path

import pytest

import microtile as mt
import operands
from microtile._disassembly import disassemble

BF16, F32 = "bfloat16", "float32"
SHARED_BYTES = 101376
REGISTERS = 65536
LARGE = (4096, 8192, 8192)

# The types of a and b, then M, N and K, the instruction and other options.
PRODUCTS = {
    "nvfp4": ("nvfp4", "nvfp4", LARGE, "OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X", {}),
    "mxfp4": ("mxfp4", "mxfp4", LARGE, "OMMA.SF.16864.F32.E2M1.E2M1.E8", {"out_dtype": BF16}),
    "mxfp8": ("mxfp8_e4m3", "mxfp8_e4m3", LARGE, "QMMA.SF.16832.F32.E4M3.E4M3.E8", {}),
    "mxfp6": ("mxfp6_e2m3", "mxfp6_e3m2", LARGE, "QMMA.SF.16832.F32.E2M3.E3M2.E8", {}),
    "mixed": (
        "mxfp8_e5m2",
        "mxfp4",
        (5, 8192, 2880),
        "QMMA.SF.16832.F32.E5M2.E2M1.E8",
        {"out_dtype": "mxfp8"},
    ),
    "decoded": (BF16, "nvfp4", LARGE, "HMMA.16816.F32.BF16", {}),
    "dense": (BF16, BF16, LARGE, "HMMA.16816.F32.BF16", {}),
}


def assemble(product, target):
    a_type, b_type, (m, n, k), _, options = PRODUCTS[product]
    a, b = operands.blank(a_type, (m, k)), operands.blank(b_type, (n, k))
    (kernel,) = mt.explain(mt.gemm, a, b, target=target, **options)._compiled
    return kernel.report(), disassemble(kernel)


def assert_reads_end_before_release(code):
    """An arrival does not wait for loads, so without a fence TMA could refill a stage that is being read."""
    __tracebackhide__ = True
    steps = re.findall(r"\b(LDS|FENCE\.VIEW\.ASYNC|SYNCS\.ARRIVE|[A-Z]MMA)", code)
    first_product = next(at for at, step in enumerate(steps) if step.endswith("MMA"))
    release = steps.index("SYNCS.ARRIVE", first_product)
    assert [step for step in steps[:release] if not step.endswith("MMA")][-1] == "FENCE.VIEW.ASYNC"


@pytest.mark.parametrize("product", PRODUCTS)
def test_gemm(product):
    report, code = assemble(product, "sm120")
    instruction = PRODUCTS[product][3]
    assert set(re.findall(r"\b[A-Z]MMA\S*", code)) == {instruction}
    assert not re.search(r"@!?U?P\d +[A-Z]MMA", code), "a selector is not an immediate"
    if ".SF" in instruction:
        selectors = set(re.findall(r"MMA.*, (UR\w+) *;", code))
        assert selectors - {"URZ"}
    assert "UTMALDG" in code
    assert_reads_end_before_release(code)
    assert ("LDSM" in code) == (product != "mxfp6")
    assert not re.search(r"\b(CALL|STL|LDL)\b|MULTICAST", code)
    if "USETMAXREG" in code:
        # With fewer at launch, the computing warps would wait for ever for those that they ask for.
        assert report.registers == REGISTERS // report.threads // 8 * 8
    assert report.spill_bytes == 0
    assert report.stages >= 2
    assert report.shared_bytes <= SHARED_BYTES


def test_the_stand_in_lacks_only_the_scaled_instruction():
    _, code = assemble("nvfp4", "sm90:sm120")
    assert all(word in code for word in ("UTMALDG", "LDSM", "SYNCS", "SHFL"))
    assert not re.search(r"\b[A-Z]+MMA\b", code)


def test_a_ring_that_does_not_fit_is_refused_with_one_that_does(monkeypatch):
    folder = Path(__file__).resolve().parents[2] / "examples" / "kernels"
    monkeypatch.syspath_prepend(folder)
    matmul = runpy.run_path(folder / "matmul.py")["matmul"]
    a, c = operands.blank("mxfp8_e4m3", (256, 512)), operands.blank(F32, (256, 256))
    with pytest.raises(
        mt.CompileError, match=rf"need 135\d+ bytes.* limit is {SHARED_BYTES}.*num_stages=2 fits"
    ):
        matmul.compile(a, a, c, bk=128, stages=4, target="sm120")
    assert matmul.compile(a, a, c, bk=128, stages=2, target="sm120").report.shared_bytes <= SHARED_BYTES
