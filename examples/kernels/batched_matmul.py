"""Many small products, C[b] = A[b] @ B[b].T. A block takes several, and moves them with one copy."""

import numpy as np

import harness
import microtile as mt
import microtile.language as T


@mt.jit
def batched_matmul(
    A: T.Buffer, B: T.Buffer, C: T.Buffer, *, group: int = 2, bm: int = 64, bn: int = 64, bk: int = 64
) -> None:
    """A is [batches, M, K] and B is [batches, N, K], each dense or in an MX format."""
    (batches, M, K), (_, N, _) = A.shape, B.shape
    with T.Kernel(T.ceildiv(M, bm), T.ceildiv(N, bn), T.ceildiv(batches, group)) as (i, j, g):
        a = T.alloc_shared((group, bm, bk), A.dtype)
        b = T.alloc_shared((group, bn, bk), B.dtype)
        acc = T.alloc_fragment((group, bm, bn), T.float32)
        first = g * group
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, bk), num_stages=2):
            T.copy(A[first, i * bm, k * bk], a)
            T.copy(B[first, j * bn, k * bk], b)
            for n in T.unroll(group):
                # A copy leaves the matrices past the last batch as they were: undefined.
                with T.If(first + n < batches):
                    T.gemm(a[n], b[n], acc[n], transpose_B=True)
        T.copy(acc, C[first, i * bm, j * bn])


def main() -> None:
    target = harness.parse_target(__doc__)
    a, b = (harness.place(harness.random(5, rows, 160), target) for rows in (50, 72))
    c = harness.place(np.empty((5, 50, 72), np.float32), target)
    batched_matmul(a, b, c, target=target)
    harness.check(c, harness.values(a) @ harness.values(b).swapaxes(1, 2), 2e-4)


if __name__ == "__main__":
    main()
