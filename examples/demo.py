"""Quantizes a weight matrix to each format and multiplies by it, on the CPU.

python examples/demo.py
"""

import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import microtile as mt

N = K = 4096


def relative_error(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def milliseconds(call: Callable[[], object]) -> float:
    time.sleep(0.15)  # Lets the other library's threads stop spinning.
    return float(np.median(timeit.repeat(call, number=1, repeat=15))) * 1e3


def main() -> None:
    rng = np.random.default_rng(0)
    weight = 0.02 * rng.standard_normal((N, K), np.float32)
    x = rng.standard_normal((1, K), np.float32)
    dense_ms = milliseconds(lambda: x @ weight.T)

    print(f"One float32 row times a {N} x {K} weight matrix\n")
    print(f"{'weights':<12}{'MB':>6}{'quantization error':>20}{'gemm error':>12}{'ms':>8}{'speedup':>9}")
    print(f"{'NumPy':<12}{weight.nbytes / 1e6:>6.1f}{dense_ms:>40.2f}")
    for format in mt.FORMATS:
        w = mt.quantize(weight, format)
        y = mt.gemm(x, w)

        decoded = mt.dequantize(w)
        quantization_error = relative_error(decoded, weight)
        gemm_error = relative_error(y, x.astype(np.float64) @ decoded.T)
        megabytes = (w.data.nbytes + w.scales.nbytes) / 1e6
        ms = milliseconds(partial(mt.gemm, x, w))
        print(
            f"{format:<12}{megabytes:>6.1f}{quantization_error:>20.2%}{gemm_error:>12.1e}"
            f"{ms:>8.2f}{dense_ms / ms:>8.1f}x"
        )

    print("\nWhat the same call in bfloat16 and MXFP4 would run on an H100:\n")
    print(mt.explain(mt.gemm, x.astype("bfloat16"), mt.quantize(weight, "mxfp4"), target="sm90"))


if __name__ == "__main__":
    main()
