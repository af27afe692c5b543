"""Graph capture, streams and threads."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

import microtile as mt
import operands
import oracle
from checks import assert_close, assert_equal
from devices import Guarded

BF16, F32 = "bfloat16", "float32"
# The types of a and b, then M, N and K.
PRODUCTS = {
    "split_k": (BF16, "mxfp4", 7, 256, 7168),
    "split_k_with_scratch": ("mxfp4", "mxfp4", 7, 256, 7168),
    "large_with_scratch": ("nvfp4", "nvfp4", 300, 264, 512),
}
each_product = pytest.mark.parametrize("product", PRODUCTS)


class Product:
    """An exact product of its own, ready to run again and again."""

    def __init__(self, device, rng, name):
        a_type, b_type, m, n, k = PRODUCTS[name]
        a, b = operands.grid(rng, a_type, (m, k)), operands.grid(rng, b_type, (n, k))
        self.want = oracle.gemm(a, b)
        self.a, self.b = device.put(a), device.put(b)

    def run(self, **options):
        return mt.gemm(self.a, self.b, out_dtype=F32, precision="highest", **options)


def capture(torch, work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()
    return graph, result


def keep_busy(torch):
    """Holds the current stream for a moment, so that work queued on another one would overtake it."""
    torch.cuda._sleep(50_000_000)


@pytest.mark.gpu
@pytest.mark.parametrize(("format", "m"), [("mxfp4", 7), ("nvfp4", 7), ("nvfp4", 150)])
def test_a_replay_follows_its_inputs(cuda, rng, format, m):
    x, w = (cuda.put(operands.random(rng, BF16, (rows, 512))) for rows in (m, 136))

    def work():
        return mt.gemm(mt.quantize(x, format), mt.quantize(w, format).with_scale_layout("nvidia_128x4"))

    work()
    graph, y = capture(cuda.library, work)
    # The second inputs are smaller, so a largest magnitude left over from the first would show.
    for shift in (6, -6):
        new = [operands.shifted(operands.random(rng, BF16, tuple(old.shape)), shift) for old in (x, w)]
        x.copy_(cuda.put(new[0]))
        w.copy_(cuda.put(new[1]))
        graph.replay()
        assert_close(
            cuda.get(y), oracle.gemm(*(oracle.quantize(v, format) for v in new)), what=f"times 2^{shift}"
        )


@pytest.mark.gpu
def test_a_given_factor_is_captured(cuda, rng):
    host = operands.random(rng, F32, (5, 80))
    x = cuda.put(host)
    graph, y = capture(cuda.library, lambda: mt.dequantize(mt.quantize(x, "nvfp4", global_scale=0.01)))
    graph.replay()
    assert_equal(cuda.get(y), oracle.dequantize(oracle.quantize(host, "nvfp4", factor=0.01)))


@pytest.mark.gpu
@pytest.mark.parametrize("plan", ["folded", "packed"])
def test_rows_turn_wide_and_back_between_replays(cuda, rng, monkeypatch, plan):
    monkeypatch.setenv("MICROTILE_FP8", plan)
    narrow = operands.random(rng, "mxfp4", (818, 512))
    weights = operands.zeroed(operands.random(rng, "mxfp4", (904, 512)), np.arange(512) < 32)
    wide = oracle.Scaled("mxfp4", narrow.codes, narrow.scales.copy())
    wide.scales[[3, 300], 0] += 30
    a, b = cuda.put(narrow), cuda.put(weights)
    out = Guarded(cuda, (818, 904), np.float32)
    graph, _ = capture(cuda.library, lambda: mt.gemm(a, b, out=out.array))
    results = []
    for step, contents in enumerate([narrow, wide, narrow]):
        a.scales.copy_(cuda.put(contents.scales))
        out.array.fill_(np.nan)
        graph.replay()
        results.append(out.read())
        assert_close(results[-1], oracle.gemm(contents, weights), what=f"replay {step}")
    assert_equal(results[2], results[0], "narrow again")


@pytest.mark.gpu
@each_product
def test_graphs_replayed_in_reverse_order(cuda, rng, product):
    products = [Product(cuda, rng, product) for _ in range(2)]
    captured = [capture(cuda.library, each.run) for each in products]
    for _ in range(3):
        for graph, y in reversed(captured):
            y.fill_(np.nan)
            graph.replay()
            # Eager work in between would reuse any scratch that the graphs do not own.
            products[0].run()
        for index, (each, (_, y)) in enumerate(zip(products, captured, strict=True)):
            assert_equal(cuda.get(y), each.want, f"graph {index}")


@pytest.mark.gpu
@each_product
def test_two_streams_at_once(cuda, rng, product):
    torch = cuda.library
    products = [Product(cuda, rng, product) for _ in range(2)]
    outs = [Guarded(cuda, (200, *each.want.shape), np.float32) for each in products]
    streams = [torch.cuda.Stream() for _ in products]
    products[0].run()
    torch.cuda.synchronize()
    for stream in streams:
        with torch.cuda.stream(stream):
            keep_busy(torch)
    for turn in range(200):
        for each, out, stream in zip(products, outs, streams, strict=True):
            with torch.cuda.stream(stream):
                each.run(out=out.array[turn])
    torch.cuda.synchronize()
    for index, (each, out) in enumerate(zip(products, outs, strict=True)):
        assert_equal(out.read(), np.broadcast_to(each.want, out.array.shape), f"stream {index}")


@pytest.mark.gpu
def test_work_goes_on_the_current_stream(cuda, rng):
    torch = cuda.library
    host = operands.random(rng, BF16, (136, 512))
    source, x = cuda.put(host), cuda.put(np.zeros_like(host))

    def work():
        q = mt.quantize(x, "nvfp4")
        return mt.gemm(mt.dequantize(q, F32), mt.concatenate([q, q]).with_scale_layout("nvidia_128x4"))

    work()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy(torch)
        x.copy_(source)
        got = cuda.get(work())
    q = oracle.quantize(host, "nvfp4")
    assert_close(got, np.tile(oracle.gemm(q, q), 2))


@pytest.mark.parametrize("m", [7, 150])
def test_each_call_sees_the_one_before(device, rng, m):
    """A kernel may start before its predecessor ends, but must not touch memory until it has."""
    order = rng.permutation(512)
    x, shuffle = operands.grid(rng, BF16, (m, 512)), operands.exactly(BF16, np.eye(512)[order])
    buffers, source = [device.put(x), device.put(x)], device.put(shuffle)

    def work():
        for step in range(20):
            mt.gemm(buffers[step % 2], mt.quantize(source, "mxfp4"), out=buffers[1 - step % 2])

    work()
    if device.name == "cuda":
        # Only in a graph do the kernels follow each other closely enough to overlap.
        capture(device.library, work)[0].replay()
    for _ in range(40 if device.name == "cuda" else 20):
        x = x[:, order]
    assert_equal(device.get(buffers[0]), x)


def test_several_threads(device, rng):
    products = [Product(device, rng, name) for name in PRODUCTS for _ in range(2)]
    start = Barrier(len(products))

    def work(product):
        start.wait()
        if device.name != "cuda":
            return [product.run() for _ in range(5)]
        with device.library.cuda.stream(device.library.cuda.Stream()):
            return [device.get(y) for y in [product.run() for _ in range(20)]]

    with ThreadPoolExecutor(len(products)) as pool:
        for index, (product, results) in enumerate(zip(products, pool.map(work, products), strict=True)):
            assert_equal(results, [product.want] * len(results), f"thread {index}")
