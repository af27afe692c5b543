"""Python that tracing cannot follow is refused at its line, and never becomes another program.

The line to blame ends in `# here`.
"""

import contextlib
import inspect
import math
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import microtile as mt
import microtile.language as T
from checks import assert_equal

REFUSED = {}


def refused(error, message):
    def add(body):
        REFUSED[body.__name__] = body, error, message

    return add


def run(body):
    """`body` gets a float32 vector, and the index of its only block."""

    @mt.jit
    def kernel(Y):
        with T.Kernel(1) as i:
            body(Y, i)

    y = np.zeros(4, np.float32)
    kernel(y)
    return y


def increment(Y, amount=1):
    for n in T.Parallel(4):
        Y[n] += amount


@refused(TypeError, "`with T.If(c):`")
def python_if(Y, i):
    if i > 0:  # here
        increment(Y)


@refused(TypeError, "write &, | and ~")
def python_and(Y, i):
    increment(Y, i > 0 and i < 3)  # here


@refused(TypeError, "write T.min and T.max")
def python_min(Y, i):
    increment(Y, min(i, 3))  # here


@refused(TypeError, "For range(), write T.serial")
def python_range(Y, i):
    for _ in range(Y.shape[0]):  # here
        increment(Y)


@refused(TypeError, "write T.exp")
def python_math(Y, i):
    increment(Y, math.exp(Y[0]))  # here


@refused(TypeError, "write `with T.If(condition):`")
def if_without_with(Y, i):
    if T.If(i > 0):  # here
        increment(Y)


@refused(TypeError, "** takes a whole exponent")
def fractional_power(Y, i):
    increment(Y, i**0.5)  # here


@refused(TypeError, "write 1 << n")
def symbolic_power(Y, i):
    increment(Y, 2**i)  # here


@refused(ValueError, "must fit in 64 bits")
def huge_integer(Y, i):
    increment(Y, i + 2**64)  # here


@refused(TypeError, "an extent of rows must be known when the kernel is traced")
def symbolic_tile(Y, i):
    rows = T.alloc_shared((Y.shape[0], 8), T.float32)  # here
    T.clear(rows)


@refused(TypeError, "an extent of T.Parallel must be an integer, got 2.0")
def real_extent(Y, i):
    T.Parallel(4 / 2)  # here


@refused(TypeError, "relu must be known when the kernel is traced")
def symbolic_flag(Y, i):
    T.copy(Y[:2], Y[2:], relu=i == 0)  # here


@refused(TypeError, "the fragment codes takes a plain type, got mxfp4")
def scaled_fragment(Y, i):
    codes = T.alloc_fragment((8, 32), "mxfp4")  # here
    T.clear(codes)


@refused(ValueError, "unknown type 'float64'")
def unknown_type(Y, i):
    T.alloc_shared(8, np.float64)  # here


@refused(ValueError, "the layout of mine must be 'nz' or None")
def unknown_layout(Y, i):
    T.alloc_shared((16, 16), T.float16, "zn", name="mine")  # here


@refused(ValueError, "unknown rule 'up'")
def unknown_rule(Y, i):
    T.quantize(Y, T.alloc_shared(32, T.mxfp8), rule="up")  # here


@refused(TypeError, "acc (float32 [4]) is not one number")
def tile_arithmetic(Y, i):
    acc = T.alloc_fragment(4, T.float32)
    acc *= 2  # here


@refused(TypeError, "a slice of Y (float32 [2]) cannot be assigned as a whole")
def slice_assignment(Y, i):
    Y[:2] = 0  # here


@refused(TypeError, "give one index for each extent")
def too_few_extents(Y, i):
    for r, c in T.Parallel(4):  # here
        Y[r] = c


@refused(TypeError, "cannot be iterated")
def iteration(Y, i):
    sum(Y)  # here


@refused(ValueError, "a slice of Y must have step 1")
def strided_slice(Y, i):
    T.clear(Y[:4:2])  # here


@refused(TypeError, "the source of T.copy must be a buffer, a slice of one or an origin, got None")
def absent_operand(Y, i):
    T.copy(None, Y)  # here


@refused(TypeError, "T.atomic_add updates one element")
def atomic_on_a_value(Y, i):
    T.atomic_add(Y[0] + 1, 1)  # here


@refused(mt.CompileError, "Y ")
def too_many_indices(Y, i):
    increment(Y, Y[0, 0])  # here


@refused(mt.CompileError, "takes integers")
def bits_of_a_real(Y, i):
    increment(Y, Y[0] & 1)  # here


@refused(mt.CompileError, "weights is mxfp4")
def element_of_a_scaled_tile(Y, i):
    weights = T.alloc_shared(32, T.mxfp4)
    increment(Y, 2 * weights[0])  # here


@refused(mt.CompileError, "the body of T.serial was left early")
def breaks(Y, i):
    for _ in T.serial(3):  # here
        break
    increment(Y)


@refused(mt.CompileError, "the body of T.Parallel was left early")
def returns(Y, i):
    for _ in T.Parallel(3):  # here
        return


@refused(mt.CompileError, "the body of T.Pipelined was left early")
def swallows_an_exception(Y, i):
    with contextlib.suppress(KeyError):
        for _ in T.Pipelined(3):  # here
            raise KeyError
    increment(Y)


@refused(mt.CompileError, "the body of T.If was left early")
def swallows_an_exception_under_if(Y, i):
    with contextlib.suppress(KeyError), T.If(i == 0):  # here
        raise KeyError


KEPT = []


@refused(mt.CompileError, "the body of T.serial was left early")
def keeps_a_loop_open(Y, i):
    KEPT.append(iter(T.serial(3)))
    next(KEPT[-1])  # here
    increment(Y)


@refused(mt.CompileError, "the body of T.serial was left early")
def zips_loops(Y, i):
    for a, b in zip(T.serial(3), T.serial(3), strict=True):  # here
        increment(Y, a + b)


@refused(mt.CompileError, "`continue` under T.If would be taken whatever the condition")
def continues_under_if(Y, i):
    for k in T.serial(3):
        with T.If(k == 1):
            continue  # here
        increment(Y)


@refused(mt.CompileError, "`return` under T.If")
def returns_under_if(Y, i):
    with T.If(i > 0):
        return  # here
    increment(Y)


@refused(mt.CompileError, "offset is a Python variable, which cannot carry a value")
def carries_a_number(Y, i):
    offset = 0
    for _ in T.serial(3):
        increment(Y, offset)
        offset += 2  # here


@refused(mt.CompileError, "total is a Python variable, which cannot carry a value")
def carries_a_value(Y, i):
    total = 0
    for k in T.Parallel(4):
        total = total + Y[k]  # here


@refused(mt.CompileError, "outside")
def index_escapes(Y, i):
    for k in T.serial(3):
        last = k
    for n in T.Parallel(4):
        Y[n] = last  # here


@pytest.mark.parametrize("name", REFUSED)
def test_refused_at_its_line(name):
    body, error, message = REFUSED[name]
    lines, first = inspect.getsourcelines(body)
    (line,) = (first + offset for offset, text in enumerate(lines) if text.endswith("# here\n"))
    with pytest.raises(error, match=f"^{re.escape(__file__)}:{line}: .*{re.escape(message)}"):
        run(body)
    assert_equal(run(lambda Y, i: increment(Y)), np.ones(4))


def test_python_that_only_shapes_the_program_is_free():
    def body(Y, i):
        amount, skipped, twice = 0, 0, T.serial(2)
        for n in T.unroll(9):
            amount += n
            if n == 3:
                break
        for _ in twice:
            increment(Y, amount)
        for k in twice:
            amount = k
            amount = amount + 100
            if skipped:
                skipped += 1
            with T.If(k == 1):
                while True:
                    break
                increment(Y, amount)

    assert_equal(run(body), np.full(4, 2 * 6 + 101))


def test_an_exception_passes_through_open_scopes_unchanged():
    def body(Y, i):
        loop = iter(T.serial(3))
        with T.If(next(loop) > 0):
            for _ in T.Parallel(4):
                raise ValueError("mine")

    with pytest.raises(ValueError, match=r"^mine$") as caught:
        run(body)

    def finalises_the_old_loop(Y, i):
        nonlocal caught
        for _ in T.serial(3):
            caught = None
            increment(Y)

    assert_equal(run(finalises_the_old_loop), np.full(4, 3))


def test_nothing_outlives_its_trace():
    leaks = {}

    def leak(Y, i):
        leaks.update(buffer=Y, part=Y[:2], element=Y[0], index=i, loop=iter(T.serial(3)))
        next(leaks["loop"])

    with pytest.raises(mt.CompileError, match="left early"):
        run(leak)
    uses = [
        lambda Y, i: increment(leaks["buffer"]),
        lambda Y, i: T.clear(leaks["part"]),
        lambda Y, i: T.copy(leaks["element"], Y[:2]),
        lambda Y, i: increment(Y, leaks["index"]),
        lambda Y, i: next(leaks["loop"]),
        lambda Y, i: ThreadPoolExecutor(1).submit(lambda: i + 1).result(),
    ]
    for use in uses:
        with pytest.raises(mt.CompileError, match=r"test_tracing.py:\d+: .*another trace"):
            run(use)
    with pytest.raises(mt.CompileError, match="another trace"):
        leaks["index"] + 1
    with pytest.raises(mt.CompileError, match="only inside a function under"):
        T.alloc_shared(4, T.float32)


HALF = T.float32(0.5)


def test_a_constant_may_be_made_anywhere():
    assert_equal(run(lambda Y, i: increment(Y, HALF)), np.full(4, 0.5))


def test_work_stands_inside_the_kernel():
    @mt.jit
    def late(Y):
        with T.Kernel(2):
            pass
        T.clear(Y[:4])

    with pytest.raises(mt.CompileError, match=r"after the end of `with T\.Kernel"):
        late(np.zeros(4, np.float32))
    with pytest.raises(mt.CompileError, match=r"test_tracing.py:\d+: <lambda> declares no grid"):
        mt.jit(lambda Y: None)(np.zeros(4, np.float32))


def test_source_need_not_exist_and_names_stay_text():
    source = """
@mt.jit
def größe(Y, *, note):
    with T.Kernel(1):
        float = T.alloc_shared(4, T.float32)
        other = T.alloc_fragment(4, T.float32, name='"; */ \\n#error')
        T.fill(float, 3)
        T.copy(float, other)
        T.copy(other, Y)
"""
    scope = {"mt": mt, "T": T}
    exec(compile(source, 'a "b"\\\n#error.py', "exec"), scope)
    y = np.zeros(4, np.float32)
    scope["größe"](y, note="*/\n#error")
    assert_equal(y, np.full(4, 3))
    generated = scope["größe"].compile(y, note="*/\n#error", target="sm90").source
    assert not re.search(r"^\s*#error", generated, re.MULTILINE)
