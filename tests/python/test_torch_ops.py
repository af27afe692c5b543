"""The operations under PyTorch's dispatcher: tracing, gradients and scaled_mm."""

from inspect import signature

import numpy as np
import pytest

import microtile as mt
import operands
import oracle
from checks import assert_close, assert_equal, assert_same_scaled
from devices import on_torch_devices

torch = pytest.importorskip("torch")
mtt = pytest.importorskip("microtile.torch")
F = torch.nn.functional
BF16, F32 = "bfloat16", "float32"

pytestmark = pytest.mark.usefixtures("empty_compiler_caches")


def traced(function):
    """Traced as for any backend, and then run without the seconds that generating code takes."""
    return torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")


@on_torch_devices
@pytest.mark.parametrize("library", [mt, mtt], ids=["microtile", "microtile.torch"])
def test_one_graph_serves_every_size(device, rng, library):
    host = operands.grid(rng, "mxfp4", (96, 160))
    w = device.put(host)

    @torch.compile(fullgraph=True, dynamic=True)
    def work(x):
        q = library.quantize(x, "nvfp4")
        return library.gemm(x, w, out_dtype=F32), library.gemm(q, w), library.dequantize(q), q

    for m in 1, 7, 129:
        x = operands.grid(rng, BF16, (m, 160))
        # PyTorch gives a size of 1 a graph of its own.
        with torch.compiler.set_stance("fail_on_recompile" if m == 129 else "default"):
            dense, scaled, decoded, q = work(device.put(x))
        want = oracle.quantize(x, "nvfp4")
        assert_equal(device.get(dense), oracle.gemm(x, host))
        assert_close(device.get(scaled), oracle.gemm(want, host))
        assert_equal(device.get(decoded), oracle.dequantize(want))
        assert_same_scaled(device.get(q), want)
        assert_equal(device.get(mt.dequantize(q[:1])), oracle.dequantize(want)[:1], "used outside the graph")


@on_torch_devices
def test_a_graph_takes_other_weights_of_the_same_kind(device, rng):
    work = traced(lambda x, w: mt.gemm(x, w, out_dtype=F32))
    x = operands.grid(rng, BF16, (5, 64))
    for stance in "default", "fail_on_recompile":
        w = operands.random(rng, F32, (24, 64))
        with torch.compiler.set_stance(stance):
            y = work(device.put(x), mt.quantize(device.put(w), "nvfp4"))
        assert_close(device.get(y), oracle.gemm(x, oracle.quantize(w, "nvfp4")))


@on_torch_devices
def test_options_inside_a_graph(device, rng):
    x, w = operands.grid(rng, BF16, (5, 64)), operands.grid(rng, "nvfp4", (2, 40, 64))
    parts = device.put(w, layout="nvidia_128x4")

    def work(x, data, scales, offsets, total):
        w = mt.ScaledTensor(data, scales, "nvfp4", (2, 40, 64), global_scale=0.5, scale_layout="nvidia_128x4")
        mt.gemm(x, w, out=total, accumulate=True)
        return mt.gemm(x, w, out_dtype="mxfp8"), mt.grouped_gemm(x, w, offsets, out_dtype=F32)

    total, offsets = device.put(np.ones((2, 5, 40), np.float32)), device.put(np.array([2, 5], np.int32))
    fp8_scales = parts.scales.view(torch.float8_e4m3fn)
    rounded, grouped = traced(work)(device.put(x), parts.data, fp8_scales, offsets, total)
    want = oracle.gemm(x, w) / 2
    assert_equal(device.get(total), want + 1)
    assert_same_scaled(device.get(rounded), oracle.quantize(want, "mxfp8_e4m3"))
    assert_equal(device.get(grouped), np.concatenate([want[0, :2], want[1, 2:]]))


def test_only_microtile_torch_records_gradients():
    x, w = torch.ones(2, 32, requires_grad=True), mt.quantize(torch.ones(3, 32), "mxfp4")
    plain, recorded, q = traced(lambda x: (mt.gemm(x, w), mtt.gemm(x, w), mtt.quantize(x, "nvfp4")))(x)
    assert (plain.requires_grad, recorded.requires_grad, q.global_scale.requires_grad) == (False, True, False)


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_what_cannot_be_traced_breaks_the_graph_and_is_still_right():
    x = torch.ones(2, 32)
    w, in_numpy = mt.quantize(x, "mxfp4"), mt.quantize(x.numpy(), "mxfp4")
    for work in lambda: mt.gemm(x, w[1:]), lambda: mtt.gemm(x, w[1:]), lambda: mt.gemm(x, in_numpy)[:, 1:]:
        assert torch.compile(work, backend="eager")().tolist() == [[32], [32]]


class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
    """Keeps the arguments of each call to one of microtile's operators."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "microtile":
            self.calls.append((op, args))
        return op(*args, **kwargs or {})


@on_torch_devices
def test_opcheck(device, rng):
    x, batch = (device.put(operands.random(rng, F32, shape)) for shape in [(7, 80), (3, 24, 80)])
    w, stack = mt.quantize(batch[0], "nvfp4"), mt.quantize(batch, "mxfp6_e2m3")
    offsets = device.put(np.array([2, 2, 6], np.int32))
    x, bias = x.requires_grad_(), device.put(operands.random(rng, F32, (24,))).requires_grad_()
    with Recorder() as recorder:
        q = mtt.quantize(x, "nvfp4")
        mtt.quantize(x, "nvfp4", global_scale=0.01)
        mtt.dequantize(mtt.quantize(batch, "mxfp8", axis=1), BF16)
        mtt.gemm(x, w, bias=bias, activation="gelu")
        mtt.gemm(x[0].detach(), stack)
        mtt.gemm(q, stack, out_dtype="mxfp4")
        mtt.grouped_gemm(x, stack, offsets)
        mtt.grouped_gemm(x, stack, offsets, out_dtype="mxfp8")
    assert len({op for op, _ in recorder.calls}) == 6
    for op, arguments in recorder.calls:
        torch.library.opcheck(op, arguments)


def leaves(device, *arrays):
    """Each array on the device, and in float64 for PyTorch's own gradients."""
    ours = [device.put(array).requires_grad_() for array in arrays]
    return ours, [torch.from_numpy(oracle.values(array)).requires_grad_() for array in arrays]


def assert_same_gradients(rng, y, inputs, want, references):
    grad = torch.from_numpy(rng.standard_normal(want.shape))
    gradients = torch.autograd.grad(y, inputs, grad.to(y))
    for got, expected in zip(
        (y, *gradients), (want, *torch.autograd.grad(want, references, grad)), strict=True
    ):
        torch.testing.assert_close(got.cpu().double(), expected, rtol=1e-4, atol=1e-3)


@on_torch_devices
@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu"])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((2, 5), (24,)), ((), (24,)), ((), (3, 24)), ((5,), (3, 24)), ((2, 1, 5), (3, 24))],
)
def test_gradients(device, rng, a_shape, b_shape, activation):
    w = operands.random(rng, "nvfp4", (*b_shape, 48))
    arrays = operands.random(rng, F32, (*a_shape, 48)), operands.random(rng, F32, (24,)), oracle.dequantize(w)
    (x, bias, dense), references = leaves(device, *arrays)
    for b, count in (device.put(w), 2), (dense, 3):
        want = references[0] @ references[2].mT + references[1]
        want = getattr(F, activation)(want) if activation else want
        y = mtt.gemm(x, b, bias=bias, activation=activation)
        assert_same_gradients(rng, y, [x, bias, dense][:count], want, references[:count])


@on_torch_devices
@pytest.mark.parametrize("bias_shape", [(24,), (4, 24)])
def test_grouped_gradients(device, rng, bias_shape):
    w, ends = operands.random(rng, "mxfp4", (4, 24, 64)), [0, 3, 3, 8]
    arrays = operands.random(rng, F32, (10, 64)), operands.random(rng, F32, bias_shape), oracle.dequantize(w)
    (x, bias, dense), references = leaves(device, *arrays)
    for b, count in (device.put(w), 2), (dense, 3):
        rows, biases, weights = references
        spans = enumerate(zip([0, *ends], ends, strict=False))
        want = torch.cat([F.linear(rows[i:j], weights[e], biases.expand(4, 24)[e]) for e, (i, j) in spans])
        y = mtt.grouped_gemm(x, b, device.put(np.array(ends, np.int32)), bias=bias, activation="silu")
        assert_same_gradients(
            rng, y, [x, bias, dense][:count], F.pad(F.silu(want), (0, 0, 0, 2)), references[:count]
        )


def test_a_nan_gradient_stays_with_its_expert():
    bias, w = torch.zeros(2, 1, requires_grad=True), mt.quantize(torch.ones(2, 1, 32), "mxfp4")
    y = mtt.grouped_gemm(torch.ones(4, 32), w, torch.tensor([2, 3]), bias=bias)
    y.backward(torch.tensor([[1], [2], [np.nan], [np.nan]]))
    assert_equal(bias.grad, [[3], [np.nan]])


def test_misuse():
    x = torch.ones(4, 64)
    w = mt.quantize(x, "mxfp8")
    for error, message, call in [
        (TypeError, "a must be a PyTorch tensor, got ndarray", lambda: mtt.gemm(x.numpy(), w)),
        (TypeError, "b.data must be a PyTorch", lambda: mtt.gemm(x, mt.quantize(x.numpy(), "mxfp4"))),
        (TypeError, "a must be float32, float16 or bfloat16", lambda: mtt.gemm(x.double(), w)),
        (TypeError, "q must be a ScaledTensor", lambda: mtt.dequantize(x)),
        (ValueError, "K = 32, but b", lambda: mtt.gemm(x[:, :32], w)),
        (ValueError, "pass b.T", lambda: mtt.gemm(x, w.T)),
        (ValueError, "fp4", lambda: mtt.quantize(x, "fp4")),
        (ValueError, "finite and positive", lambda: mtt.quantize(x, "nvfp4", global_scale=0)),
    ]:
        with pytest.raises(error, match=message):
            call()


DTYPES = {"mxfp8_e4m3": torch.float8_e4m3fn, "mxfp8_e5m2": torch.float8_e5m2}
SWIZZLES = {"row_major": "NO_SWIZZLE", "nvidia_128x4": "SWIZZLE_32_4_4", "amd_32x8": "SWIZZLE_32_8"}


def scaled_mm_arguments(device, a, b, layout):
    """As code for Blackwell passes them."""
    if not hasattr(F.SwizzleType, SWIZZLES[layout]):
        pytest.skip("this PyTorch has no such swizzle")
    arguments = {}
    for side, q in ("a", a), ("b", b):
        data = device.put(q.data).view(DTYPES.get(q.format, torch.float4_e2m1fn_x2))
        scales = device.put(oracle.arrange(q.scales, layout))
        if q.format == "nvfp4":
            scales, recipe = scales.view(torch.float8_e4m3fn), F.ScalingType.BlockWise1x16
        else:
            scales, recipe = scales.view(torch.float8_e8m0fnu), F.ScalingType.BlockWise1x32
        swizzle = getattr(F.SwizzleType, SWIZZLES[layout])
        if q.factor is not None:
            scales, recipe = [scales, device.put(q.factor.reshape(1))], [recipe, F.ScalingType.TensorWise]
            swizzle = [swizzle, F.SwizzleType.NO_SWIZZLE]
        arguments |= {f"mat_{side}": data if side == "a" else data.t(), f"scale_{side}": scales}
        arguments |= {f"scale_recipe_{side}": recipe, f"swizzle_{side}": swizzle}
    return arguments


@on_torch_devices
@pytest.mark.parametrize("layout", SWIZZLES)
@pytest.mark.parametrize(
    ("make", "formats"),
    [
        (operands.random, ("mxfp8_e4m3", "mxfp8_e5m2")),
        (operands.random, ("mxfp4", "mxfp4")),
        (operands.random, ("nvfp4", "nvfp4")),
        (operands.grid, ("nvfp4", "nvfp4")),
    ],
    ids=["mxfp8", "mxfp4", "nvfp4", "nvfp4_one_level"],
)
def test_scaled_mm(device, rng, make, formats, layout):
    a, b = make(rng, formats[0], (33, 160)), make(rng, formats[1], (144, 160))
    bias = operands.random(rng, BF16, (144,))
    arguments = scaled_mm_arguments(device, a, b, layout)
    y = mtt.scaled_mm(**arguments, bias=device.put(bias), output_dtype=torch.float32)
    assert_close(device.get(y), oracle.gemm(a, b, bias))


@on_torch_devices
def test_scaled_mm_in_a_graph(device, rng):
    a, b = (operands.random(rng, "nvfp4", (rows, 64)) for rows in (5, 16))
    arguments = scaled_mm_arguments(device, a, b, "nvidia_128x4")
    y = torch.compile(mtt.scaled_mm, fullgraph=True)(**arguments)
    assert y.dtype == torch.bfloat16
    np.testing.assert_allclose(device.get(y.float()), oracle.gemm(a, b), rtol=2**-8, atol=1e-4)


def test_scaled_mm_has_the_signature_of_pytorchs():
    def described(function):
        return [(name, parameter.default) for name, parameter in signature(function).parameters.items()]

    assert described(mtt.scaled_mm) == described(F.scaled_mm)


@pytest.mark.parametrize("device", ["torch_cpu"], indirect=True)
def test_scaled_mm_misuse(device, rng):
    a = operands.random(rng, "mxfp4", (8, 64))
    good = scaled_mm_arguments(device, a, a, "nvidia_128x4")
    for error, message, change in [
        (ValueError, "scale_recipe_a must be BlockWise1x32", {"scale_recipe_a": F.ScalingType.RowWise}),
        (TypeError, "scale_b must be torch.float8_e4m3fn", {"scale_recipe_b": F.ScalingType.BlockWise1x16}),
        (ValueError, "scales", {"swizzle_a": None}),
        (TypeError, "mat_a must be float8", {"mat_a": torch.ones(8, 64)}),
        (ValueError, "contraction_dim", {"contraction_dim": (1, 1)}),
        (TypeError, "output_dtype", {"output_dtype": torch.float8_e4m3fn}),
    ]:
        with pytest.raises(error, match=message):
            mtt.scaled_mm(**good | change)
