"""Times BF16 x MXFP4 beside cuBLAS and the peers that are installed, with the method of `microtile bench`.

pip install humming-kernels triton
python benchmarks/peers.py 4096x4096 8192x8192 -m 1,16,64,256,4096
"""

import argparse
import math
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import PackageNotFoundError, version

import torch

import microtile as mt
from microtile._bench import reference
from microtile._bench.gpu import GpuBackend
from microtile._bench.measure import time_in_turns

# Rounding to bfloat16 makes nearly all of it.
ERROR_BOUND = 2.0**-8

# Takes the activations and the output. Each has a copy of the weights of its own, in the form that it likes.
Product = Callable[[torch.Tensor, torch.Tensor], object]


def cublas_products(w: mt.ScaledTensor, count: int) -> list[Product]:
    dense = mt.dequantize(w, "bfloat16")
    copies = [dense.clone() for _ in range(math.ceil(count * w.data.nbytes / dense.nbytes))]
    return [lambda x, out, copy=copy: torch.matmul(x, copy.T, out=out) for copy in copies]


def microtile_products(w: mt.ScaledTensor, count: int) -> list[Product]:
    copies = [mt.ScaledTensor(w.data.clone(), w.scales.clone(), w.format, w.shape) for _ in range(count)]
    return [lambda x, out, copy=copy: mt.gemm(x, copy, out=out) for copy in copies]


def humming_products(w: mt.ScaledTensor, count: int) -> list[Product]:
    from humming.layer import HummingLayer

    layer = HummingLayer(*w.shape, weight_config={"quant_method": "mxfp4"}, torch_dtype=torch.bfloat16).cuda()
    layer.load_from_tensors({"weight": w.data, "weight_scale": w.scales})
    layer.transform()
    copies = [{name: value.clone() for name, value in layer.named_parameters()} for _ in range(count)]
    return [lambda x, out, copy=copy: torch.func.functional_call(layer, copy, (x, out)) for copy in copies]


def triton_products(w: mt.ScaledTensor, count: int) -> list[Product]:
    from dot_scaled import multiply

    return [partial(multiply, w.data.clone(), w.scales.clone()) for _ in range(count)]


BASELINE = "cuBLAS BF16"
PEERS = {"humming-kernels": humming_products, "triton": triton_products}


def installed_peers() -> dict[str, Callable[[mt.ScaledTensor, int], list[Product]]]:
    found = {}
    for package, products in PEERS.items():
        try:
            found[f"{package} {version(package)}"] = products
        except PackageNotFoundError:
            print(f"{package} is not installed, and is left out", file=sys.stderr)
    return found


def compare(
    sides: dict[str, list[Product]], w: mt.ScaledTensor, m: int, rounds: int, backend: GpuBackend
) -> tuple[list[str], bool]:
    """Each side's cell of the table, and whether microtile was right."""
    n, k = w.shape
    x = backend.random(m, k, seed=0).bfloat16()
    exact, _ = reference.multiply(x, w, backend)
    outs = {name: backend.poisoned(m, n, "bfloat16") for name in sides}
    # Large activations and outputs push the weights out of the cache themselves.
    count = max(3, math.ceil(backend.rotation_bytes / (w.data.nbytes + x.nbytes + 2 * m * n)))
    timers = [
        backend.timer([partial(product, x.clone(), outs[name]) for product in products[:count]])
        for name, products in sides.items()
    ]
    seconds = dict(zip(sides, time_in_turns(timers, rounds, backend.pause_seconds), strict=True))
    errors = {
        name: float(((out - exact).norm(dim=1) / exact.norm(dim=1)).max()) for name, out in outs.items()
    }
    cells = [
        f"{time * 1e6:.1f}, {seconds[BASELINE] / time:.2f}x"
        + ("" if errors[name] < ERROR_BOUND else f" WRONG ({errors[name]:.1e})")
        for name, time in seconds.items()
    ]
    return cells, errors["microtile"] < ERROR_BOUND


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="+", metavar="NxK")
    parser.add_argument("-m", default="1,16,64,256,4096")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    backend = GpuBackend("cuda")
    makers = {BASELINE: cublas_products, "microtile": microtile_products, **installed_peers()}
    print(f"{backend.description}\n| N x K | M | {' | '.join(makers)} |")
    all_right = True
    with backend.scope():
        for shape in options.weights:
            n, k = map(int, shape.split("x"))
            w = mt.quantize(backend.random(n, k, seed=1), "mxfp4")
            count = math.ceil(backend.rotation_bytes / w.data.nbytes)
            sides = {name: products(w, count) for name, products in makers.items()}
            for m in map(int, options.m.split(",")):
                cells, is_right = compare(sides, w, m, options.rounds, backend)
                all_right &= is_right
                print(f"| {n} x {k} | {m} | {' | '.join(cells)} |", flush=True)
    sys.exit(0 if all_right else "microtile gave a wrong result")


if __name__ == "__main__":
    main()
