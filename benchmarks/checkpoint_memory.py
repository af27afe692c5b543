"""Peak memory of `microtile quantize` and `convert`, on a model and on one ten times its size.

    python benchmarks/checkpoint_memory.py [--shard-size 300MB] [--folder /scratch]

The models are random, with the layers of Llama 3.2 1B and a small vocabulary, so that the
larger is at least ten times the smaller both before and after quantizing.
They need about 10 GB of disk. Exits with 1 if a
command takes more than twice its input's largest shard plus 500 MB.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HIDDEN, INTERMEDIATE, KEYS, VOCABULARY = 2048, 8192, 512, 8192
LAYER = {
    "self_attn.q_proj": (HIDDEN, HIDDEN),
    "self_attn.k_proj": (KEYS, HIDDEN),
    "self_attn.v_proj": (KEYS, HIDDEN),
    "self_attn.o_proj": (HIDDEN, HIDDEN),
    "mlp.gate_proj": (INTERMEDIATE, HIDDEN),
    "mlp.up_proj": (INTERMEDIATE, HIDDEN),
    "mlp.down_proj": (HIDDEN, INTERMEDIATE),
}
LAYER_COUNTS = 3, 40


def make_model(folder: Path, layers: int, shard_size: str) -> None:
    import ml_dtypes
    import numpy as np

    import microtile as mt

    values = (
        np.random.default_rng(0).standard_normal(VOCABULARY * HIDDEN, np.float32).astype(ml_dtypes.bfloat16)
    )
    tensors = {"model.embed_tokens.weight": values.reshape(VOCABULARY, HIDDEN)}
    for layer in range(layers):
        for name, (n, k) in LAYER.items():
            tensors[f"model.layers.{layer}.{name}.weight"] = values[: n * k].reshape(n, k)
    mt.save(folder, tensors, config={"model_type": "llama"}, max_shard_size=shard_size)


def measure(command: str, source: Path, *arguments: str | Path) -> bool:
    """Prints a row. The peak is the kernel's count of resident memory, mapped files included."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "microtile", command, source, *arguments]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"microtile {command} failed")
    shards = [path.stat().st_size / 1e6 for path in source.glob("*.safetensors")]
    peak, bound = usage.ru_maxrss * 1024 / 1e6, 2 * max(shards) + 500
    figures = sum(shards), max(shards), peak, bound
    times = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{command:10}", *(f"{x:10.0f}" for x in figures), *(f"{x:8.1f}" for x in times), flush=True)
    return peak < bound


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shard-size", default="300MB")
    parser.add_argument("--folder", help="where the models are written; the temporary folder by default")
    options = parser.parse_args()

    print(
        f"{'command':10}",
        *(f"{x:>10}" for x in ("input MB", "shard MB", "peak MB", "bound MB")),
        "  wall s    CPU s",
    )
    within = []
    for layers in LAYER_COUNTS:
        with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
            dense, packed, converted = (Path(scratch, name) for name in ("dense", "packed", "converted"))
            # A child's peak starts at its parent's, so this process stays small.
            maker = multiprocessing.Process(target=make_model, args=(dense, layers, options.shard_size))
            maker.start()
            maker.join()
            within.append(measure("quantize", dense, packed, "--format", "nvfp4"))
            within.append(measure("convert", packed, converted, "--to", "modelopt"))
    sys.exit(0 if all(within) else 1)


if __name__ == "__main__":
    main()
