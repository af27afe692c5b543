"""How `jit` sorts a call's arguments, and when it traces again."""

import gc
import pickle
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

import microtile as mt
import microtile.language as T
import operands
from checks import assert_equal, assert_same_scaled

X = np.arange(-3, 5, dtype=np.float32)


def store(Y, value):
    """Y[i] = value(i), for all of a vector."""
    with T.Kernel(T.ceildiv(Y.shape[0], 128)) as block:
        for i in T.Parallel(128):
            Y[block * 128 + i] = value(block * 128 + i)


def run(kernel, *args, **kwargs):
    y = np.full(8, np.nan, np.float32)
    kernel(y, *args, **kwargs)
    return y


@mt.jit
def affine(Y, X, Bias=None, factor=2, *, offset=0):
    """A docstring."""
    store(Y, lambda i: X[i] * factor + offset + (0 if Bias is None else Bias[i]))


@mt.jit
def move(Y, X):
    with T.Kernel(T.ceildiv(X.shape[0], 32), T.ceildiv(X.shape[1], 64)) as (i, j):
        tile = T.alloc_shared((32, 64), X.dtype)
        T.copy(X[i * 32, j * 64], tile)
        T.copy(tile, Y[i * 32, j * 64])


def test_arguments_bind_as_in_python():
    assert_equal(run(affine, X), 2 * X)
    assert_equal(run(affine, X, X), 3 * X)
    assert_equal(run(affine, X, None, 0.5, offset=np.int64(1)), X / 2 + 1)
    assert_equal(run(affine, factor=3, X=X, Bias=-X), 2 * X)
    assert pickle.loads(pickle.dumps(affine)) is affine
    assert (affine.__name__, affine.__doc__) == ("affine", "A docstring.")

    @mt.jit
    def total(Y, *terms, **constants):
        store(Y, lambda i: sum(term[i] for term in terms) + sum(constants.values()))

    assert_equal(run(total, X, X, X, a=1, b=2), 3 * X + 3)
    assert_equal(run(total, X, a=1), X + 1)


def test_traces_once_for_each_signature():
    seen = []

    @mt.jit
    def copy(Y, X):
        seen.append(X.dtype)
        store(Y, lambda i: X[i])

    for x in (X, X[:5], X + 1, X.astype(np.float16), np.repeat(X, 2)[::2], X):
        assert_equal(run(copy, x)[: len(x)], x)
    assert seen == [T.float32, T.float16, T.float32]


@dataclass(frozen=True)
class Options:
    value: object


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x,), lambda x: [x], lambda x: {"a": x}, Options])
def test_constants_that_compare_equal_are_told_apart(wrap):
    seen = []

    @mt.jit
    def probe(Y, *, constant):
        seen.append(repr(constant))
        store(Y, lambda i: 0)

    constants = [wrap(value) for value in (1, 1.0, True, "1", 0.0, -0.0, 0, None, -1, -2, np.nan)]
    for constant in 2 * constants:
        run(probe, constant=constant)
    assert seen == list(map(repr, constants))


def constant_kernel(value):
    return mt.jit(lambda Y: store(Y, lambda i: value))


def test_closures_and_reused_addresses_get_their_own_kernels():
    for value in range(20):
        assert_equal(run(constant_kernel(value)), np.full(8, value))

    @mt.jit
    def apply(Y, X, *, function):
        store(Y, lambda i: function(X[i]))

    for value in range(20):
        assert_equal(run(apply, X, function=lambda x, value=value: x + value), X + value)


STEP = 1


def test_a_captured_constant_may_be_rebound(monkeypatch):
    @mt.jit
    def ramp(Y):
        store(Y, lambda i: start + i * STEP)

    for start, step in [(0, 1), (5, 1), (5, 3), (0, 1)]:
        monkeypatch.setitem(globals(), "STEP", step)
        assert_equal(run(ramp), start + np.arange(8) * step)


def test_keeps_neither_functions_nor_arrays_alive():
    kernel, y = constant_kernel(1), np.empty(8, np.float32)
    kernel.__wrapped__.cycle = kernel
    kernel(y)
    compiled = kernel.compile(y)
    array, function = weakref.ref(y), weakref.ref(kernel)
    del y
    assert array() is None
    del kernel, compiled
    gc.collect()
    assert function() is None


def test_threads_trace_side_by_side():
    all_inside = threading.Barrier(4, timeout=60)

    @mt.jit
    def fill(Y, *, value):
        with T.Kernel(1):
            for i in T.Parallel(8):
                all_inside.wait()
                Y[i] = i * value

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda value: run(fill, value=value), range(4)))
    assert_equal(results, np.outer(range(4), range(8)))


def test_a_trace_may_run_another_kernel():
    @mt.jit
    def outer(Y):
        with T.Kernel(1):
            for i in T.Parallel(8):
                Y[i] = i + run(affine, X, offset=17)[0]

    assert_equal(run(outer), np.arange(8) + 11)


DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 float16 bfloat16 float32 float8_e4m3fn float8_e5m2"


@pytest.mark.parametrize("device", ["cpu", "torch_cpu"], indirect=True)
@pytest.mark.parametrize("dtype", DTYPES.split())
def test_every_dtype_crosses(device, dtype):
    def put(values):
        if device.library is np:
            return values.astype(getattr(ml_dtypes, dtype, dtype))
        return device.upload(values).to(getattr(device.library, dtype))

    @mt.jit
    def reverse(Y, Z, X):
        assert X.dtype == dtype
        with T.Kernel(1):
            for i in T.Parallel(4):
                Y[i] = X[3 - i]
                Z[i] = X[i]

    values = np.array([1, 0, 1, 1] if dtype == "bool" else [0, 1, 3, 96], np.float32)
    y, z = put(np.zeros(4, np.float32)), np.zeros(4, np.float32)
    reverse(y, z, put(values))
    assert_equal(z, values)
    assert_equal(y if device.library is np else y.float().numpy(), values[::-1])


def test_scaled_tensors_are_inputs_and_outputs(device, rng):
    q = operands.random(rng, "mxfp4", (40, 96))
    out = device.put(operands.random(rng, "mxfp4", (40, 96)))
    move(out, device.put(q))
    assert_same_scaled(device.get(out), q)

    q = operands.random(rng, "mxfp8_e4m3", (40, 96))
    out = device.put(operands.random(rng, "mxfp8_e4m3", (40, 96)))
    move(out.T, device.put(q).T)
    assert_same_scaled(device.get(out), q)


def test_fractals_are_inputs_and_outputs(device, rng):
    x = operands.random(rng, "float16", (20, 40))
    storage = device.put(np.full((3, 32, 16), 7, np.float16))
    move(mt.Fractal(storage, x.shape), device.put(x))
    padded = np.pad(x, [(0, 12), (0, 8)], constant_values=7)
    assert_equal(device.get(storage), padded.reshape(32, 3, 16).swapaxes(0, 1))

    y = device.put(np.zeros_like(x))
    move(y, mt.Fractal(storage, x.shape))
    assert_equal(device.get(y), x)


@pytest.mark.gpu
def test_runs_on_the_current_stream(cuda):
    torch = cuda.library
    x, y = cuda.put(X), cuda.put(np.zeros(8, np.float32))
    affine(y, x)
    graph = torch.cuda.CUDAGraph()
    # A launch on any other stream would not be captured.
    with torch.cuda.graph(graph):
        affine(y, x)
    x += 1
    graph.replay()
    assert_equal(cuda.get(y), 2 * (X + 1))


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def test_only_outputs_must_be_writable(rng):
    assert_equal(run(affine, frozen(X)), 2 * X)
    with pytest.raises(ValueError, match="affine: Y is read-only"):
        affine(frozen(X), X)

    q = mt.quantize(operands.random(rng, "float32", (16, 32)), "mxfp8")
    with pytest.raises(ValueError, match="move: Y is read-only"):
        move(mt.ScaledTensor(q.data, frozen(q.scales), q.format, q.shape), q)
    with pytest.raises(ValueError, match="move: Y is read-only"):
        move(mt.Fractal(frozen(q.data), q.shape), q.data)

    records = np.zeros(8, [("tag", "u1"), ("value", "f4")])
    records["value"] = X
    assert_equal(run(affine, records["value"]), 2 * X)
    with pytest.raises(ValueError, match=r"affine: Y has strides of \(5,\) bytes"):
        affine(records["value"], X)


def test_autograd_notices_a_write():
    torch = pytest.importorskip("torch")
    weight, y = torch.ones(8, requires_grad=True), torch.ones(8)
    with pytest.raises(ValueError, match="affine: Y requires grad"):
        affine(weight, y)
    loss = (weight * y).sum()
    affine(y, weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_compiled_kernel_takes_other_sizes_but_no_other_signature():
    kernel = affine.compile(np.empty(300, np.float32), np.empty(300, np.float32), offset=1)
    assert_equal(run(kernel, X), 2 * X + 1)
    assert_equal(run(kernel, X, offset=1), 2 * X + 1)
    assert (kernel.name, kernel.target, kernel.passes, kernel.source) == ("affine", "cpu", [], "")
    with pytest.raises(TypeError, match=r"constants \(factor=2, offset=1\), got \(factor=2, offset=2\)"):
        run(kernel, X, offset=2)
    with pytest.raises(TypeError, match=r"X was compiled as float32.*got float16"):
        run(kernel, X.astype(np.float16))


def test_compiling_needs_no_device():
    x = operands.blank("bfloat16", (64, 128))
    kernel = move.compile(x, x, target="sm90")
    assert "tile" in kernel.ir
    assert kernel.ir_after(kernel.passes[-1]) != kernel.ir
    assert "__global__" in kernel.source
    assert f"{kernel.report.shared_bytes} bytes of shared memory" in str(kernel.report)
    with pytest.raises(ValueError, match=f"unknown pass 'nope'.*{kernel.passes[0]}"):
        kernel.ir_after("nope")
    with pytest.raises(ValueError, match="target sm90 does not run on cpu"):
        kernel(x, x)


MISUSE = {
    "missing a required argument: 'X'": lambda: run(affine),
    "unexpected keyword argument 'ofset'": lambda: run(affine, X, ofset=1),
    "X must be a NumPy array": lambda: run(affine, [1.0, 2.0]),
    "X has dtype float64": lambda: run(affine, np.zeros(8)),
    "X has dtype >f4": lambda: run(affine, X.astype(">f4")),
    "offset is keyword-only": lambda: run(affine, X, offset=X),
    "target must be a str": lambda: run(affine, X, target=90),
    "unknown target 'sm80'": lambda: run(affine, X, target="sm80"),
    "`target` is reserved": lambda: mt.jit(lambda Y, *, target: None),
    "jit takes a function": lambda: mt.jit(np.add),
    "a kernel returns nothing": lambda: run(mt.jit(lambda Y: Y)),
    "affine is a kernel and takes arrays": lambda: run(mt.jit(lambda Y: affine(Y, Y))),
    "shape[1] must be an integer": lambda: mt.Fractal(X, (16, 0.5)),
}


@pytest.mark.parametrize("message", MISUSE)
def test_misuse(message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        MISUSE[message]()
