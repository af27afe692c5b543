"""The first half of a gated MLP, silu(X @ Gate.T) * (X @ Up.T), written as MXFP8 for the second half."""

import numpy as np

import harness
import microtile as mt
import microtile.language as T


@mt.jit
def gated_mlp(
    X: T.Buffer, Gate: T.Buffer, Up: T.Buffer, Y: T.Buffer, *, bm: int = 128, bn: int = 64, bk: int = 64
) -> None:
    """X is [M, K], Gate and Up are [N, K], each dense or scaled. Y is a ScaledTensor [M, N]."""
    (M, K), (N, _) = X.shape, Gate.shape
    with T.Kernel(T.ceildiv(M, bm), T.ceildiv(N, bn)) as (i, j):
        x = T.alloc_shared((bm, bk), X.dtype)
        gate_weights = T.alloc_shared((bn, bk), Gate.dtype)
        up_weights = T.alloc_shared((bn, bk), Up.dtype)
        gate = T.alloc_fragment((bm, bn), T.float32)
        up = T.alloc_fragment((bm, bn), T.float32)
        T.clear(gate)
        T.clear(up)
        for k in T.Pipelined(T.ceildiv(K, bk), num_stages=3):
            T.copy(X[i * bm, k * bk], x)  # Loaded once for both products.
            T.copy(Gate[j * bn, k * bk], gate_weights)
            T.copy(Up[j * bn, k * bk], up_weights)
            T.gemm(x, gate_weights, gate, transpose_B=True)
            T.gemm(x, up_weights, up, transpose_B=True)
        for r, c in T.Parallel(bm, bn):
            row, column = i * bm + r, j * bn + c
            g = gate[r, c] * X.global_scale[row] * Gate.global_scale[column]
            up[r, c] *= g * T.sigmoid(g) * X.global_scale[row] * Up.global_scale[column]
        T.quantize(up, Y[i * bm, j * bn])


def main() -> None:
    target = harness.parse_target(__doc__)
    x = harness.place(harness.random(150, 320), target)
    gate, up = (harness.place(mt.quantize(harness.random(160, 320) / 16, "mxfp4"), target) for _ in range(2))
    y = harness.place(harness.empty(150, 160, format="mxfp8"), target)
    gated_mlp(x, gate, up, y, target=target)
    g, u = (harness.values(x) @ harness.values(weights).T for weights in (gate, up))
    harness.check(y, g / (1 + np.exp(-g)) * u, 0.13)  # The floor rule clips by up to an eighth.


if __name__ == "__main__":
    main()
