"""Quantizes a dense model one tensor at a time, and measures what that costs each layer."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .._frameworks import Array
from .._ops import dequantize, quantize
from .._scaled_tensor import ScaledTensor
from . import architecture, numerics, writing
from .conventions import gpt_oss
from .conventions.base import Writer
from .entries import Entry, finite_magnitude
from .loading import Contents
from .patterns import matching
from .storage import REALS

RULES = ("floor", "ceil", "even", "rceil")
_NVFP4_RANGE = np.float32(6 * 448)
_CHUNK_ELEMENTS = 1 << 21

Track = Callable[[Iterable[str]], Iterable[str]]


@dataclass(frozen=True)
class Recipe:
    format: str
    rule: str | None

    def __str__(self) -> str:
        return f"{self.format}:{self.rule}" if self.rule else self.format

    @property
    def bits(self) -> float:
        return numerics.element_bits(self.format) + 8 / numerics.block_size(self.format)


def recipes(formats: Sequence[str], rules: Sequence[str] | None) -> list[Recipe]:
    """Every combination. NVFP4 has no rule."""
    formats = [writing.canonical_format(format) for format in formats]
    if unknown := [rule for rule in rules or () if rule not in RULES]:
        raise ValueError(f"unknown rule {unknown[0]!r}: expected one of {', '.join(RULES)}")
    if rules and set(formats) == {"nvfp4"}:
        raise ValueError("--rule chooses power-of-two scales, which nvfp4 does not have")
    combinations = (
        Recipe(format, None if format == "nvfp4" else rule)
        for format in formats
        for rule in rules or RULES[:1]
    )
    return list(dict.fromkeys(combinations))


@dataclass
class Error:
    """Sums of squares."""

    of_errors: float = 0
    of_values: float = 0

    def add(self, of_errors: float, of_values: float) -> None:
        self.of_errors += of_errors
        self.of_values += of_values

    @property
    def relative(self) -> float:
        return math.sqrt(self.of_errors / self.of_values) if self.of_values else 0.0


@dataclass
class Layer:
    entry: Entry
    is_transposed: bool
    errors: dict[Recipe, Error] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        *batch, rows, columns = self.entry.shape
        return (*batch, columns, rows) if self.is_transposed else self.entry.shape

    def read(self) -> Array:
        weight: Array = self.entry.read()
        return weight.swapaxes(-1, -2) if self.is_transposed else weight

    def largest_magnitude(self) -> float:
        return finite_magnitude(self.entry.data, self.read())


class Plan:
    """Which of a model's matrices are quantized, and why the others are not."""

    def __init__(
        self,
        source: Contents,
        recipes: Sequence[Recipe],
        ignore: Sequence[str],
        include: Sequence[str],
        writer: Writer | None,
    ) -> None:
        if source.scaled or source.convention not in (None, "gguf"):
            raise ValueError(
                f"{source.path} is quantized already ({source.convention}): quantize the dense model, or use "
                "microtile convert"
            )
        if writer is not None:
            for entry in source.entries.values():
                writing.check_rewritable(entry, writer)
        self.source = source
        self.recipes = recipes
        self.layers: dict[str, Layer] = {}
        self.left_dense: dict[str, str] = {}
        self._largest: dict[str, float] = {}

        matrices = [name for name, entry in source.entries.items() if _is_weight(entry)]
        if not matrices:
            raise ValueError(f"{source.path} has no float32, float16 or bfloat16 matrix named as in P.weight")
        ignored, included = matching(matrices, ignore, "--ignore"), matching(matrices, include, "--include")
        block = max(numerics.block_size(recipe.format) for recipe in recipes)
        for name in matrices:
            layer = Layer(
                source.entries[name], architecture.is_stored_k_first(name, source.config.get("model_type"))
            )
            if name in ignored:
                self.left_dense[name] = "ignored"
            elif name not in included and (role := architecture.role(name)):
                self.left_dense[name] = role
            elif layer.shape[-1] % block:
                self.left_dense[name] = f"K is no multiple of {block}"
            elif reason := self._obstacle(layer, writer):
                self.left_dense[name] = reason
            else:
                self.layers[name] = layer
        if not self.layers:
            reasons = "; ".join(dict.fromkeys(self.left_dense.values()))
            raise ValueError(f"no weight of {source.path} is left to quantize ({reasons})")

        if isinstance(writer, gpt_oss.Output):
            gpt_oss.check_pairs(self.layers, self.left_dense)

        self._sets: dict[str, list[Layer]] = {}
        for name, layer in self.layers.items():
            self._sets.setdefault(architecture.fused_set(name), []).append(layer)

    def _obstacle(self, layer: Layer, writer: Writer | None) -> str | None:
        is_stack = len(layer.shape) == 3
        if is_stack and not layer.is_transposed:
            return "experts in one tensor"
        if writer is None or is_stack == isinstance(writer, gpt_oss.Output):
            return None
        return "experts, which need --convention gpt-oss" if is_stack else "gpt-oss packs only experts"

    def quantize(self, layer: Layer, recipe: Recipe) -> ScaledTensor:
        """Also records the layer's error."""
        largest = self._largest_in_set(layer)
        factor = (np.float32(largest) / _NVFP4_RANGE or 1.0) if recipe.format == "nvfp4" else None
        weight = layer.read()
        q = quantize(weight, recipe.format, rule=recipe.rule, global_scale=factor)

        error = layer.errors[recipe] = Error()
        step = max(1, _CHUNK_ELEMENTS // layer.shape[-1])
        for matrix in np.ndindex(layer.shape[:-2]):
            for row in range(0, layer.shape[-2], step):
                rows = (*matrix, slice(row, row + step))
                error.add(*numerics.sum_squares(weight[rows], dequantize(q[rows])))
        if not math.isfinite(error.of_errors):
            raise layer.entry.data.error(f"has values that {recipe} rounds to infinity")
        return q

    def _largest_in_set(self, layer: Layer) -> float:
        """Every format takes this pass, which refuses NaN and the infinities."""
        key = architecture.fused_set(layer.entry.name)
        if key not in self._largest:
            self._largest[key] = max(member.largest_magnitude() for member in self._sets[key])
        return self._largest[key]

    def compare(self, track: Track) -> None:
        for name in track(self.layers):
            for recipe in self.recipes:
                self.quantize(self.layers[name], recipe)

    def write(
        self, path: Path, writer: Writer, max_shard_size: str | None, overwrite: bool, track: Track
    ) -> None:
        source, [recipe] = self.source, self.recipes
        with writing.new_model(
            path, writer, source.config, source, max_shard_size=max_shard_size, overwrite=overwrite
        ) as model:
            for name in track(source.entries):
                if layer := self.layers.get(name):
                    model.shards.make_room(int(math.prod(layer.shape) * recipe.bits / 8))
                    model.add_packed(name, self.quantize(layer, recipe))
                else:
                    model.add_dense(name, source.entries[name].read())

    def total_error(self, recipe: Recipe) -> float:
        total = Error()
        for layer in self.layers.values():
            total.add(layer.errors[recipe].of_errors, layer.errors[recipe].of_values)
        return total.relative


def _is_weight(entry: Entry) -> bool:
    is_matrix = len(entry.shape) == 2 and entry.name.endswith(".weight")
    is_stack = len(entry.shape) == 3 and architecture.is_expert_stack(entry.name)
    return (is_matrix or is_stack) and entry.data.dtype in REALS and entry.data.size > 0
