"""C += A @ B.T for few rows and a long K: several blocks share each tile of C, and add to it atomically."""

import numpy as np

import harness
import microtile as mt
import microtile.language as T


@mt.jit
def split_k(
    A: T.Buffer, B: T.Buffer, C: T.Buffer, *, splits: int = 4, bm: int = 64, bn: int = 64, bk: int = 64
) -> None:
    """A and B are dense or in an MX format. On a GPU the order of the sum, and so its last bits, can vary."""
    (M, K), (N, _) = A.shape, B.shape
    steps = T.ceildiv(K, bk)
    share = T.ceildiv(steps, splits)
    with T.Kernel(T.ceildiv(M, bm), T.ceildiv(N, bn), splits) as (i, j, split):
        a = T.alloc_shared((bm, bk), A.dtype)
        b = T.alloc_shared((bn, bk), B.dtype)
        acc = T.alloc_fragment((bm, bn), T.float32)
        T.clear(acc)
        for k in T.Pipelined(split * share, T.min((split + 1) * share, steps), num_stages=3):
            T.copy(A[i * bm, k * bk], a)
            T.copy(B[j * bn, k * bk], b)
            T.gemm(a, b, acc, transpose_B=True)
        T.copy(acc, C[i * bm, j * bn], atomic_add=True)


def main() -> None:
    target = harness.parse_target(__doc__)
    x = harness.place(harness.random(9, 1632), target)
    w = harness.place(mt.quantize(harness.random(100, 1632), "mxfp4"), target)
    y = harness.place(np.zeros((9, 100), np.float32), target)
    split_k(x, w, y, target=target)
    harness.check(y, harness.values(x) @ harness.values(w).T, 2e-4)


if __name__ == "__main__":
    main()
