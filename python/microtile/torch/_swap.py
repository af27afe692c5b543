"""Replaces the dense layers of a model."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from torch import nn

from .._checkpoint.architecture import role
from .._checkpoint.patterns import matching
from ._experts import PROJECTIONS, Experts, is_experts
from ._linear import GroupedLinear, Linear

_Model = TypeVar("_Model", bound=nn.Module)


def quantize_(
    model: _Model,
    format: str,
    *,
    only: str | Iterable[str] = "*",
    ignore: str | Iterable[str] = (),
    **options: Any,
) -> _Model:
    """Replaces a model's linear layers and mixtures of experts with packed ones, in place.

    Patterns are those of `microtile quantize`: globs that match whole parts anywhere in a name. Layers that
    are packed already stay as they are, so several calls can mix formats.

    Args:
        only: The layers to replace. An output layer or a router is replaced only if a pattern
            matches it and not its parent.
        ignore: Those among them to leave.
        options: As for `Linear.from_weight`.
    """

    def source(layer: nn.Module, weight: nn.Parameter) -> tuple[Any, dict[str, Any]]:
        return weight.mT if is_transposed(layer) else weight, {"format": format, **options}

    names = _chosen(model, _listed(only), _listed(ignore))
    if not names:
        raise ValueError(
            f"quantize_: no dense linear layer inside this {type(model).__name__} is left to quantize, with "
            f"only={only!r} and ignore={ignore!r}"
        )
    swap(model, names, source)
    return model


def _listed(patterns: str | Iterable[str]) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def _chosen(model: nn.Module, only: list[str], ignore: list[str]) -> list[str]:
    layers = dict(model.named_modules())
    embeddings = {layer.weight for layer in layers.values() if isinstance(layer, nn.Embedding)}
    chosen = set()
    for pattern in only:
        found = matching(list(layers), [pattern], "quantize_: only")
        for name in found - {""}:
            weights = weights_of(layers[name]).values()
            is_usual = role(name) is None and embeddings.isdisjoint(weights)
            if weights and (is_usual or name.rpartition(".")[0] not in found):
                chosen.add(name)
    chosen -= matching(list(layers), ignore, "quantize_: ignore")
    return [name for name in layers if name in chosen]


def _is_conv1d(layer: nn.Module) -> bool:
    """GPT-2's linear layer."""
    return type(layer) is getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", None)


def is_transposed(layer: nn.Module) -> bool:
    """Whether its weights are `[..., K, N]`."""
    return _is_conv1d(layer) or (is_experts(layer) and layer.is_transposed)


def weights_of(layer: nn.Module) -> dict[str, nn.Parameter]:
    """What a packed layer in its place would hold; nothing if there is no such layer."""
    # A subclass may compute anything.
    if type(layer) is nn.Linear or _is_conv1d(layer):
        return {"weight": layer.weight}
    return {name: getattr(layer, name) for name in PROJECTIONS} if is_experts(layer) else {}


def swap(
    model: nn.Module,
    names: list[str],
    source: Callable[[nn.Module, nn.Parameter], tuple[Any, dict[str, Any]]],
) -> None:
    """Replaces layers one at a time, so that each dense weight is freed before the next is packed.

    `source` gives the weight and the options that stand for a layer's parameter.
    """
    aliases: dict[int, list[str]] = {}
    for name, identity in [(name, id(layer)) for name, layer in model.named_modules(remove_duplicate=False)]:
        aliases.setdefault(identity, []).append(name)
    for name in names:
        layer = model.get_submodule(name)
        parts = []
        for key, parameter in weights_of(layer).items():
            weight, options = source(layer, parameter)
            kind, bias = (Linear, "bias") if key == "weight" else (GroupedLinear, f"{key}_bias")
            parts.append(kind.from_weight(weight, getattr(layer, bias, None), **options))
        packed = (Experts(layer, *parts) if is_experts(layer) else parts[0]).train(layer.training)
        for alias in aliases[id(layer)]:
            model.set_submodule(alias, packed)
