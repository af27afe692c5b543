"""Seeded mixtures of everything at once, on the CPU alone, where a new signature compiles nothing."""

import numpy as np
import pytest

import microtile as mt
import operands
import oracle
from checks import assert_equal, assert_same_bits, assert_same_scaled
from devices import Device, Guarded
from oracle import DENSE, FORMATS, LAYOUTS, MX_FORMATS, RULES, TYPES, Scaled

CPU = Device()
each_seed = pytest.mark.parametrize("seed", range(150))


def pick(rng, choices):
    choices = list(choices)
    return choices[rng.integers(len(choices))]


def size(rng, largest):
    """As often tiny as large, and often on or beside a multiple of 32."""
    drawn = int(largest ** rng.random())
    return pick(rng, [drawn, max(1, drawn // 32 * 32 + pick(rng, [-1, 0, 0, 1]))])


def scattered(rng, array):
    """The same values with their axes in any order in memory, some of them stepped or reversed."""
    if array.ndim == 0 or rng.random() < 0.5:
        return array.copy()
    order, steps = rng.permutation(array.ndim), rng.choice([1, 1, 1, -1, 2], array.ndim)
    storage = np.empty([array.shape[axis] * abs(steps[axis]) for axis in order], array.dtype)
    view = storage.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    return view


def put(rng, operand):
    if not isinstance(operand, Scaled):
        return None if operand is None else scattered(rng, operand)
    layout = pick(rng, ["row_major", *LAYOUTS])
    scales = oracle.arrange(operand.scales, layout, padding=0xFF)
    return mt.ScaledTensor(
        scattered(rng, operand.data),
        scattered(rng, scales) if layout == "row_major" else scales,
        operand.format,
        operand.shape,
        global_scale=put(rng, operand.factor),
        scale_layout=layout,
    )


def factor_shape(rng, shape):
    return [pick(rng, [1, extent]) for extent in shape[rng.integers(len(shape)) : -1]]


def grid_of_any_type(rng, shape):
    operand = operands.grid(rng, type := pick(rng, TYPES), shape)
    if type == "nvfp4":
        operand.factor = np.asarray(rng.choice([0.5, 1, 2], factor_shape(rng, shape)), np.float32)
    return operand


@each_seed
def test_gemm(rng, seed):
    m, n, k = size(rng, 300), size(rng, 300), size(rng, 1500)
    a_batch, b_batch = pick(rng, [((), ()), ((), ()), ((3,), ()), ((2, 2), ()), ((3,), (3,)), ((2, 1), (2,))])
    a, b = grid_of_any_type(rng, (*a_batch, m, k)), grid_of_any_type(rng, (*b_batch, n, k))
    bias = pick(rng, [None, operands.grid(rng, pick(rng, DENSE), (n,))])
    activation, out_type = pick(rng, [None, "relu"]), pick(rng, pick(rng, [DENSE, DENSE, MX_FORMATS]))
    want = oracle.gemm(a, b, bias, activation)

    def multiply(**options):
        return mt.gemm(put(rng, a), put(rng, b), bias=put(rng, bias), activation=activation, **options)

    if out_type in FORMATS:
        assert_same_scaled(CPU.get(multiply(out_dtype=out_type)), oracle.quantize(want, out_type))
    elif rng.random() < 0.5:
        old = operands.grid(rng, out_type, want.shape)
        got = multiply(out=scattered(rng, old), accumulate=True)
        assert_equal(got, oracle.cast(want + oracle.values(old), out_type))
    else:
        out = Guarded(CPU, want.shape, DENSE[out_type], pitched=rng.random() < 0.5)
        multiply(out=out.array)
        assert_equal(out.read(), oracle.cast(want, out_type))


@each_seed
def test_quantize_and_dequantize(rng, seed):
    shape = (*pick(rng, [(), (), (3,), (2, 2)]), size(rng, 300), size(rng, 1500))
    x, format = operands.random(rng, pick(rng, DENSE), shape), pick(rng, FORMATS)
    if format == "nvfp4":
        factor = pick(rng, [None, np.asarray(rng.uniform(1e-3, 1, factor_shape(rng, shape)), np.float32)])
        want, options = oracle.quantize(x, format, factor=factor), {"global_scale": put(rng, factor)}
    else:
        rule = pick(rng, RULES)
        want, options = oracle.quantize(x, format, rule), {"rule": rule}
    assert_same_scaled(CPU.get(mt.quantize(scattered(rng, x), format, **options)), want)
    dtype = pick(rng, DENSE)
    assert_same_bits(mt.dequantize(put(rng, want), dtype), oracle.dequantize(want, dtype), "dequantized")
