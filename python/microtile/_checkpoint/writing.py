"""Writes a model in a convention, one tensor at a time, for `save` and for the commands."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._frameworks import NUMPY, Array
from .._scaled_tensor import ScaledTensor
from . import architecture, conventions, numerics, output
from .conventions import gpt_oss
from .conventions.base import FP8_CACHE, Layers, Scheme, Writer
from .entries import Dense, Entry, Scaled, bad_scale
from .loading import Contents
from .locating import side_files
from .storage import DTYPES

_MAX_SHARD_BYTES = 5 * 10**9
_MIN_SHARD_BYTES = 200 * 10**6
_CACHE_SCALE = re.compile(r"(.*?)(?:\.[kv]_proj)?\.([kv])_scale")
STORABLE = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


def canonical_format(format: str) -> str:
    if format not in (*_core.FORMATS, "mxfp8"):
        raise ValueError(f"unknown format {format!r}: expected one of mxfp8, {', '.join(_core.FORMATS)}")
    return _core.Type.parse(format).name


def check_weight(writer: Writer, name: str, format: str, shape: tuple[int, ...]) -> None:
    if gpt_oss.is_expert_stack(name) and not isinstance(writer, gpt_oss.Output):
        raise ValueError(f"{name!r} is a stack of experts, which only the gpt-oss convention can hold")
    writer.check_weight(name, shape)
    if format not in writer.formats:
        raise ValueError(f"{name!r} is {format}, but {writer.convention} has {', '.join(writer.formats)}")
    if shape[-1] % numerics.block_size(format):
        raise ValueError(
            f"{name!r} has K = {shape[-1]}, but {writer.convention} needs whole blocks of "
            f"{numerics.block_size(format)}"
        )


def check_rewritable(entry: Entry, writer: Writer) -> None:
    """Refuses, before any work, what would not keep its codes and scales."""
    if isinstance(entry, Scaled):
        check_weight(writer, entry.name, entry.format, entry.shape)
    elif not isinstance(entry, Dense):
        raise entry.data.error(f"is {entry.type}, which is no block-scaled format and cannot be written")


class Model:
    """A checkpoint that is being written, one tensor at a time."""

    def __init__(self, writer: Writer, shards: output.Shards, *, has_fp8_cache: bool) -> None:
        self.shards = shards
        self.layers = Layers(has_fp8_cache=has_fp8_cache)
        self._writer = writer

    def add_dense(self, name: str, array: Array) -> None:
        if array.dtype not in STORABLE:
            raise TypeError(f"{name!r} has dtype {array.dtype}, which safetensors cannot hold")
        if conventions.is_part(name, STORABLE[array.dtype]):
            raise ValueError(f"{name!r} would be read as part of a quantized weight: pass a ScaledTensor")
        if name.endswith(".weight") and array.ndim == 2:
            self.layers.dense.append(architecture.module_of(name))
        elif architecture.is_expert_stack(name):
            self.layers.dense_stacks.append(name)
        if self.layers.has_fp8_cache and (match := _CACHE_SCALE.fullmatch(name)):
            self.shards.add(self._writer.cache_scale(match[1], match[2], array))
        else:
            self.shards.add({name: array})

    def add_packed(
        self, name: str, q: ScaledTensor, wanted: str = "", input_factor: float | None = None
    ) -> str:
        """Returns the format that is declared for the layer's inputs, which may not be the `wanted` one."""
        check_weight(self._writer, name, q.format, q.shape)
        if q.axis != -1:
            raise ValueError(f"{name!r} has blocks along axis {q.axis}, but K must be last: save its .T")
        q = q.to("cpu").with_scale_layout("row_major")
        q = ScaledTensor._adopt(q._tensor, NUMPY)
        is_uncalibrated = wanted == "nvfp4" and input_factor is None
        activation = self._writer.activation_for(q.format, "" if is_uncalibrated else wanted)
        parts = self._writer.parts(name, q, _factor(name, q), input_factor if activation == "nvfp4" else None)
        if complaint := bad_scale(q):
            raise ValueError(f"{name!r} {complaint}")
        self.shards.add(parts)
        self.layers.packed.setdefault(Scheme(q.format, activation), []).append(architecture.module_of(name))
        return activation


def _factor(name: str, q: ScaledTensor) -> Array:
    """One value, or one for each matrix of a stack."""
    if q.global_scale is None:
        return np.array(1, np.float32)
    if not np.all(np.isfinite(q.global_scale) & (q.global_scale > 0)):
        raise ValueError(f"{name!r} has a tensor factor that is not finite and positive")
    if q.global_scale.size == 1:
        return q.global_scale.reshape(())
    by_row = np.broadcast_to(q.global_scale, q.shape[:-1])
    if np.any(by_row != by_row[..., :1]):
        raise ValueError(
            f"{name!r} has different tensor factors in its rows: save the parts that were joined"
        )
    return by_row[..., 0]


@contextmanager
def new_model(
    path: str | os.PathLike[str],
    writer: Writer,
    config: Mapping[str, Any],
    source: Contents | None,
    *,
    max_shard_size: int | str | None,
    overwrite: bool,
) -> Iterator[Model]:
    """The side files of `source` travel with the model, and none of its files is replaced."""
    # A lone file's neighbours may be anything.
    beside = side_files(source.folder) if source and (source.path.is_dir() or source.config) else []
    inputs = [source.path, *(file.path for file in source.files), *beside] if source else []
    target = output.check_destination(Path(path), inputs, overwrite=overwrite)
    if max_shard_size is None:
        # A shard is held in memory until it is full.
        largest = max(file.size for file in source.files) if source else _MAX_SHARD_BYTES
        max_shard_size = min(max(largest, _MIN_SHARD_BYTES), _MAX_SHARD_BYTES)
    max_bytes = output.parse_size(max_shard_size)
    config = _without_quantization(config)

    with output.staged(target, overwrite=overwrite) as folder:
        if source:
            output.copy_files(beside, source.folder, folder)
        has_fp8_cache = source is not None and source.kv_cache == FP8_CACHE
        model = Model(writer, output.Shards(folder, max_bytes), has_fp8_cache=has_fp8_cache)
        yield model
        model.shards.finish()

        layers = model.layers
        if layers.packed:
            for layer in architecture.unnamed_layers(config.get("model_type")):
                if not any(layer in modules for modules in (layers.dense, *layers.packed.values())):
                    layers.dense.append(layer)
            config["quantization_config"] = writer.quantization_config(layers)
            for name, settings in writer.other_files(layers).items():
                output.write_json(folder / name, settings)
        output.write_json(folder / "config.json", config)


def _without_quantization(config: Mapping[str, Any]) -> dict[str, Any]:
    result = copy.deepcopy(dict(config))
    for section in result, result.get("text_config"):
        for key in "quantization", "quantization_config", "compression_config":
            if isinstance(section, dict):
                section.pop(key, None)
    return result
