"""The portable GEMM: C = A @ B.T, for dense and scaled operands in any format."""

import numpy as np

import harness
import microtile as mt
import microtile.language as T


@mt.jit
def matmul(
    A: T.Buffer, B: T.Buffer, C: T.Buffer, *, bm: int = 128, bn: int = 128, bk: int = 64, stages: int = 3
) -> None:
    (M, K), (N, _) = A.shape, B.shape
    with T.Kernel(T.ceildiv(M, bm), T.ceildiv(N, bn)) as (i, j):
        a = T.alloc_shared((bm, bk), A.dtype)  # A scaled tile carries its scales.
        b = T.alloc_shared((bn, bk), B.dtype)
        acc = T.alloc_fragment((bm, bn), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, bk), num_stages=stages):
            T.copy(A[i * bm, k * bk], a)
            T.copy(B[j * bn, k * bk], b)
            T.gemm(a, b, acc, transpose_B=True)
        for r, c in T.Parallel(bm, bn):  # NVFP4's factors. This folds away for other formats.
            acc[r, c] *= A.global_scale[i * bm + r] * B.global_scale[j * bn + c]
        T.copy(acc, C[i * bm, j * bn])


def main() -> None:
    target = harness.parse_target(__doc__)
    x = harness.place(harness.random(150, 320), target)
    w = harness.place(mt.quantize(harness.random(200, 320), "nvfp4"), target)
    y = harness.place(np.empty((150, 200), np.float32), target)
    matmul(x, w, y, target=target)
    harness.check(y, harness.values(x) @ harness.values(w).T, 2e-4)


if __name__ == "__main__":
    main()
