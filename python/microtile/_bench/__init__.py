"""What `microtile bench` does: choose cases, check each against float64, time it, and report."""

from .backend import Backend
from .cases import Weight, cases, pairings, weights_in
from .cpu import CpuBackend
from .cuda import CudaBackend
from .measure import measure
from .report import print_json, print_table

__all__ = ["Weight", "backend_for", "cases", "measure", "pairings", "print_json", "print_table", "weights_in"]


def backend_for(device: str) -> Backend:
    return CpuBackend() if device == "cpu" else CudaBackend(device)
