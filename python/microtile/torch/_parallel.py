"""One linear layer across the processes of a `torch.distributed` group."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from .._frameworks import Array
from .._scaled_tensor import ScaledTensor, unwrap
from ._linear import Linear, autocast
from ._parts import as_tensor, format_of


def shard(size: int, rank: int, world_size: int, *, multiple: int = 32) -> slice:
    """The part of an axis that a rank holds: whole runs of `multiple`, shared as evenly as they can be.

    Earlier ranks take the spare runs, and the axis may end inside the last. 32 is a whole number of blocks in
    every format.
    """
    if not 0 <= rank < world_size or multiple < 1:
        raise ValueError(
            f"shard: need 0 <= rank < world_size and multiple >= 1, got {rank}, {world_size} and {multiple}"
        )
    each, spare = divmod(-(-size // multiple), world_size)
    start, stop = (min(size, (index * each + min(index, spare)) * multiple) for index in (rank, rank + 1))
    return slice(start, stop)


class _ParallelLinear(nn.Module):
    def __init__(
        self, weight: ScaledTensor, bias: Array | None, axis: int, group: Any, multiple: int
    ) -> None:
        super().__init__()
        if len(unwrap(weight, "weight").shape) != 2:
            raise ValueError(f"weight must be [N, K], got shape {list(weight.shape)}")
        self.out_features, self.in_features = weight.shape
        if bias is not None and tuple(bias.shape) != (self.out_features,):
            raise ValueError(f"bias must have shape [{self.out_features}], got {list(bias.shape)}")
        self.group = group
        ranks = dist.get_world_size(group)
        shards = [shard(weight.shape[axis], rank, ranks, multiple=multiple) for rank in range(ranks)]
        self.shard = shards[dist.get_rank(group)]
        self._widths = [part.stop - part.start for part in shards]


class ColumnParallelLinear(_ParallelLinear):
    """Each rank holds some of the weight's N rows, takes the whole input, and computes those outputs.

    Args:
        weight: The whole `[N, K]` weight. Only this rank's `shard` is read and kept.
        bias: The whole `[N]` bias.
        group: By default, all processes.
        multiple: As for `shard`. Give the size of a head to keep heads whole.
        gather_output: Gives every rank all N outputs.
        options: As for `Linear.from_weight`.
    """

    def __init__(
        self,
        weight: ScaledTensor,
        bias: Array | None = None,
        *,
        group: Any = None,
        multiple: int = 32,
        gather_output: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(weight, bias, 0, group, multiple)
        self.gather_output = gather_output
        self.local = _own(weight.with_scale_layout("row_major")[self.shard], options)
        self.local.bias = _own_bias(bias, self.shard, self.local, options)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        output = self.local(_Replicated.apply(input, self.group))
        return _Gather.apply(output, self.group, self._widths, self.shard) if self.gather_output else output


class RowParallelLinear(_ParallelLinear):
    """Each rank holds some of the weight's K columns and takes those inputs. All get the whole output.

    The ranks' sums are added in float32, and the bias once.

    Args:
        weight: The whole `[N, K]` weight. Only this rank's `shard` is read and kept.
        bias: `[N]`.
        group: By default, all processes.
        multiple: As for `shard`. It must be a multiple of the format's block.
        split_input: Takes all K inputs on every rank.
        options: As for `Linear.from_weight`.
    """

    def __init__(
        self,
        weight: ScaledTensor,
        bias: Array | None = None,
        *,
        group: Any = None,
        multiple: int = 32,
        split_input: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(weight, bias, 1, group, multiple)
        # Every rank must refuse, or the others would wait for those that did.
        if multiple % (block := format_of(weight.format).block):
            raise ValueError(
                f"multiple must be a multiple of {weight.format}'s block of {block}, got {multiple}"
            )
        self.split_input = split_input
        # Past a partial last block, an empty shard would start inside that block.
        columns = self.shard if self.shard.start < self.shard.stop else slice(0, 0)
        self.local = _own(weight.with_scale_layout("row_major")[:, columns], options)
        self.register_parameter("bias", _own_bias(bias, slice(None), self.local, options))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        input = autocast(input)
        if self.split_input:
            if input.shape[-1] != self.in_features:
                raise ValueError(f"input must have {self.in_features} features, got {input.shape[-1]}")
            input = _Replicated.apply(input, self.group)[..., self.shard]
        total = _Sum.apply(self.local._multiply(input, None, torch.float32), self.group)
        return (total if self.bias is None else total + self.bias).to(input.dtype)


def _own(part: ScaledTensor, options: dict[str, Any]) -> Linear:
    """A view would keep the whole weight alive."""
    layer = Linear.from_weight(part, **options)
    for name, buffer in layer.named_buffers():
        setattr(layer, name, buffer.clone())
    return layer


def _own_bias(bias: Array | None, part: slice, layer: Linear, options: dict[str, Any]) -> nn.Parameter | None:
    if bias is None:
        return None
    values = as_tensor(bias[part]).to(layer.weight.device, options.get("dtype"), copy=True)
    return nn.Parameter(values, getattr(bias, "requires_grad", False))


def _all_reduce(tensor: torch.Tensor, group: Any) -> torch.Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=group)
    return total


class _Replicated(torch.autograd.Function):
    """Marks a tensor that every rank uses, so that its gradient is the sum of theirs."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, group: Any) -> torch.Tensor:
        ctx.group = group
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        return _all_reduce(grad, ctx.group), None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, group: Any) -> torch.Tensor:
        return _all_reduce(tensor, group)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        return grad, None


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, group: Any, widths: list[int], own: slice) -> torch.Tensor:
        ctx.start, ctx.stop = own.start, own.stop
        # Not every backend gathers parts of different sizes.
        padded = nn.functional.pad(tensor, (0, max(widths) - tensor.shape[-1]))
        parts = [torch.empty_like(padded) for _ in widths]
        dist.all_gather(parts, padded, group=group)
        return torch.cat([part[..., :width] for part, width in zip(parts, widths, strict=True)], -1)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        return grad[..., ctx.start : ctx.stop], None, None, None
