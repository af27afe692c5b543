"""PyTorch's block-scaled `scaled_mm`, on hardware for which PyTorch has none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import ScalingType, SwizzleType

from .._scaled_tensor import ScaledTensor
from ._ops import dense_name, gemm
from ._parts import format_of, join

_MX_FORMATS = {
    torch.float8_e4m3fn: "mxfp8_e4m3",
    torch.float8_e5m2: "mxfp8_e5m2",
    torch.float4_e2m1fn_x2: "mxfp4",
}
# By name, because older versions of PyTorch lack some.
_LAYOUTS = {"NO_SWIZZLE": "row_major", "SWIZZLE_32_4_4": "nvidia_128x4", "SWIZZLE_32_8": "amd_32x8"}


def scaled_mm(
    mat_a: torch.Tensor,
    mat_b: torch.Tensor,
    scale_a: torch.Tensor | list[torch.Tensor],
    scale_recipe_a: ScalingType | list[ScalingType],
    scale_b: torch.Tensor | list[torch.Tensor],
    scale_recipe_b: ScalingType | list[ScalingType],
    swizzle_a: SwizzleType | list[SwizzleType] | None = None,
    swizzle_b: SwizzleType | list[SwizzleType] | None = None,
    bias: torch.Tensor | None = None,
    output_dtype: torch.dtype = torch.bfloat16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> torch.Tensor:
    """`torch.nn.functional.scaled_mm` for MXFP8, MXFP4 and NVFP4, in any pairing and at any size.

    Args:
        mat_a: `[M, K]` in FP8, or `[M, K / 2]` in pairs of FP4.
        mat_b: `[K, N]` or `[K / 2, N]`, and fastest if column-major.
        scale_a: A scale for each block of each row, or those and a float32 tensor factor.
        scale_recipe_a: `BlockWise1x32`, `BlockWise1x16`, or `[BlockWise1x16, TensorWise]`.
        scale_b: A scale for each block of each column: `[N, K / block]` unless swizzled.
        scale_recipe_b: As `scale_recipe_a`.
        swizzle_a: `NO_SWIZZLE` (the default), `SWIZZLE_32_4_4` or `SWIZZLE_32_8`.
        swizzle_b: As `swizzle_a`.
        bias: `[N]`.
        output_dtype: float32, float16 or bfloat16.
        contraction_dim: Empty or `(1, 0)`.
        use_fast_accum: Selects `precision="fast"`.
    """
    if mat_a.ndim != 2 or mat_b.ndim != 2:
        raise ValueError(f"mat_a and mat_b must be matrices, got {mat_a.ndim} and {mat_b.ndim} axes")
    if tuple(contraction_dim) not in ((), (1, 0), (-1, 0), (1, -2), (-1, -2)):
        raise ValueError(f"contraction_dim must be empty or (1, 0), got {contraction_dim}")
    return gemm(
        _operand("a", mat_a, _listed(scale_a), _listed(scale_recipe_a), _listed(swizzle_a)),
        _operand("b", mat_b.t(), _listed(scale_b), _listed(scale_recipe_b), _listed(swizzle_b)),
        bias=bias,
        out_dtype=dense_name(output_dtype, "output_dtype"),
        precision="fast" if use_fast_accum else "high",
    )


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _format(side: str, dtype: torch.dtype, recipes: list[str]) -> str:
    if recipes == ["BlockWise1x32"]:
        if dtype not in _MX_FORMATS:
            raise TypeError(f"mat_{side} must be float8_e4m3fn, float8_e5m2 or float4_e2m1fn_x2, got {dtype}")
        return _MX_FORMATS[dtype]
    if recipes not in (["BlockWise1x16"], ["BlockWise1x16", "TensorWise"]):
        raise ValueError(
            f"scale_recipe_{side} must be BlockWise1x32, BlockWise1x16 or [BlockWise1x16, TensorWise], "
            f"got {recipes}"
        )
    if dtype != torch.float4_e2m1fn_x2:
        raise TypeError(f"mat_{side} must be float4_e2m1fn_x2 for BlockWise1x16, got {dtype}")
    return "nvfp4"


def _operand(
    side: str, rows: torch.Tensor, scales: list[torch.Tensor], recipes: list[Any], swizzles: list[Any]
) -> ScaledTensor:
    format = format_of(_format(side, rows.dtype, [recipe.name for recipe in recipes]))
    if len(scales) != len(recipes):
        raise ValueError(
            f"scale_{side} must have a tensor for each of {len(recipes)} recipes, got {len(scales)}"
        )
    scale_dtype = torch.float8_e4m3fn if format.has_factor else torch.float8_e8m0fnu
    if scales[0].dtype != scale_dtype:
        raise TypeError(f"scale_{side} must be {scale_dtype} for {format.name}, got {scales[0].dtype}")
    swizzle = swizzles[0].name if swizzles else "NO_SWIZZLE"
    if swizzle not in _LAYOUTS:
        raise ValueError(f"swizzle_{side} must be one of {', '.join(_LAYOUTS)}, got {swizzle}")

    k = rows.shape[1] * 8 // format.bits
    blocks = scales[0].view(torch.uint8)
    if swizzle != "NO_SWIZZLE":
        blocks = blocks.reshape(-1)
    elif blocks.ndim == 1 and blocks.numel() == rows.shape[0] * (-(-k // format.block)):
        blocks = blocks.reshape(rows.shape[0], -(-k // format.block))
    factor = None
    if len(scales) == 2:
        if scales[1].numel() != 1:
            raise ValueError(
                f"the TensorWise part of scale_{side} must be one number, got {scales[1].numel()}"
            )
        factor = scales[1].reshape(())
    return join(rows.view(torch.uint8), blocks, factor, format.name, k, _LAYOUTS[swizzle])
