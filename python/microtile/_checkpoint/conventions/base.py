"""What a convention implements, to be read and to be written."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import ml_dtypes
import numpy as np

from ..._frameworks import Array
from ..._scaled_tensor import ScaledTensor
from ..entries import Entry
from ..storage import Store, Stored

CODE_DTYPES = ("U8", "U32", "F8_E4M3")
FP8_CACHE = "FP8"
"""A KV cache of E4M3 under one calibrated scale, which is the kind that both writers can declare."""


class Reader(ABC):
    convention: ClassVar[str]
    kv_cache: str | None = None

    @abstractmethod
    def weights(self, store: Store) -> Iterator[tuple[str, Stored]]:
        """The stem of each weight of which any part is there, and such a part for errors to name."""

    @abstractmethod
    def entry(self, stem: str, witness: Stored, store: Store) -> Entry:
        """Takes the weight's parts out of the store."""


def quantized_modules(store: Store, *suffixes: str) -> Iterator[tuple[str, Stored]]:
    """Those with one of the suffixes, or with a weight of codes, whose scales may have been lost."""
    coded = {stem: part for stem, part in store.stems(".weight") if part.dtype in CODE_DTYPES}
    return iter((dict(store.stems(*suffixes)) | coded).items())


@dataclass(frozen=True, order=True)
class Scheme:
    format: str
    activation: str
    """A format, or empty for a layer whose inputs stay as they are."""


@dataclass
class Layers:
    """What a writer's config describes."""

    packed: dict[Scheme, list[str]] = field(default_factory=dict)
    dense: list[str] = field(default_factory=list)
    dense_stacks: list[str] = field(default_factory=list)
    has_fp8_cache: bool = False


class Writer(ABC):
    convention: ClassVar[str]
    formats: ClassVar[tuple[str, ...]]

    def check_weight(self, name: str, shape: tuple[int, ...]) -> None:
        if not name.endswith(".weight") or len(shape) < 2:
            raise ValueError(
                f"{self.convention} packs only matrices whose names end with '.weight', got {name!r} of "
                f"shape {list(shape)}"
            )

    @abstractmethod
    def activation_for(self, format: str, wanted: str) -> str:
        """The nearest to `wanted` that the convention can declare for inputs to such weights."""

    @abstractmethod
    def parts(
        self, name: str, q: ScaledTensor, factor: Array, input_factor: float | None
    ) -> dict[str, Array]:
        """`q` has row-major scales, and `factor` one value, or one for each of its matrices."""

    def cache_scale(self, attention: str, letter: str, scale: Array) -> dict[str, Array]:
        """The scale of an attention module's cached keys or values."""
        raise ValueError(f"{self.convention} cannot declare a quantized KV cache")

    @abstractmethod
    def quantization_config(self, layers: Layers) -> dict[str, Any]: ...

    def other_files(self, layers: Layers) -> dict[str, Any]:
        """JSON files beside config.json."""
        return {}


def typed_parts(q: ScaledTensor) -> tuple[Array, Array]:
    """Codes and scales, labelled as E4M3 where they are, and otherwise as bytes."""
    return (
        q.data.view(ml_dtypes.float8_e4m3fn if q.format == "mxfp8_e4m3" else np.uint8),
        q.scales.view(ml_dtypes.float8_e4m3fn if q.format == "nvfp4" else np.uint8),
    )
