"""The convention of NVIDIA's Model Optimizer."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._core import __version__
from ..._frameworks import Array
from ..._scaled_tensor import ScaledTensor
from .. import architecture, numerics
from ..entries import Entry, Packed, PlainFp8
from ..settings import Settings
from ..storage import Store, Stored
from .base import CODE_DTYPES, FP8_CACHE, Layers, Reader, Scheme, Writer, quantized_modules, typed_parts

SECOND_CONFIG = "hf_quant_config.json"

_MIXED = "MIXED_PRECISION"
# As ModelOpt spells them.
_ALGORITHMS = {
    Scheme("nvfp4", "nvfp4"): "NVFP4",
    Scheme("nvfp4", ""): "W4A16_NVFP4",
    Scheme("mxfp4", "mxfp4"): "mxfp4",
    Scheme("mxfp4", "float8"): "W4A8_MXFP4_FP8",
    Scheme("mxfp8_e4m3", "mxfp8_e4m3"): "MXFP8",
}
_SCHEMES = {algorithm.upper(): scheme for scheme, algorithm in _ALGORITHMS.items()}
_SCHEMES["W4A16_MXFP4"] = Scheme("mxfp4", "")
_PLAIN_FP8_TILES = {"FP8": None, "FP8_PER_CHANNEL_PER_TOKEN": None, "FP8_PB_WO": (128, 128)}
_REFUSED = {
    "NVFP4_AWQ": "AWQ's pre-scales of the input are not supported",
    "NVFP4_SVD": "SVDQuant's low-rank term is not supported",
}
_FP8_CACHE = {"dynamic": False, "num_bits": 8, "type": "float"}


def _algorithm(settings: Settings, *also: str) -> str:
    algorithm = settings.require("quant_algo", str)
    known = [*_SCHEMES, *_PLAIN_FP8_TILES, *also]
    if algorithm.upper() not in known:
        reason = _REFUSED.get(algorithm.upper(), f"expected one of {', '.join(known)}")
        raise settings.error("quant_algo", f"is {algorithm!r}: {reason}")
    return algorithm.upper()


class Input(Reader):
    convention = "modelopt"

    def __init__(self, first: Settings, second: Settings) -> None:
        """Exports repeat their settings in a second file, and older ones have only that."""
        copies = [first, first.section("quantization"), second.section("quantization")]
        self._copies = [copy for copy in copies if "quant_algo" in copy.values] or [first or copies[-1]]
        self._algorithm = _algorithm(self._copies[0], _MIXED)
        for copy in self._copies[1:]:
            if _algorithm(copy, _MIXED) != self._algorithm:
                raise copy.error(
                    "quant_algo", f"disagrees with {self._copies[0]}, which has {self._algorithm}"
                )
        cache = first.values.get("kv_cache_scheme") or self._copies[-1].get("kv_cache_quant_algo", str)
        self.kv_cache = FP8_CACHE if cache == _FP8_CACHE else str(cache) if cache else None

    def weights(self, store: Store) -> Iterator[tuple[str, Stored]]:
        stacks = {name: part for name, part in store.tensors.items() if architecture.is_expert_stack(name)}
        return iter(
            [
                *quantized_modules(store, ".weight_scale_2", ".weight_scale"),
                *((name, part) for name, part in stacks.items() if part.dtype in CODE_DTYPES),
            ]
        )

    def entry(self, stem: str, witness: Stored, store: Store) -> Entry:
        # The experts of Llama 4 and gpt-oss are parameters of one module, and are stored with K first.
        is_stack = witness.name == stem
        name, prefix = (stem, f"{stem}_") if is_stack else (f"{stem}.weight", f"{stem}.")
        algorithm, descriptions = self._describe(stem, witness)
        data = store.require(name, witness)
        scales = store.require(f"{prefix}weight_scale", data)
        input_factor = store.take(f"{prefix}input_scale")
        if algorithm in _PLAIN_FP8_TILES:
            return PlainFp8(name, data, scales, _PLAIN_FP8_TILES[algorithm])

        format, activation = _SCHEMES[algorithm].format, _SCHEMES[algorithm].activation
        block = numerics.block_size(format)
        for description in descriptions:
            # ModelOpt writes 0 where it does not know.
            if (declared := description.get("group_size", int)) and declared != block:
                raise data.error(
                    f"is {format}, with blocks of {block}, but {description}.group_size is {declared}"
                )
        if is_stack and format != "nvfp4":
            raise data.error(f"is a stack of {format} experts, whose blocks ModelOpt does not run along K")
        if activation == "nvfp4" and input_factor is None:
            activation = ""
        return Packed(
            name,
            data,
            format,
            scales,
            factor=store.require(f"{prefix}weight_scale_2", data) if format == "nvfp4" else None,
            activation=activation or None,
            input_factor=input_factor if activation == "nvfp4" else None,
            transposed=is_stack,
        )

    def _describe(self, module: str, witness: Stored) -> tuple[str, list[Settings]]:
        """The module's algorithm, and the settings that may give its block size."""
        if self._algorithm != _MIXED:
            groups = self._copies[0].sections("config_groups")
            return self._algorithm, self._copies + [group.section("weights") for group in groups]
        # The experts of a layer are listed as one.
        while module:
            for copy in self._copies:
                if layer := copy.section("quantized_layers").section(module):
                    return _algorithm(layer), [layer]
            module = module.rpartition(".")[0]
        raise witness.error(f"is quantized, but {self._copies[0]}.quantized_layers does not list it")


class Output(Writer):
    convention = Input.convention
    formats = ("nvfp4", "mxfp4", "mxfp8_e4m3")

    def activation_for(self, format: str, wanted: str) -> str:
        # There is no algorithm for MX weights alone.
        return format if format != "nvfp4" or wanted == format else ""

    def parts(
        self, name: str, q: ScaledTensor, factor: Array, input_factor: float | None
    ) -> dict[str, Array]:
        data, scales = typed_parts(q)
        parts = {name: data, f"{name}_scale": scales}
        if q.format == "nvfp4":
            parts[f"{name}_scale_2"] = factor
        if input_factor is not None:
            parts[f"{architecture.module_of(name)}.input_scale"] = np.array(input_factor, np.float32)
        return parts

    def cache_scale(self, attention: str, letter: str, scale: Array) -> dict[str, Array]:
        return {f"{attention}.{letter}_proj.{letter}_scale": scale.squeeze()}

    def quantization_config(self, layers: Layers) -> dict[str, Any]:
        groups = {}
        for number, (scheme, modules) in enumerate(sorted(layers.packed.items())):
            group = {"targets": modules if len(layers.packed) > 1 else ["Linear"]}
            groups[f"group_{number}"] = group | {
                key: {
                    "dynamic": False,
                    "num_bits": numerics.element_bits(format),
                    "type": "float",
                    "group_size": numerics.block_size(format),
                }
                for key, format in (("weights", scheme.format), ("input_activations", scheme.activation))
                if format
            }
        return {
            "quant_method": "modelopt",
            "producer": _PRODUCER,
            **_algorithms(layers),
            "config_groups": groups,
            "ignore": layers.dense,
            **({"kv_cache_scheme": _FP8_CACHE} if layers.has_fp8_cache else {}),
        }

    def other_files(self, layers: Layers) -> dict[str, Any]:
        cache = FP8_CACHE if layers.has_fp8_cache else None
        settings = _algorithms(layers) | {"kv_cache_quant_algo": cache, "exclude_modules": layers.dense}
        return {SECOND_CONFIG: {"producer": _PRODUCER, "quantization": settings}}


# Servers recognise the convention by this name.
_PRODUCER = {"name": "modelopt", "version": f"0+microtile.{__version__}"}


def _algorithms(layers: Layers) -> dict[str, Any]:
    described = {
        scheme: {"quant_algo": _ALGORITHMS[scheme], "group_size": numerics.block_size(scheme.format)}
        for scheme in layers.packed
    }
    if len(described) == 1:
        return described.popitem()[1]
    by_module = {module: described[scheme] for scheme, modules in layers.packed.items() for module in modules}
    return {"quant_algo": _MIXED, "quantized_layers": by_module}
