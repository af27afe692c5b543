"""RMSNorm fused with quantization: the normalized rows never reach memory unquantized."""

import numpy as np

import harness
import microtile as mt
import microtile.language as T


@mt.jit
def rmsnorm_quantize(
    X: T.Buffer, Weight: T.Buffer | None, Y: T.Buffer, *, eps: float = 1e-6, bm: int = 4, bk: int = 512
) -> None:
    """X is dense [M, K], Weight is [K] or left out, and Y is a ScaledTensor of any format."""
    M, K = X.shape
    with T.Kernel(T.ceildiv(M, bm)) as i:
        x = T.alloc_fragment((bm, bk), T.float32)
        squares = T.alloc_fragment((bm, bk), T.float32)
        norm = T.alloc_fragment((bm,), T.float32)

        # Reads past the edge give zero, which adds nothing. One reduction serves the whole row.
        T.clear(squares)
        for k in T.serial(0, K, bk):
            T.copy(X[i * bm, k], x)
            for r, c in T.Parallel(bm, bk):
                squares[r, c] += x[r, c] ** 2
        T.reduce_sum(squares, norm)
        for r in T.Parallel(bm):
            norm[r] = T.rsqrt(norm[r] / K + eps)

        for k in T.serial(0, K, bk):
            T.copy(X[i * bm, k], x)
            for r, c in T.Parallel(bm, bk):
                x[r, c] *= norm[r] if Weight is None else norm[r] * Weight[k + c]
            T.quantize(x, Y[i * bm, k])


def main() -> None:
    target = harness.parse_target(__doc__)
    x, weight = (harness.place(harness.random(*shape), target) for shape in [(37, 1120), (1120,)])
    y = harness.place(harness.empty(37, 1120, format="mxfp8"), target)
    rmsnorm_quantize(x, weight, y, target=target)
    rows = harness.values(x)
    expected = rows / np.sqrt(np.mean(rows**2, axis=1, keepdims=True) + 1e-6) * harness.values(weight)
    harness.check(y, expected, 6e-2)  # What three bits of mantissa allow.


if __name__ == "__main__":
    main()
