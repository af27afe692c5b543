"""Attention over MXFP8 keys, with an online softmax: the scores never leave the registers."""

import numpy as np

import harness
import microtile as mt
import microtile.language as T


@mt.jit
def attention(
    Q: T.Buffer,
    K: T.Buffer,
    V: T.Buffer,
    Out: T.Buffer,
    *,
    dim: int,
    causal: bool = False,
    bm: int = 64,
    bn: int = 64,
) -> None:
    """Q and Out are [heads, queries, dim]. K, which is scaled, and V are [heads, keys, dim].

    With `causal`, the queries are the last of the keys' positions.
    """
    (heads, queries, _), (_, keys, _) = Q.shape, K.shape
    with T.Kernel(T.ceildiv(queries, bm), heads) as (i, head):
        q = T.alloc_shared((bm, dim), Q.dtype)
        k = T.alloc_shared((bn, dim), K.dtype)
        v = T.alloc_shared((bn, dim), V.dtype)
        scores = T.alloc_fragment((bm, bn), T.float32)
        weights = T.alloc_fragment((bm, bn), V.dtype)
        out = T.alloc_fragment((bm, dim), T.float32)
        peak = T.alloc_fragment((bm,), T.float32)  # Each row's largest score so far.
        total = T.alloc_fragment((bm,), T.float32)  # Its sum of exp(score - peak).
        decay = T.alloc_fragment((bm,), T.float32)

        def visible(row: T.Expr | int) -> T.Expr:
            """How many keys a row of this block attends to."""
            return T.min(keys, keys - queries + i * bm + row + 1 if causal else keys)

        T.copy(Q[head, i * bm, 0], q)
        T.fill(peak, -T.infinity())
        T.clear(total)
        T.clear(out)
        for j in T.Pipelined(T.ceildiv(visible(bm - 1), bn), num_stages=2):
            T.copy(K[head, j * bn, 0], k)
            T.copy(V[head, j * bn, 0], v)
            T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
            for r, c in T.Parallel(bm, bn):
                scores[r, c] = T.if_then_else(
                    j * bn + c < visible(r), scores[r, c] * dim**-0.5, -T.infinity()
                )

            # A new peak shrinks all that has been summed so far.
            T.copy(peak, decay)
            T.reduce_max(scores, peak, clear=False)
            for r in T.Parallel(bm):
                decay[r] = T.exp(decay[r] - peak[r])
                total[r] *= decay[r]
            for r, c in T.Parallel(bm, dim):
                out[r, c] *= decay[r]

            for r, c in T.Parallel(bm, bn):
                scores[r, c] = T.exp(scores[r, c] - peak[r])
            T.reduce_sum(scores, total, clear=False)
            T.copy(scores, weights)
            T.gemm(weights, v, out)
        for r, c in T.Parallel(bm, dim):
            out[r, c] /= total[r]
        T.copy(out, Out[head, i * bm, 0])


def main() -> None:
    target = harness.parse_target(__doc__)
    q, v = (harness.place(harness.random(2, length, 64), target) for length in (70, 150))
    k = harness.place(mt.quantize(harness.random(2, 150, 64), "mxfp8"), target)
    out = harness.place(np.empty((2, 70, 64), np.float32), target)
    attention(q, k, v, out, dim=64, target=target)
    weights = np.exp(harness.values(q) @ harness.values(k).swapaxes(1, 2) / 8)
    expected = weights / weights.sum(axis=-1, keepdims=True) @ harness.values(v)
    harness.check(out, expected, 5e-3)  # The weights are rounded to bfloat16.


if __name__ == "__main__":
    main()
