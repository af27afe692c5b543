"""Replaces the dense layers of a model."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from torch import nn

from .._checkpoint.architecture import role
from ._experts import PROJECTIONS, Experts, is_experts
from ._linear import GroupedLinear, Linear

_Model = TypeVar("_Model", bound=nn.Module)


def quantize_(
    model: _Model,
    format: str,
    *,
    only: str | Iterable[str] | None = None,
    ignore: str | Iterable[str] = (),
    **options: Any,
) -> _Model:
    """Replaces a model's linear layers and mixtures of experts with packed ones, in place.

    A pattern is a glob that matches a layer's whole name, or its end after a dot. Layers that are packed
    already stay as they are, so several calls can mix formats.

    Args:
        only: The layers to replace. By default, all but output layers and routers.
        ignore: Those among them to leave.
        options: As for `Linear.from_weight`.
    """

    def is_chosen(name: str, layer: nn.Module) -> bool:
        if not name or not weights_of(layer) or _matches(name, ignored):
            return False
        if wanted is not None:
            return _matches(name, wanted)
        return role(name) is None and embeddings.isdisjoint(weights_of(layer).values())

    def source(layer: nn.Module, weight: nn.Parameter) -> tuple[Any, dict[str, Any]]:
        return weight.mT if is_transposed(layer) else weight, {"format": format, **options}

    wanted, ignored = None if only is None else _listed(only), _listed(ignore)
    embeddings = {layer.weight for layer in model.modules() if isinstance(layer, nn.Embedding)}
    names = [name for name, layer in model.named_modules() if is_chosen(name, layer)]
    if not names:
        raise ValueError(
            f"quantize_: no dense linear layer inside this {type(model).__name__} is left to quantize, with "
            f"only={wanted} and ignore={ignored}"
        )
    swap(model, names, source)
    return model


def _listed(patterns: str | Iterable[str]) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, f"*.{pattern}") for pattern in patterns)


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
