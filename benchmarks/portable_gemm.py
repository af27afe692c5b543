"""Times the portable GEMM example on a GPU beside cuBLAS, with the method of `microtile bench`.

python benchmarks/portable_gemm.py 128x256x64x4 128x128x64x3 --size 4096x8192x8192 -b bfloat16
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import torch

import microtile as mt
from microtile._bench.gpu import GpuBackend
from microtile._bench.measure import rotating_timer, time_in_turns

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples" / "kernels"))
from matmul import matmul

ROUNDS = 7
# Rounding to bfloat16 makes nearly all of it.
ERROR_BOUND = 2.0**-8


def sizes(text: str) -> list[int]:
    return [int(part) for part in text.split("x")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles", nargs="+", type=sizes, metavar="BMxBNxBKxSTAGES")
    parser.add_argument("--size", type=sizes, default="4096x8192x8192", metavar="MxNxK")
    parser.add_argument("-b", default="bfloat16", help="the weights' type: bfloat16 or a format")
    options = parser.parse_args()
    m, n, k = options.size

    backend = GpuBackend("cuda")
    with backend.scope():
        x = backend.random(m, k, seed=0).bfloat16()
        dense = backend.random(n, k, seed=1).bfloat16()
        w = dense if options.b == "bfloat16" else mt.quantize(dense, options.b)
        exact = x.double() @ (w if w is dense else mt.dequantize(w)).double().T
        out = backend.poisoned(m, n, "bfloat16")
        baseline, _ = rotating_timer(lambda a, b, out: torch.matmul(a, b.T, out=out), x, dense, out, backend)
        print(f"{backend.description}: bfloat16 x {options.b}, {m} x {n} x {k}")
        for bm, bn, bk, stages in options.tiles:
            kernel = partial(matmul, bm=bm, bn=bn, bk=bk, stages=stages)
            out = backend.poisoned(m, n, "bfloat16")
            kernel(x, w, out)
            error = float(((out - exact).norm(dim=1) / exact.norm(dim=1)).max())
            if not error < ERROR_BOUND:
                sys.exit(f"tile {bm}x{bn}x{bk} is wrong: a row's relative error is {error}")
            timer, _ = rotating_timer(lambda a, b, out, kernel=kernel: kernel(a, b, out), x, w, out, backend)
            ours, theirs = time_in_turns([timer, baseline], ROUNDS, backend.pause_seconds)
            print(
                f"{bm}x{bn}x{bk}, {stages} stages: {ours * 1e6:.0f} us, "
                f"cuBLAS {theirs * 1e6:.0f} us, {theirs / ours:.2f}x"
            )


if __name__ == "__main__":
    main()
