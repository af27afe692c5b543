import base64
import json
import os
import sys

import numpy as np
import pytest

import microtile as mt
from microtile._cli import main

KERNELS = """
import microtile as mt
import microtile.language as T
from sibling import FACTOR

print("loading")


@mt.jit
def scale(X, Y, Bias=None, *, rows=16, relu=False):
    print("traced with", X.dtype, X.ndim, Bias is None, repr(rows), repr(relu))
    with T.Kernel(T.ceildiv(X.shape[0], rows)) as i:
        tile = T.alloc_shared((rows, 64), X.dtype)
        T.copy(X[i * rows, 0], tile)
        if X.dtype.is_scaled:
            T.dequantize(X[i * rows : i * rows + rows, 0:64], Y[i * rows, 0])
        else:
            T.copy(tile, Y[i * rows, 0], scale=FACTOR, relu=relu)


@mt.jit
def broken(X):
    return X.missing


if __name__ == "__main__":
    raise SystemExit("run as a script")
"""

SCALE = ["kernels.py:scale", "float16:64x64", "float32:64x64"]
WIDENED = ["gemm", "-a", "nvfp4", "-b", "mxfp4", "-m", "16", "-n", "256", "-k", "256"]


@pytest.fixture
def run(capfdbinary, tmp_path, monkeypatch):
    """Runs the command beside kernels.py, and returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "sibling.py").write_text("FACTOR = 0.375")

    def run(*arguments):
        status = main(["compile", *arguments])
        out, err = capfdbinary.readouterr()
        return status, out, err.decode()

    return run


@pytest.fixture
def output(run):
    def output(*arguments):
        status, out, err = run(*arguments)
        if "NVRTC" in err:
            pytest.skip(err)
        assert status == 0, err
        return out

    return output


def kernels(output, *arguments):
    return json.loads(output(*arguments, "--json"))["kernels"]


def matrix(rows, format=None):
    x = np.ones((rows, 256), np.float32)
    return x if format is None else mt.quantize(x, format)


@pytest.mark.parametrize(
    ("words", "call"),
    [
        (WIDENED, lambda: (mt.gemm, matrix(16, "nvfp4"), matrix(256, "mxfp4"))),
        (
            ["gemm", "float32:8x256", "b=mxfp8:64x256:ascend_zz"],
            lambda: (mt.gemm, matrix(8), matrix(64, "mxfp8").with_scale_layout("ascend_zz")),
        ),
        (
            ["quantize", "-a", "float32", "-b", "nvfp4", "-m", "8", "-k", "256"],
            lambda: (mt.quantize, matrix(8), "nvfp4"),
        ),
        (
            ["dequantize", "-a", "mxint8", "-n", "8", "-k", "256"],
            lambda: (mt.dequantize, matrix(8, "mxint8"), "bfloat16"),
        ),
    ],
)
def test_an_operation_shows_the_kernels_of_the_real_call(output, words, call):
    plan = mt.explain(*call(), target="sm90")
    document = json.loads(output(*words, "--emit", "source", "--json"))
    assert [kernel["source"] for kernel in document["kernels"]] == [
        kernel.source for kernel in plan._compiled
    ]
    assert (document["scratch_bytes"], document["notes"]) == (plan.scratch_bytes, plan.notes)


def test_the_report_is_the_default(output):
    text = output(*WIDENED).decode()
    assert text.startswith("sm90: 2 kernels")
    for kernel in kernels(output, *WIDENED, "--emit", "binary"):
        assert f"{kernel['shared_bytes']} bytes of shared memory" in text
        assert f"{kernel['registers']} registers" in text
        assert all(instruction in text for instruction in kernel["instructions"])


def test_an_operation_takes_its_keywords(output):
    (kernel,) = kernels(
        output, "gemm", "activation=relu", "bias=float32:4096", "--target", "cpu", "--emit", "ir"
    )
    assert "activation=relu" in kernel["constants"]
    assert "global bias: float32" in kernel["ir"]
    assert kernel["registers"] is None


def test_arrays_take_no_memory(output):
    assert b"mxfp4" not in output("kernels.py:scale", "float32:4000000x4000000", "float32:4000000x4000000")


def test_a_function_gets_its_arguments_and_prints_to_stderr(run):
    status, out, err = run(*SCALE, "Bias=none", "rows=32", "relu=true", "--emit", "ir", "--target", "cpu")
    assert status == 0
    assert out.startswith(b"kernel scale:")
    assert b"float16[32, 64]" in out
    assert b"times 0.375f, relu" in out
    assert err.startswith("loading\ntraced with")
    assert err.endswith("float16 2 True 32 True\n")


@pytest.mark.parametrize(
    ("text", "make"),
    [
        ("float16:64x64:column_major", lambda: np.ones((64, 64), np.float16).T),
        ("float16:20x24:fractal", lambda: mt.Fractal(np.ones(1024, np.float16), (20, 24))),
        ("float32:20x24:c0=16", lambda: mt.Fractal(np.ones((2, 32, 16), np.float32), (20, 24))),
        ("mxfp4:20x256:fractal", lambda: mt.Fractal(matrix(32, "mxfp4"), (20, 256))),
        ("mxfp4:64x256:nvidia_128x4", lambda: matrix(64, "mxfp4").with_scale_layout("nvidia_128x4")),
        ("mxfp8:64x256:axis=0", lambda: mt.quantize(matrix(64), "mxfp8", axis=0)),
        ("nvfp4:64x256", lambda: matrix(64, "nvfp4")),
        (
            "nvfp4:64x256:no_global_scale",
            lambda: mt.ScaledTensor((q := matrix(64, "nvfp4")).data, q.scales, q.format, q.shape),
        ),
    ],
)
def test_a_layout_compiles_as_the_real_array_does(output, text, make):
    source = output("kernels.py:scale", text, "float32:64x256", "rows=32", "--emit", "source").decode()
    scale = sys.modules["__kernels__"].scale
    assert source == scale.compile(make(), matrix(64), rows=32, target="sm90").source


def test_the_ir_after_each_pass(output):
    (kernel,) = kernels(output, *SCALE, "--emit", "ir,passes")
    passes = kernel["passes"]
    assert passes["traced"] == kernel["ir"] != passes["expand_copies"]
    assert output(*SCALE, "--after", "expand_copies").decode() == passes["expand_copies"]
    text = output(*SCALE, "--emit", "passes").decode()
    assert text == "\n".join(
        f"// ---- scale.{i:02}_{name}.ir ----\n{ir}" for i, (name, ir) in enumerate(passes.items())
    )


def test_machine_code_is_the_same_wherever_it_goes(output, tmp_path):
    binary = output(*SCALE, "--emit", "binary")
    assert binary.startswith(b"\x7fELF")
    assert output(*SCALE, "--emit", "binary", "-o", "k.cubin") == b""
    assert (tmp_path / "k.cubin").read_bytes() == binary
    assert base64.b64decode(kernels(output, *SCALE, "--emit", "binary")[0]["binary"]) == binary


@pytest.mark.parametrize(
    ("target", "file", "mnemonic"), [("sm120", "gemm.sass", "OMMA.SF"), ("gfx950", "gemm.s", "v_mfma_scale")]
)
def test_the_disassembly_has_the_scaled_instruction(run, output, tmp_path, target, file, mnemonic):
    words = ["gemm", "mxfp4:16x256", "mxfp4:64x256", "--target", target, "--emit", "disassembly"]
    status, listing, err = run(*words)
    if status == 1 and "install" in err and "CI" not in os.environ:
        pytest.skip(err)
    assert mnemonic in listing.decode()
    assert kernels(output, *words)[0]["disassembly"] == listing.decode()
    output(*words, "-o", "out/")
    assert (tmp_path / "out" / file).read_bytes() == listing


def test_a_folder_gets_a_file_for_each_kernel_and_kind(output, tmp_path):
    output(*WIDENED, "--emit", "report,source,binary", "-o", "new/out/")
    names = ["0_dequantize.cu", "0_dequantize.cubin", "1_gemm.cu", "1_gemm.cubin", "report.txt"]
    assert sorted(os.listdir(tmp_path / "new/out")) == names


@pytest.mark.parametrize(
    ("words", "target", "file", "call"),
    [
        (["--target", "ascend950"], "ascend950", "gemm.asc", "MmadMx("),
        (["--target", "ascend950", "--dialect", "ascendc"], "ascend950", "gemm.asc", "MmadMx("),
        (["--target", "ascend950", "--dialect", "pto"], "ascend950-pto", "gemm.cpp", "TMATMUL_MX("),
        (["--target", "ascend950-pto", "--dialect", "pto"], "ascend950-pto", "gemm.cpp", "TMATMUL_MX("),
        (["--target", "sim:ascend950", "--dialect", "pto"], "sim:ascend950-pto", "gemm.cpp", "TMATMUL_MX("),
        (["--dialect", "pto"], "ascend950-pto", "gemm.cpp", "TMATMUL_MX("),
    ],
)
def test_a_dialect_picks_the_target_and_the_file(output, tmp_path, words, target, file, call):
    output("gemm", "-a", "mxfp4", *words, "--emit", "report,source", "-o", "out/")
    assert (tmp_path / "out/report.txt").read_text().startswith(f"{target}: 1 kernel")
    source = (tmp_path / "out" / file).read_text()
    assert call in source
    assert 'extern "C" aclError microtile_gemm(' in source


def test_a_header_takes_a_name(output):
    assert b"inline void halve(" in output(*SCALE, "--emit", "cpp", "--name", "halve", "--target", "cpu")


def test_links_and_pipes_are_written_through(output, tmp_path):
    expected = output(*SCALE, "--emit", "ir")
    (tmp_path / "link").symlink_to("file")
    output(*SCALE, "--emit", "ir", "-o", "link")
    assert (tmp_path / "file").read_bytes() == expected
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        output(*SCALE, "--emit", "ir", "-o", "pipe")
        assert pipe.read() == expected


def test_a_failed_write_keeps_the_old_file(run, tmp_path, monkeypatch):
    def fill_the_disk(path, contents):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "old").write_text("old")
    monkeypatch.setattr(type(tmp_path), "write_bytes", fill_the_disk)
    status, _, err = run(*SCALE, "--emit", "ir", "-o", "old")
    assert status == 2
    assert err.endswith("cannot write old: No space left on device\n")
    assert (tmp_path / "old").read_text() == "old"
    assert sorted(os.listdir()) == ["kernels.py", "old", "sibling.py"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["matmul"], 2, "expected gemm, quantize, dequantize or FILE.py:FUNCTION"),
        (["absent.py:f"], 2, "No such file or directory: 'absent.py'"),
        (["kernels.py:T"], 2, "no @jit function 'T': it has scale, broken"),
        (["kernels.py:scale"], 2, "missing a required argument: 'X'"),
        ([*SCALE, "row=1"], 2, "unexpected keyword argument 'row'"),
        ([*SCALE, "rows=1", "rows=2"], 2, "rows is given twice"),
        ([*SCALE, "-m", "4"], 2, "are for operations"),
        ([*SCALE, "target=cpu"], 2, "--target cpu"),
        ([*SCALE, "--target", "sm80"], 2, "unknown target 'sm80'"),
        ([*SCALE, "--dialect", "cuda"], 2, "unknown dialect 'cuda'"),
        ([*SCALE, "--target", "sm90", "--dialect", "pto"], 2, "needs --target ascend950, got sm90"),
        ([*SCALE, "--target", "ascend950-pto", "--dialect", "ascendc"], 2, "got ascend950-pto"),
        ([*SCALE, "--dialect", "pto", "--emit", "binary"], 2, "has no binary"),
        ([*SCALE, "--target", "ascend950", "--emit", "disassembly"], 2, "has no disassembly"),
        ([*SCALE, "--emit", "ptx"], 2, "unknown kind 'ptx'"),
        ([*SCALE, "--after", "nothing"], 2, "expand_copies"),
        ([*SCALE, "--after", "expand_copies", "--emit", "source"], 2, "--after needs --emit ir"),
        ([*SCALE, "--target", "cpu", "--emit", "source"], 2, "has no source"),
        ([*SCALE, "--target", "cpu", "--emit", "disassembly"], 2, "has no disassembly"),
        ([*SCALE, "--emit", "ir", "-o", "absent/k.ir"], 2, "cannot write absent/k.ir"),
        ([*SCALE, "--emit", "ir", "-o", "kernels.py"], 2, "would overwrite the program"),
        ([*SCALE, "--emit", "ir,cpp", "--target", "cpu"], 2, "name a folder"),
        ([*SCALE, "rows=0x4000"], 1, "kernels.py:1"),
        (["kernels.py:broken", "int8:4"], 1, "kernels.py:23: AttributeError"),
        (["kernels.py:broken", "float64:4"], 2, "float64:4: unknown"),
        (["kernels.py:broken", "int8:4,4"], 2, "an array is TYPE:SHAPE"),
        (["kernels.py:broken", "int8:4:ascend_zz"], 2, "unknown layout 'ascend_zz'"),
        (["kernels.py:broken", "int8:4x4:c0=0"], 2, "unknown layout 'c0=0'"),
        (["kernels.py:broken", "int8:4:fractal"], 2, "rows and columns"),
        (["kernels.py:broken", "int8:99999999x99999999"], 2, "too large"),
        (["gemm", "-a", "int8"], 2, "int8"),
        (["gemm", "-m", "-1"], 2, "-m"),
        (["gemm", "float32:4x32", "float32:4x64"], 2, "64"),
        (["gemm", "float32:4x32", "-b", "mxfp4"], 2, "leave out -a, -b"),
        (["gemm", "--emit", "cpp"], 2, "--emit cpp takes FILE.py:FUNCTION"),
        (["quantize", "-a", "mxfp4", "-b", "mxfp8"], 2, "a dtype and a format"),
        (["quantize", "-m", "1", "-n", "1"], 2, "takes one matrix"),
    ],
)
def test_a_mistake_gives_one_line(run, tmp_path, words, status, message):
    actual, out, err = run(*words)
    (line,) = [line for line in err.splitlines() if not line.startswith(("loading", "traced with"))]
    assert (actual, out) == (status, b"")
    assert line.startswith("microtile: ")
    assert message in line
    assert (tmp_path / "kernels.py").read_text() == KERNELS


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\ndef f(:", "bad.py:2: SyntaxError"),
        ("import absent", "bad.py:1: ModuleNotFoundError"),
        ("raise SystemExit", "bad.py:1: SystemExit"),
    ],
)
def test_a_file_that_does_not_load_is_blamed(run, tmp_path, source, message):
    (tmp_path / "bad.py").write_text(source)
    status, _, err = run("bad.py:f")
    assert status == 1
    assert err.startswith(f"microtile: {message}")
    assert err.count("\n") == 1
