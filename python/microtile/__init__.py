"""Quantize to block-scaled formats and multiply in them, on CPUs and GPUs.

w = microtile.quantize(weight, "mxfp4")  # [N, K]; blocks run along the last axis
y = microtile.gemm(x, w, bias=bias)      # x @ dequantize(w).T + bias
"""

from . import _nvrtc
from ._checkpoint import Checkpoint, CheckpointError, load, save
from ._core import FORMATS, CompileError, DeviceError, Explanation, KernelReport, SimulationError, __version__
from ._fractal import Fractal
from ._jit import CompiledKernel, JitFunction, jit
from ._ops import dequantize, explain, gemm, grouped_gemm, quantize
from ._scaled_tensor import ScaledTensor, concatenate

__all__ = [
    "FORMATS",
    "Checkpoint",
    "CheckpointError",
    "CompileError",
    "CompiledKernel",
    "DeviceError",
    "Explanation",
    "Fractal",
    "JitFunction",
    "KernelReport",
    "ScaledTensor",
    "SimulationError",
    "__version__",
    "concatenate",
    "dequantize",
    "explain",
    "gemm",
    "grouped_gemm",
    "jit",
    "load",
    "quantize",
    "save",
]

_nvrtc.prefer_wheel()
