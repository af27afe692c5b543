"""Seeded operands of any type, on the host."""

from dataclasses import replace
from functools import cache

import numpy as np

import oracle
from oracle import DENSE, FORMATS, Scaled, ceildiv


def _bell_curve(rng, shape):
    """Zero-mean values whose size changes from one run of 16 to the next, so that scales differ."""
    *rows, k = shape
    sizes = np.exp2(rng.uniform(-2, 1, (*rows, ceildiv(k, 16)))).astype(np.float32)
    return rng.standard_normal(shape, np.float32) * np.repeat(sizes, 16, axis=-1)[..., :k]


@cache
def _block_pool(format):
    return oracle.quantize(_bell_curve(np.random.default_rng(0), (4096, FORMATS[format].block)), format)


def random(rng, type, shape):
    """Zero-mean values of about unit size. Scaled ones are drawn block by block from a pool, for speed."""
    if type in DENSE:
        return _bell_curve(rng, shape).astype(DENSE[type])
    pool, block = _block_pool(type), FORMATS[type].block
    *rows, k = shape
    picks = rng.integers(len(pool.codes), size=(*rows, ceildiv(k, block)))
    codes = pool.codes[picks].reshape(*rows, picks.shape[-1] * block)[..., :k]
    return Scaled(type, codes, pool.scales[picks, 0], pool.factor)


def exactly(type, elements, exponents=0):
    """FP4 values times 2^exponent, with an exponent for each block, in any type."""
    *rows, k = elements.shape
    block = FORMATS[type].block if type in FORMATS else 32
    exponents = np.broadcast_to(exponents, (*rows, ceildiv(k, block)))
    if type in DENSE:
        return np.ldexp(elements, np.repeat(exponents, block, axis=-1)[..., :k]).astype(DENSE[type])
    format = FORMATS[type]
    headroom = 2 if type == "mxint8" else 0
    scales = np.searchsorted(format.scale_values[:-1], 2.0 ** (exponents + headroom)).astype(np.uint8)
    return Scaled(type, format.element.encode(elements / 2**headroom), scales)


def grid(rng, type, shape):
    """Random FP4 values under scales of 0.5, 1 and 2. Up to K = 7168 their products sum exactly in FP32."""
    *rows, k = shape
    block = FORMATS[type].block if type in FORMATS else 32
    elements = rng.choice(oracle.ELEMENTS["e2m1"].values, shape)
    return exactly(type, elements, rng.integers(-1, 2, (*rows, ceildiv(k, block))))


def shifted(operand, exponents):
    """`operand` times 2^exponents: one in all, one per row [R, 1] or, but for NVFP4, one per block of 32."""
    *rows, k = operand.shape
    per_block = np.broadcast_to(exponents, (*rows, ceildiv(k, 32)))
    if not isinstance(operand, Scaled):
        per_element = np.repeat(per_block, 32, axis=-1)[..., :k]
        return np.ldexp(oracle.values(operand), per_element).astype(operand.dtype)
    if operand.format == "nvfp4":
        factor = np.float32(1) if operand.factor is None else operand.factor
        return replace(operand, factor=np.asarray(np.ldexp(factor, per_block[..., 0]), np.float32))
    return replace(operand, scales=(operand.scales + per_block).astype(np.uint8))


def zeroed(operand, where):
    """`operand` with zeros where a mask that broadcasts against it is set. Scales stay as they were."""
    if isinstance(operand, Scaled):
        return replace(operand, codes=np.where(where, np.uint8(0), operand.codes))
    return np.where(where, np.zeros((), operand.dtype), operand)


def absolute(operand):
    if isinstance(operand, Scaled):
        element = FORMATS[operand.format].element
        return replace(operand, codes=element.encode(np.abs(element.values))[operand.codes])
    return np.abs(operand)


def blank(type, shape):
    """An operand for `explain`, whose memory is never touched."""
    import microtile as mt

    if type in DENSE:
        return np.empty(shape, DENSE[type])
    *rows, k = shape
    data = np.empty((*rows, ceildiv(k * FORMATS[type].element.bits, 8)), np.uint8)
    scales = np.empty((*rows, ceildiv(k, FORMATS[type].block)), np.uint8)
    return mt.ScaledTensor(
        data, scales, type, shape, global_scale=np.ones((), np.float32) if type == "nvfp4" else None
    )
