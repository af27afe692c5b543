"""A folder of safetensors shards that appears whole or not at all."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .._frameworks import Array
from .locating import SIDE_FOLDERS
from .storage import INDEX, SINGLE_FILE

_UNITS = {"": 1, "B": 1} | {
    prefix + unit: base**power
    for power, prefix in enumerate("KMGT", 1)
    for unit, base in (("B", 1000), ("IB", 1024))
}


def parse_size(size: int | str) -> int:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *([A-Z]*)", str(size).upper())
    if match is None or match[2] not in _UNITS or float(match[1]) * _UNITS[match[2]] < 1:
        raise ValueError(f"a shard's size is a positive number of bytes or such as '5GB', got {size!r}")
    return int(float(match[1]) * _UNITS[match[2]])


def check_destination(path: Path, inputs: Iterable[Path], *, overwrite: bool) -> Path:
    """The folder to write, with links followed."""
    target = path.expanduser().resolve()
    if target.suffix in (".safetensors", ".gguf"):
        raise ValueError(f"{path} names a file, but a checkpoint is a folder with a config.json")
    for source in inputs:
        # A link and what it leads to are both the input's.
        if any(target == place or target in place.parents for place in _places(source)):
            raise ValueError(f"writing {path} would overwrite the input, {source}")
    if os.path.ismount(target):
        raise ValueError(
            f"{path} is a mount point, which cannot be replaced in one step: name a folder in it"
        )
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        _check_replaceable(path, target)
        if not overwrite:
            raise FileExistsError(f"{path} exists: pass --overwrite or overwrite=True to replace it")
    if target.exists() and target.samefile(os.curdir):
        raise ValueError(f"{path} is the working folder, which would be replaced: name a folder in it")
    return target


def _check_replaceable(path: Path, target: Path) -> None:
    """A slip of the path must not delete other models, or a repository."""
    if not (target / "config.json").exists() or not any(target.glob("*.safetensors")):
        raise FileExistsError(f"{path} exists and is not a checkpoint, so it is never replaced")
    side_folders = {folder for pattern in SIDE_FOLDERS for folder in target.glob(pattern)}
    for inner in sorted(target.iterdir()):
        if inner.is_dir() and inner not in side_folders:
            raise FileExistsError(f"{path} holds the folder {inner.name} too, so it is never replaced")


def _places(path: Path) -> tuple[Path, Path]:
    return path.resolve(), path.parent.resolve() / path.name


@contextmanager
def staged(target: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yields an empty folder, which takes the target's place if the body succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".microtile-partial-", dir=target.parent) as scratch:
        # The temporary folder itself is private, whatever the umask.
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        yield new
        for path in [*new.rglob("*"), new]:
            _flush(path)
        try:
            if overwrite and target.exists():
                target.rename(old)
            new.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
    _flush(target.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def copy_files(files: Iterable[Path], source: Path, destination: Path) -> None:
    for file in files:
        copy = destination / file.relative_to(source)
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(file, copy)


class Shards:
    """Holds tensors until they fill a shard."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._pending: dict[str, Array] = {}
        self._pending_bytes = 0
        self._count = 0
        self._shard_of: dict[str, int] = {}
        self.total_bytes = 0

    def make_room(self, nbytes: int) -> None:
        if self._pending and self._pending_bytes + nbytes > self._max_bytes:
            self._write()

    def add(self, tensors: dict[str, Array]) -> None:
        """They go in one shard."""
        nbytes = sum(array.nbytes for array in tensors.values())
        self.make_room(nbytes)
        for name, array in tensors.items():
            if name in self._shard_of or name == "__metadata__":
                raise ValueError(f"the stored name {name!r} is already taken")
            self._shard_of[name] = self._count
            # This copies a view of a mapped file, which would keep all of that file's pages resident.
            self._pending[name] = np.require(array, requirements=("C", "W"))
        self._pending_bytes += nbytes
        self.total_bytes += nbytes

    def finish(self) -> None:
        self._write()
        names = [f"model-{number:05}-of-{self._count:05}.safetensors" for number in range(1, self._count + 1)]
        for number, name in enumerate(names if names[1:] else [SINGLE_FILE]):
            (self._folder / f"{number}.shard").rename(self._folder / name)
        if names[1:]:
            weight_map = {name: names[number] for name, number in self._shard_of.items()}
            index = {"metadata": {"total_size": self.total_bytes}, "weight_map": weight_map}
            write_json(self._folder / INDEX, index)

    def _write(self) -> None:
        from safetensors import SafetensorError
        from safetensors.numpy import save_file

        path = self._folder / f"{self._count}.shard"
        try:
            save_file(self._pending, path, {"format": "pt"})
        except SafetensorError as error:
            raise OSError(f"cannot write to {self._folder.parent.parent}: {error}") from error
        # The library makes its files private, whatever the umask.
        path.chmod(self._folder.stat().st_mode & 0o666)
        self._pending, self._pending_bytes = {}, 0
        self._count += 1
