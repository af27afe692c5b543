"""Finds NVRTC in NVIDIA's wheels, where the dynamic loader does not look."""

import os
from importlib.util import find_spec
from pathlib import Path


def prefer_wheel() -> None:
    """Points the runtime at an installed wheel, unless the user has chosen a library."""
    spec = find_spec("nvidia")
    folders = (spec.submodule_search_locations if spec else None) or []
    libraries = [path for folder in folders for path in Path(folder).glob("*/lib/libnvrtc.so.1[2-9]")]
    if libraries:
        # A driver runs code from older compilers, but not from a newer major version.
        os.environ.setdefault("MICROTILE_NVRTC", str(min(libraries, key=lambda path: path.name)))
