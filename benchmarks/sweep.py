"""Looks for cliffs in the choice of tiles: sweeps M over the layers of real models, beside cuBLAS.

python benchmarks/sweep.py                 BF16 x MXFP4
python benchmarks/sweep.py -a mxfp4 --json sweep.json
"""

import argparse
import json
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

import microtile as mt
from microtile._bench.gpu import GpuBackend

LAYERS = {
    "Llama-3 8B qkv": (6144, 4096),
    "Llama-3 8B out": (4096, 4096),
    "Llama-3 8B up": (14336, 4096),
    "Llama-3 8B down": (4096, 14336),
    "Llama-3 70B out": (8192, 8192),
    "Llama-3 70B up": (28672, 8192),
    "Llama-3 70B down": (8192, 28672),
    "Qwen3 32B up": (25600, 5120),
    "Qwen3 32B down": (5120, 25600),
    "gpt-oss up": (5760, 2880),
    "gpt-oss down": (2880, 2880),
}
ALIGNED = [1, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 4096, 8192]
# Each of these is compared with the nearest aligned size.
JUST_PAST = [9, 17, 33, 65, 129, 257, 513, 1025, 2049, 4097]
ODD = [75, 100, 150, 200, 300, 450, 600, 850, 1100, 1500, 2500]
SIZES = sorted(ALIGNED + JUST_PAST + ODD)
# Rounding to bfloat16 makes nearly all of it.
ERROR_BOUND = 2.0**-8
ROTATED_CACHES = 6
# Long graphs of large products would time the card's power limit.
MOST_FLOPS_IN_A_GRAPH = 1e12
PAUSE_SECONDS = 0.01


def microseconds(calls: list[Callable[[], object]], backend: GpuBackend) -> float:
    turn = backend.timer(calls)
    time.sleep(PAUSE_SECONDS)
    return turn() * 1e6


def sweep(n: int, k: int, a_type: str, b_type: str, backend: GpuBackend) -> dict[int, tuple[float, float]]:
    """Our time and the baseline's for each M."""
    w = mt.quantize(backend.random(n, k, seed=1), b_type)
    dense = mt.dequantize(w, "bfloat16")

    def count(nbytes: int) -> int:
        return math.ceil(ROTATED_CACHES * backend.cache_bytes / nbytes)

    ours = [
        mt.ScaledTensor(w.data.clone(), w.scales.clone(), b_type, w.shape, global_scale=w.global_scale)
        for _ in range(count(w.data.nbytes))
    ]
    theirs = [dense.clone() for _ in range(count(dense.nbytes))]
    activations = backend.random(max(ALIGNED), k, seed=0).bfloat16()
    decoded = mt.dequantize(w).double()
    operand = activations if a_type == "bfloat16" else mt.quantize(activations, a_type)

    # Compiles the kernels side by side, on another stream.
    torch.cuda.synchronize()
    with ThreadPoolExecutor(len(SIZES)) as pool:
        list(pool.map(lambda m: mt.gemm(operand[:m], w, out_dtype="bfloat16"), SIZES))
    torch.cuda.synchronize()

    times = {}
    for m in SIZES:
        x, a, out = activations[:m], operand[:m], backend.poisoned(m, n, "bfloat16")
        copies = math.ceil(MOST_FLOPS_IN_A_GRAPH / (2 * m * n * k))
        ours_us = microseconds([partial(mt.gemm, a, b, out=out) for b in ours[:copies]], backend)
        # The first and last rows, where tiles start and end.
        rows = [0, m - 1]
        exact = (x if operand is activations else mt.dequantize(a))[rows].double() @ decoded.T
        if not (error := float((out[rows] - exact).norm() / exact.norm())) < ERROR_BOUND:
            raise SystemExit(f"{m} x {n} x {k} is wrong: its relative error is {error}")
        baseline = [partial(torch.matmul, x, b.T, out=out) for b in theirs[:copies]]
        times[m] = ours_us, microseconds(baseline, backend)
    return times


def least_rate(times: dict[int, float], sizes: list[int]) -> str:
    def rate(m: int) -> float:
        neighbour = min(ALIGNED, key=lambda aligned: abs(aligned - m))
        return m / times[m] / (neighbour / times[neighbour])

    worst = min(sizes, key=rate)
    return f"{rate(worst):.0%} ({worst})"


def summary(times: dict[int, tuple[float, float]]) -> list[str]:
    ours = {m: pair[0] for m, pair in times.items()}
    fall, fall_at = max((1 - ours[m] / ours[less], (less, m)) for m in ours for less in ours if less < m)
    speedup, speedup_at = min((baseline / mine, m) for m, (mine, baseline) in times.items())
    return [
        f"{fall:.0%} ({fall_at[0]} to {fall_at[1]})" if fall > 0 else "none",
        least_rate(ours, JUST_PAST),
        least_rate(ours, ODD),
        f"{speedup:.2f}x ({speedup_at})",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-a", default="bfloat16", help="the activations' type: bfloat16 or a format")
    parser.add_argument("-b", default="mxfp4", help="the weights' format")
    parser.add_argument("--json", type=Path, help="a file for every time")
    options = parser.parse_args()

    backend = GpuBackend("cuda")
    print(f"{backend.description}: {options.a} x {options.b}, with M in brackets")
    print(
        "| Layer | N x K | Largest fall in time | Least rate at 2^i + 1 | At other odd M | Least speed-up |"
    )
    results = {}
    with backend.scope():
        for name, (n, k) in LAYERS.items():
            results[name] = sweep(n, k, options.a, options.b, backend)
            print(f"| {name} | {n} x {k} | {' | '.join(summary(results[name]))} |", flush=True)
    if options.json:
        options.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
