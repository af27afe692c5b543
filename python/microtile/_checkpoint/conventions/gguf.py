"""GGUF, llama.cpp's file format. Tensors keep its names and its order of rows."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._frameworks import Array
from ..._scaled_tensor import ScaledTensor
from .. import numerics
from ..entries import Dense, Entry, Scaled
from ..errors import CheckpointError
from ..storage import DTYPES, File, Store, Stored, numbered_with

# The format, and the scales and bytes of a record.
_RECORDS = {"MXFP4": ("mxfp4", 1, 17), "NVFP4": ("nvfp4", 4, 36)}


@dataclass
class Records(Scaled):
    """FP4 whose scales lie among its codes, which are in another order, so that reading it copies it."""

    def __post_init__(self) -> None:
        self.shape = self.data.shape
        self._check_factor_shapes()

    def read(self) -> ScaledTensor:
        _, num_scales, num_bytes = _RECORDS[self.data.dtype]
        data, scales = numerics.split_ggml_records(self.data.bytes().reshape(-1, num_bytes), num_scales)
        *rows, k = self.shape
        blocks = k // numerics.block_size(self.format)
        return self._wrap(data.reshape(*rows, k // 2), scales.reshape(*rows, blocks), self.data)


@dataclass
class OtherQuantized(Entry):
    """Such as the Q8_0 around gpt-oss's experts. No format holds it, so the gguf library widens it."""

    def __post_init__(self) -> None:
        self.shape = self.data.shape

    @property
    def type(self) -> str:
        return self.data.dtype

    def read(self) -> Array:
        import gguf

        try:
            rows = self.data.bytes().reshape(math.prod(self.shape[:-1]), -1)
            return gguf.dequantize(rows, gguf.GGMLQuantizationType[self.type]).reshape(self.shape)
        except (NotImplementedError, ValueError) as error:
            raise self.data.error(
                f"is {self.type}, and the gguf library cannot decode it: {error}"
            ) from error


def read(path: Path, store: Store) -> list[Entry]:
    paths = numbered_with(path)
    for part in paths:
        with store.damage.noted():
            _read_file(File.at(part), len(paths), store)

    entries: list[Entry] = []
    for stored in [stored for stored in store.tensors.values() if stored.dtype in _RECORDS]:
        with store.damage.noted():
            store.take(stored.name)
            format, stem = _RECORDS[stored.dtype][0], stored.name.removesuffix(".weight")
            entry = Records(stored.name, stored, format)
            if format == "nvfp4":
                factor, input_factor = store.take(f"{stem}.scale"), store.take(f"{stem}.input_scale")
                inputs = format if input_factor else None
                entry = Records(
                    stored.name, stored, format, factor=factor, activation=inputs, input_factor=input_factor
                )
            entries.append(entry)
    for name, stored in store.tensors.items():
        entries.append(Dense(name, stored) if stored.dtype in DTYPES else OtherQuantized(name, stored))
    return entries


def _read_file(file: File, num_files: int, store: Store) -> None:
    import gguf

    cut: list[str] = []

    class Reader(gguf.GGUFReader):
        """The library reads past the end of a file unawares, and then fails without naming a tensor."""

        def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
            if offset + int(count) * np.dtype(dtype).itemsize > file.size:
                raise EOFError("it ends within its header")
            return super()._get(offset, dtype, count, override_order)

        def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
            whole = []
            for field in fields:
                try:
                    super()._build_tensors(start_offs, [field])
                    whole += self.tensors
                except EOFError:
                    cut.append(field.name)
                except (IndexError, ValueError) as error:
                    raise ValueError(f"{field.name!r}: {error}") from error
            self.tensors = whole

    store.files.append(file)
    try:
        reader = Reader(file.path)
    except (EOFError, KeyError, ValueError) as error:
        raise CheckpointError(f"{file.path} cannot be read as GGUF: {error}") from error
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise CheckpointError(f"{file.path} is big-endian, which is not supported")
    count = reader.get_field("split.count")
    if count is not None and count.contents() not in (0, num_files):
        raise CheckpointError(
            f"{file.path} is one of {count.contents()} files, which must keep names such as "
            f"model-00001-of-{count.contents():05}.gguf"
        )
    for tensor in reader.tensors:
        shape = tuple(reversed(tensor.shape.tolist()))
        store.add(
            Stored(tensor.name, tensor.tensor_type.name, shape, file, tensor.data_offset, tensor.n_bytes)
        )
    store.lose_truncated(file, cut)
