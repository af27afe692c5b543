"""What needs a fresh process: missing libraries, import order, first calls and the disk cache."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import microtile as mt

CPU_WORKS = """
import numpy as np
import microtile as mt
x = np.ones((70, 512), np.float32)
q = mt.quantize(x, "mxfp4")
assert (mt.gemm(x, q) == 512).all()
"""

GPU_WORKS = """
import torch
import microtile as mt
x = torch.ones(7, 512, dtype=torch.bfloat16, device="cuda")
assert (mt.gemm(x, mt.quantize(x, "mxfp4")) == 512).all()
"""


def start(*parts, **environment):
    package_folder = str(Path(mt.__file__).parents[1])
    path = os.pathsep.join(filter(None, [package_folder, os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, "-c", "\n".join(dedent(part) for part in parts)],
        env={**os.environ, "PYTHONPATH": path, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    __tracebackhide__ = True
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, f"exit status {process.returncode}: {errors[-600:]}"
    return output


def run(*parts, **environment):
    return finish(start(*parts, **environment))


def device_error_of(statement):
    return f"try:\n    {statement}\nexcept mt.DeviceError as error:\n    print(error)"


def test_without_torch():
    hide_torch = "import sys; sys.modules['torch'] = None"
    assert "PyTorch, which is not installed" in run(hide_torch, CPU_WORKS, device_error_of("q.to('cuda')"))


def test_the_cpu_loads_neither_torch_nor_cuda():
    report = "import sys; print('torch' in sys.modules, open('/proc/self/maps').read())"
    output = run(CPU_WORKS, report, MICROTILE_NVRTC="/nonexistent/libnvrtc.so")
    assert output.startswith("False")
    assert "libcuda" not in output
    assert "libnvrtc" not in output


@pytest.mark.parametrize("imports", ["import torch, microtile", "import microtile, torch"])
def test_without_a_gpu_in_either_import_order(imports):
    pytest.importorskip("torch")
    torch_works = "t = torch.ones(300, 512); assert (mt.gemm(t, mt.quantize(t, 'nvfp4')) == t @ t.T).all()"
    output = run(imports, CPU_WORKS, torch_works, device_error_of("q.to('cuda')"), CUDA_VISIBLE_DEVICES="")
    assert "no CUDA device" in output
    assert "driver" in output


def test_a_forked_child_can_multiply():
    """multiprocessing and PyTorch's data loaders fork, and the parent's threads do not come along."""
    run(
        CPU_WORKS,
        """
        import os, signal
        big = np.ones((512, 512), np.float32)
        mt.gemm(big, big)
        if os.fork() == 0:
            signal.alarm(20)
            os._exit(int((mt.gemm(big, big) != 512).any()))
        assert os.wait()[1] == 0, "the child hung or was wrong"
        """,
    )


def test_the_number_of_threads_does_not_change_the_bits():
    script = """
        import hashlib, numpy as np, microtile as mt
        rng = np.random.default_rng(0)
        w = mt.quantize(rng.standard_normal((200, 4096), np.float32), "nvfp4")
        for m in (1, 150):
            x = rng.standard_normal((m, 4096), np.float32)
            for a in (x, mt.quantize(x, "nvfp4")):
                print(hashlib.sha256(mt.gemm(a, w)).hexdigest())
    """
    assert run(script, OMP_NUM_THREADS=1) == run(script, OMP_NUM_THREADS=3)


@pytest.mark.gpu
def test_a_gpu_without_nvrtc(tmp_path):
    imports = "import microtile as mt, torch"
    attempt = device_error_of("mt.quantize(torch.ones(4, 64).cuda(), 'mxfp4')")
    output = run(
        imports, attempt, CPU_WORKS, MICROTILE_NVRTC=tmp_path / "missing.so", MICROTILE_CACHE_DIR=tmp_path
    )
    assert "needs NVRTC" in output


@pytest.mark.gpu
def test_the_first_call_is_made_during_capture(tmp_path):
    script = """
        import microtile as mt, torch
        x = torch.ones(7, 512, dtype=torch.bfloat16, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = mt.gemm(x, mt.quantize(x, "mxfp4"))
        x.fill_(2)
        graph.replay()
        assert (y == 2048).all(), y
    """
    run(script, MICROTILE_CACHE_DIR=tmp_path)


@pytest.mark.gpu
def test_processes_share_and_repair_the_cache(tmp_path):
    def binaries():
        return {path: path.stat() for path in sorted(tmp_path.glob("*/kernel.cubin"))}

    for process in [start(GPU_WORKS, MICROTILE_CACHE_DIR=tmp_path) for _ in range(3)]:
        finish(process)
    before = binaries()
    assert len(before) == len(list(tmp_path.iterdir())) == 2, "one entry each for quantize and gemm"

    damaged, intact = before
    os.truncate(damaged, 100)
    run(GPU_WORKS, MICROTILE_CACHE_DIR=tmp_path)
    after = binaries()
    assert after[damaged].st_size == before[damaged].st_size
    assert after[intact].st_mtime_ns == before[intact].st_mtime_ns
