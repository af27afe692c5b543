"""Tile programs that between them use every statement, option and operator, with arguments for each."""

import numpy as np

import microtile as mt
import microtile.language as T
import operands
from devices import Device


@mt.jit
def matmul(A, B, Bias, C, *, bm=64, bn=64, bk=64):
    (M, K), (N, _) = A.shape, B.shape
    with T.Kernel(T.ceildiv(M, bm), T.ceildiv(N, bn), threads=128) as (i, j):
        a = T.alloc_shared((bm, bk), A.dtype)
        b = T.alloc_shared((bn, bk), B.dtype, layout="nz")
        acc = T.alloc_fragment((bm, bn), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, bk), num_stages=2):
            T.copy(A[i * bm, k * bk], a)
            T.copy(B[j * bn, k * bk], b)
            T.gemm(a, b, acc, transpose_B=True)
        for r, c in T.Parallel(bm, bn):
            acc[r, c] *= A.global_scale[i * bm + r] * B.global_scale[j * bn + c]
            if Bias is not None:
                acc[r, c] += Bias[j * bn + c]
        T.copy(acc, C[i * bm, j * bn])


@mt.jit
def products(A, B, Scales, C, Codes):
    """A is [K, M], and B is [K, N] with blocks down its columns."""
    with T.Kernel(1, splits=2):
        a = T.alloc_shared((64, 64), A.dtype)
        b = T.alloc_shared((64, 32), B.dtype)
        acc = T.alloc_fragment((64, 32), T.float32)
        T.copy(A[T.split_index() * 64, 0], a)
        T.copy(B[T.split_index() * 64, 0], b)
        T.gemm(a, b, acc, transpose_A=True, clear_accum=True, precision="highest")
        again = T.alloc_fragment((64, 32), T.float32)
        T.copy(acc, again)
        for part, holds in enumerate(T.scatter_splits(again, 16, dim=1)):
            with T.If(holds):
                T.copy(again[:, part * 16 : part * 16 + 16], C[0, part * 16], atomic_add=True)
        with T.If(T.sum_splits(acc)):
            T.copy(acc, C[0, 0], scale=Scales, relu=True, atomic_add=True)
            for r, c in T.Parallel(4, 32):
                Codes[r, c] = T.reinterpret(B.scales[r, c], T.uint8) + B.shape[0] + B.scales.shape[0]


@mt.jit
def moves(X, Ints, Offsets, Y, Q, Z, Sums):
    with T.Kernel(1):
        batch = T.alloc_shared((2, 16, 32), T.bfloat16)
        T.fill(batch, 1.5)
        T.copy(X[2:4, 0:32, 0:16], batch, transpose=True, scale=Offsets[1])
        T.copy(batch, Y[0, 0, 0], scale=0.25)
        scaled = T.alloc_shared((16, 32), T.mxfp4)
        T.clear(scaled)
        T.quantize(batch[0, 0:8], scaled[8:16], rule="rceil")
        T.copy(scaled, Q[0, 0])
        values = T.alloc_fragment((16, 32), T.float32)
        T.dequantize(scaled, values)
        T.copy(values, Z[0, 0, 0])
        T.copy(values[: X.shape[0]], Z[0, 0, 0], scale=2.0)
        T.dequantize(Ints[0:16, 0:32], Z[1, 0, 0], scale=0.5, offset=Offsets)
        rows = T.alloc_fragment((16,), T.float32)
        T.reduce_sum(values, rows)
        T.reduce_max(values, rows, clear=False)
        T.copy(rows, Sums[0:16, 0])
        T.reduce_min(X[0, 0:16, 0:16], Sums[0:16, 1], dim=0)
        T.reduce_absmax(values, Sums[0:16, 2:4])


@mt.jit
def arithmetic(X, N, Y, Counts):
    with T.Kernel(T.min(T.num_cores(), 1)) as block:
        count = T.let(N[0] % 3 + 2)
        for step in T.serial(block, count, 2):
            with T.If(step < N[1]):
                Counts[2 + step] = step
        for step in T.Persistent(block + 6, 8, 1):
            Counts[step] = count
        a, b = (T.alloc_fragment((32,), T.float32, name=name) for name in "ab")
        for i in T.Parallel(32):
            x, n = X[i], N[i]
            a[i] = (
                T.exp(-x) + T.erf(x) * T.tanh(x) - (T.sqrt(T.abs(x)) - T.rsqrt(x * x + 1)) / T.log(x * x + 2)
            )
            b[i] = T.min(T.round(x), T.infinity()) + T.max(T.floor(x), -1e-40) + T.float32(1.5) * 0.1
            a[i], b[i] = b[i], a[i]
            Y[0, i], Y[1, i] = a[i], b[i]
            bits = T.reinterpret(x, T.uint32)
            Y[2, i] = ((bits >> 3 | 0x80000000) ^ (bits << 1) & 255) % 1000 + (n // -3 - (n - 7) * -2 + ~n)
            Y[3, i] = T.if_then_else(
                (n > 2) & ~(x <= 0) | (n == -(2**31)) | (x != x), T.bfloat16(x), T.e4m3(x)
            )
            Y[4, i] = T.if_then_else(n < 0, float("nan"), (T.int64(n) + 2**40) // 7 % 5)
            for _ in range(8):
                x = T.tanh(x) * x
            Y[5, i] = x
            for k in T.serial(3):
                Y[6, i] += k
            with T.If(n > 0):
                T.atomic_add(Counts[0], n)
                T.atomic_max(Counts[1], n)
            for j in T.Parallel(2):
                Y[7 + j, i] = i + j


_STRANGE_SOURCE = """
def delete(int, EOF, line, größe):
    with T.Kernel(1):
        tile = T.alloc_shared((8,), T.float32, name='*/ "\\\\\\n#error ??/')
        T.copy(int[0:8], tile)
        for i in T.Parallel(8):
            größe[i] = tile[i] + EOF[i] + line[i]
"""


def strange_names():
    members = {"T": T}
    exec(compile(_STRANGE_SOURCE, 'a "b"\\\n??/ é.py\\', "exec"), members)
    return mt.jit(members["delete"])


def cases():
    """By the name of its C++ function: a program, its target, and a function that makes its arguments."""

    def rng():
        return np.random.default_rng(0)

    def random(type, *shape):
        return Device().put(operands.random(rng(), type, shape))

    def zeros(*shape, dtype=np.float32):
        return np.zeros(shape, dtype)

    def integers(dtype, *shape):
        return rng().integers(-9, 10, shape).astype(dtype)

    def product_arguments():
        weights = mt.quantize(random("float32", 128, 32), "mxfp8", axis=0)
        dense = random("bfloat16", 128, 64), weights, random("float32", 32)
        return [*dense, random("float32", 64, 32), zeros(4, 32, dtype=np.int32)]

    def move_arguments():
        inputs = random("float32", 3, 32, 16), integers(np.int8, 16, 32), random("float32", 16)
        return [*inputs, zeros(2, 16, 32), random("mxfp4", 16, 32), zeros(2, 16, 32), zeros(16, 4)]

    return {
        "matmul": (
            matmul,
            "sm90",
            lambda: [random("bfloat16", 70, 192), random("nvfp4", 90, 192), None, zeros(70, 90)],
        ),
        "biased": (
            matmul,
            "cpu",
            lambda: [
                random("mxfp8_e4m3", 5, 96),
                random("float32", 7, 96),
                random("float16", 7),
                zeros(5, 7),
            ],
        ),
        "products": (products, "cpu", product_arguments),
        "moves": (moves, "cpu", move_arguments),
        "arithmetic": (
            arithmetic,
            "cpu",
            lambda: [random("float32", 32), integers(np.int32, 32), zeros(9, 32), zeros(8, dtype=np.int32)],
        ),
        "delete_2": (strange_names(), "cpu", lambda: [*(random("float32", 8) for _ in range(3)), zeros(8)]),
    }
