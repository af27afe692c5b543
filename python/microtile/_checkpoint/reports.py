"""What the commands print. Each report is first a JSON object, and its text is made from that."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .entries import Dense, Entry, Scaled
from .loading import Contents
from .quantizing import Plan

Report = dict[str, Any]


def _sizes(entries: Iterable[Entry]) -> Report:
    entries = list(entries)
    weights, nbytes = sum(math.prod(entry.shape) for entry in entries), sum(entry.nbytes for entry in entries)
    bits = round(8 * nbytes / weights, 4) if weights else 0
    return {"tensors": len(entries), "weights": weights, "bytes": nbytes, "bits_per_weight": bits}


def _inputs(entry: Entry) -> str | None:
    return entry.activation if isinstance(entry, Scaled) else None


def inspection(contents: Contents) -> Report:
    kinds: dict[tuple[str, str | None], list[Entry]] = {}
    for entry in sorted(contents.entries.values(), key=lambda entry: (isinstance(entry, Dense), entry.type)):
        kinds.setdefault((entry.type, _inputs(entry)), []).append(entry)
    return {
        "path": str(contents.path),
        "convention": contents.convention,
        "model_type": contents.config.get("model_type"),
        "kv_cache": contents.kv_cache,
        "files": [file.path.name for file in contents.files],
        "formats": [
            {"format": format, "input_format": inputs} | _sizes(entries)
            for (format, inputs), entries in kinds.items()
        ],
        "total": _sizes(contents.entries.values()),
        "damage": list(contents.damage.errors),
        "tensors": [
            {
                "name": name,
                "format": entry.type,
                "input_format": _inputs(entry),
                "shape": entry.shape,
                "bytes": entry.nbytes,
                "file": entry.data.file.path.name,
            }
            for name, entry in contents.entries.items()
        ],
    }


def print_inspection(report: Report, *, tensors: bool, values_checked: bool) -> None:
    if tensors:
        rows = [
            [row["name"], row["format"], _shape(row["shape"]), _bytes(row["bytes"])]
            for row in report["tensors"]
        ]
        _print_table(["tensor", "format", "shape", "size"], rows, text_columns=3)
        print()
    facts = {
        "path": report["path"],
        "convention": report["convention"] or "none",
        "model": report["model_type"],
        "KV cache": report["kv_cache"],
        "files": len(report["files"]),
    }
    for label, fact in facts.items():
        if fact is not None:
            print(f"{label:12}{printable(fact)}")
    print()
    _print_table(
        ["format", "inputs", "tensors", "weights", "size", "bits/weight"],
        [
            [
                row["format"],
                row.get("input_format") or "",
                row["tensors"],
                f"{row['weights']:,}",
                _bytes(row["bytes"]),
                f"{row['bits_per_weight']:.2f}",
            ]
            for row in [*report["formats"], {"format": "all"} | report["total"]]
        ],
        text_columns=2,
    )
    print()
    for message in report["damage"]:
        print("damage:", printable(message))
    if not report["damage"]:
        print("no damage" if values_checked else "no damage in the headers; values were not read")


def errors(plan: Plan) -> Report:
    return {
        "path": str(plan.source.path),
        "recipes": [
            {
                "name": str(recipe),
                "format": recipe.format,
                "rule": recipe.rule,
                "bits_per_weight": recipe.bits,
                "error": plan.total_error(recipe),
            }
            for recipe in plan.recipes
        ],
        "layers": [
            {
                "name": name,
                "shape": layer.shape,
                "errors": {str(recipe): error.relative for recipe, error in layer.errors.items()},
            }
            for name, layer in plan.layers.items()
        ],
        "left_dense": plan.left_dense,
    }


def print_errors(report: Report) -> None:
    recipes = report["recipes"]
    rows = [
        [layer["name"], _shape(layer["shape"]), *(f"{error:.5f}" for error in layer["errors"].values())]
        for layer in report["layers"]
    ]
    rows.append(["all: relative L2 error", "", *(f"{recipe['error']:.5f}" for recipe in recipes)])
    rows.append(["bits/weight", "", *(f"{recipe['bits_per_weight']:.2f}" for recipe in recipes)])
    _print_table(["layer", "shape", *(recipe["name"] for recipe in recipes)], rows, text_columns=2)
    _print_left_dense(report["left_dense"])


def print_quantized(report: Report) -> None:
    [recipe] = report["recipes"]
    worst = max(report["layers"], key=lambda layer: layer["errors"][recipe["name"]])
    print(
        f"quantized {len(report['layers'])} layers to {recipe['name']}: "
        f"relative L2 error {recipe['error']:.5f}, "
        f"at most {worst['errors'][recipe['name']]:.5f} in {printable(worst['name'])}"
    )
    _print_left_dense(report["left_dense"])
    print_written(report["output"])


def written(contents: Contents) -> Report:
    files = [file.path.name for file in contents.files]
    summary = {"path": str(contents.path), "convention": contents.convention, "files": files}
    return summary | _sizes(contents.entries.values())


def print_written(report: Report) -> None:
    print(
        f"wrote {printable(report['path'])}: {report['convention'] or 'dense'}, {_bytes(report['bytes'])}, "
        f"{report['bits_per_weight']:.2f} bits/weight"
    )


def _print_left_dense(reasons: dict[str, str]) -> None:
    for reason, count in Counter(reasons.values()).items():
        first = next(name for name, why in reasons.items() if why == reason)
        print(f"left dense ({reason}): {printable(first)}" + (f" and {count - 1} more" if count > 1 else ""))


def check_plot(path: Path) -> None:
    """Before the work, which may take minutes."""
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ImportError as error:
        raise ValueError("--plot needs matplotlib: pip install 'microtile[plot]'") from error
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"--plot takes a file such as errors.png, .svg or .pdf, got {str(path)!r}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"--plot: there is no folder {path.parent}")


def plot_errors(report: Report, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    axes = figure.subplots()
    layers = report["layers"]
    for recipe in report["recipes"]:
        label = f"{recipe['name']}, {recipe['bits_per_weight']:g} bits"
        # Zero has no place on a logarithmic axis.
        values = [layer["errors"][recipe["name"]] or math.nan for layer in layers]
        axes.plot(values, marker=".", markersize=4, linewidth=0.7, label=label)
    ticks = range(0, len(layers), math.ceil(len(layers) / 24))
    names = [layers[tick]["name"].removesuffix(".weight").removeprefix("model.") for tick in ticks]
    axes.set_xticks(ticks, names, rotation=40, horizontalalignment="right", fontsize=7, parse_math=False)
    axes.set_ylabel("relative L2 error")
    if any(recipe["error"] for recipe in report["recipes"]):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "2346" else "")
    axes.grid(which="both", alpha=0.3)
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=150)


def printable(value: object) -> str:
    """A name in a file must not steer the terminal."""
    return str(value) if str(value).isprintable() else repr(value)


def _shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _bytes(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**power:.{min(power, 1)}f} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"


def _print_table(head: list[str], rows: list[list[Any]], *, text_columns: int) -> None:
    """Names are never wrapped or cut, so that the lines can be searched."""
    table = [[printable(cell) for cell in row] for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = (f"{cell:{'<' if i < text_columns else '>'}{widths[i]}}" for i, cell in enumerate(row))
        print("  ".join(cells).rstrip())
