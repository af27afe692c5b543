"""`microtile targets`, and AMD's devices as Python sees them. No test here needs a GPU."""

import ctypes
import json
import os
import subprocess
import sys
from ctypes.util import find_library
from types import SimpleNamespace

import numpy as np
import pytest

import microtile as mt
from microtile import _core, _frameworks
from microtile._cli import main

DLPACK_ROCM = 10
GPUS = ["sm90", "sm120", "gfx950"]
ASCEND = ["ascend950", "ascend950-pto"]


def test_the_table_says_how_far_each_target_is_checked(capsys):
    assert main(["targets"]) == 0
    heading, *lines = capsys.readouterr().out.partition("\n\n")[0].splitlines()
    rows = {line.split()[0]: line for line in lines}
    assert heading.split() == ["target", "device", "compiler", "simulator", "checked"]
    assert list(rows) == ["cpu", *GPUS, *ASCEND, "sm90:sm120"]
    assert [
        name for name, line in rows.items() if "neither built with the vendor's compiler" in line
    ] == ASCEND
    assert [name for name, line in rows.items() if "never run on its hardware" in line] == ["sm120", "gfx950"]
    assert all(rows[name].split()[3] == "yes" for name in GPUS + ASCEND)


def test_what_is_missing_is_named():
    nothing = dict.fromkeys(["MICROTILE_NVRTC", "MICROTILE_CLANG", "CXX"], "/nowhere")
    hidden = dict.fromkeys(["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"], "-1")
    command = [sys.executable, "-m", "microtile", "targets", "--json"]
    output = subprocess.check_output(command, env=os.environ | nothing | hidden)
    rows = {row["name"]: row for row in json.loads(output)["targets"]}
    assert [rows["cpu"][key] for key in ("device", "compiler", "missing")] == [True, None, {}]
    for name, vendor, compiler in zip(
        GPUS, ["NVIDIA", "NVIDIA", "AMD"], ["NVRTC", "NVRTC", "clang-22 and lld-22"], strict=True
    ):
        row = rows[name]
        assert [row[key] for key in ("device", "compiler", "simulator", "devices")] == [
            False,
            False,
            False,
            {},
        ]
        assert f"needs an {vendor} GPU" in row["missing"]["device"]
        assert compiler in row["missing"]["compiler"]
        assert "needs a C++ compiler" in row["missing"]["simulator"]


def device_in(capsule):
    """A DLTensor's device follows its data pointer."""
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    return (ctypes.c_int32 * 2).from_address(address + ctypes.sizeof(ctypes.c_void_p))


def on_hip(array, index):
    """Host memory that claims to be an AMD GPU's."""
    capsule = array.__dlpack__()
    device_in(capsule)[:] = DLPACK_ROCM, index
    return _core.borrow(array, capsule, "x")


def test_dlpacks_rocm_type_is_a_hip_device():
    x = on_hip(np.zeros((4, 64), np.float32), 1)
    assert x.device == "hip:1"
    assert x.dlpack().__dlpack_device__() == (DLPACK_ROCM, 1)


@pytest.mark.skipif(find_library("amdhip64") is not None, reason="a HIP runtime is installed")
def test_without_the_runtime_a_call_says_what_is_missing():
    call = _core.quantize(on_hip(np.zeros((4, 64), np.float32), 0), "mxfp4", None, None, -1, None)
    with pytest.raises(mt.DeviceError, match="HIP needs an AMD GPU and the runtime of ROCm 7"):
        call.run((0, None))


@pytest.fixture
def fake_torch(monkeypatch):
    """As much of a ROCm build with two GPUs as choosing a device, a stream and memory takes."""
    torch = SimpleNamespace(
        __version__="2.9",
        version=SimpleNamespace(hip="7.0"),
        cuda=SimpleNamespace(is_available=lambda: True, device_count=lambda: 2, current_device=lambda: 1),
        Tensor=object,
        device=lambda name: SimpleNamespace(type=name.split(":")[0], index=int(name.split(":")[1])),
        _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda index: 1000 + index),
        empty=lambda size, dtype, device: device,
        uint8=None,
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    return torch


def test_a_rocm_build_is_asked_for_its_cuda_devices(fake_torch):
    assert [_frameworks.gpu_index(name) for name in ("hip", "hip:0", "cuda", "cuda:0")] == [1, 0, 1, 0]
    stream, allocate = _frameworks.Torch().caller("hip:1")
    assert (stream, vars(allocate((4,), "uint8", "hip:1"))) == (1001, {"type": "cuda", "index": 1})
    with pytest.raises(ValueError, match="device hip:2 does not exist"):
        _frameworks.gpu_index("hip:2")


def test_hip_needs_a_rocm_build(fake_torch):
    fake_torch.version.hip = None
    with pytest.raises(mt.DeviceError, match=r"finds no HIP device.*a ROCm build of PyTorch"):
        mt.quantize(np.ones((4, 32), np.float32), "mxfp4").to("hip")
