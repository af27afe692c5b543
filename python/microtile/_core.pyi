from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar, final, type_check_only

import numpy.typing as npt

__version__: str
FORMATS: tuple[str, ...]

class CompileError(RuntimeError): ...
class DeviceError(RuntimeError): ...
class SimulationError(RuntimeError): ...

@final
class KernelReport:
    @property
    def name(self) -> str: ...
    @property
    def constants(self) -> str: ...
    @property
    def instructions(self) -> list[str]: ...
    @property
    def notes(self) -> list[str]: ...
    @property
    def threads(self) -> int: ...
    @property
    def shared_bytes(self) -> int: ...
    @property
    def stages(self) -> int: ...

@final
class Explanation:
    @property
    def target(self) -> str: ...
    @property
    def kernels(self) -> list[KernelReport]: ...
    @property
    def notes(self) -> list[str]: ...
    @property
    def scratch_bytes(self) -> int: ...
    @property
    def _compiled(self) -> list[CompiledKernel]: ...

@final
class CompiledKernel:
    name: str
    ir: str
    source: str
    def binary(self) -> bytes:
        """Needs NVRTC but no GPU. The log is compile.log, in the kernel's folder of the disk cache."""

# A stream, and a function of (shape, dtype, device) that returns a contiguous array with a data_ptr().
Caller: TypeAlias = tuple[int, Callable[[tuple[int, ...], str, str], Any] | None]

# Bytes, and the element type that their array declared for them.
Bytes: TypeAlias = tuple[Tensor, str | None]

@final
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int
    device: str
    base: Any
    """The array of the same dtype whose memory this views, or None."""
    is_whole: bool
    """Whether this is all of `base`, in the same shape."""
    def numpy(self) -> npt.NDArray[Any]:
        """bfloat16 comes as int16."""
    def dlpack(self) -> Any: ...

def borrow(array: Any, exporter: Any, argument: str, reinterpret: str | None = None) -> Tensor:
    """Views `array` through `exporter`, which is a DLPack capsule or producer for the same memory."""

@final
class ScaledTensor:
    data: Tensor
    scales: Tensor
    global_scale: Tensor | None
    format: str
    shape: tuple[int, ...]
    scale_layout: str
    axis: int
    device: str
    def with_scale_layout(self, layout: str, caller: Caller) -> ScaledTensor: ...
    def to(self, cuda_index: int | None, caller: Caller) -> ScaledTensor: ...
    def transpose(self) -> ScaledTensor: ...
    def slice(self, axis: int, start: int, stop: int, step: int, /) -> ScaledTensor: ...
    def select(self, index: int, /) -> ScaledTensor: ...

def wrap(
    data: Bytes,
    scales: Bytes,
    format: str,
    shape: Sequence[int],
    global_scale: Tensor | None,
    scale_layout: str,
    axis: int,
) -> ScaledTensor: ...
def concatenate(parts: Sequence[ScaledTensor], caller: Caller, /) -> ScaledTensor: ...

_Result_co = TypeVar("_Result_co", covariant=True)

@type_check_only
class Call(Generic[_Result_co]):
    def run(self, caller: Caller, /) -> _Result_co: ...
    def explain(self) -> Explanation: ...

def quantize(
    x: Tensor,
    format: str,
    rule: str | None,
    global_scale: float | Tensor | None,
    axis: int,
    target: str | None,
) -> Call[ScaledTensor]: ...
def dequantize(q: ScaledTensor, dtype: str, target: str | None) -> Call[Tensor]: ...
def gemm(
    a: Tensor | ScaledTensor,
    b: Tensor | ScaledTensor,
    bias: Tensor | None,
    activation: str | None,
    out_dtype: str | None,
    out: Tensor | ScaledTensor | None,
    accumulate: bool,
    precision: str,
    target: str | None,
) -> Call[Tensor | ScaledTensor]: ...
