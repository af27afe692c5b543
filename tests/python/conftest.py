"""Fixtures and markers.

    pytest tests/python                   everything that this machine can run
    pytest tests/python -m gpu -n 16      the GPU tests, in parallel with pytest-xdist
    pytest tests/python -m sim            every test that takes a device, on $MICROTILE_SIMULATOR or sim:sm90
    pytest tests/python -m huge           the CPU tests that need about 12 GB of memory
    compute-sanitizer python -m pytest tests/python -m "gpu and sanitizer"

The sanitizer sees the edges of each array only with PYTORCH_NO_CUDA_MEMORY_CACHING=1.

MICROTILE_VECTORS names a folder of other implementations' output to compare with. Compiled kernels are
kept in .kernel_cache, unless MICROTILE_CACHE_DIR is set.
"""

import os
import zlib
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import pytest

MARKERS = {
    "gpu": "runs on an sm90 GPU through PyTorch",
    "sim": "a test of every device, on a simulator; collected only when selected with -m",
    "sanitizer": "one test for each path through the GPU kernels, to run under compute-sanitizer",
    "hub": "downloads a model of 270 MB from Hugging Face; leave it out with -m 'not hub'",
    "huge": "has more than 2^31 elements on the CPU; runs only when selected with -m",
}


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    os.environ.setdefault("MICROTILE_CACHE_DIR", str(config.rootpath / ".kernel_cache"))
    # The oracle's idle threads would spin on the library's cores. NumPy reads this when it is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@cache
def has_gpu():
    if find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)


def pytest_collection_modifyitems(config, items):
    if "sim" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("sim")])
        items[:] = [item for item in items if not item.get_closest_marker("sim")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an sm90 GPU and PyTorch")
    if item.get_closest_marker("huge") and "huge" not in item.config.option.markexpr:
        pytest.skip("needs much memory: select it with -m huge")


@pytest.fixture(
    params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("sim", marks=pytest.mark.sim)]
)
def device(request):
    """NumPy on the CPU and in the simulator, and PyTorch on the GPU. A test may also ask for "torch_cpu"."""
    from devices import Device, TorchDevice

    if request.param in ("cuda", "sim"):
        return request.getfixturevalue(request.param)
    if request.param == "torch_cpu":
        pytest.importorskip("torch")
        return TorchDevice("cpu")
    return Device()


@pytest.fixture
def sim(monkeypatch):
    """Makes a simulator the operations' default target."""
    import microtile as mt
    from devices import Device

    explain, simulator = mt.explain, os.environ.get("MICROTILE_SIMULATOR", "sim:sm90")
    for name in ("gemm", "quantize", "dequantize"):
        monkeypatch.setattr(mt, name, partial(getattr(mt, name), target=simulator))
    monkeypatch.setattr(
        mt, "explain", lambda op, *args, **options: explain(op.func, *args, **op.keywords | options)
    )
    return Device("sim")


@pytest.fixture
def cuda():
    import torch

    from devices import TorchDevice

    yield TorchDevice("cuda")
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        # A fault ruins the process's CUDA context, and every later test would be blamed for it. pytest-xdist
        # replaces a worker that exits.
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)
        pytest.exit(f"the GPU faulted: {error}", returncode=1)


@pytest.fixture
def empty_compiler_caches(tmp_path_factory, monkeypatch):
    """torch.compile starts from nothing. Its disk cache would keep graphs traced through older code."""
    import torch

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    torch.compiler.reset()


@pytest.fixture
def target(request):
    """A row of `targets.TARGETS`, by name."""
    from devices import Device
    from targets import TARGETS, Target

    fixture = TARGETS[request.param].device
    return Target(request.param, request.getfixturevalue(fixture) if fixture else Device())


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so that a failure repeats on its own."""
    import numpy as np

    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(scope="session")
def vectors_folder():
    folder = Path(
        os.environ.get("MICROTILE_VECTORS", Path(__file__).resolve().parents[3] / "shared" / "vectors")
    )
    if not folder.is_dir():
        pytest.skip("no golden vectors: set MICROTILE_VECTORS")
    return folder


@pytest.fixture(scope="session")
def vectors(vectors_folder):
    """Reads one file of golden vectors by name."""
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
    from safetensors.numpy import load_file

    return cache(lambda name: load_file(vectors_folder / f"{name}.safetensors"))
