"""The MXFP4 experts of gpt-oss: X_blocks and X_scales for transformers, X.blocks and X.scales for OpenAI."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from ..._frameworks import Array
from ..._scaled_tensor import ScaledTensor
from .. import architecture
from ..entries import Entry, Packed
from ..storage import Store, Stored
from .base import Layers, Reader, Scheme, Writer

_BLOCK_BYTES = 16
_ORIGINAL_NAMES = ("mlp1_weight", "mlp2_weight")


def is_expert_stack(name: str) -> bool:
    return architecture.is_expert_stack(name) or name.endswith(_ORIGINAL_NAMES)


def check_pairs(packed: Iterable[str], dense: Iterable[str]) -> None:
    """The config can leave a layer's experts dense, but not one of their two stacks."""
    modules = {name.rpartition(".")[0] for name in dense if is_expert_stack(name)}
    for name in packed:
        if name.rpartition(".")[0] in modules:
            raise ValueError(
                f"gpt-oss packs both of a layer's stacks of experts or neither, got only {name!r}"
            )


def has_experts(store: Store) -> bool:
    return any(is_expert_stack(stem) for stem, _ in Input().weights(store))


class Input(Reader):
    convention = "gpt-oss"

    def weights(self, store: Store) -> Iterator[tuple[str, Stored]]:
        return store.stems("_blocks", "_scales", ".blocks", ".scales")

    def entry(self, stem: str, witness: Stored, store: Store) -> Entry:
        prefix = witness.name[: len(stem) + 1]
        blocks = store.require(f"{prefix}blocks", witness)
        scales = store.require(f"{prefix}scales", blocks)
        if blocks.shape != (*scales.shape, _BLOCK_BYTES) or not scales.shape:
            raise blocks.error(
                f"has shape {list(blocks.shape)}, but {scales.name!r} of shape {list(scales.shape)} needs "
                f"{[*scales.shape, _BLOCK_BYTES]}"
            )
        rows = dataclasses.replace(blocks, shape=(*scales.shape[:-1], scales.shape[-1] * _BLOCK_BYTES))
        return Packed(stem, rows, "mxfp4", scales)


class Output(Writer):
    convention = Input.convention
    formats = ("mxfp4",)

    def check_weight(self, name: str, shape: tuple[int, ...]) -> None:
        if not is_expert_stack(name) or len(shape) != 3:
            raise ValueError(f"gpt-oss packs only its stacks of experts, got {name!r} of shape {list(shape)}")

    def activation_for(self, format: str, wanted: str) -> str:
        return ""

    def parts(
        self, name: str, q: ScaledTensor, factor: Array, input_factor: float | None
    ) -> dict[str, Array]:
        prefix = f"{name}." if name.endswith(_ORIGINAL_NAMES) else f"{name}_"
        return {f"{prefix}blocks": q.data.reshape(*q.scales.shape, _BLOCK_BYTES), f"{prefix}scales": q.scales}

    def quantization_config(self, layers: Layers) -> dict[str, Any]:
        dense = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
        check_pairs(layers.packed[Scheme("mxfp4", "")], layers.dense_stacks)
        dense += dict.fromkeys(name.rpartition(".")[0] for name in layers.dense_stacks)
        return {"quant_method": "mxfp4", "modules_to_not_convert": dense}
