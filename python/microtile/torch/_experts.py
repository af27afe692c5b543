"""The mixtures of experts of transformers, on `grouped_gemm`."""

from __future__ import annotations

import copy

import torch
from torch import nn

from ._linear import GroupedLinear

PROJECTIONS = "gate_up_proj", "down_proj"


def is_experts(module: nn.Module) -> bool:
    """Whether this is transformers' usual stack of gated experts, and no more."""
    parameters = {name.removesuffix("_bias") for name in module._parameters}
    return (
        hasattr(module, "_apply_gate")
        and hasattr(module, "is_transposed")
        and parameters == set(PROJECTIONS)
        and not getattr(module, "has_post_expert_norm", False)
    )


class Experts(nn.Module):
    """Takes the place of such a module. It reads nothing on the host, so it can be captured in a graph."""

    def __init__(self, original: nn.Module, gate_up_proj: GroupedLinear, down_proj: GroupedLinear) -> None:
        super().__init__()
        self.gate_up_proj = gate_up_proj
        self.down_proj = down_proj
        # Each model gates in its own way, so its module stays, without the weights.
        self.gating = copy.copy(original)
        self.gating._parameters = {}

    def forward(
        self, hidden_states: torch.Tensor, choices: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """`hidden_states` is `[tokens, hidden]`. The other two are `[tokens, experts chosen]`."""
        experts, order = choices.flatten().sort(stable=True)
        every = torch.arange(self.down_proj.num_experts, device=experts.device, dtype=experts.dtype)
        offsets = torch.searchsorted(experts, every, right=True, out_int32=True)
        rows = hidden_states[order // choices.shape[1]]
        rows = self.down_proj(self.gating._apply_gate(self.gate_up_proj(rows, offsets)), offsets)
        # Adding with atomics, as index_add does, would give other bits on each run.
        by_token = torch.empty_like(rows).index_copy(0, order, rows).unflatten(0, choices.shape)
        return (by_token * weights.unsqueeze(-1)).sum(1).to(hidden_states.dtype)
