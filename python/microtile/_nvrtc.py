"""Finds NVRTC and its tools in NVIDIA's wheels, where neither the dynamic loader nor the shell looks."""

import os
from importlib.util import find_spec
from pathlib import Path


def in_wheels(pattern: str) -> list[Path]:
    spec = find_spec("nvidia")
    folders = (spec.submodule_search_locations if spec else None) or []
    return [path for folder in folders for path in Path(folder).glob(pattern)]


def prefer_wheel() -> None:
    """Points the runtime at an installed wheel, unless the user has chosen a library."""
    if libraries := in_wheels("*/lib/libnvrtc.so.1[2-9]"):
        # A driver runs code from older compilers, but not from a newer major version.
        os.environ.setdefault("MICROTILE_NVRTC", str(min(libraries, key=lambda path: path.name)))
