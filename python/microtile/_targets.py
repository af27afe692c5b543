"""For `microtile targets`: how far each target has been checked, and what this machine can do for it."""

import json
import platform
from typing import Any

from . import __version__, _core

_MEANS = ("device", "compiler", "simulator")


def survey() -> list[dict[str, Any]]:
    """Each of `_MEANS` is True, False with a reason under "missing", or None where it does not apply."""
    cpu = {"name": "cpu", "checked": "run on hardware", "devices": {"cpu": platform.machine()}}
    rows = [cpu | {"missing": {"device": None}}, *_core.survey_targets()]
    for row in rows:
        found = row.pop("missing")
        row |= {means: found[means] is None if means in found else None for means in _MEANS}
        row["missing"] = {means: reason for means, reason in found.items() if reason is not None}
    return rows


def print_json(rows: list[dict[str, Any]]) -> None:
    print(json.dumps({"version": __version__, "targets": rows}, indent=2))


def print_table(rows: list[dict[str, Any]]) -> None:
    marks = {True: "yes", False: "no", None: "-"}
    table = [["target", *_MEANS, "checked"]]
    for row in rows:
        device = ",".join(row["devices"]) or marks[row["device"]]
        table.append([row["name"], device, marks[row["compiler"]], marks[row["simulator"]], row["checked"]])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        print("  ".join(map(str.ljust, cells, widths)).rstrip())
    if reasons := dict.fromkeys(reason for row in rows for reason in row["missing"].values()):
        print("", *reasons, sep="\n")
