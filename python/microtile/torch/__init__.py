"""PyTorch with the weights still packed.

model = microtile.torch.from_pretrained(folder)  # a quantized checkpoint, as a transformers model
microtile.torch.quantize_(model, "nvfp4")        # or pack the layers of any model

Importing this also lets `torch.compile` trace microtile's own operations.
"""

from . import _tracing
from ._linear import GroupedLinear, Linear
from ._ops import dequantize, gemm, grouped_gemm, quantize
from ._parallel import ColumnParallelLinear, RowParallelLinear, shard
from ._pretrained import from_pretrained
from ._scaled_mm import scaled_mm
from ._swap import quantize_

__all__ = [
    "ColumnParallelLinear",
    "GroupedLinear",
    "Linear",
    "RowParallelLinear",
    "dequantize",
    "from_pretrained",
    "gemm",
    "grouped_gemm",
    "quantize",
    "quantize_",
    "scaled_mm",
    "shard",
]

_tracing.install()
