"""Arrays cross without copies, with any strides and alignment, and come back in the caller's framework."""

import gc
import re
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import microtile as mt
import operands
import oracle
from checks import assert_close, assert_equal, assert_same_bits, assert_same_scaled
from devices import Device, Guarded
from microtile import _core, _frameworks

BF16, F32 = "bfloat16", "float32"
every_framework = pytest.mark.parametrize(
    "device", ["cpu", "torch_cpu", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)

# Views of a [2, 8, 192] array. Each takes the array and its library.
VIEWS = {
    "rows_and_columns": lambda x, _: x[:, 3:, :64],
    "off_by_one": lambda x, _: x[..., 1:65],
    "every_third": lambda x, _: x[..., ::3],
    "transposed": lambda x, _: x.reshape(2, 64, 24).swapaxes(1, 2),
    "batch_inside_rows": lambda x, _: x[..., :64].swapaxes(0, 1),
    "repeated_rows": lambda x, library: library.broadcast_to(x[:, :1, :64], (2, 8, 64)),
    "repeated_columns": lambda x, library: library.broadcast_to(x[..., :1], (2, 8, 64)),
}


@every_framework
@pytest.mark.parametrize("dtype", oracle.DENSE)
def test_results_come_back_in_the_same_framework(device, rng, dtype):
    x, weight = operands.grid(rng, dtype, (5, 64)), operands.grid(rng, dtype, (24, 64))
    w = mt.quantize(device.put(weight), "mxfp8")
    assert_same_scaled(device.get(w), oracle.quantize(weight, "mxfp8_e4m3"))
    assert_same_bits(device.get(mt.dequantize(w, dtype)), weight)
    assert_same_bits(device.get(mt.gemm(device.put(x), w)), oracle.cast(oracle.gemm(x, weight), dtype))


@every_framework
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_gives_the_bits_of_its_copy(device, rng, view):
    base = operands.random(rng, BF16, (2, 8, 192))
    strided, copy = VIEWS[view](device.put(base), device.library), VIEWS[view](base, np).copy()
    w = device.put(operands.random(rng, "mxfp4", (40, 64)))
    assert_same_scaled(device.get(mt.quantize(strided, "nvfp4")), oracle.quantize(copy, "nvfp4"), "quantized")
    assert_same_bits(device.gemm(strided, w), device.gemm(copy, w), "as a")
    x = operands.random(rng, BF16, (len(copy), 5, 64))
    assert_same_bits(device.gemm(x, strided), device.gemm(x, copy), "as b")


@pytest.mark.parametrize("dtype", [BF16, F32])
def test_large_transposed_operands(device, rng, dtype):
    a, b = operands.random(rng, dtype, (264, 150)), operands.random(rng, dtype, (264, 136))
    got = device.gemm(device.put(a).T, device.put(b).T)
    assert_close(got, oracle.gemm(a.T, b.T))
    assert_same_bits(got, device.gemm(a.T.copy(), b.T.copy()), "against copies")


@pytest.mark.parametrize("m", [13, 150])
def test_a_view_of_weights_gives_the_bits_of_its_copy(device, rng, m):
    x, w = operands.random(rng, BF16, (m, 512)), operands.random(rng, "mxfp4", (300, 672))
    copy = oracle.Scaled("mxfp4", w.codes[3::2, 96:608], w.scales[3::2, 3:19])
    assert_same_bits(device.gemm(x, device.put(w)[3::2, 96:608]), device.gemm(x, copy))


@pytest.mark.parametrize(
    ("m", "offset"), [(13, 1), (13, 4), pytest.param(150, 1, marks=pytest.mark.sanitizer)]
)
def test_arrays_that_start_anywhere(device, rng, m, offset):
    x, w = operands.grid(rng, BF16, (m, 512)), operands.grid(rng, "mxfp4", (136, 512))
    a = device.put_at(x, offset)
    b = mt.ScaledTensor(device.put_at(w.data, offset), device.put_at(w.scales, offset), "mxfp4", w.shape)
    out = Guarded(device, (m * 136 + offset,), np.float32)
    mt.gemm(a, b, out=out.array[offset:].reshape(m, 136))
    assert_equal(out.read(), np.append([np.nan] * offset, oracle.gemm(x, w)))
    assert_same_scaled(device.get(mt.quantize(a, "mxfp4")), oracle.quantize(x, "mxfp4"), "quantized")
    assert_same_bits(device.get(mt.dequantize(b)), oracle.dequantize(w), "dequantized")


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("dtype", oracle.DENSE)
def test_read_only_buffers_at_any_byte(rng, dtype, offset):
    """A mapped checkpoint is read-only, and its floats need not be aligned even to their own size."""

    def mapped(array):
        return np.frombuffer(bytes(offset) + array.tobytes(), array.dtype, offset=offset).reshape(array.shape)

    x, w, bias = (
        operands.grid(rng, *args) for args in [(dtype, (5, 96)), ("nvfp4", (24, 96)), (dtype, (24,))]
    )
    w.factor = np.float32([0.5])
    q = mt.ScaledTensor(mapped(w.data), mapped(w.scales), "nvfp4", w.shape, global_scale=mapped(w.factor))
    assert_equal(mt.gemm(mapped(x), q, bias=mapped(bias), out_dtype=F32), oracle.gemm(x, w, bias))
    assert_same_scaled(Device().get(mt.quantize(mapped(x), "mxfp4")), oracle.quantize(x, "mxfp4"))


@pytest.mark.parametrize("m", [3, 150])
def test_negative_strides(rng, m):
    x, w = operands.grid(rng, F32, (m, 96))[::-1, ::-1], operands.grid(rng, "mxfp4", (24, 96))
    bias, cpu = operands.grid(rng, F32, (24,))[::-1], Device()
    out = Guarded(cpu, (m, 24), np.float32, pitched=True)
    mt.gemm(x, cpu.put(w)[::-1], bias=bias, out=out.array[::-1, ::-1])
    assert_equal(out.read()[::-1, ::-1], oracle.gemm(x, oracle.values(w)[::-1], bias))
    assert_same_scaled(cpu.get(mt.quantize(x, "mxfp6_e2m3")), oracle.quantize(x, "mxfp6_e2m3"))


def test_numpy_makes_no_copy_of_a_strided_input():
    x, w = np.ones((1024, 2048), ml_dtypes.bfloat16)[::2, 1:].T, np.ones((1, 512), np.float32)
    tracemalloc.start()
    try:
        y = mt.gemm(x, w)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 10
    assert_equal(y, np.full((2047, 1), 512))


@every_framework
def test_a_scaled_tensor_sees_later_writes(device):
    host = operands.exactly("mxfp4", np.ones((4, 64)))
    data, scales = device.put(host.data), device.put(host.scales)
    q = mt.ScaledTensor(data, scales, "mxfp4", (4, 64))
    scales += 1
    assert_equal(device.get(mt.dequantize(q)), np.full((4, 64), 2))


@every_framework
def test_a_view_keeps_its_memory_alive(device, rng):
    x = operands.random(rng, F32, (256, 1024))
    view = mt.quantize(device.put(x), "mxfp8")[100:].data
    gc.collect()
    for _ in range(4):
        mt.quantize(device.put(-x), "mxfp8")
    assert_equal(device.get(view), oracle.quantize(x, "mxfp8_e4m3").data[100:])


@pytest.mark.parametrize("has_exchange", [True, False], ids=["exchange", "capsule"])
def test_pytorch_tensors_cross_with_and_without_its_c_functions(monkeypatch, rng, has_exchange):
    torch = pytest.importorskip("torch")
    assert _core.Exchange.find(torch.Tensor) is not None
    if not has_exchange:
        monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    monkeypatch.setitem(_frameworks._by_type, torch.Tensor, _frameworks.Torch())
    x, w = operands.grid(rng, F32, (2, 3, 1, 70, 4)), operands.grid(rng, F32, (8, 64))
    view = torch.from_numpy(x).requires_grad_()[1:, :, :, 6:].mT
    expected = oracle.cast(oracle.gemm(x[1:, :, :, 6:].swapaxes(3, 4), w), F32)
    assert_same_bits(mt.gemm(view, torch.from_numpy(w)).numpy(), expected)
    for refused in torch.ones(4, 64).to_sparse(), torch.ones(4, 64, device="meta"):
        with pytest.raises(TypeError, match=r"a is a .* expected a strided tensor on the CPU or a GPU"):
            mt.gemm(refused, w)


NARROW_TYPES = [
    ("mxfp8_e4m3", "float8_e4m3fn", "float8_e8m0fnu"),
    ("mxfp8_e5m2", "float8_e5m2", "float8_e8m0fnu"),
    ("mxfp4", "float4_e2m1fn_x2", "float8_e8m0fnu"),
    ("nvfp4", "float4_e2m1fn_x2", "float8_e4m3fn"),
]


@pytest.mark.parametrize("device", ["torch_cpu", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize(("format", "data_type", "scale_type"), NARROW_TYPES)
def test_narrow_torch_types_are_bytes(device, rng, format, data_type, scale_type):
    host = operands.grid(rng, format, (6, 64))
    data = device.put(host.data).view(getattr(device.library, data_type))
    scales = device.put(host.scales).view(getattr(device.library, scale_type))
    q = mt.ScaledTensor(data, scales, format, host.shape)
    assert device.address(q.data) == device.address(data)
    assert_same_bits(device.get(mt.dequantize(q)), oracle.dequantize(host))


def test_narrow_numpy_types_are_bytes(rng):
    host = operands.grid(rng, "mxfp8_e4m3", (6, 64))
    data, scales = host.data.view(ml_dtypes.float8_e4m3fn), host.scales.view(ml_dtypes.float8_e8m0fnu)
    assert_same_bits(
        mt.dequantize(mt.ScaledTensor(data, scales, "mxfp8", host.shape)), oracle.dequantize(host)
    )


def test_a_parameter_that_requires_grad_is_an_input(rng):
    torch = pytest.importorskip("torch")
    x = operands.grid(rng, F32, (5, 64))
    parameter = torch.nn.Parameter(torch.from_numpy(x))
    assert_equal(mt.gemm(parameter, mt.quantize(parameter, "mxfp8")).numpy(), oracle.gemm(x, x))


def test_autograd_notices_that_out_was_overwritten():
    torch = pytest.importorskip("torch")
    x, out = torch.ones(4, 32), torch.ones(4, 4)
    loss = (torch.ones(4, 4, requires_grad=True) * out).sum()
    mt.gemm(x, x, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert_equal(mt.gemm(x, x, out=torch.empty(4, 4)).numpy(), np.full((4, 4), 32))


def test_any_dlpack_producer_is_an_input(rng):
    x = operands.grid(rng, F32, (5, 64))

    class Producer:
        def __dlpack__(self, **options):
            return x.__dlpack__(**options)

        def __dlpack_device__(self):
            return x.__dlpack_device__()

    assert_equal(np.from_dlpack(mt.gemm(Producer(), Producer())), oracle.gemm(x, x))


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs huge pages")
def test_a_large_result_asks_for_huge_pages():
    result = mt.dequantize(operands.blank("mxfp4", (1024, 1024)))
    mappings = re.findall(
        r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    (flags,) = (flags for low, high, flags in mappings if int(low, 16) <= result.ctypes.data < int(high, 16))
    assert "hg" in flags.split()
