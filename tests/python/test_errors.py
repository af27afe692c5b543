"""Misuse raises ValueError or TypeError, with a message that names the argument, the value and the rule."""

import numpy as np
import pytest

import microtile as mt
import operands
from checks import assert_equal


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def scaled(*shape, format="mxfp4", **options):
    return mt.quantize(ones(*shape), format, **options)


def wrap(data=(4, 32), scales=(4, 2), format="mxfp4", shape=(4, 64), **options):
    data, scales = (ones(*x, dtype=np.uint8) if isinstance(x, tuple) else x for x in (data, scales))
    return mt.ScaledTensor(data, scales, format, shape, **options)


def wrap_nvfp4(factor):
    return wrap(scales=(4, 4), format="nvfp4", global_scale=factor)


def gemm(**options):
    return mt.gemm(**{"a": ones(4, 64), "b": scaled(8, 64), **options})


def refusals(error, cases):
    return [pytest.param(call, error, message, id=name) for name, (call, message) in cases.items()]


BAD_VALUES = {
    "format": (lambda: scaled(4, 64, format="fp4"), "format 'fp4'.*mxfp4.*nvfp4"),
    "rule": (lambda: scaled(4, 64, rule="nearest"), "rule 'nearest'.*floor, ceil, even, rceil"),
    "rule_for_nvfp4": (lambda: scaled(4, 64, format="nvfp4", rule="ceil"), "rule 'ceil'.*nvfp4"),
    "factor_for_mx": (lambda: scaled(4, 64, global_scale=2.0), "global_scale.*mxfp4"),
    "zero_factor": (lambda: scaled(4, 64, format="nvfp4", global_scale=0.0), "global_scale.*positive.*0"),
    "nan_factor": (lambda: scaled(4, 64, format="nvfp4", global_scale=np.nan), "global_scale.*finite.*nan"),
    "factor_shape": (
        lambda: scaled(4, 64, format="nvfp4", global_scale=ones(3)),
        r"global_scale.*\[3\].*\[4\]",
    ),
    "sub_byte_axis": (lambda: scaled(64, 64, axis=0), "mxfp4.*axis 0.*8-bit"),
    "axis_range": (lambda: scaled(4, 64, axis=2), r"axis.*2"),
    "scalar": (lambda: scaled(), r"shape \[\]"),
    "data_shape": (lambda: wrap(data=(4, 64)), r"data.*\[4, 32\].*got \[4, 64\]"),
    "scales_shape": (lambda: wrap(scales=(4, 4)), r"scales.*\[4, 2\].*got \[4, 4\]"),
    "a_layout_is_not_guessed": (lambda: wrap(scales=(512,)), r"scales.*\[4, 2\].*got \[512\]"),
    "flat_scales_size": (lambda: wrap(scale_layout="nvidia_128x4"), "scales.*512.*nvidia_128x4.*got 8"),
    "wrapped_nan_factor": (lambda: wrap_nvfp4(np.nan), "global_scale.*finite.*nan"),
    "wrapped_huge_factor": (lambda: wrap_nvfp4(1e39), r"global_scale.*float32.*1e\+39"),
    "wrapped_zero_factor": (lambda: wrap_nvfp4(0), "global_scale.*positive.*0"),
    "negative_size": (lambda: wrap(shape=(4, -64)), r"shape \[4, -64\]"),
    "layout": (lambda: wrap().with_scale_layout("swizzled"), "'swizzled'.*nvidia_128x4"),
    "cut_block": (lambda: wrap()[:, 16:], "16.*blocks of 32"),
    "step_in_block": (lambda: wrap()[:, ::2], "blocks of 32.*step"),
    "cut_flat_layout": (lambda: wrap().with_scale_layout("nvidia_128x4")[1:], "nvidia_128x4.*row_major"),
    "device": (lambda: wrap().to("gpu"), "device 'gpu'.*cuda"),
    "join_nothing": (lambda: mt.concatenate([]), "parts.*at least one"),
    "join_formats": (
        lambda: mt.concatenate([scaled(4, 64), scaled(4, 64, format="nvfp4")]),
        r"parts\[1\].*nvfp4.*mxfp4",
    ),
    "join_k": (lambda: mt.concatenate([scaled(4, 64), scaled(4, 96)]), r"parts\[1\].*\[4, 96\].*\[4, 64\]"),
    "k": (lambda: gemm(a=ones(4, 96)), "a .*K = 96.*b .*K = 64"),
    "b_rank": (lambda: gemm(b=ones(64)), r"b must be \[N, K\].*\[64\]"),
    "batch": (lambda: gemm(a=ones(2, 4, 64), b=ones(3, 8, 64)), r"a .*\[2, 4, 64\].*b .*\[3, 8, 64\]"),
    "blocks_across_k": (lambda: gemm(b=scaled(64, 64, format="mxfp8", axis=0)), r"b .*axis 0.*b\.T"),
    "bias_shape": (lambda: gemm(bias=ones(4)), r"bias.*\[8\].*got \[4\]"),
    "activation": (lambda: gemm(activation="tanh"), "activation 'tanh'.*relu, gelu, silu"),
    "precision": (lambda: gemm(precision="low"), "precision 'low'.*highest, high, fast"),
    "target": (lambda: gemm(target="sm80"), "target 'sm80'.*sm90"),
    "target_elsewhere": (lambda: gemm(target="sm90"), "sm90.*cpu"),
    "nvfp4_output": (lambda: gemm(out_dtype="nvfp4"), "out_dtype.*nvfp4"),
    "out_shape": (lambda: gemm(out=ones(8, 4)), r"out.*\[4, 8\].*got \[8, 4\]"),
    "accumulate_without_out": (lambda: gemm(accumulate=True), "accumulate.*out"),
    "accumulate_into_scaled": (lambda: gemm(out=scaled(4, 8), accumulate=True), "accumulate.*mxfp4"),
    "read_only_out": (
        lambda: gemm(out=np.frombuffer(bytes(128), np.float32).reshape(4, 8)),
        "out.*read-only",
    ),
    "out_overlaps_itself": (
        lambda: gemm(out=np.lib.stride_tricks.as_strided(ones(8), (4, 8), (0, 4))),
        "out.*overlap",
    ),
}

BAD_TYPES = {
    "x_float64": (lambda: mt.quantize(ones(4, 64, dtype=np.float64), "mxfp4"), "x .*float64"),
    "x_integer": (lambda: mt.quantize(ones(4, 64, dtype=np.int32), "mxfp4"), "x .*float32.*int32"),
    "x_list": (lambda: mt.quantize([1.0] * 32, "mxfp4"), "x .*list"),
    "format_type": (lambda: scaled(4, 64, format=4), "format.*int"),
    "dequantize_dense": (lambda: mt.dequantize(ones(4, 64)), "q .*ScaledTensor.*ndarray"),
    "dequantize_to_integer": (lambda: mt.dequantize(wrap(), "int8"), "dtype.*int8"),
    "dequantize_to_float64": (
        lambda: mt.dequantize(wrap(), np.float64),
        "dtype must be float32.*got float64",
    ),
    "out_dtype_float64": (lambda: gemm(out_dtype=float), "out_dtype must be float32.*MX format, got float64"),
    "scaled_as_array": (lambda: ones(4, 4) @ wrap(), "ScaledTensor is not an array.*gemm.*dequantize"),
    "data_type": (lambda: wrap(data=ones(4, 32)), "data.*uint8.*float32"),
    "factor_type": (
        lambda: scaled(4, 64, format="nvfp4", global_scale=ones(1, dtype=np.float16)),
        "global_scale.*float16",
    ),
    "a_bytes": (lambda: gemm(a=ones(4, 64, dtype=np.uint8)), "a .*uint8"),
    "b_none": (lambda: gemm(b=None), "b .*None"),
    "bias_integer": (lambda: gemm(bias=ones(8, dtype=np.int32)), "bias.*int32"),
    "out_dtype_integer": (lambda: gemm(out_dtype="int32"), "out_dtype.*int32"),
    "out_of_another_type": (
        lambda: gemm(out=ones(4, 8), out_dtype="float16"),
        "out.*float32.*out_dtype.*float16",
    ),
    "explain_something_else": (lambda: mt.explain(print), "op .*print"),
}


@pytest.mark.parametrize(
    ("call", "error", "message"), refusals(ValueError, BAD_VALUES) + refusals(TypeError, BAD_TYPES)
)
def test_refusal(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_output_over_an_input_is_refused_and_nothing_is_lost(device):
    a = device.put(ones(64, 64))
    with pytest.raises(ValueError, match="out overlaps a"):
        mt.gemm(a, device.put(ones(64, 64)), out=a)
    assert_equal(device.get(a), ones(64, 64))


@pytest.mark.gpu
@pytest.mark.parametrize("argument", ["b", "bias", "out"])
def test_mixed_devices_are_refused(cuda, argument):
    host = {"a": ones(4, 64), "b": ones(8, 64), "bias": ones(8), "out": ones(4, 8)}
    with pytest.raises(ValueError, match=f"{argument} is on cpu but a is on cuda:0"):
        mt.gemm(**{name: x if name == argument else cuda.put(x) for name, x in host.items()})


@pytest.mark.gpu
def test_parts_on_mixed_devices_are_refused(cuda, rng):
    q = operands.random(rng, "mxfp4", (4, 64))
    with pytest.raises(ValueError, match=r"scales.*cpu.*data.*cuda:0"):
        mt.ScaledTensor(cuda.put(q.data), q.scales, "mxfp4", q.shape)


@pytest.mark.gpu
def test_the_cpu_target_refuses_gpu_arrays(cuda):
    with pytest.raises(ValueError, match=r"cpu.*cuda:0"):
        mt.quantize(cuda.put(ones(4, 64)), "mxfp4", target="cpu")


@pytest.mark.parametrize("first_row", [0, 2])
def test_a_tensor_without_memory_is_refused(first_row):
    """Sharded training frees a parameter's storage, and wrappers such as DTensor never have any."""
    torch = pytest.importorskip("torch")
    freed = torch.ones(4, 64)[first_row:]
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="a is a Tensor with no memory"):
        gemm(a=freed)


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
def test_a_result_without_memory_is_refused():
    """While PyTorch traces, as torch.export does, the tensors that it makes are fake."""
    torch = pytest.importorskip("torch")
    q = mt.quantize(torch.ones(4, 64), "mxfp4")
    with torch._subclasses.FakeTensorMode(), pytest.raises(ValueError, match="allocator returned no memory"):
        mt.dequantize(q)
