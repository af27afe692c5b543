"""Results as a table for people, or as JSON for scripts."""

import json
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from .. import __version__
from .._disassembly import disassemble, suffixes
from .backend import Backend
from .measure import Result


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
            "time_us": result.seconds * 1e6,
            "tflop_per_s": result.flops_per_second / 1e12,
            "tb_per_s": result.bytes_per_second / 1e12,
            "baseline_time_us": result.baseline_seconds * 1e6,
            "speedup": result.speedup,
            "cold": result.cold,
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
    """A file for each kernel that the timed call launched."""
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


def print_table(results: Sequence[Result], backend: Backend) -> None:
    prefix, unit = ("G", 1e9) if backend.device == "cpu" else ("T", 1e12)
    used: list[list[str]] = []
    for result in results:
        if _matrix_instructions(result) not in used:
            used.append(_matrix_instructions(result))
    labels: dict[str, Callable[[Result], str]] = {
        # Escapes whatever in a file's names could steer the terminal.
        "weight": lambda result: repr(result.case.weight.name)[1:-1],
        "a": lambda result: result.case.a,
        "b": lambda result: result.case.b,
    }
    figures: dict[str, Callable[[Result], str]] = {
        "M": lambda result: str(result.case.m),
        "N": lambda result: str(result.case.weight.n),
        "K": lambda result: str(result.case.weight.k),
        "time us": lambda result: f"{result.seconds * 1e6:.1f}{'' if result.cold else '*'}",
        f"{prefix}FLOP/s": lambda result: f"{result.flops_per_second / unit:.1f}",
        f"{prefix}B/s": lambda result: f"{result.bytes_per_second / unit:.2f}",
        "dense us": lambda result: f"{result.baseline_seconds * 1e6:.1f}",
        "speedup": lambda result: f"{result.speedup:.2f}x",
        "quant error": lambda result: f"{result.quantization_error:.2%}",
        "error": lambda result: f"{result.error:.1e}",
        "instruction": lambda result: f"[{used.index(_matrix_instructions(result)) + 1}]",
        "check": lambda result: "ok" if result.correct else "WRONG",
    }
    if results[0].case.weight.name is None:
        del labels["weight"]

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in labels | figures:
        table.add_column(heading, justify="left" if heading in labels else "right")
    for result in results:
        cells = [cell(result) for cell in (labels | figures).values()]
        table.add_row(*cells, style=None if result.correct else "bold red")

    # Wide enough that no figure is ever cut short to fit a window.
    console = Console(width=1000, markup=False, emoji=False, highlight=False)
    console.print(f"{backend.description}; target {results[0].plan.target}; dense is {backend.baseline}")
    console.print(table)
    for number, instructions in enumerate(used, 1):
        console.print(f"[{number}] {'; '.join(instructions)}")
    if not all(result.cold for result in results):
        console.print("* too small to rotate out of the cache")
