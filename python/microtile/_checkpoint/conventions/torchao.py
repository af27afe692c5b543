"""The convention of torchao, which describes each tensor in the metadata of its safetensors file."""

from collections.abc import Iterator

from .. import numerics
from ..entries import Entry, Packed, PlainFp8
from ..settings import Settings
from ..storage import Store, Stored
from .base import Reader

_MX_FORMATS = {"float8_e4m3fn": "mxfp8_e4m3", "float8_e5m2": "mxfp8_e5m2", "float4_e2m1fn_x2": "mxfp4"}
_PARTS = ("qdata", "scale", "per_tensor_scale", "act_per_tensor_scale")


def _prefix(name: str) -> str:
    module, dot, parameter = name.rpartition(".")
    return f"{module}{dot}_{parameter}_"


def _mx_format(settings: Settings) -> str:
    """A format, or else torchao's name for the elements."""
    element = settings.values.get("elem_dtype")
    if not isinstance(element, str):
        element = settings.section("elem_dtype").require("_data", str)
    return _MX_FORMATS.get(element, element)


class Input(Reader):
    convention = "torchao"

    def __init__(self, store: Store) -> None:
        self._metadata = store.metadata

    def weights(self, store: Store) -> Iterator[tuple[str, Stored]]:
        for name in self._metadata:
            parts = (store.tensors.get(_prefix(name) + part) for part in _PARTS)
            if witness := next(filter(None, parts), None):
                yield name, witness

    def entry(self, stem: str, witness: Stored, store: Store) -> Entry:
        file, text = self._metadata[stem]
        described = Settings.parse(text, file.path, "__metadata__", stem)
        kind, settings = described.require("_type", str), described.section("_data")
        if kind not in ("MXTensor", "NVFP4Tensor", "Float8Tensor"):
            raise witness.error(
                f"is part of a {kind}: expected an MXTensor, an NVFP4Tensor or a Float8Tensor"
            )
        names = dict.fromkeys(["qdata", "scale", *described.items("_tensor_data_names", str)])
        parts = {name: store.require(_prefix(stem) + name, witness) for name in names}
        for name, part in parts.items():
            if name not in _PARTS:
                raise part.error(f"is a term of a {kind} that is not supported")
        data, scales = parts["qdata"], parts["scale"]
        if kind == "Float8Tensor":
            block = settings.items("block_size", int)
            return PlainFp8(stem, data, scales, (block[0], block[-1]) if block else None)

        format = "nvfp4" if kind == "NVFP4Tensor" else _mx_format(settings)
        if format not in ("nvfp4", *_MX_FORMATS.values()):
            raise data.error(f"has elements of {format}, which torchao does not pack: it is not supported")
        declared, size = settings.require("block_size", int), numerics.block_size(format)
        if declared != size:
            raise data.error(f"is {format}, with blocks of {size}, but its block_size is {declared}")
        inputs = settings.section("act_quant_kwargs").section("_data")
        return Packed(
            stem,
            data,
            format,
            scales,
            factor=parts.get("per_tensor_scale"),
            activation=None if not inputs else "nvfp4" if format == "nvfp4" else _mx_format(inputs),
            input_factor=parts.get("act_per_tensor_scale"),
            scale_layout="nvidia_128x4" if settings.get("is_swizzled_scales", bool) else "row_major",
        )
