"""How the arrays of NumPy, PyTorch and other DLPack producers enter and leave the library."""

from __future__ import annotations

import re
import sys
from abc import ABC, abstractmethod
from functools import cache, partial
from typing import Any, ClassVar, TypeAlias

import ml_dtypes
import numpy as np

from . import _core

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, or anything else with `__dlpack__`."""

# The one-byte dtypes that packed data and scales may come in, and the element type that each declares.
_BYTE_DTYPES = {
    "int8": "fixed8",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float8_e8m0fnu": "e8m0",
    "float4_e2m1fn_x2": "e2m1",
}

# The dtypes that a kernel takes, and the library's name for each.
ELEMENT_TYPES = {
    **{name: name for name in ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")},
    **{name: name for name in ("float16", "bfloat16", "float32")},
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float8_e8m0fnu": "e8m0",
}

# Of a storage. Memory mostly lies at higher addresses, which saves asking a tensor for its offset.
_MOST_BYTES = 2**44

_DLPACK_PLATFORMS = {2: "cuda", 10: "hip"}


def _element_type(dtype: Any, argument: str) -> str:
    element = _element_types(dtype)
    if element is None:
        raise TypeError(f"{argument} has dtype {dtype}: a kernel takes {', '.join(ELEMENT_TYPES)}")
    return element


@cache
def _element_types(dtype: Any) -> str | None:
    # Unlike its name, this spells out a byte order that is not the machine's.
    return ELEMENT_TYPES.get(str(dtype).removeprefix("torch."))


class Framework(ABC):
    @abstractmethod
    def borrow(self, array: Array, argument: str) -> _core.Tensor:
        """Views the array's memory for the length of a call. Errors name it as `argument`."""

    @abstractmethod
    def export(self, tensor: _core.Tensor) -> Array:
        """An array of this framework over the tensor's memory."""

    def caller(self, device: str) -> _core.Caller:
        """The stream and the allocator for work on `device`."""
        return 0, None

    def keep(self, array: Array, argument: str) -> _core.Tensor:
        """Views the array's memory for as long as the result lives."""
        return self.borrow(array, argument)

    def keep_bytes(self, array: Array, argument: str) -> _core.Bytes:
        return self.keep(array, argument), None

    def borrow_any(self, array: Array, argument: str) -> _core.Tensor:
        """As `borrow`, for all the types that a kernel takes."""
        return self.borrow(array, argument)

    def check_writable(self, array: Array, call: str, argument: str) -> None:  # noqa: B027
        """Refuses an array for which `borrow` would view a copy, or whose change would go unnoticed."""

    def finish(self, device: str) -> None:  # noqa: B027
        """Orders the work just queued before whatever the framework does next."""

    def finish_writing(self, array: Array, device: str) -> None:
        """As `finish`, for work that changed `array` in place."""
        self.finish(device)


class NumPy(Framework):
    _BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
    _UNSIGNED: ClassVar = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}

    def borrow(self, array: Array, argument: str) -> _core.Tensor:
        if not array.flags.aligned and _splits_elements(array):
            array = array.copy()
        if array.dtype == self._BFLOAT16:
            return _core.borrow(array, array.view(np.uint16), argument, "bfloat16")
        return _core.borrow(array, array, argument)

    def keep_bytes(self, array: Array, argument: str) -> _core.Bytes:
        element = _BYTE_DTYPES.get(array.dtype.name)
        return self.keep(array.view(np.uint8) if element else array, argument), element

    def borrow_any(self, array: Array, argument: str) -> _core.Tensor:
        element = _element_type(array.dtype, argument)
        if not array.flags.aligned and _splits_elements(array):
            array = array.copy()
        exporter = array if array.dtype.isbuiltin == 1 else array.view(self._UNSIGNED[array.itemsize])
        return _core.borrow(array, exporter, argument, element)

    def check_writable(self, array: Array, call: str, argument: str) -> None:
        if not array.flags.aligned and _splits_elements(array):
            raise ValueError(
                f"{call}: {argument} has strides of {array.strides} bytes, which must be multiples of its "
                f"{array.itemsize}-byte elements"
            )

    def export(self, tensor: _core.Tensor) -> Array:
        if isinstance(original := tensor.original, np.ndarray):
            return original
        array = tensor.numpy()
        return array.view(self._BFLOAT16) if tensor.dtype == "bfloat16" else array


def _splits_elements(array: Array) -> bool:
    """A field of a packed record can have strides that DLPack, which counts elements, cannot express."""
    return any(stride % array.itemsize for stride in array.strides)


class Torch(Framework):
    def __init__(self) -> None:
        import torch

        self._torch = torch
        # Unlike __dlpack__, both ways take tensors that require grad or live on another device than the
        # current one, and they are several times faster.
        exchange = _core.Exchange.find(torch.Tensor)
        self._view = exchange.borrow if exchange else self._view_by_capsule
        self._device = cache(lambda device: torch.device(torch_name(device)))
        self._dtype = cache(partial(getattr, torch))
        # Each call would otherwise look for these in a module of thousands of names.
        self._tensor_type, self._empty = torch.Tensor, torch.empty

    def _view_by_capsule(self, array: Array, argument: str, reinterpret: str | None) -> _core.Tensor:
        return _core.borrow(array, self._torch.utils.dlpack.to_dlpack(array), argument, reinterpret)

    def borrow(self, array: Array, argument: str, element: str | None = None) -> _core.Tensor:
        if array.is_neg():
            array = array.resolve_neg()
        try:
            tensor = self._view(array, argument, element)
        except (BufferError, RuntimeError) as error:
            raise TypeError(
                f"{argument} is a {array.layout} tensor of {array.dtype} on {array.device}: expected a "
                "strided tensor on the CPU or a GPU"
            ) from error
        # DLPack does not notice a storage that was freed, or that a wrapper or a fake tensor never had.
        address = tensor.address
        if address < _MOST_BYTES and address == array.storage_offset() * array.itemsize and array.numel():
            raise ValueError(
                f"{argument} is a {type(array).__name__} with no memory behind it: pass the tensor that "
                "holds its values"
            )
        return tensor

    def keep(self, array: Array, argument: str) -> _core.Tensor:
        # An alias holds the storage even if the original is given another, as Module.to() does.
        return self.borrow(array.detach(), argument)

    def keep_bytes(self, array: Array, argument: str) -> _core.Bytes:
        element = _BYTE_DTYPES.get(dtype_name(array.dtype, argument))
        return self.keep(array.view(self._torch.uint8) if element else array, argument), element

    def borrow_any(self, array: Array, argument: str) -> _core.Tensor:
        element = _element_type(array.dtype, argument)
        return self.borrow(array.view(self._torch.uint8) if array.itemsize == 1 else array, argument, element)

    def check_writable(self, array: Array, call: str, argument: str) -> None:
        if array.requires_grad and self._torch.is_grad_enabled():
            raise ValueError(
                f"{call}: {argument} requires grad, but {call} is not differentiable: "
                f"pass {argument}.detach()"
            )
        if array.is_neg():
            raise ValueError(f"{call}: {argument} is a lazily negated view, which cannot be written in place")

    def export(self, tensor: _core.Tensor) -> Array:
        if isinstance(original := tensor.original, self._tensor_type):
            return original
        if 0 in tensor.shape:
            return self._allocate(tensor.shape, tensor.dtype, tensor.device)
        if reversed_axes := [axis for axis, stride in enumerate(tensor.strides) if stride < 0]:
            raise ValueError(f"axis {reversed_axes[0]} has a negative stride, which PyTorch cannot express")
        if not isinstance(base := tensor.base, self._tensor_type):
            return self._torch.from_dlpack(tensor.dlpack())
        # A true view, so that record_stream and graph memory pools know the storage.
        offset = base.storage_offset() + (tensor.address - base.data_ptr()) // base.element_size()
        return base.as_strided(tensor.shape, tensor.strides, offset)

    def caller(self, device: str) -> _core.Caller:
        if device == "cpu":
            return 0, self._allocate
        # The public torch.cuda.current_stream takes microseconds to wrap the same handle.
        return self._torch._C._cuda_getCurrentRawStream(self._device(device).index), self._allocate

    def finish_writing(self, array: Array, device: str) -> None:
        # Otherwise a backward pass that had saved the old values would use the new ones without complaint.
        self._torch.autograd.graph.increment_version(array)

    def _allocate(self, shape: tuple[int, ...], dtype: str, device: str) -> Array:
        # PyTorch parses a tuple a microsecond sooner by keyword than by position.
        return self._empty(size=shape, dtype=self._dtype(dtype), device=self._device(device))


class Foreign(Framework):
    """Any other DLPack producer, such as CuPy or JAX.

    DLPack does not reveal a producer's stream, so on a GPU the work runs on PyTorch's, and each call waits
    for it. Results come back through the producer's `from_dlpack`, or else as NumPy or PyTorch arrays.
    """

    def __init__(self, array: Array) -> None:
        if hasattr(array, "__array_namespace__"):
            namespace = array.__array_namespace__()
        else:
            namespace = sys.modules.get(type(array).__module__.partition(".")[0])
        self._from_dlpack = getattr(namespace, "from_dlpack", None)

    def borrow(self, array: Array, argument: str) -> _core.Tensor:
        if platform := _DLPACK_PLATFORMS.get(array.__dlpack_device__()[0]):
            return torch_framework().borrow(require_gpu(platform).from_dlpack(array), argument)
        return _core.borrow(array, array, argument)

    def export(self, tensor: _core.Tensor) -> Array:
        if self._from_dlpack is None:
            return native_framework(tensor.device).export(tensor)
        return self._from_dlpack(tensor.dlpack())

    def caller(self, device: str) -> _core.Caller:
        return native_framework(device).caller(device)

    def finish(self, device: str) -> None:
        if device != "cpu":
            require_gpu().cuda.current_stream(torch_name(device)).synchronize()


NUMPY = NumPy()
torch_framework = cache(Torch)
_by_type: dict[type, Framework] = {np.ndarray: NUMPY}


def native_framework(device: str) -> Framework:
    return NUMPY if device == "cpu" else torch_framework()


def register(array_type: type, framework: Framework) -> None:
    _by_type[array_type] = framework


def is_known_array(value: object) -> bool:
    """A shortcut: whether `framework_of` has already seen its type."""
    return type(value) in _by_type


def framework_of(array: Array, argument: str) -> Framework:
    framework = _by_type.get(type(array))
    if framework is None:
        framework = _by_type[type(array)] = _recognise(array, argument)
    return framework


def _recognise(array: Array, argument: str) -> Framework:
    if isinstance(array, np.ndarray):
        return NUMPY
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return torch_framework()
    if hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
        return Foreign(array)
    raise TypeError(
        f"{argument} must be a NumPy array, a PyTorch tensor or another DLPack array, "
        f"got {type(array).__name__}"
    )


def copy_to_torch(array: Array) -> Array:
    """By way of integers, since PyTorch takes neither NumPy's ml_dtypes nor its read-only memory."""
    import torch

    integers = np.array(array, order="C").view(f"u{array.itemsize}")
    return torch.from_numpy(integers).view(getattr(torch, array.dtype.name))


def torch_name(device: str) -> str:
    """PyTorch's ROCm builds call their devices "cuda" too."""
    return device.replace("hip", "cuda")


def is_rocm(torch: Any) -> bool:
    return torch.version.hip is not None


def require_gpu(platform: str = "cuda") -> Any:
    """PyTorch, which holds GPU memory and streams on Python's behalf. "cuda" stands for any of its GPUs."""
    try:
        import torch
    except ImportError as error:
        raise _core.DeviceError(
            "GPU arrays are held by PyTorch, which is not installed: pip install 'microtile[torch]'"
        ) from error
    if (platform == "hip" or is_rocm(torch)) and not (is_rocm(torch) and torch.cuda.is_available()):
        raise _core.DeviceError(
            f"PyTorch {torch.__version__} finds no HIP device: this needs a gfx950 GPU, AMD's driver and a "
            "ROCm build of PyTorch"
        )
    if not torch.cuda.is_available():
        raise _core.DeviceError(
            f"PyTorch {torch.__version__} finds no CUDA device: this needs an sm90 or sm120 GPU, the NVIDIA "
            "driver and a CUDA build of PyTorch"
        )
    return torch


def gpu_index(device: Any) -> int | None:
    """The index of a GPU that exists, or None for the CPU."""
    if str(device) == "cpu":
        return None
    match = re.fullmatch(r"(cuda|hip)(?::([0-9]+))?", str(device))
    if match is None:
        raise ValueError(f"unknown device {device!r}: expected 'cpu', 'cuda', 'cuda:N', 'hip' or 'hip:N'")
    cuda = require_gpu(match[1]).cuda
    index = int(match[2] or cuda.current_device())
    if index >= cuda.device_count():
        raise ValueError(f"device {match[1]}:{index} does not exist: this machine has {cuda.device_count()}")
    return index


def dtype_name(dtype: Any, argument: str) -> str:
    """The name of a dtype of any framework. Names pass through."""
    if isinstance(dtype, str):
        return dtype
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    if isinstance(dtype, np.dtype | type):
        return str(np.dtype(dtype).name)
    raise TypeError(f"{argument} must be a name or a NumPy or PyTorch dtype, got {dtype!r}")
