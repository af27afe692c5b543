"""Results as a table for people, or as JSON for scripts."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from .. import __version__
from .._disassembly import disassemble, suffixes
from .backend import Backend
from .measure import Result, Timing


def print_json(results: Sequence[Result], backend: Backend) -> None:
    rows = [
        {
            "name": result.case.weight.name,
            "a": result.case.a,
            "b": result.case.b,
            "m": result.case.m,
            "n": result.case.weight.n,
            "k": result.case.weight.k,
            "precision": result.case.precision,
            "time_us": (timing := result.timing) and timing.seconds * 1e6,
            "tflop_per_s": timing and timing.flops_per_second / 1e12,
            "tb_per_s": timing and timing.bytes_per_second / 1e12,
            "baseline_time_us": timing and timing.baseline_seconds * 1e6,
            "speedup": timing and timing.speedup,
            "cold": timing and timing.cold,
            "quantization_error": _finite(result.quantization_error),
            "error": _finite(result.error),
            "error_bound": result.error_bound,
            "correct": result.correct,
            "kernels": [f"{kernel.name} {kernel.constants}".strip() for kernel in result.plan.kernels],
            "instructions": _matrix_instructions(result),
        }
        for result in results
    ]
    run = {"version": __version__, "device": backend.device, "hardware": backend.description}
    print(
        json.dumps(
            {**run, "target": results[0].plan.target, "baseline": backend.baseline, "results": rows}, indent=2
        )
    )


def write_disassembly(result: Result, folder: Path) -> None:
    """A file for each kernel that the call launched."""
    case, plan = result.case, result.plan
    stem = f"{case.a}_{case.b}_{case.m}x{case.weight.n}x{case.weight.k}"
    for index, kernel in enumerate(plan._compiled):
        name = f"{stem}_{index}_{kernel.name}.{suffixes(plan.target)['disassembly']}"
        (folder / name).write_text(disassemble(kernel))


def _matrix_instructions(result: Result) -> list[str]:
    """Of the reports' lines, those that say how tiles are multiplied, without the accumulator's name."""
    lines = (line for kernel in result.plan.kernels for line in kernel.instructions)
    return list(dict.fromkeys(line.removeprefix("acc: ") for line in lines if re.search("mma|mfma", line)))


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _speeds(timing: Timing, backend: Backend) -> dict[str, str]:
    prefix, unit = ("G", 1e9) if backend.device == "cpu" else ("T", 1e12)
    return {
        "time us": f"{timing.seconds * 1e6:.1f}{'' if timing.cold else '*'}",
        f"{prefix}FLOP/s": f"{timing.flops_per_second / unit:.1f}",
        f"{prefix}B/s": f"{timing.bytes_per_second / unit:.2f}",
        "dense us": f"{timing.baseline_seconds * 1e6:.1f}",
        "speedup": f"{timing.speedup:.2f}x",
    }


def print_table(results: Sequence[Result], backend: Backend) -> None:
    used = list(dict.fromkeys(tuple(_matrix_instructions(result)) for result in results))

    def cells(result: Result) -> dict[str, str]:
        case, weight = result.case, result.case.weight
        return {
            # Escapes whatever in a file's names could steer the terminal.
            **({} if weight.name is None else {"weight": repr(weight.name)[1:-1]}),
            "a": case.a,
            "b": case.b,
            "M": str(case.m),
            "N": str(weight.n),
            "K": str(weight.k),
            **(_speeds(result.timing, backend) if result.timing else {}),
            "quant error": f"{result.quantization_error:.2%}",
            "error": f"{result.error:.1e}",
            "instruction": f"[{used.index(tuple(_matrix_instructions(result))) + 1}]",
            "check": "ok" if result.correct else "WRONG",
        }

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in cells(results[0]):
        table.add_column(heading, justify="left" if heading in ("weight", "a", "b") else "right")
    for result in results:
        table.add_row(*cells(result).values(), style=None if result.correct else "bold red")

    # Wide enough that no figure is ever cut short to fit a window.
    console = Console(width=1000, markup=False, emoji=False, highlight=False)
    timed = f"dense is {backend.baseline}" if results[0].timing else "a model is checked but not timed"
    console.print(f"{backend.description}; target {results[0].plan.target}; {timed}")
    console.print(table)
    for number, instructions in enumerate(used, 1):
        console.print(f"[{number}] {'; '.join(instructions)}")
    if any(result.timing and not result.timing.cold for result in results):
        console.print("* too small to rotate out of the cache")
