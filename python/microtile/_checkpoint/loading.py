"""`load`, and the mapping that it returns."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from .._core import FORMATS
from .._frameworks import copy_to_torch, gpu_index
from .._scaled_tensor import ScaledTensor
from . import architecture, conventions
from .conventions import gguf
from .entries import Dense, Entry, Scaled
from .errors import Damage
from .locating import locate
from .settings import Settings
from .storage import INDEX, File, Store, numbered_with


@dataclass
class Contents:
    """What the headers of a checkpoint say."""

    path: Path
    damage: Damage = field(default_factory=Damage)
    files: list[File] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    convention: str | None = None
    kv_cache: str | None = None
    entries: dict[str, Entry] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def scaled(self) -> list[Scaled]:
        return [entry for entry in self.entries.values() if isinstance(entry, Scaled)]


def survey(source: str | os.PathLike[str], revision: str | None = None) -> Contents:
    """Reads no tensor, and notes damage instead of raising it."""
    contents = Contents(locate(source, revision))
    store = Store(contents.damage)
    contents.files = store.files
    with contents.damage.noted():
        if file := _gguf_file(contents.path):
            contents.convention = "gguf"
            entries = gguf.read(file, store)
        else:
            entries = _read_safetensors(contents, store)
        entries.sort(key=lambda entry: architecture.reading_order(entry.name))
        for entry in entries:
            if contents.entries.setdefault(entry.name, entry) is not entry:
                contents.damage.add(entry.data.error(f"is one of two versions of {entry.name!r}"))
    return contents


def _gguf_file(path: Path) -> Path | None:
    if not path.is_dir():
        return path if path.suffix == ".gguf" else None
    if any(path.glob("[!.]*.safetensors")) or (path / INDEX).exists():
        return None
    models = sorted({numbered_with(file)[0] for file in path.glob("[!.]*.gguf")})
    if not models:
        raise FileNotFoundError(f"{path} holds no safetensors or GGUF files")
    if models[1:]:
        raise ValueError(f"{path} holds several models: name one of {', '.join(m.name for m in models)}")
    return models[0]


def _read_safetensors(contents: Contents, store: Store) -> list[Entry]:
    if contents.path.is_dir():
        store.read_folder(contents.path)
    else:
        store.read_file(contents.path)
    config = Settings.read(contents.folder / "config.json")
    contents.config = config.values

    entries: list[Entry] = []
    if reader := conventions.reader_for(config, store):
        contents.convention, contents.kv_cache = reader.convention, reader.kv_cache
        conventions.refuse_extra_terms(store)
        for stem, witness in reader.weights(store):
            with store.damage.noted():
                entries.append(reader.entry(stem, witness, store))
    if not store.damage.errors:
        conventions.refuse_leftovers(store, config, contents.convention)
    for error in architecture.size_errors(entries, config):
        store.damage.add(error)
    return entries + [Dense(name, stored) for name, stored in store.tensors.items()]


class Checkpoint(Mapping[str, Any]):
    """A model's tensors by name, as `load` returns them.

    A packed weight is one ScaledTensor, with K last. Other tensors are arrays, as they are stored. Each
    lookup reads its tensor anew, and raises `CheckpointError` if its scales are damaged.
    """

    __module__ = "microtile"
    # A mapping's equality would read both checkpoints, and arrays have no single truth value.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    _contents: Contents
    _gpu: int | None

    def __init__(self) -> None:
        raise TypeError("a Checkpoint comes from microtile.load")

    @property
    def path(self) -> Path:
        """The local folder, or the file if one was named."""
        return self._contents.path

    @property
    def convention(self) -> str | None:
        """One of "compressed-tensors", "modelopt", "gpt-oss", "torchao", "mlx" and "gguf", or None."""
        return self._contents.convention

    @property
    def config(self) -> dict[str, Any]:
        """config.json, or nothing if there is none."""
        return self._contents.config

    @cached_property
    def input_formats(self) -> dict[str, str]:
        """By a weight's name, the format that its inputs are meant to be quantized to, if any."""
        return {e.name: e.activation for e in self._contents.scaled if e.activation in FORMATS}

    @cached_property
    def input_scales(self) -> dict[str, float]:
        """By a weight's name, the calibrated `global_scale` of its NVFP4 inputs."""
        factors = {entry.name: entry.read_input_factor() for entry in self._contents.scaled}
        return {name: factor for name, factor in factors.items() if factor is not None}

    def __getitem__(self, name: str) -> Any:
        tensor = self._contents.entries[name].read()
        if self._gpu is None:
            return tensor
        device = f"cuda:{self._gpu}"
        return tensor.to(device) if isinstance(tensor, ScaledTensor) else copy_to_torch(tensor).to(device)

    def __contains__(self, name: object) -> bool:
        return name in self._contents.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents.entries)

    def __len__(self) -> int:
        return len(self._contents.entries)

    def __repr__(self) -> str:
        return f"Checkpoint({str(self.path)!r}, convention={self.convention!r}, tensors={len(self)})"


def load(path: str | os.PathLike[str], *, device: Any = None, revision: str | None = None) -> Checkpoint:
    """Opens a checkpoint of compressed-tensors, ModelOpt, gpt-oss, torchao, MLX or GGUF, or a dense one.

    Only headers are read until a tensor is looked up. Codes and scales are never recomputed.

    Args:
        path: A folder, a safetensors or GGUF file, or a string that names a model on the Hugging Face hub,
            such as "owner/model" or "owner/model/file.gguf".
        device: On the CPU, the default, arrays are NumPy's, and most are read-only views of the files. On a
            GPU, such as "cuda", they are PyTorch's.
        revision: A branch, tag or commit of a model on the hub.

    Raises:
        CheckpointError: It is damaged, or needs a term that a ScaledTensor cannot express.
    """
    gpu = None if device is None else gpu_index(device)
    contents = survey(path, revision)
    contents.damage.raise_first()
    checkpoint = object.__new__(Checkpoint)
    checkpoint._contents, checkpoint._gpu = contents, gpu
    return checkpoint
