"""The tile language. A function under `microtile.jit` calls these to describe the work of one block.

import microtile.language as T

@microtile.jit
def double(X, Y, *, width=256):
    with T.Kernel(T.ceildiv(X.shape[0], width)) as block:
        for i in T.Parallel(width):
            Y[block * width + i] = 2 * X[block * width + i]
"""

from typing import TYPE_CHECKING

from ._buffer import Buffer, Region
from ._control import (
    If,
    Kernel,
    Parallel,
    Persistent,
    Pipelined,
    let,
    num_cores,
    scatter_splits,
    serial,
    split_index,
    sum_splits,
    unroll,
)
from ._expr import Expr, Type
from ._math import (
    abs,
    cast,
    ceildiv,
    clamp,
    erf,
    exp,
    exp2,
    floor,
    if_then_else,
    infinity,
    log,
    max,
    min,
    reinterpret,
    round,
    rsqrt,
    sigmoid,
    sqrt,
    tanh,
)
from ._tiles import (
    alloc_fragment,
    alloc_shared,
    atomic_add,
    atomic_max,
    clear,
    copy,
    dequantize,
    fill,
    gemm,
    quantize,
    reduce_absmax,
    reduce_max,
    reduce_min,
    reduce_sum,
)

bool = Type("bool")
int8 = Type("int8")
uint8 = Type("uint8")
int16 = Type("int16")
uint16 = Type("uint16")
int32 = Type("int32")
uint32 = Type("uint32")
int64 = Type("int64")
float16 = Type("float16")
bfloat16 = Type("bfloat16")
float32 = Type("float32")
e4m3 = float8_e4m3fn = Type("e4m3")
e5m2 = float8_e5m2 = Type("e5m2")
e2m3 = Type("e2m3")
e3m2 = Type("e3m2")
e2m1 = Type("e2m1")
fixed8 = Type("fixed8")
e8m0 = Type("e8m0")

mxfp8 = mxfp8_e4m3 = Type("mxfp8_e4m3")
mxfp8_e5m2 = Type("mxfp8_e5m2")
mxfp6_e2m3 = Type("mxfp6_e2m3")
mxfp6_e3m2 = Type("mxfp6_e3m2")
mxfp4 = Type("mxfp4")
mxint8 = Type("mxint8")
nvfp4 = Type("nvfp4")

__all__ = [
    "Buffer",
    "Expr",
    "If",
    "Kernel",
    "Parallel",
    "Persistent",
    "Pipelined",
    "Region",
    "Type",
    "abs",
    "alloc_fragment",
    "alloc_shared",
    "atomic_add",
    "atomic_max",
    "bfloat16",
    "bool",
    "cast",
    "ceildiv",
    "clamp",
    "clear",
    "copy",
    "dequantize",
    "e2m1",
    "e2m3",
    "e3m2",
    "e4m3",
    "e5m2",
    "e8m0",
    "erf",
    "exp",
    "exp2",
    "fill",
    "fixed8",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "floor",
    "gemm",
    "if_then_else",
    "infinity",
    "int8",
    "int16",
    "int32",
    "int64",
    "let",
    "log",
    "max",
    "min",
    "mxfp4",
    "mxfp6_e2m3",
    "mxfp6_e3m2",
    "mxfp8",
    "mxfp8_e4m3",
    "mxfp8_e5m2",
    "mxint8",
    "num_cores",
    "nvfp4",
    "quantize",
    "reduce_absmax",
    "reduce_max",
    "reduce_min",
    "reduce_sum",
    "reinterpret",
    "round",
    "rsqrt",
    "scatter_splits",
    "serial",
    "sigmoid",
    "split_index",
    "sqrt",
    "sum_splits",
    "tanh",
    "uint8",
    "uint16",
    "uint32",
    "unroll",
]

# A type checker would take this to mean that every name exists.
if not TYPE_CHECKING:
    from ._foreign_words import refuse_word as __getattr__  # noqa: F401
