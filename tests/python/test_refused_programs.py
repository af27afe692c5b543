"""Programs that must be refused, each checked by its message. refused_programs.txt holds them."""

import re
import runpy
from pathlib import Path
from textwrap import dedent, indent

import numpy as np
import pytest

import microtile as mt
from operands import blank

PROGRAM = """\
import math

import numpy as np

import microtile as mt
import microtile.language as T


@mt.jit
def program(A, C, Bias, Ids, Bytes, W8, W8_KN, W4, NV, Missing=None):
    M, K = A.shape
    with T.Kernel(T.ceildiv(M, 64)) as i:
        left = T.alloc_shared((64, 32), T.bfloat16)
        right = T.alloc_shared((48, 32), T.bfloat16)
        acc = T.alloc_fragment((64, 48), T.float32)
        sums = T.alloc_fragment((64,), T.float32)
        T.copy(A[i * 64, 0], left)
        T.copy(A[0, 0], right)
        T.clear(acc)
        T.clear(sums)
{}
        T.copy(acc, C[i * 64, 0])
"""
MISTAKE = re.compile(r"<<(.*?) => (.*?)>>")
TABLE = Path(__file__).with_name("refused_programs.txt").read_text()
ROWS = [
    pytest.param(target, code, patterns.split(" ; "), id=f"{name}-{target}")
    for name, patterns, code in re.findall(r"^(\w+): (.+)\n((?: {4}.+\n)+)", TABLE, re.MULTILINE)
    for target in (["sm90"] if name.endswith("_on_sm90") else ["cpu", "sm90"])
]


def compile_program(path, code, target):
    path.write_text(PROGRAM.format(indent(code, " " * 8)))
    shape = (128, 128)
    arguments = {
        "A": blank("bfloat16", shape),
        "C": blank("float32", shape),
        "Bias": blank("float32", (128,)),
        "Ids": np.zeros(128, np.int32),
        "Bytes": np.zeros(shape, np.int8),
        "W8": blank("mxfp8_e4m3", shape),
        "W8_KN": blank("mxfp8_e4m3", shape).T,
        "W4": blank("mxfp4", shape),
        "NV": blank("nvfp4", shape),
    }
    runpy.run_path(str(path))["program"].compile(**arguments, target=target)


@pytest.mark.parametrize(("target", "code", "patterns"), ROWS)
def test_the_message_says_where_what_and_how(tmp_path, target, code, patterns):
    code, path = dedent(code).strip(), tmp_path / "kernel.py"
    wrong = MISTAKE.sub(r"\1", code)
    with pytest.raises((mt.CompileError, TypeError, ValueError, AttributeError)) as refusal:
        compile_program(path, wrong, target)

    lines = wrong.splitlines()
    blamed = next((at for at, line in enumerate(lines) if line.endswith("# here")), len(lines) - 1)
    place = f"{path}:{PROGRAM.splitlines().index('{}') + 1 + blamed}: "
    assert str(refusal.value).startswith(place), f"{refusal.value} does not begin with {place}"
    message = str(refusal.value).removeprefix(place)
    matches = [re.search(pattern, message) for pattern in patterns]
    assert all(matches), f"{message!r} lacks {[p for p, m in zip(patterns, matches, strict=True) if not m]}"

    suggestion = "".join(group for match in matches for group in match.groups())
    mended = MISTAKE.sub(lambda mistake: mistake[2].replace("?", suggestion), code)
    compile_program(tmp_path / "mended.py", mended, target)


def test_every_row_of_the_table_is_read():
    headings = [line for line in TABLE.splitlines() if line[:1] not in ("", " ", "#")]
    assert len({row.id.partition("-")[0] for row in ROWS}) == len(headings) >= 50
