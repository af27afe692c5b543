"""Timing of graph replays, against the vendor's BLAS through PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from .._frameworks import Array, gpu_index, is_rocm, require_gpu
from .backend import Call

# The MI350 series has this much behind the L2 that PyTorch reports.
_INFINITY_CACHE_BYTES = 256 << 20


class GpuBackend:
    dense_type = "bfloat16"
    # Lets the card come back from the clocks that it drops to under load.
    pause_seconds = 0.05
    chunk_elements = 1 << 26

    def __init__(self, device: str) -> None:
        self.device = f"cuda:{gpu_index(device)}"
        self.xp = self._torch = require_gpu()
        properties = self._torch.cuda.get_device_properties(self.device)
        self.description = f"{properties.name}, PyTorch {self._torch.__version__}"
        is_amd = is_rocm(self._torch)
        self.baseline = "hipBLASLt or rocBLAS BF16, as PyTorch chooses" if is_amd else "cuBLAS BF16"
        self.cache_bytes = _INFINITY_CACHE_BYTES if is_amd else properties.L2_cache_size
        self.rotation_bytes = 32 * self.cache_bytes
        # The default stream cannot be captured.
        self._stream = self._torch.cuda.Stream(self.device)

    @contextmanager
    def scope(self) -> Iterator[None]:
        try:
            with self._torch.cuda.device(self.device), self._torch.cuda.stream(self._stream):
                yield
        except self._torch.cuda.OutOfMemoryError as error:
            raise MemoryError(f"{self.device} has too little free memory for this case") from error

    def random(self, rows: int, columns: int, seed: int) -> Array:
        generator = self._torch.Generator(self.device).manual_seed(seed)
        return self._torch.randn(rows, columns, generator=generator, device=self.device)

    def upload(self, array: Array) -> Array:
        return self._torch.tensor(array, device=self.device)

    def cast(self, array: Array, dtype: str) -> Array:
        return array.to(getattr(self._torch, dtype))

    def poisoned(self, rows: int, columns: int, dtype: str) -> Array:
        dtype = getattr(self._torch, dtype)
        return self._torch.full((rows, columns), float("nan"), dtype=dtype, device=self.device)

    def copy(self, array: Array) -> Array:
        return array.clone()

    def timer(self, calls: Sequence[Call]) -> Callable[[], float]:
        cuda = self._torch.cuda
        calls[0]()
        # torch.cuda.graph would also empty the allocator's cache, which costs more than the measurement.
        graph = cuda.CUDAGraph()
        graph.capture_begin()
        try:
            for call in calls:
                call()
        finally:
            graph.capture_end()
        graph.replay()
        self._stream.synchronize()

        def turn() -> float:
            start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
            # The first replay wakes the card, and keeps it busy while the host submits the second.
            graph.replay()
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            # Naming `calls` here also keeps alive the operands that the graph points at.
            return float(start.elapsed_time(end)) * 1e-3 / len(calls)

        return turn
