import json
import os
import subprocess
import sys
from importlib import import_module

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import microtile as mt
import oracle
from microtile._bench import reference
from microtile._bench.cases import Case, Weight
from microtile._bench.cpu import CpuBackend
from microtile._cli import main

measuring = import_module("microtile._bench.measure")

SMALL = ["-m", "3", "-n", "40", "-k", "200"]


@pytest.fixture
def bench(capsys, monkeypatch):
    """Runs the command with little timing, and returns its status, stdout and stderr."""
    monkeypatch.setattr(CpuBackend, "pause_seconds", 0)
    monkeypatch.setattr(measuring, "_MAX_COPIES", 3)

    def run(*arguments):
        status = main(["bench", "--rounds", "1", *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def results(bench):
    def run(*arguments):
        status, out, err = bench("--json", *arguments)
        assert status == 0, out + err
        return json.loads(out)["results"]

    return run


@pytest.fixture
def checkpoint(tmp_path, rng):
    tensors = {
        "h.10.[/red].weight": rng.standard_normal((24, 96)).astype(ml_dtypes.bfloat16),
        "h.2.weight": rng.standard_normal((64, 40)).astype(np.float16),
        "zeros": np.zeros((8, 32), np.float32),
        "h.2.bias": np.ones(64, np.float32),
        "packed": np.ones((8, 32), np.uint8),
        "empty": np.ones((0, 32), np.float32),
    }
    save_file(tensors, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("format", mt.FORMATS)
def test_reference_decodes_like_the_oracle(format, rng):
    q = oracle.quantize(rng.standard_normal((5, 77), np.float32), format)
    wrapped = mt.ScaledTensor(q.data, q.scales, format, (5, 77), global_scale=q.factor)
    np.testing.assert_allclose(reference.decode(wrapped, CpuBackend()), oracle.values(q), rtol=1e-15)


def test_every_combination_is_run_once(results):
    rows = results("-m", "1,5", "-n", "8", "-k", "32,33", "-a", "same,nvfp4", "-b", "mxfp4,nvfp4")
    pairs = [("mxfp4", "mxfp4"), ("nvfp4", "nvfp4"), ("nvfp4", "mxfp4")]
    expected = [(k, a, b, m) for k in (32, 33) for a, b in pairs for m in (1, 5)]
    assert [(row["k"], row["a"], row["b"], row["m"]) for row in rows] == expected


def test_rates_follow_from_the_time(results):
    (row,) = results("-m", "2", "-n", "64", "-k", "128")
    assert row["tflop_per_s"] == pytest.approx(2 * 2 * 64 * 128 / row["time_us"] / 1e6)
    assert row["tb_per_s"] == pytest.approx((2 * 128 * 4 + 64 * (64 + 4) + 2 * 64 * 4) / row["time_us"] / 1e6)
    assert row["speedup"] == pytest.approx(row["baseline_time_us"] / row["time_us"])
    assert not row["cold"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_quantization_error_is_that_of_the_format(results, device):
    formats = "float32,mxint8,mxfp8,nvfp4,mxfp4"
    rows = results(
        "-m", "16", "-n", "256", "-k", "512", "-a", "float32", "-b", formats, "--device", device.name
    )
    errors = [row["quantization_error"] for row in rows]
    assert errors == pytest.approx([0, 0.008, 0.029, 0.095, 0.115], rel=0.1)
    assert all(0 < row["error"] < row["error_bound"] == 2e-4 for row in rows)


def test_one_output_may_cancel(results):
    (row,) = results("-m", "20000", "-n", "1", "-k", "64", "--precision", "highest")
    assert row["error"] < 1e-5


def test_table_goes_to_stdout_and_progress_to_stderr(bench):
    status, out, err = bench(*SMALL)
    assert status == 0
    assert err == "[1/1] float32 x mxfp4, M=3 N=40 K=200\n"
    (row,) = (line.split() for line in out.splitlines() if line.endswith("ok"))
    assert (row[:5], row[-2]) == (["float32", "mxfp4", "3", "40", "200"], "[1]")
    assert "target cpu" in out
    assert "\n[1] mma float32 x mxfp4" in out


@pytest.mark.parametrize(
    ("target", "instruction", "mnemonic"),
    [("sim:sm120", "mma.sync.m16n8k64", "OMMA.SF"), ("sim:gfx950", "v_mfma_scale", "v_mfma_scale")],
)
def test_the_instruction_is_named_and_disassembled(bench, tmp_path, target, instruction, mnemonic):
    folder = tmp_path / "new" / "listings"
    sizes = ["-m", "16", "-n", "64", "-k", "256"]
    status, out, err = bench(*sizes, "-a", "same", "--target", target, "--disassembly", folder, "--json")
    if status == 1 and "install" in err and "CI" not in os.environ:
        pytest.skip(err)
    assert status == 0, out + err
    report = json.loads(out)
    assert report["target"] == target
    assert instruction in report["results"][0]["instructions"][0]
    (listing,) = folder.glob("mxfp4_mxfp4_16x64x256_*gemm*")
    assert mnemonic in listing.read_text()


def test_a_model_is_checked_but_not_timed(bench, results, monkeypatch):
    monkeypatch.delattr(CpuBackend, "timer")
    arguments = ["-m", "16", "-n", "64", "-k", "256", "-a", "same", "--target", "sim:sm120"]
    (row,) = results(*arguments)
    assert (row["correct"], row["time_us"], row["speedup"]) == (True, None, None)
    _, out, _ = bench(*arguments)
    assert "not timed" in out
    assert "FLOP/s" not in out


@pytest.mark.gpu
def test_sm120_is_checked_on_hopper(results):
    arguments = [
        "-m",
        "16,300",
        "-a",
        "same",
        "-b",
        "nvfp4,mxfp8",
        "--device",
        "cuda",
        "--target",
        "sm90:sm120",
    ]
    assert [(row["correct"], row["time_us"]) for row in results(*arguments)] == [(True, None)] * 4


def scale_last_row(a, b, *, out, **options):
    mt.gemm(a, b, out=out, **options)[-1] *= 1.001
    return out


def skip_last_column(a, b, *, out, **options):
    mt.gemm(a, b[:-1], out=out[:, :-1], **options)
    return out


def right_only_once():
    calls = iter([mt.gemm])
    return lambda *args, **kwargs: next(calls, scale_last_row)(*args, **kwargs)


@pytest.mark.parametrize(
    ("fault", "precision"),
    [
        (scale_last_row, "high"),
        (scale_last_row, "fast"),
        (skip_last_column, "high"),
        (right_only_once(), "high"),
    ],
)
def test_a_wrong_result_fails(bench, monkeypatch, fault, precision):
    monkeypatch.setattr(measuring, "gemm", fault)
    monkeypatch.setattr(
        measuring,
        "explain",
        lambda op, *args, **kwargs: mt.explain(mt.gemm if op is fault else op, *args, **kwargs),
    )
    status, out, err = bench(*SMALL, "--precision", precision)
    assert status == 1
    assert "WRONG" in out
    assert "1 of 1 results are wrong" in err


@pytest.mark.parametrize(
    ("a", "b", "bound"),
    [
        ("float32", "mxfp4", 1e-2),
        ("mxfp8", "mxfp4", 1e-3),
        ("bfloat16", "mxfp8", 2e-4),
        ("nvfp4", "nvfp4", 2e-4),
    ],
)
def test_fast_is_allowed_more_only_where_it_rounds(a, b, bound):
    case = Case(Weight(512, 512), 512, a, b, "fast")
    assert (case.error_bound("sm90"), case.error_bound("cpu")) == (bound, 2e-4)


def test_copies_overflow_the_cache_without_the_codes(rng):
    class Cached(CpuBackend):
        cache_bytes = 10_000
        rotation_bytes = 0

        def timer(self, calls):
            return calls

    a, b = np.ones((1, 64), np.float32), mt.quantize(rng.standard_normal((256, 64), np.float32), "mxfp8")
    calls, cold = measuring.rotating_timer(mt.gemm, a, b, np.empty((1, 256), np.float32), Cached())
    parts = [(call.args[0], call.args[1].scales, call.keywords["out"]) for call in calls]
    assert cold
    assert sum({part.ctypes.data: part.nbytes for three in parts for part in three}.values()) >= 20_000


def test_a_file_gives_its_matrices(results, checkpoint):
    rows = results(checkpoint, "-m", "2", "-b", "nvfp4")
    shapes = [("h.2.weight", 64, 40), ("h.10.[/red].weight", 24, 96), ("zeros", 8, 32)]
    assert [(row["name"], row["n"], row["k"]) for row in rows] == shapes
    assert [row["quantization_error"] > 0 for row in rows] == [True, True, False]


def test_filter_and_transpose(bench, checkpoint):
    status, out, _ = bench(checkpoint, "-m", "2", "--filter", r"\.10\.", "--transpose")
    (row,) = (line.split() for line in out.splitlines() if line.endswith("ok"))
    assert (status, row[:6]) == (0, ["h.10.[/red].weight", "float32", "mxfp4", "2", "96", "24"])


def test_module_reads_bfloat16_without_torch(checkpoint):
    script = (
        "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('microtile', run_name='__main__')"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "bench",
        checkpoint,
        "--filter",
        "10",
        "-m",
        "1",
        "--rounds",
        "1",
    ]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["results"][0]["correct"]

    done = subprocess.run([*command, "--device", "cuda"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "PyTorch, which is not installed" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-m", "0"], "-m takes sizes from 1"),
        (["-k", "1,,2"], "-k takes sizes"),
        (["-n", str(2**31)], "-n takes sizes"),
        (["-b", "mxfp4,int4"], "unknown type 'int4' for -b"),
        (["-b", "same"], "unknown type 'same' for -b"),
        (["--device", "tpu"], "unknown device 'tpu'"),
        (["--target", "tpu"], "unknown target 'tpu'"),
        (["--disassembly", "listings"], "target cpu runs a program as traced"),
        (["--precision", "low"], "unknown precision 'low'"),
        (["--rounds", "0"], "--rounds"),
        (["--nonsense"], "--nonsense"),
        (["--transpose"], "need a safetensors file"),
        (["missing.safetensors"], "cannot read missing.safetensors"),
        ([__file__], "as a safetensors file"),
        (["FILE", "-n", "8"], "-n and -k cannot be given with a file"),
        (["FILE", "--filter", "bias"], "no float32, float16 or bfloat16 matrix whose name matches 'bias'"),
        (["FILE", "--filter", "("], "not a regular expression"),
    ],
)
def test_misuse_is_one_line(bench, checkpoint, arguments, message):
    status, out, err = bench(*(checkpoint if argument == "FILE" else argument for argument in arguments))
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
