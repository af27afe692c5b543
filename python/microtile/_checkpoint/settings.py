"""JSON objects whose errors name the file and the key."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from .errors import CheckpointError

_Value = TypeVar("_Value")
_KINDS = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "true or false"}


@dataclass(frozen=True)
class Settings:
    values: dict[str, Any]
    file: Path
    keys: tuple[str, ...] = ()

    @staticmethod
    def read(file: Path) -> Settings:
        """Empty if there is no such file."""
        if not file.exists() and not file.is_symlink():
            return Settings({}, file)
        try:
            return Settings.parse(file.read_bytes(), file)
        except OSError as error:
            raise CheckpointError(f"{file} cannot be read: {error.strerror}") from error

    @staticmethod
    def parse(text: str | bytes, file: Path, *keys: str) -> Settings:
        where = Settings({}, file, keys)
        try:
            values = json.loads(text)
        except json.JSONDecodeError as error:
            found = repr(error.doc[error.pos :][:20]) if error.doc[error.pos :] else "the end of the text"
            raise CheckpointError(f"{where} is not valid JSON: {error}, at {found}") from error
        except (ValueError, RecursionError) as error:
            raise CheckpointError(f"{where} is not valid JSON: {error}") from error
        if not isinstance(values, dict):
            raise CheckpointError(f"{where} must hold a JSON object, got {values!r:.60}")
        return Settings(values, file, keys)

    def __bool__(self) -> bool:
        return bool(self.values)

    def __str__(self) -> str:
        return f"{self.file}: {'.'.join(self.keys)}" if self.keys else str(self.file)

    def get(self, key: str, kind: type[_Value]) -> _Value | None:
        value = self.values.get(key)
        if kind is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        if value is not None and type(value) is not kind:
            raise self.error(key, f"must be {_KINDS[kind]}, got {value!r:.60}")
        return value

    def require(self, key: str, kind: type[_Value]) -> _Value:
        value = self.get(key, kind)
        if value is None:
            raise self.error(key, "is missing")
        return value

    def items(self, key: str, kind: type[_Value]) -> list[_Value]:
        items = self.get(key, list) or []
        if wrong := [item for item in items if type(item) is not kind]:
            raise self.error(key, f"holds {wrong[0]!r:.60} in place of {_KINDS[kind]}")
        return items

    def section(self, key: str) -> Settings:
        """Empty if it is absent or null."""
        return Settings(self.get(key, dict) or {}, self.file, (*self.keys, key))

    def sections(self, key: str) -> list[Settings]:
        """The objects in an object, in an order that does not depend on the file's."""
        outer = self.section(key)
        return [outer.section(name) for name in sorted(outer.values)]

    def error(self, key: str, complaint: str) -> CheckpointError:
        return CheckpointError(f"{self.file}: {'.'.join((*self.keys, key))} {complaint}")
