"""The convention of mlx-lm. Its 32-bit words, read as bytes, are ordinary codes."""

from collections.abc import Iterator

from .. import numerics
from ..entries import Entry, Packed
from ..settings import Settings
from ..storage import Store, Stored
from .base import Reader, quantized_modules

_FORMATS = {"mxfp4": "mxfp4", "mxfp8": "mxfp8_e4m3", "nvfp4": "nvfp4"}


class Input(Reader):
    convention = "mlx"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def weights(self, store: Store) -> Iterator[tuple[str, Stored]]:
        return quantized_modules(store, ".scales")

    def entry(self, stem: str, witness: Stored, store: Store) -> Entry:
        data = store.require(f"{stem}.weight", witness)
        is_overridden = isinstance(self._settings.values.get(stem), dict)
        settings = self._settings.section(stem) if is_overridden else self._settings
        mode = settings.get("mode", str) or "affine"
        if mode not in _FORMATS:
            raise data.error(f"has the mode {mode!r}, says {settings}: expected {', '.join(_FORMATS)}")

        format = _FORMATS[mode]
        for key, value in (
            ("bits", numerics.element_bits(format)),
            ("group_size", numerics.block_size(format)),
        ):
            if settings.get(key, int) not in (None, value):
                raise data.error(
                    f"is {mode}, whose {key} is {value}, but {settings} has {settings.values[key]}"
                )
        for term in "biases", "global_scale":
            if extra := store.take(f"{stem}.{term}"):
                raise extra.error(f"is not supported beside weights of {mode}")
        return Packed(data.name, data, format, store.require(f"{stem}.scales", data))
