"""Machine code as text, from the vendors' own disassemblers."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from . import _core
from ._nvrtc import in_wheels


def suffixes(target: str) -> dict[str, str]:
    """How the files of a target's source, machine code and disassembly end."""
    if gives_source_only(target):
        return {"source": "cpp" if target.endswith("-pto") else "asc"}
    endings = ("hip", "hsaco", "s") if _is_amd(target) else ("cu", "cubin", "sass")
    return dict(zip(("source", "binary", "disassembly"), endings, strict=True))


def disassembler(target: str) -> list[str]:
    """The command that prints a file of the target's machine code."""
    if target == "cpu":
        raise ValueError("target cpu runs a program as traced, and has no disassembly")
    if gives_source_only(target):
        raise ValueError(f"target {target} gives source for the vendor's compiler, and has no disassembly")
    if _is_amd(target):
        if program := shutil.which("llvm-objdump-22") or shutil.which("llvm-objdump"):
            return [program, "--disassemble", "--symbolize-operands"]
        raise _core.DeviceError(f"disassembling {target} needs llvm-objdump-22: install the package llvm-22")
    if program := next(map(str, in_wheels("*/bin/nvdisasm")), None) or shutil.which("nvdisasm"):
        return [program, "--print-code"]
    raise _core.DeviceError(
        f"disassembling {target} needs nvdisasm: install the CUDA toolkit or PyPI's nvidia-cuda-nvdisasm"
    )


def disassemble(kernel: _core.CompiledKernel) -> str:
    command = disassembler(kernel.target)
    with tempfile.TemporaryDirectory() as folder:
        name = f"kernel.{suffixes(kernel.target)['binary']}"
        Path(folder, name).write_bytes(kernel.binary())
        command[0] = str(Path(command[0]).absolute())
        done = subprocess.run([*command, name], cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        raise _core.DeviceError(f"{command[0]} cannot disassemble {kernel.name}: {done.stderr.strip()}")
    return done.stdout


def gives_source_only(target: str) -> bool:
    return "ascend950" in target


def _is_amd(target: str) -> bool:
    return target.endswith("gfx950")
