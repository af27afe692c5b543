"""Times the CPU's products and quantize on more and more threads, beside NumPy. It needs threadpoolctl.

python benchmarks/cpu_scaling.py 1 2 4 8 16
"""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import microtile as mt
from microtile._bench.cpu import CpuBackend

SIZE = 4096
TURNS = 3
ERROR_BOUND = 5e-5


def make_cases(backend: CpuBackend) -> dict[str, list[Callable[[], object]]]:
    """Each case's calls take turns over enough copies of the weights that none stays in the cache."""
    w = mt.quantize(backend.random(SIZE, SIZE, seed=1), "mxfp4")
    copies = math.ceil(backend.rotation_bytes / w.data.nbytes)
    packed = [mt.ScaledTensor(w.data.copy(), w.scales.copy(), w.format, w.shape) for _ in range(copies)]
    plain = [mt.dequantize(w) for _ in range(copies // 8)]
    cases: dict[str, list[Callable[[], object]]] = {}
    for m in (1, 512):
        q = mt.quantize(backend.random(m, SIZE, seed=0), "mxint8")
        x, out = mt.dequantize(q), backend.poisoned(m, SIZE, "float32")
        expected = x @ plain[0].T
        for name, a in {"float32": x, "MXINT8": q}.items():
            error = np.linalg.norm(mt.gemm(a, w) - expected) / np.linalg.norm(expected)
            if not error < ERROR_BOUND:
                sys.exit(f"{name} x MXFP4 is wrong at M = {m}: its relative error is {error}")
            cases[f"{name} x MXFP4, M = {m}"] = [partial(mt.gemm, a, b, out=out) for b in packed]
        cases[f"NumPy, M = {m}"] = [partial(np.matmul, x, b.T, out=out) for b in plain]
    cases["quantize to MXFP4"] = [partial(mt.quantize, x, "mxfp4") for x in plain]
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("threads", nargs="+", type=int)
    options = parser.parse_args()

    backend = CpuBackend()
    print(f"{backend.description}: N = K = {SIZE}, microseconds on {options.threads} threads")
    for name, calls in make_cases(backend).items():
        time.sleep(backend.pause_seconds)
        timer, times = backend.timer(calls), []
        for threads in options.threads:
            with threadpool_limits(threads):
                times.append(statistics.median(timer() for _ in range(TURNS)))
        print(f"{name:26}", *(f"{seconds * 1e6:8.0f}" for seconds in times), flush=True)


if __name__ == "__main__":
    main()
