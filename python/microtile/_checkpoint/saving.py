"""`save`, and the writer that the commands stream into."""

from __future__ import annotations

import copy
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._frameworks import NUMPY, Array, Torch, dtype_name, framework_of
from .._scaled_tensor import ScaledTensor
from . import architecture, conventions, numerics, output
from .conventions import gpt_oss
from .conventions.base import FP8_CACHE, Layers, Scheme, Writer
from .entries import Dense, Entry, Scaled, bad_scale
from .loading import Checkpoint, Contents
from .locating import side_files
from .storage import DTYPES

_MAX_SHARD_BYTES = 5 * 10**9
_MIN_SHARD_BYTES = 200 * 10**6
_CACHE_SCALE = re.compile(r"(.*?)(?:\.[kv]_proj)?\.([kv])_scale")
_STORABLE = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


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


class Model:
    """A checkpoint that is being written, one tensor at a time."""

    def __init__(self, writer: Writer, shards: output.Shards, *, has_fp8_cache: bool) -> None:
        self.shards = shards
        self.layers = Layers(has_fp8_cache=has_fp8_cache)
        self._writer = writer

    def add_dense(self, name: str, array: Array) -> None:
        if array.dtype not in _STORABLE:
            raise TypeError(f"{name!r} has dtype {array.dtype}, which safetensors cannot hold")
        if conventions.is_part(name, _STORABLE[array.dtype]):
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
            head = architecture.tied_head(config.get("model_type"))
            if not any(head in modules for modules in (layers.dense, *layers.packed.values())):
                layers.dense.append(head)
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


def _to_numpy(tensor: Any, name: str) -> Array:
    if isinstance(tensor, np.ndarray | np.generic):
        return np.asarray(tensor)
    if not isinstance(framework_of(tensor, repr(name)), Torch):
        return np.from_dlpack(tensor)
    import torch

    # By way of bytes, since NumPy has PyTorch's narrow reals only through ml_dtypes.
    dtype = {dtype.name: dtype for dtype in _STORABLE}.get(dtype_name(tensor.dtype, name))
    if dtype is None:
        raise TypeError(f"{name!r} has dtype {tensor.dtype}, which safetensors cannot hold")
    flat = tensor.detach().cpu().resolve_neg().resolve_conj().contiguous().view(-1)
    if not flat.numel():
        return np.empty(tensor.shape, dtype)
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().view(dtype).reshape(tensor.shape)


def save(
    path: str | os.PathLike[str],
    tensors: Mapping[str, Any],
    convention: str = "compressed-tensors",
    *,
    config: Mapping[str, Any] | None = None,
    activations: Mapping[str, str] | None = None,
    input_scales: Mapping[str, float] | None = None,
    max_shard_size: int | str | None = None,
    overwrite: bool = False,
) -> None:
    """Writes a folder of safetensors files and a config.json. It appears whole or not at all.

    Args:
        path: The folder. It may exist only if it is empty, or with `overwrite`.
        tensors: ScaledTensors, named as in "P.weight" and with K last, and arrays, on any device. A
            `Checkpoint` brings its own config, activations, input scales and side files.
        convention: "compressed-tensors", "modelopt", or "gpt-oss" for that model's experts.
        config: The model's config.json. Its `quantization_config` is replaced.
        activations: By a weight's name, the format that servers should quantize its inputs to.
        input_scales: By a weight's name, the calibrated `global_scale` that NVFP4 inputs need.
        max_shard_size: In bytes, or such as "2GB". By default 5 GB, or as a `Checkpoint`'s shards.
        overwrite: Replace a checkpoint at `path`, with its side files.
    """
    changed = write(path, tensors, convention, config, activations, input_scales, max_shard_size, overwrite)
    for (wanted, declared), count in changed.items():
        if wanted:
            warnings.warn(describe_change(wanted, declared, count), stacklevel=2)


def write(
    path: str | os.PathLike[str],
    tensors: Mapping[str, Any],
    convention: str,
    config: Mapping[str, Any] | None = None,
    activations: Mapping[str, str] | None = None,
    input_scales: Mapping[str, float] | None = None,
    max_shard_size: int | str | None = None,
    overwrite: bool = False,
    track: Callable[[Iterable[str]], Iterable[str]] = iter,
) -> Counter[tuple[str, str]]:
    """`save`. Counts the layers whose inputs were declared otherwise, by what was wanted and declared."""
    writer = conventions.writer_for(convention)
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save: tensors must be a mapping from names, got {type(tensors).__name__}")
    wanted = {name: canonical_format(format) for name, format in (activations or {}).items()}
    factors = {name: float(scale) for name, scale in (input_scales or {}).items()}
    source = None
    if isinstance(tensors, Checkpoint):
        source = tensors._contents
        for entry in source.entries.values():
            check_rewritable(entry, writer)
        if source.kv_cache not in (None, FP8_CACHE):
            raise ValueError(f"{source.path} has a KV cache of {source.kv_cache}, which cannot be written")
        config = tensors.config if config is None else config
        if activations is None:
            wanted = {entry.name: entry.activation for entry in source.scaled if entry.activation}
        if input_scales is None:
            factors = {name: x for name, x in tensors.input_scales.items() if wanted.get(name) == "nvfp4"}
    _check_inputs(tensors, wanted, factors)

    changed: Counter[tuple[str, str]] = Counter()
    with new_model(
        path, writer, config or {}, source, max_shard_size=max_shard_size, overwrite=overwrite
    ) as model:
        for name in track(tensors):
            if not isinstance(name, str):
                raise TypeError(f"save: a tensor's name must be a str, got {name!r}")
            asked = wanted.get(name, "")
            if (declared := _add(model, name, tensors[name], asked, factors.get(name))) != asked:
                changed[asked, declared] += 1
    return changed


def describe_change(wanted: str, declared: str, count: int) -> str:
    lack = "an input scale" if wanted == "nvfp4" and not declared else "such a scheme in the convention"
    layers = "1 layer" if count == 1 else f"{count} layers"
    change = f"{declared or 'dense'}, not {wanted or 'dense'}"
    return f"the inputs of {layers} are declared as {change}, for want of {lack}"


def _add(model: Model, name: str, tensor: Any, wanted: str, input_factor: float | None) -> str:
    if isinstance(tensor, ScaledTensor):
        return model.add_packed(name, tensor, wanted, input_factor)
    if wanted:
        raise ValueError(f"save: activations names {name!r}, which is not a ScaledTensor")
    model.add_dense(name, _to_numpy(tensor, name))
    return ""


def _check_inputs(tensors: Mapping[str, Any], activations: dict[str, str], scales: dict[str, float]) -> None:
    for name in activations:
        if name not in tensors:
            raise ValueError(f"save: activations names {name!r}, which is not among the tensors")
    limits = np.finfo(np.float32)
    for name, scale in scales.items():
        if activations.get(name) != "nvfp4":
            raise ValueError(f"save: input_scales names {name!r}, whose activations are not 'nvfp4'")
        if not float(limits.tiny) <= scale <= float(limits.max):
            raise ValueError(f"save: the input scale of {name!r} must be finite and positive, got {scale}")


def check_rewritable(entry: Entry, writer: Writer) -> None:
    """Refuses, before any work, what would not keep its codes and scales."""
    if isinstance(entry, Scaled):
        check_weight(writer, entry.name, entry.format, entry.shape)
    elif not isinstance(entry, Dense):
        raise entry.data.error(f"is {entry.type}, which is no block-scaled format and cannot be written")
