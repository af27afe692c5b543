"""Shows compiled kernels: as text, as files or as JSON."""

import base64
import json
import os
import re
import secrets
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import __version__, _core
from .._disassembly import disassemble, gives_source_only, suffixes
from .subjects import Compiled

_KINDS = ("report", "ir", "passes", "source", "binary", "disassembly", "cpp")
_REPORT_FIELDS = (
    *("name", "constants", "instructions", "notes"),
    *("threads", "shared_bytes", "stages", "registers", "spill_bytes"),
)


def parse_kinds(emit: str | None, after: str | None, function: str | None) -> list[str]:
    default = "ir" if after is not None else "cpp" if function is not None else "report"
    kinds = list(dict.fromkeys(kind.strip() for kind in (default if emit is None else emit).split(",")))
    for kind in kinds:
        if kind not in _KINDS:
            raise ValueError(f"unknown kind {kind!r} for --emit: expected one of {', '.join(_KINDS)}")
    for option, value, kind in ("--after", after, "ir"), ("--name", function, "cpp"):
        if value is not None and kind not in kinds:
            raise ValueError(f"{option} needs --emit {kind}")
    return kinds


def write(
    compiled: Compiled,
    kinds: Sequence[str],
    destination: str | None,
    *,
    after: str | None,
    function: str | None,
    as_json: bool,
) -> None:
    """Everything is built before anything is written."""
    if compiled.target == "cpu" and (missing := [k for k in kinds if k not in ("report", "ir", "cpp")]):
        raise ValueError(f"target cpu runs a program as traced, and has no {missing[0]}: use --target sm90")
    if gives_source_only(compiled.target) and "binary" in kinds:
        raise ValueError(
            f"target {compiled.target} has no binary: build --emit source with the vendor's compiler"
        )
    if compiled.plan is not None and "cpp" in kinds:
        raise ValueError("--emit cpp takes FILE.py:FUNCTION: C++ calls the library's operations directly")
    parts = [
        {kind: _part(kernel, kind, after, function) for kind in kinds if kind != "report"}
        for kernel in compiled.kernels
    ]
    if as_json:
        files = {"kernels.json": _json(compiled, parts).encode()}
    else:
        files = dict(_files(compiled, parts, with_report="report" in kinds))

    if destination is not None and (destination.endswith(os.sep) or Path(destination).is_dir()):
        Path(destination).mkdir(parents=True, exist_ok=True)
        for name, contents in files.items():
            _replace(Path(destination, name), contents)
        return

    if not as_json and ({"binary", "cpp"} & set(kinds)) and len(files) > 1:
        raise ValueError(f"this makes {len(files)} files that cannot be joined: name a folder, as -o out/")
    heading = "// ---- {} ----\n" if len(files) > 1 else ""
    joined = b"\n".join(heading.format(name).encode() + contents for name, contents in files.items())
    if destination is not None:
        if compiled.file is not None and Path(destination).exists() and compiled.file.samefile(destination):
            raise ValueError(f"-o {destination} would overwrite the program")
        _replace(Path(destination), joined)
    elif "binary" in kinds and not as_json and sys.stdout.isatty():
        raise ValueError("machine code is not for a terminal: name a file with -o")
    else:
        sys.stdout.buffer.write(joined)
        sys.stdout.buffer.flush()


def _part(kernel: _core.CompiledKernel, kind: str, after: str | None, function: str | None) -> Any:
    match kind:
        case "ir":
            return kernel.ir if after is None else kernel.ir_after(after)
        case "passes":
            return {name: kernel.ir_after(name) for name in ("traced", *kernel.passes)}
        case "source":
            return kernel.source
        case "binary":
            return kernel.binary()
        case "disassembly":
            return disassemble(kernel)
        case _:
            return kernel.to_cpp(function)


def _files(
    compiled: Compiled, parts: Sequence[dict[str, Any]], *, with_report: bool
) -> Iterator[tuple[str, bytes]]:
    endings = {"ir": "ir", "cpp": "hpp"} | suffixes(compiled.target)
    if with_report:
        yield "report.txt", _report(compiled).encode()
    for index, (kernel, of_kernel) in enumerate(zip(compiled.kernels, parts, strict=True)):
        stem = re.sub(r"\W", "_", kernel.name)
        if len(parts) > 1:
            stem = f"{index}_{stem}"
        for kind, part in of_kernel.items():
            if kind == "passes":
                for number, (name, text) in enumerate(part.items()):
                    yield f"{stem}.{number:02}_{name}.ir", text.encode()
            else:
                yield f"{stem}.{endings[kind]}", part if kind == "binary" else part.encode()


def _report(compiled: Compiled) -> str:
    lines = [str(kernel.report()) for kernel in compiled.kernels]
    if (plan := compiled.plan) is not None:
        # An explanation's own reports lack the registers, as it assembles nothing.
        summary = str(plan).partition("\n")[0]
        lines = [summary, *lines, *(f"note: {note}" for note in plan.notes)]
    return "\n".join(lines) + "\n"


def _json(compiled: Compiled, parts: Sequence[dict[str, Any]]) -> str:
    plan = compiled.plan
    document = {
        "version": __version__,
        "target": compiled.target,
        "scratch_bytes": 0 if plan is None else plan.scratch_bytes,
        "notes": [] if plan is None else plan.notes,
        "kernels": [
            {field: getattr(kernel.report(), field) for field in _REPORT_FIELDS} | of_kernel
            for kernel, of_kernel in zip(compiled.kernels, parts, strict=True)
        ],
    }
    return json.dumps(document, indent=2, default=lambda binary: base64.b64encode(binary).decode()) + "\n"


def _replace(path: Path, contents: bytes) -> None:
    """The file appears whole or not at all."""
    if path.exists() and not path.is_file():
        # A rename would replace the device or the pipe itself.
        path.write_bytes(contents)
        return
    target = path.resolve()
    draft = target.with_name(f".microtile-{secrets.token_hex(8)}")
    try:
        draft.write_bytes(contents)
        draft.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error
    finally:
        draft.unlink(missing_ok=True)
