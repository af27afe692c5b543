"""The convention of vLLM's compressed-tensors and llm-compressor. Its tensor factors divide."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ..._frameworks import Array
from ..._scaled_tensor import ScaledTensor
from .. import architecture, numerics
from ..entries import Entry, Packed, PlainFp8, Scaled
from ..errors import CheckpointError
from ..patterns import with_endings
from ..settings import Settings
from ..storage import Store, Stored
from .base import FP8_CACHE, Layers, Reader, Writer, quantized_modules, typed_parts

_STORAGE = {
    "nvfp4": "nvfp4-pack-quantized",
    "mxfp4": "mxfp4-pack-quantized",
    "mxfp6_e2m3": "mxfp6-pack-quantized",
    "mxfp8_e4m3": "mxfp8-quantized",
}
_FORMATS = {storage: format for format, storage in _STORAGE.items()}
_PLAIN = ("float-quantized", "naive-quantized")
_FP8_CACHE = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False, "symmetric": True}


def _format_of(arguments: Settings) -> str:
    """A format, or else a description."""
    bits, kind = arguments.get("num_bits", int), arguments.get("type", str)
    block = arguments.get("group_size", int)
    for format in _STORAGE:
        if (kind, bits, block) == ("float", numerics.element_bits(format), numerics.block_size(format)):
            return format
    return f"{kind}{bits}" + (f" in groups of {block}" if block else "")


class _Group:
    def __init__(self, settings: Settings, default_storage: str | None) -> None:
        self.settings = settings
        self.weights = settings.section("weights")
        self.storage = settings.get("format", str) or default_storage
        if self.storage == "mixed-precision":
            self.storage = _STORAGE.get(_format_of(self.weights), _PLAIN[0])
        inputs = settings.section("input_activations")
        self.activation = _format_of(inputs) if inputs else None

        targets = settings.items("targets", str)
        self.names = {target for target in targets if not target.startswith("re:")}
        try:
            self.patterns = [re.compile(target[3:]) for target in targets if target.startswith("re:")]
        except re.error as error:
            raise settings.error("targets", f"has the bad pattern {error.pattern!r}: {error}") from error

    def distance(self, module: str) -> int:
        """The library prefers a name to a pattern, and that to a class, which is not known here."""
        if module in self.names:
            return 0
        if any(pattern.match(module) for pattern in self.patterns):
            return 1
        return 2 if ("Embedding" if architecture.is_embedding(module) else "Linear") in self.names else 3

    def make(self, module: str, parts: dict[str, Stored], witness: Stored) -> Entry:
        def require(part: str) -> Stored:
            if part not in parts:
                raise witness.error(f"needs the tensor {f'{module}.{part}'!r}, which is missing")
            return parts[part]

        name, declared = f"{module}.weight", _format_of(self.weights)
        if self.weights.get("symmetric", bool) is False:
            raise witness.error(f"has zero points, says {self.weights}, and they are not supported")
        if self.storage in _PLAIN and declared.startswith(("float8", "mxfp8")):
            return PlainFp8(name, require("weight"), require("weight_scale"), self._tile())
        format = _FORMATS.get(self.storage or "")
        if format is None:
            raise witness.error(f"is {declared}, {self.storage}, says {self.settings}: it is not supported")
        if format != declared:
            raise witness.error(f"is {self.storage}, but {self.weights} describes {declared}")
        return Packed(
            name,
            require("weight" if format == "mxfp8_e4m3" else "weight_packed"),
            format,
            require("weight_scale"),
            factor=require("weight_global_scale") if format == "nvfp4" else None,
            activation=self.activation,
            input_factor=parts.get("input_global_scale") if self.activation == "nvfp4" else None,
            factors_divide=True,
        )

    def _tile(self) -> tuple[int, int] | None:
        if block := self.weights.items("block_structure", int):
            return block[0], block[-1]
        group = self.weights.get("group_size", int)
        return (1, group) if group and group > 0 else None


class Input(Reader):
    convention = "compressed-tensors"

    def __init__(self, settings: Settings) -> None:
        status = settings.get("quantization_status", str)
        if status not in (None, "compressed"):
            raise settings.error("quantization_status", f"is {status!r}: the weights were saved unpacked")
        sparsity = settings.section("sparsity_config")
        if sparsity.get("format", str) not in (None, "dense"):
            raise sparsity.error("format", f"is {sparsity.values['format']!r}: sparsity is not supported")
        for transform in settings.section("transform_config").sections("config_groups"):
            for use in transform.items("apply", dict):
                if use.get("location") not in ("weight_input", "weight_output"):
                    raise CheckpointError(f"{transform} rotates activations, which is not supported")

        self._settings = settings
        groups = [_Group(group, settings.get("format", str)) for group in settings.sections("config_groups")]
        self._groups = [group for group in groups if group.weights]
        if cache := settings.section("kv_cache_scheme"):
            is_fp8 = all(cache.values.get(key, value) == value for key, value in _FP8_CACHE.items())
            self.kv_cache = FP8_CACHE if is_fp8 else f"{_format_of(cache)} by {cache.get('strategy', str)}"

    def weights(self, store: Store) -> Iterator[tuple[str, Stored]]:
        return quantized_modules(store, ".weight_global_scale", ".weight_scale", ".weight_packed")

    def entry(self, stem: str, witness: Stored, store: Store) -> Entry:
        names = ["weight", "weight_packed", "weight_scale", "weight_global_scale", "weight_shape"]
        names += ["weight_zero_point", "input_global_scale", "input_scale", "input_zero_point"]
        parts = {name: part for name in names if (part := store.take(f"{stem}.{name}"))}
        witness = parts.get("weight_packed") or parts.get("weight") or witness
        if "weight" in parts and "weight_packed" in parts:
            raise witness.error(f"is one of two versions of {parts['weight'].name!r}")
        if not self._groups:
            raise witness.error(f"is quantized, but {self._settings}.config_groups describes no weights")

        # transformers renames some modules as it saves them, after which no target names them. Among equals,
        # the dtypes and shapes decide.
        nearest = min(group.distance(stem) for group in self._groups)
        errors = []
        for group in self._groups:
            if group.distance(stem) == nearest:
                try:
                    return group.make(stem, parts, witness)
                except CheckpointError as error:
                    errors.append(error)
        raise errors[0]


class Output(Writer):
    convention = Input.convention
    formats = tuple(_STORAGE)

    def activation_for(self, format: str, wanted: str) -> str:
        return wanted if wanted in _STORAGE else ""

    def parts(
        self, name: str, q: ScaledTensor, factor: Array, input_factor: float | None
    ) -> dict[str, Array]:
        module = architecture.module_of(name)
        data, scales = typed_parts(q)
        parts = {name if q.format == "mxfp8_e4m3" else f"{name}_packed": data, f"{name}_scale": scales}
        if q.format == "nvfp4":
            parts[f"{name}_global_scale"] = _divisor(factor, name)
        if input_factor is not None:
            parts[f"{module}.input_global_scale"] = _divisor(input_factor, name)
        return parts

    def cache_scale(self, attention: str, letter: str, scale: Array) -> dict[str, Array]:
        return {f"{attention}.{letter}_scale": scale.ravel()}

    def quantization_config(self, layers: Layers) -> dict[str, Any]:
        # The commonest scheme takes whatever is neither named nor ignored, so a loader may rename modules.
        schemes = sorted(layers.packed, key=lambda scheme: (-len(layers.packed[scheme]), scheme))
        packed = {module for modules in layers.packed.values() for module in modules}
        groups = {}
        for number, scheme in enumerate(schemes):
            named = layers.packed[scheme]
            if number == 0:
                named = [*filter(architecture.is_embedding, named)]
            targets = with_endings(named, packed.union(layers.dense).difference(named))
            # transformers decodes all experts by the group that has an expression with this word.
            targets = [target for target in targets if target in named or "experts" not in target]
            groups[f"group_{number}"] = {
                "format": _STORAGE[scheme.format],
                "targets": targets if number else ["Linear", *targets],
                "weights": _arguments(scheme.format, dynamic=False),
                "input_activations": _arguments(scheme.activation, dynamic=True)
                if scheme.activation
                else None,
            }
        storages = {group["format"] for group in groups.values()}
        return {
            "quant_method": "compressed-tensors",
            "quantization_status": "compressed",
            "format": storages.pop() if len(storages) == 1 else "mixed-precision",
            "config_groups": groups,
            "ignore": with_endings(layers.dense, packed),
            "kv_cache_scheme": _FP8_CACHE if layers.has_fp8_cache else None,
        }


def _divisor(factor: Array, name: str) -> Array:
    with np.errstate(over="ignore"):
        divisor = np.reciprocal(np.asarray(factor, np.float32).ravel())
    if np.isinf(divisor).any():
        raise ValueError(f"{name!r} has the tensor factor {factor}, whose reciprocal overflows float32")
    return divisor


def _arguments(format: str, *, dynamic: bool) -> dict[str, Any]:
    is_two_level = format == "nvfp4"
    return {
        "num_bits": numerics.element_bits(format),
        "type": "float",
        "symmetric": True,
        "strategy": "tensor_group" if is_two_level else "group",
        "group_size": numerics.block_size(format),
        "dynamic": "local" if dynamic and is_two_level else dynamic,
        "scale_dtype": "torch.float8_e4m3fn" if is_two_level else "torch.uint8",
    }


def transformers_limits(entries: Collection[Entry], model_type: str | None) -> list[str]:
    """What stock transformers does wrong with these tensors, though the convention allows them."""
    formats = {entry.format for entry in entries if isinstance(entry, Scaled)}
    limits = [_transformers_limit(entry, model_type) for entry in entries if isinstance(entry, Scaled)]
    dense = [entry.name for entry in entries if not isinstance(entry, Scaled)]
    if model_type in ("llama4", "llama4_text") and any(map(architecture.is_expert_stack, dense)):
        limits.append("does not read Llama 4's stacks of experts in this convention: microtile.torch does")
    if formats != {"mxfp8_e4m3"} and any(map(architecture.is_one_expert, dense)):
        limits.append("cannot load dense experts beside weights of 4 or 6 bits: microtile.torch can")
    return [limit for limit in dict.fromkeys(limits) if limit is not None]


def _transformers_limit(entry: Scaled, model_type: str | None) -> str | None:
    """What stock transformers does wrong with such a weight, though the convention allows it."""
    if architecture.is_stored_k_first(entry.name, model_type):
        return "cannot load packed Conv1D layers: load the model with microtile.torch"
    if architecture.is_embedding(entry.name) and entry.format != "mxfp8_e4m3":
        return "cannot load packed embeddings: microtile convert --dense-embeddings decodes them"
    if len(entry.shape) > 2:
        return "cannot load packed stacks of experts in this convention"
    if architecture.is_one_expert(entry.name) and entry.format in ("nvfp4", "mxfp8_e4m3"):
        return f"misreads experts of {entry.format} as it fuses them, and reads those of mxfp4 rightly"
    return None
