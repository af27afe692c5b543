"""What `microtile bench` does: choose cases, check each against float64, time it, and report."""

from .backend import Backend
from .cases import Weight, cases, pairings, weights_in
from .cpu import CpuBackend
from .gpu import GpuBackend
from .measure import measure, target_of
from .report import print_json, print_table, write_disassembly

__all__ = [
    "Weight",
    "backend_for",
    "cases",
    "measure",
    "pairings",
    "print_json",
    "print_table",
    "target_of",
    "weights_in",
    "write_disassembly",
]


def backend_for(device: str) -> Backend:
    return CpuBackend() if device == "cpu" else GpuBackend(device)
