"""`save`, which `microtile convert` is too."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from .._frameworks import Array, Torch, dtype_name, framework_of
from .._scaled_tensor import ScaledTensor
from . import conventions
from .conventions.base import FP8_CACHE
from .loading import Checkpoint
from .writing import STORABLE, Model, canonical_format, check_rewritable, new_model


def _to_numpy(tensor: Any, name: str) -> Array:
    if isinstance(tensor, np.ndarray | np.generic):
        return np.asarray(tensor)
    if not isinstance(framework_of(tensor, repr(name)), Torch):
        return np.from_dlpack(tensor)
    import torch

    # By way of bytes, since NumPy has PyTorch's narrow reals only through ml_dtypes.
    dtype = {dtype.name: dtype for dtype in STORABLE}.get(dtype_name(tensor.dtype, name))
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
    input_formats: Mapping[str, str] | None = None,
    input_scales: Mapping[str, float] | None = None,
    max_shard_size: int | str | None = None,
    overwrite: bool = False,
) -> None:
    """Writes a folder of safetensors files and a config.json. It appears whole or not at all.

    Args:
        path: The folder. It may exist only if it is empty, or with `overwrite`.
        tensors: ScaledTensors, named as in "P.weight" and with K last, and arrays, on any device. A
            `Checkpoint` brings its own config, input formats, input scales and side files.
        convention: "compressed-tensors", "modelopt", or "gpt-oss" for that model's experts.
        config: The model's config.json. Its `quantization_config` is replaced.
        input_formats: By a weight's name, the format that servers should quantize its inputs to.
        input_scales: By a weight's name, the calibrated `global_scale` that NVFP4 inputs need.
        max_shard_size: In bytes, or such as "2GB". By default 5 GB, or as a `Checkpoint`'s shards.
        overwrite: Replace a checkpoint at `path`, with its side files.
    """
    changed = write(path, tensors, convention, config, input_formats, input_scales, max_shard_size, overwrite)
    for (wanted, declared), count in changed.items():
        if wanted:
            warnings.warn(describe_change(wanted, declared, count), stacklevel=2)


def write(
    path: str | os.PathLike[str],
    tensors: Mapping[str, Any],
    convention: str,
    config: Mapping[str, Any] | None = None,
    input_formats: Mapping[str, str] | None = None,
    input_scales: Mapping[str, float] | None = None,
    max_shard_size: int | str | None = None,
    overwrite: bool = False,
    track: Callable[[Iterable[str]], Iterable[str]] = iter,
) -> Counter[tuple[str, str]]:
    """`save`. Counts the layers whose inputs were declared otherwise, by what was wanted and declared."""
    writer = conventions.writer_for(convention)
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save: tensors must be a mapping from names, got {type(tensors).__name__}")
    wanted = {name: canonical_format(format) for name, format in (input_formats or {}).items()}
    factors = {name: float(scale) for name, scale in (input_scales or {}).items()}
    source = None
    if isinstance(tensors, Checkpoint):
        source = tensors._contents
        for entry in source.entries.values():
            check_rewritable(entry, writer)
        if source.kv_cache not in (None, FP8_CACHE):
            raise ValueError(f"{source.path} has a KV cache of {source.kv_cache}, which cannot be written")
        config = tensors.config if config is None else config
        if input_formats is None:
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
        raise ValueError(f"save: input_formats names {name!r}, which is not a ScaledTensor")
    model.add_dense(name, _to_numpy(tensor, name))
    return ""


def _check_inputs(
    tensors: Mapping[str, Any], input_formats: dict[str, str], scales: dict[str, float]
) -> None:
    for name in input_formats:
        if name not in tensors:
            raise ValueError(f"save: input_formats names {name!r}, which is not among the tensors")
    limits = np.finfo(np.float32)
    for name, scale in scales.items():
        if input_formats.get(name) != "nvfp4":
            raise ValueError(f"save: input_scales names {name!r}, whose input format is not 'nvfp4'")
        if not float(limits.tiny) <= scale <= float(limits.max):
            raise ValueError(f"save: the input scale of {name!r} must be finite and positive, got {scale}")
