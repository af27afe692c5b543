"""C = quantize(X) @ W.T in one kernel: the activations meet the block-scaled instruction without reaching
memory."""

import numpy as np

import harness
import microtile as mt
import microtile.language as T


@mt.jit
def quantized_matmul(
    X: T.Buffer, W: T.Buffer, C: T.Buffer, *, bm: int = 64, bn: int = 128, bk: int = 128
) -> None:
    """X is dense [M, K], and takes the MX format of W, which is [N, K]."""
    (M, K), (N, _) = X.shape, W.shape
    with T.Kernel(T.ceildiv(M, bm), T.ceildiv(N, bn)) as (i, j):
        x = T.alloc_shared((bm, bk), X.dtype)
        q = T.alloc_shared((bm, bk), W.dtype)
        w = T.alloc_shared((bn, bk), W.dtype)
        acc = T.alloc_fragment((bm, bn), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, bk), num_stages=2):
            T.copy(X[i * bm, k * bk], x)
            T.copy(W[j * bn, k * bk], w)
            T.quantize(x, q)
            T.gemm(q, w, acc, transpose_B=True)
        T.copy(acc, C[i * bm, j * bn])


def main() -> None:
    target = harness.parse_target(__doc__)
    x = harness.random(70, 416)
    w = harness.place(mt.quantize(harness.random(150, 416), "mxfp8"), target)
    y = harness.place(np.empty((70, 150), np.float32), target)
    quantized_matmul(harness.place(x, target), w, y, target=target)
    harness.check(y, harness.values(mt.quantize(x, "mxfp8")) @ harness.values(w).T, 2e-4)


if __name__ == "__main__":
    main()
