"""The tensors of safetensors files, as they are stored."""

from __future__ import annotations

import json
import math
import mmap
import os
import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import ml_dtypes
import numpy as np

from .._frameworks import Array
from .errors import CheckpointError, Damage
from .settings import Settings

SINGLE_FILE = "model.safetensors"
INDEX = "model.safetensors.index.json"

DTYPES: dict[str, Any] = {
    "BOOL": np.bool_,
    **{f"U{bits}": f"u{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"f{bits // 8}" for bits in (16, 32, 64)},
    "C64": np.complex64,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
}
REALS = ("F32", "F16", "BF16")

_MAX_HEADER_BYTES = 100_000_000  # The library's own limit.
_NUMBERED = re.compile(r"-([0-9]{5})-of-([0-9]{5})(?=\.\w+$)")

# A file stays mapped only while an array views it. A loop over tensors thus holds the pages of one at a
# time, and a whole model takes one descriptor for each file.
_mappings: WeakValueDictionary[File, mmap.mmap] = WeakValueDictionary()


@dataclass(frozen=True)
class File:
    path: Path
    size: int
    modified: int

    @staticmethod
    def at(path: Path) -> File:
        if not path.is_file():
            raise CheckpointError(f"{path} is missing")
        status = path.stat()
        return File(path, status.st_size, status.st_mtime_ns)

    def map(self) -> mmap.mmap:
        mapping = _mappings.get(self)
        if mapping is None:
            if File.at(self.path) != self:
                raise CheckpointError(f"{self.path} has changed since it was opened: load it again")
            with self.path.open("rb") as stream:
                mapping = _mappings[self] = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        return mapping


@dataclass(frozen=True)
class Stored:
    name: str
    dtype: str
    shape: tuple[int, ...]
    file: File
    offset: int
    nbytes: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_cut_off(self) -> bool:
        return self.offset + self.nbytes > self.file.size

    def bytes(self) -> Array:
        return np.frombuffer(self.file.map(), np.uint8, self.nbytes, self.offset)

    def array(self) -> Array:
        if self.dtype not in DTYPES:
            raise self.error(f"has dtype {self.dtype}, which NumPy cannot hold")
        # MLX does not pad its header, and few libraries expect a misaligned array.
        return np.require(self.bytes().view(DTYPES[self.dtype]).reshape(self.shape), requirements="A")

    def error(self, complaint: str) -> CheckpointError:
        return CheckpointError(f"{self.file.path}: {self.name!r} {complaint}")


class Store:
    """The stored tensors that no entry has taken yet."""

    def __init__(self, damage: Damage) -> None:
        self.damage = damage
        self.files: list[File] = []
        self.metadata: dict[str, tuple[File, str]] = {}
        self.tensors: dict[str, Stored] = {}
        # Why a tensor cannot be had, so that its absence is not reported as further damage.
        self._lost: dict[str, CheckpointError] = {}

    def stems(self, *suffixes: str) -> Iterator[tuple[str, Stored]]:
        """Each name's beginning that one of the suffixes follows, with a tensor of that name."""
        found = {
            name.removesuffix(suffix): stored
            for name, stored in self.tensors.items()
            for suffix in suffixes
            if name.endswith(suffix)
        }
        return iter(found.items())

    def take(self, name: str) -> Stored | None:
        if name in self._lost:
            raise self._lost[name]
        return self.tensors.pop(name, None)

    def require(self, name: str, beside: Stored) -> Stored:
        stored = self.take(name)
        if stored is None:
            raise beside.error(f"needs the tensor {name!r}, which is missing")
        return stored

    def lose(self, names: Iterable[str], error: CheckpointError) -> None:
        self.damage.add(error)
        for name in names:
            self._lost[name] = error
            self.tensors.pop(name, None)

    def add(self, stored: Stored) -> None:
        other = self.tensors.setdefault(stored.name, stored)
        if other is not stored:
            self.damage.add(stored.error(f"is also in {other.file.path.name}, and no index says which holds"))

    def read_folder(self, folder: Path) -> None:
        shards = indexed_shards(folder)
        if shards is None:
            single = folder / SINGLE_FILE
            paths = [single] if single.exists() else sorted(folder.glob("[!.]*.safetensors"))
            for path in dict.fromkeys(sibling for found in paths for sibling in numbered_with(found)):
                self.read_file(path)
            return
        listed = {name for names in shards.values() for name in names}
        for shard, names in shards.items():
            self.read_file(folder / shard, names, listed)

    def read_file(self, path: Path, promised: Iterable[str] = (), listed: Container[str] = ()) -> None:
        """`promised` are the tensors that an index puts in this file, and `listed` all that it has."""
        promised = sorted(promised)
        try:
            file = File.at(path)
            self.files.append(file)
            tensors, metadata = _read_header(file)
        except (CheckpointError, OSError) as error:
            held = f"; it should hold {_first_of(promised)}" if promised else ""
            self.lose(promised, CheckpointError(f"{error}{held}"))
            return

        self.metadata |= {key: (file, value) for key, value in metadata.items()}
        for name in sorted({name for name in tensors if name not in listed} | (tensors.keys() & promised)):
            self.add(tensors[name])
        in_order = sorted(tensors.values(), key=lambda stored: stored.offset)
        self.lose_truncated(file, [stored.name for stored in in_order if stored.is_cut_off])
        for name in promised:
            if name not in tensors:
                self.lose([name], CheckpointError(f"{path}: {name!r} is missing, though {INDEX} lists it"))

    def lose_truncated(self, file: File, cut: list[str]) -> None:
        if cut:
            complaint = f"is truncated: it ends after {file.size} bytes, which cuts off {_first_of(cut)}"
            self.lose(cut, CheckpointError(f"{file.path} {complaint}"))


def _first_of(names: list[str]) -> str:
    return repr(names[0]) + (f" and {len(names) - 1} more" if names[1:] else "")


def _read_header(file: File) -> tuple[dict[str, Stored], dict[str, str]]:
    """The library validates the file. It neither tells offsets, nor which tensors a short file has lost."""
    from safetensors import SafetensorError, safe_open

    with file.path.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        text = stream.read(length) if length <= _MAX_HEADER_BYTES else b""

    def parse() -> tuple[dict[str, Stored], dict[str, str]]:
        header = json.loads(text)
        metadata = header.pop("__metadata__", None) or {}
        tensors = {}
        for name, row in header.items():
            start, end = row["data_offsets"]
            tensors[name] = Stored(
                name, row["dtype"], (*row["shape"],), file, 8 + length + start, end - start
            )
        return tensors, metadata

    try:
        with safe_open(file.path, "numpy"):
            return parse()
    except SafetensorError as error:
        if "not fully covered" in str(error) or "MetadataIncompleteBuffer" in str(error):
            tensors, metadata = parse()
            if any(stored.is_cut_off for stored in tensors.values()):
                return tensors, metadata
        if length == int.from_bytes(b"version ", "little"):
            raise CheckpointError(f"{file.path} is a Git LFS pointer: run git lfs pull") from error
        raise CheckpointError(f"{file.path} is truncated or is not a safetensors file ({error})") from error


def indexed_shards(folder: Path) -> dict[str, list[str]] | None:
    """The tensors of each shard, or None if no index describes the folder."""
    if not os.path.lexists(folder / INDEX):
        return None
    index = Settings.read(folder / INDEX)
    weight_map = index.section("weight_map")
    if not weight_map:
        raise index.error("weight_map", "is missing or empty")
    shards: dict[str, list[str]] = {}
    for name in weight_map.values:
        shard = Path(weight_map.require(name, str))
        # Links are left alone: a hub snapshot is made of them.
        if shard.is_absolute() or ".." in shard.parts:
            raise index.error(
                "weight_map", f"puts {name!r} in {str(shard)!r}, outside the checkpoint's folder"
            )
        shards.setdefault(str(shard), []).append(name)
    # Saving a model whole leaves its old index behind.
    is_stale = SINGLE_FILE not in shards and (folder / SINGLE_FILE).exists()
    return None if is_stale else dict(sorted(shards.items()))


def numbered_with(path: Path) -> list[Path]:
    """All the files of a set that is named as in model-00002-of-00005.gguf."""
    match = _NUMBERED.search(path.name)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        return [path]
    zeroth, *paths = (
        path.with_name(_NUMBERED.sub(rf"-{number:05}-of-\2", path.name))
        for number in range(int(match[2]) + 1)
    )
    # Sets that count from zero disagree on where they end.
    return [path] if zeroth.exists() else paths
