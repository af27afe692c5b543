"""BF16 x MXFP4 by Triton's `tl.dot_scaled`, as a user would write it: autotuned tiles, and K not split."""

from functools import partial

import torch
import triton
import triton.language as tl

# Tokens, channels and K of a tile, then warps and stages.
TILES = [
    (16, 64, 512, 4, 4),
    (16, 64, 256, 4, 5),
    (64, 64, 256, 4, 4),
    (128, 128, 128, 8, 4),
    (256, 128, 128, 8, 3),
    (256, 128, 64, 8, 4),
]


@triton.autotune(
    [
        triton.Config({"BM": m, "BN": n, "BK": k, "WEIGHTS_FIRST": first}, warps, stages)
        for m, n, k, warps, stages in TILES
        for first in (False, True)
    ],
    key=["M", "N", "K"],
    do_bench=partial(triton.testing.do_bench, warmup=1, rep=5),
)
@triton.jit(do_not_specialize=["M"])
def kernel(
    codes,
    scales,
    x,
    out,
    M,
    N,
    K,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    WEIGHTS_FIRST: tl.constexpr,
):
    # Says that the rows of codes and scales are aligned.
    K = K // 512 * 512
    tokens = tl.program_id(0) * BM + tl.arange(0, BM)
    channels = tl.program_id(1) * BN + tl.arange(0, BN)
    scales += channels[:, None] * (K // 32) + tl.arange(0, BK // 32)[None, :]
    if WEIGHTS_FIRST:
        codes += channels[:, None] * (K // 2) + tl.arange(0, BK // 2)[None, :]
        x += (tokens % M)[None, :] * K + tl.arange(0, BK)[:, None]
        acc = tl.zeros((BN, BM), tl.float32)
    else:
        codes += channels[None, :] * (K // 2) + tl.arange(0, BK // 2)[:, None]
        x += (tokens % M)[:, None] * K + tl.arange(0, BK)[None, :]
        acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(K // BK):
        if WEIGHTS_FIRST:
            acc = tl.dot_scaled(tl.load(codes), tl.load(scales), "e2m1", tl.load(x), None, "bf16", acc)
        else:
            acc = tl.dot_scaled(tl.load(x), None, "bf16", tl.load(codes), tl.load(scales), "e2m1", acc)
        codes += BK // 2
        scales += BK // 32
        x += BK
    if WEIGHTS_FIRST:
        acc = tl.trans(acc)
    tl.store(out + tokens[:, None] * N + channels[None, :], acc.to(tl.bfloat16), (tokens < M)[:, None])


def multiply(codes: torch.Tensor, scales: torch.Tensor, x: torch.Tensor, out: torch.Tensor) -> None:
    (m, k), n = x.shape, out.shape[1]
    if n % 128 != 0 or k % 512 != 0:
        raise ValueError(f"the Triton kernel needs N a multiple of 128 and K of 512, got {n} x {k}")
    kernel[lambda tile: (triton.cdiv(m, tile["BM"]), n // tile["BN"])](codes, scales, x, out, m, n, k)
