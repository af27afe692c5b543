"""The tutorial prints what it says, and the reference leaves nothing out."""

import doctest
import re
from pathlib import Path

import pytest

import microtile.language as T

DOCS = Path(__file__).resolve().parents[2] / "docs"


def test_tutorial(capsys):
    page = (DOCS / "tutorial.md").read_text()
    steps = re.findall(r"```python\n(.*?)```\n```text\n(.*?)```", page, re.DOTALL)
    assert len(steps) == page.count("```python") > 0
    scope = {}
    for code, expected in steps:
        exec(compile(code, "tutorial.py", "exec"), scope)
        printed = capsys.readouterr().out
        if "registers and spills are unknown" in printed:
            pytest.skip("the report needs NVRTC")
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(expected, printed, flags), printed


def test_the_reference_names_every_word():
    assert set(re.findall(r"\bT\.(\w+)", (DOCS / "language.md").read_text())) == set(T.__all__)
