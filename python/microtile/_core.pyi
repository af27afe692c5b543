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
    @property
    def registers(self) -> int | None: ...
    @property
    def spill_bytes(self) -> int | None: ...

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
    target: str
    ir: str
    passes: list[str]
    source: str
    def ir_after(self, name: str) -> str: ...
    def report(self) -> KernelReport: ...
    def outputs(self, arguments: Arguments, /) -> list[str]:
        """The names of the arguments that it writes. Refuses one that is read-only."""
    def launch(self, arguments: Arguments, caller: Caller, /) -> None: ...
    def to_cpp(self, name: str | None) -> str: ...
    def binary(self) -> bytes:
        """Needs the target's compiler but no GPU. Its log is in the kernel's folder of the disk cache."""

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
    original: Any
    """`base`, if this is all of it in the same shape, or else None."""
    def numpy(self) -> npt.NDArray[Any]:
        """bfloat16 comes as int16."""
    def dlpack(self) -> Any: ...

def borrow(array: Any, exporter: Any, argument: str, reinterpret: str | None = None) -> Tensor:
    """Views `array` through `exporter`, which is a DLPack capsule or producer for the same memory."""

@final
class Exchange:
    """A framework's DLPack functions in C."""
    @staticmethod
    def find(type: object) -> Exchange | None: ...
    def borrow(self, array: Any, argument: str, reinterpret: str | None) -> Tensor:
        """`array` must be of the type that these were found on, and writable."""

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
    def to(self, gpu_index: int | None, is_hip: bool, caller: Caller) -> ScaledTensor: ...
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
def placeholder(
    type: str,
    shape: Sequence[int],
    *,
    column_major: bool = False,
    fractal_c0: int | None = None,
    scale_layout: str = "row_major",
    axis: int = -1,
    global_scale: bool = True,
) -> Tensor | ScaledTensor:
    """Has no memory. With `fractal_c0`, it is the array behind a Fractal of `shape`; 0 takes 32 bytes."""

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
def grouped(gemm: Call[Tensor | ScaledTensor], offsets: Tensor, /) -> Call[Tensor | ScaledTensor]: ...
def survey_targets() -> list[dict[str, Any]]: ...

@final
class Fractal:
    @staticmethod
    def wrap(array: Tensor | ScaledTensor, shape: Sequence[int], /) -> Fractal: ...

@final
class Arguments:
    device: str
    def __init__(
        self, names: tuple[str, ...], values: list[Tensor | ScaledTensor | Fractal | None], /
    ) -> None: ...

@final
class Program:
    @staticmethod
    def create(name: str, constants: str, /) -> Program: ...
    def compile(
        self,
        arguments: Arguments,
        target: str | None,
        body: Callable[[list[Buffer | None]], None],
        locate: Callable[[], tuple[str, int]],
    ) -> CompiledKernel:
        """Calls `body` if the signature is new. `locate` gives the file and line that it has reached."""

@final
class Type:
    name: str
    bits: int
    is_integer: bool
    element: str
    blocks: tuple[int, str] | None
    """The size of a block and the type of its scale."""
    @staticmethod
    def parse(name: str, /) -> Type: ...

@final
class Expr:
    dtype: str
    constant: int | None
    @staticmethod
    def integer(value: int, /) -> Expr:
        """An int64."""
    @staticmethod
    def real(value: float, /) -> Expr: ...
    @staticmethod
    def unary(operation: str, a: Expr, /) -> Expr: ...
    @staticmethod
    def binary(operation: str, a: Expr, b: Expr, /) -> Expr: ...
    def select(self, then_value: Expr, else_value: Expr, /) -> Expr: ...
    def cast(self, dtype: str, /) -> Expr: ...
    def reinterpret(self, dtype: str, /) -> Expr: ...

@final
class Buffer:
    dtype: str
    rank: int
    block_axis: int
    def with_block_axis(self, axis: int, /) -> Buffer: ...
    def factors(self) -> Buffer | None: ...
    def extent(self, axis: int, /) -> Expr: ...
    def data(self) -> Buffer: ...
    def scales(self) -> Buffer: ...
    def global_scale(self, row: Sequence[Expr], /) -> Expr: ...
    def whole(self) -> Region: ...

@final
class Region:
    shape: list[int]
    def subscript(self, indices: Sequence[Expr | tuple[Expr, Expr | None]], /) -> Region: ...
    # These four act on the element at its origin.
    def load(self) -> Expr: ...
    def store(self, value: Expr, /) -> None: ...
    def atomic_add(self, value: Expr, /) -> None: ...
    def atomic_max(self, value: Expr, /) -> None: ...

Coefficient: TypeAlias = Expr | Region | None

@final
class Builder:
    """Adds to the kernel that this thread is tracing. `close` ends the innermost of the open scopes."""

    @staticmethod
    def kernel(grid: Sequence[Expr], threads: int, splits: int, /) -> list[Expr]: ...
    @staticmethod
    def num_cores() -> Expr: ...
    @staticmethod
    def open_serial(start: Expr, stop: Expr, step: Expr, /) -> list[Expr]: ...
    @staticmethod
    def open_persistent(start: Expr, stop: Expr, step: Expr, /) -> list[Expr]: ...
    @staticmethod
    def open_pipelined(num_stages: int, start: Expr, stop: Expr, /) -> list[Expr]: ...
    @staticmethod
    def open_parallel(shape: Sequence[int], /) -> list[Expr]: ...
    @staticmethod
    def open_if(condition: Expr, /) -> None: ...
    @staticmethod
    def close() -> None: ...
    @staticmethod
    def unrolled(start: Expr, stop: Expr, step: Expr, /) -> list[Expr]: ...
    @staticmethod
    def let(name: str, value: Expr, /) -> Expr: ...
    @staticmethod
    def alloc_shared(shape: Sequence[int], dtype: str, name: str, nz: bool, /) -> Buffer: ...
    @staticmethod
    def alloc_fragment(shape: Sequence[int], dtype: str, name: str, /) -> Buffer: ...
    @staticmethod
    def copy(
        src: Region, dst: Region, transpose: bool, scale: Coefficient, relu: bool, atomic_add: bool
    ) -> None: ...
    @staticmethod
    def quantize(src: Region, dst: Region, rule: str | None) -> None: ...
    @staticmethod
    def dequantize(src: Region, dst: Region, scale: Coefficient, offset: Coefficient) -> None: ...
    @staticmethod
    def gemm(
        a: Region,
        b: Region,
        acc: Region,
        transpose_a: bool,
        transpose_b: bool,
        clear_accum: bool,
        precision: str,
    ) -> None: ...
    @staticmethod
    def fill(dst: Region, value: Expr, /) -> None: ...
    @staticmethod
    def clear(dst: Region, /) -> None: ...
    @staticmethod
    def reduce(operation: str, src: Region, dst: Region, dim: int, clear: bool, /) -> None: ...
    @staticmethod
    def sum_splits(fragment: Buffer, /) -> Expr: ...
    @staticmethod
    def scatter_splits(fragment: Buffer, length: int, dim: int, /) -> list[Expr]: ...

def largest_magnitude(x: Tensor, /) -> float:
    """Of reals, where NaN is the largest, or of uint8."""

def sum_squares(exact: Tensor, rounded: Tensor, /) -> tuple[float, float]:
    """Of `exact - rounded`, and of `exact`."""

def split_ggml_records(records: Tensor, data: Tensor, scales: Tensor, /) -> None: ...
def widen_tiles(codes: Tensor, scales: Tensor, tile_rows: int, tile_columns: int, out: Tensor, /) -> None: ...
