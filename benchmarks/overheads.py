"""What surrounds a product on a GPU: quantize and dequantize, the host's time for a call, and compilation.

python benchmarks/overheads.py
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

import torch

import microtile as mt
from microtile._bench.gpu import GpuBackend
from microtile._bench.measure import time_in_turns
from microtile.torch import Linear

SIZE = 8192
COPIES = 8
ROUNDS = 3
# Few enough that the driver's queue never fills, which would time the GPU.
HOST_CALLS = 200
HOST_TURNS = 25


def compilation(backend: GpuBackend) -> None:
    x = backend.random(4096, 4096, seed=0).bfloat16()
    # This also loads the compiler.
    w = mt.quantize(x, "mxfp4")
    for m in (1, 64, 256, 4096):
        start = time.perf_counter()
        mt.gemm(x[:m], w)
        print(f"first gemm at M = {m}: {time.perf_counter() - start:.2f} s")


def host_microseconds(call: Callable[[], object]) -> float:
    turns = []
    for _ in range(HOST_TURNS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(HOST_CALLS):
            call()
        turns.append((time.perf_counter() - start) / HOST_CALLS * 1e6)
    return statistics.median(turns)


def host_time(backend: GpuBackend) -> None:
    x, dense = backend.random(16, 4096, seed=0).bfloat16(), backend.random(4096, 4096, seed=1).bfloat16()
    w, out = mt.quantize(dense, "mxfp4"), backend.poisoned(16, 4096, "bfloat16")
    calls = {
        "gemm(x, w)": partial(mt.gemm, x, w),
        "gemm(x, w, out=out)": partial(mt.gemm, x, w, out=out),
        "quantize(x)": partial(mt.quantize, x, "mxfp4"),
        "microtile.torch.Linear": partial(Linear.from_weight(w), x),
        "torch.nn.functional.linear(x, dense)": partial(torch.nn.functional.linear, x, dense),
    }
    for name, call in calls.items():
        print(f"{name}: {host_microseconds(call):.1f} us on the host")


def conversions(backend: GpuBackend) -> None:
    """Rates count the bytes read and written."""
    xs = [backend.random(SIZE, SIZE, seed).bfloat16() for seed in range(COPIES)]

    def rate(calls: list[Callable[[], object]], nbytes: int) -> str:
        (seconds,) = time_in_turns([backend.timer(calls)], ROUNDS, backend.pause_seconds)
        return f"{nbytes / seconds / 1e12:.2f} TB/s"

    print(f"PyTorch's clone: {rate([x.clone for x in xs], 2 * xs[0].nbytes)}")
    for format in ("mxfp4", "nvfp4", "mxfp6_e2m3", "mxfp8", "mxint8"):
        qs = [mt.quantize(x, format) for x in xs]
        nbytes = xs[0].nbytes + qs[0].data.nbytes + qs[0].scales.nbytes
        forth = rate([partial(mt.quantize, x, format, global_scale=qs[0].global_scale) for x in xs], nbytes)
        back = rate([partial(mt.dequantize, q, "bfloat16") for q in qs], nbytes)
        print(f"{format}: quantize {forth}, dequantize {back}")


def main() -> None:
    backend = GpuBackend("cuda")
    print(backend.description)
    with tempfile.TemporaryDirectory() as empty_cache, backend.scope():
        os.environ["MICROTILE_CACHE_DIR"] = empty_cache
        compilation(backend)
        host_time(backend)
        conversions(backend)


if __name__ == "__main__":
    main()
