"""Times the CPU's integer product beside ggml's, and quantize beside memcpy, as `microtile bench` does.

python benchmarks/cpu_peers.py -m 1,16,512

ggml is timed if llama-cpp-python is installed, or if --ggml names a folder that holds its shared libraries.
Both sides start from float32 activations and quantize them to 8 bits, inside the time.
"""

import argparse
import ctypes
import importlib.util
import math
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import microtile as mt
from microtile._bench.cpu import CpuBackend
from microtile._bench.measure import time_in_turns

ROUNDS = 9
THREADS = int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))
# Rounding the activations to 8 bits makes nearly all of it.
ERROR_BOUND = 0.02

Call = Callable[[], object]


class Ggml:
    """Products of float32 and MXFP4 weights that lie in ggml's repack buffer."""

    FLOAT32, MXFP4 = 0, 39

    class Context(ctypes.Structure):
        _fields_ = (("bytes", c_size_t), ("memory", c_void_p), ("has_no_data", ctypes.c_bool))

    def __init__(self, folder: Path) -> None:
        ctypes.CDLL(str(folder / "libggml-base.so"), ctypes.RTLD_GLOBAL)
        self.library = ctypes.CDLL(str(folder / "libggml-cpu.so"))
        if self.call("type_name", c_int(self.MXFP4), returns=c_char_p) != b"mxfp4":
            sys.exit("this ggml has no MXFP4")
        self.backend = self.call("backend_cpu_init")
        self.call("backend_cpu_set_n_threads", self.backend, c_int(THREADS))
        registry = self.call("backend_cpu_reg")
        address = self.call("backend_reg_get_proc_address", registry, b"ggml_backend_dev_get_extra_bufts")
        kinds = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address)(None)
        index = 0
        while (
            kinds[index] and self.call("backend_buft_name", kinds[index], returns=c_char_p) != b"CPU_REPACK"
        ):
            index += 1
        self.repack = kinds[index]
        if not self.repack:
            sys.exit("this ggml has no repack buffer, so it would not be at its best")

    def call(self, name: str, *arguments: object, returns: Any = c_void_p) -> Any:
        """A plain int is a pointer."""
        function = getattr(self.library, f"ggml_{name}")
        function.restype = returns
        return function(*(c_void_p(x) if isinstance(x, int) else x for x in arguments))

    def matrix(self, context: int, type: int, shape: tuple[int, ...]) -> int:
        return int(self.call("new_tensor_2d", context, c_int(type), c_int64(shape[1]), c_int64(shape[0])))

    def transfer(self, direction: str, tensor: int, array: Any) -> None:
        self.call(
            f"backend_tensor_{direction}", tensor, array.ctypes.data, c_size_t(0), c_size_t(array.nbytes)
        )

    def weights(self, w: mt.ScaledTensor) -> int:
        # A block is its scale, and then 16 bytes that hold elements i and i + 16.
        codes = np.stack([w.data & 15, w.data >> 4], axis=-1).reshape(-1, 2, 16)
        blocks = np.concatenate([w.scales.reshape(-1, 1), codes[:, 0] | codes[:, 1] << 4], axis=1)
        context = self.call("init", self.Context(1 << 12, None, True))
        tensor = self.matrix(context, self.MXFP4, w.shape)
        self.call("backend_alloc_ctx_tensors_from_buft", context, self.repack)
        self.transfer("set", tensor, blocks)
        return tensor

    def product(self, x: Any, weights: int, out: Any) -> Call:
        """Runs once into `out`, and returns a call that runs again."""
        context = self.call("init", self.Context(1 << 20, None, True))
        activations = self.matrix(context, self.FLOAT32, x.shape)
        result = self.call("mul_mat", context, weights, activations)
        graph = self.call("new_graph", context)
        self.call("build_forward_expand", graph, result)
        self.call("backend_alloc_ctx_tensors", context, self.backend)
        self.transfer("set", activations, x)
        run = partial(self.library.ggml_backend_graph_compute, c_void_p(self.backend), c_void_p(graph))
        run()
        self.transfer("get", result, out)
        return run


def installed_ggml() -> Path | None:
    spec = importlib.util.find_spec("llama_cpp")
    return Path(spec.origin).parent / "lib" if spec and spec.origin else None


def report(title: str, calls: dict[str, list[Call]], backend: CpuBackend) -> None:
    """The first is the baseline."""
    times = time_in_turns([backend.timer(each) for each in calls.values()], ROUNDS, backend.pause_seconds)
    cells = (
        f"{name} {time * 1e6:.0f} us ({times[0] / time:.2f}x)"
        for name, time in zip(calls, times, strict=True)
    )
    print(f"{title}: {', '.join(cells)}", flush=True)


def time_products(rows: list[int], dense: Any, ggml: Ggml | None, backend: CpuBackend) -> None:
    w = mt.quantize(dense, "mxfp4")
    count = math.ceil(backend.rotation_bytes / w.data.nbytes)
    ours = [mt.ScaledTensor(w.data.copy(), w.scales.copy(), w.format, w.shape) for _ in range(count)]
    theirs = [ggml.weights(w) for _ in range(count)] if ggml else []
    plain = [mt.dequantize(w) for _ in range(math.ceil(backend.rotation_bytes / dense.nbytes))]

    def multiply(x: Any, w: mt.ScaledTensor, out: Any) -> None:
        mt.gemm(mt.quantize(x, "mxint8"), w, out=out)

    for m in rows:
        x = backend.random(m, w.shape[1], seed=0)
        outs = {name: backend.poisoned(m, w.shape[0], "float32") for name in ("NumPy", "microtile", "ggml")}
        calls: dict[str, list[Call]] = {
            "NumPy": [partial(np.matmul, x, each.T, out=outs["NumPy"]) for each in plain],
            "microtile": [partial(multiply, x, each, outs["microtile"]) for each in ours],
        }
        if ggml:
            calls["ggml"] = [ggml.product(x, each, outs["ggml"]) for each in theirs]
        for name, each in calls.items():
            each[0]()
            error = np.linalg.norm(outs[name] - outs["NumPy"]) / np.linalg.norm(outs["NumPy"])
            if not error < ERROR_BOUND:
                sys.exit(f"{name} is wrong at M = {m}: its relative error is {error}")
        report(f"M = {m}, weights from memory", calls, backend)
        report(
            f"M = {m}, the same weights each time", {name: each[:1] for name, each in calls.items()}, backend
        )


def time_quantize(formats: list[str], dense: Any, backend: CpuBackend) -> None:
    sources = [dense.copy() for _ in range(math.ceil(backend.rotation_bytes / dense.nbytes))]
    destination = np.array_split(dense.copy(), THREADS)
    with ThreadPoolExecutor(THREADS) as pool:

        def memcpy(x: Any) -> None:
            list(pool.map(np.copyto, destination, np.array_split(x, THREADS)))

        calls: dict[str, list[Call]] = {"memcpy": [partial(memcpy, x) for x in sources]}
        for format in formats:
            calls[format] = [partial(mt.quantize, x, format) for x in sources]
        if "nvfp4" in formats:
            calls["nvfp4 with its factor"] = [
                partial(mt.quantize, x, "nvfp4", global_scale=1.0) for x in sources
            ]
        report("quantize float32", calls, backend)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-m", default="1,16,512", help="the products' rows; empty for none")
    parser.add_argument("-n", type=int, default=4096)
    parser.add_argument("-k", type=int, default=4096)
    parser.add_argument(
        "--quantize", default="mxfp4,nvfp4,mxfp6_e2m3,mxfp8,mxint8", help="formats; empty for none"
    )
    parser.add_argument("--ggml", type=Path, default=installed_ggml(), metavar="FOLDER")
    options = parser.parse_args()

    backend = CpuBackend()
    dense = backend.random(options.n, options.k, seed=1)
    print(f"{backend.description}, {THREADS} used: N = {options.n}, K = {options.k}")
    if options.m:
        ggml = Ggml(options.ggml) if options.ggml else None
        time_products([int(m) for m in options.m.split(",")], dense, ggml, backend)
    if options.quantize:
        time_quantize(options.quantize.split(","), dense, backend)


if __name__ == "__main__":
    main()
