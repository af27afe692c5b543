"""Times grouped_gemm beside dense experts, with the method of `microtile bench`.

python benchmarks/grouped_gemm.py 1 16 64 4096 --device cuda

Each token takes its experts at random. The default shape is that of gpt-oss-20b's first projection.
"""

import argparse
import math
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

import microtile as mt
from microtile._bench.backend import Backend
from microtile._bench.cpu import CpuBackend
from microtile._bench.gpu import GpuBackend
from microtile._bench.measure import time_in_turns

ROUNDS = 7
# Of a bfloat16 result. Its rounding makes nearly all of it.
ERROR_BOUND = 2.0**-8
MOST_ROUTINGS = 64


def route(tokens: int, experts: int, top: int, seed: int) -> Any:
    """How many rows each expert gets."""
    choices = np.random.default_rng(seed).random((tokens, experts)).argsort(axis=1)[:, :top]
    return np.bincount(choices.ravel(), minlength=experts)


def busy_experts(counts: Any) -> list[tuple[int, slice]]:
    bounds = pairwise([0, *np.cumsum(counts).tolist()])
    return [(expert, slice(start, end)) for expert, (start, end) in enumerate(bounds) if start < end]


def worst_error(x: Any, w: mt.ScaledTensor, counts: Any, result: Any, backend: Backend) -> float:
    errors = []
    for expert, rows in busy_experts(counts):
        exact = backend.cast(x[rows], "float64") @ backend.cast(mt.dequantize(w[expert]), "float64").T
        errors.append(float((((result[rows] - exact) ** 2).sum(1) / (exact**2).sum(1)).max()))
    return math.sqrt(np.max(errors))


def loop_over_experts(x: Any, dense: Any, counts: Any, out: Any) -> None:
    for expert, rows in busy_experts(counts):
        np.matmul(x[rows], dense[expert].T, out=out[rows])


def measure(tokens: int, top: int, w: mt.ScaledTensor, dense: Any, backend: Backend) -> str:
    experts, n, k = w.shape
    x = backend.cast(backend.random(tokens * top, k, seed=0), backend.dense_type)
    out = backend.poisoned(tokens * top, n, backend.dense_type)
    expert_bytes = (w.data.nbytes + w.scales.nbytes) / experts
    # Each call has a routing of its own, and together they read far more than the cache holds.
    calls = math.ceil(backend.rotation_bytes / (min(tokens * top, experts) * expert_bytes))
    routings = [route(tokens, experts, top, seed) for seed in range(min(calls, MOST_ROUTINGS))]
    offsets = [backend.upload(np.cumsum(counts, dtype=np.int32)) for counts in routings]

    ours = [partial(mt.grouped_gemm, x, w, ends, out=out) for ends in offsets]
    if not (error := worst_error(x, w, routings[0], ours[0](), backend)) < ERROR_BOUND:
        sys.exit(f"{tokens} tokens: a row's relative error is {error}")
    theirs: list[Callable[[], object]]
    if isinstance(backend, CpuBackend):
        theirs = [partial(loop_over_experts, x, dense, counts, out) for counts in routings]
    else:
        theirs = [partial(backend.xp.nn.functional.grouped_mm, x, dense.mT, offs=ends) for ends in offsets]
    timers = [backend.timer(ours), backend.timer(theirs)]
    seconds, baseline = time_in_turns(timers, ROUNDS, backend.pause_seconds)

    active = np.count_nonzero(routings) / len(routings)
    return (
        f"{tokens:6} {active:7.1f} {seconds * 1e6:10.1f} {active * expert_bytes / seconds / 1e9:8.1f} "
        f"{2 * tokens * top * n * k / seconds / 1e9:9.0f} {baseline * 1e6:11.1f} {baseline / seconds:7.2f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tokens", nargs="+", type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--experts", type=int, default=32)
    parser.add_argument("--top", type=int, default=4, help="how many experts each token takes")
    parser.add_argument("-n", type=int, default=5760)
    parser.add_argument("-k", type=int, default=2880)
    parser.add_argument("-b", default="mxfp4", help="the weights' format")
    options = parser.parse_args()
    shape = (options.experts, options.n, options.k)
    if min(*options.tokens, *shape) < 1 or not 1 <= options.top <= options.experts:
        parser.error("sizes must be positive, and --top at most --experts")

    backend: Backend = CpuBackend() if options.device == "cpu" else GpuBackend(options.device)
    baseline = "NumPy, expert by expert" if options.device == "cpu" else "PyTorch's grouped_mm"
    print(f"{backend.description}: {backend.dense_type} x {options.b}, {list(shape)}, top {options.top}")
    print(f"baseline: {baseline}, in {backend.dense_type}")
    print("tokens  active  time (us)     GB/s   GFLOP/s    baseline speedup")
    with backend.scope():
        dense = backend.random(options.experts * options.n, options.k, seed=1).reshape(shape)
        dense = backend.cast(dense, backend.dense_type)
        w = mt.quantize(dense, options.b)
        for tokens in options.tokens:
            print(measure(tokens, options.top, w, dense, backend), flush=True)


if __name__ == "__main__":
    main()
