"""What the examples share: a --target option, moving arrays to a GPU and back, and a comparison."""

import argparse
from typing import Any

import ml_dtypes
import numpy as np

import microtile as mt

rng = np.random.default_rng(0)


def parse_target(description: str | None) -> str:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--target",
        default="cpu",
        help="cpu, sm90, sm120 or gfx950; or sim: and one of these GPUs, ascend950 or ascend950-pto",
    )
    return str(parser.parse_args().target)


def random(*shape: int) -> Any:
    return rng.standard_normal(shape).astype(ml_dtypes.bfloat16)


def empty(*shape: int, format: str) -> mt.ScaledTensor:
    return mt.quantize(np.zeros(shape, np.float32), format)


def place(operand: Any, target: str) -> Any:
    """The operand where `target` can reach it. A simulator takes arrays on the CPU."""
    if target == "cpu" or target.startswith("sim:"):
        return operand
    if isinstance(operand, mt.ScaledTensor):
        return operand.to("cuda")
    import torch

    return torch.from_numpy(operand.astype(np.float32)).to("cuda", getattr(torch, operand.dtype.name))


def values(operand: Any) -> Any:
    """Any operand, from any device, as a NumPy array of float64."""
    array = mt.dequantize(operand) if isinstance(operand, mt.ScaledTensor) else operand
    return (array if isinstance(array, np.ndarray) else array.float().cpu().numpy()).astype(np.float64)


def check(result: Any, expected: Any, tolerance: float) -> None:
    """Prints the worst row's relative error, and fails unless it is under `tolerance`."""
    error = (np.linalg.norm(values(result) - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()
    print(f"{list(expected.shape)}: relative error {error:.1e} against NumPy")
    if not error < tolerance:
        raise SystemExit(f"expected an error under {tolerance:.0e}")
