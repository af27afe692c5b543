"""Quantize to block-scaled formats and multiply in them, on CPUs and GPUs.

w = microtile.quantize(weight, "mxfp4")  # [N, K]; blocks run along the last axis
y = microtile.gemm(x, w, bias=bias)      # x @ dequantize(w).T + bias
"""

import typing as _typing

from . import _nvrtc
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

if _typing.TYPE_CHECKING:
    from ._checkpoint import Checkpoint, CheckpointError, load, save
else:

    def __getattr__(name):
        # Checkpoints would double the time of an import, and many programs never open one.
        if name not in __all__:
            raise AttributeError(f"module 'microtile' has no attribute {name!r}")
        from . import _checkpoint

        return getattr(_checkpoint, name)

    def __dir__():
        return sorted({*globals(), *__all__})


_nvrtc.prefer_wheel()
