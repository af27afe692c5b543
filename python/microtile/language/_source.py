"""What tracing cannot see, read from the code of the function that is being traced."""

from __future__ import annotations

import ast
import dis
import linecache
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType


@lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def assigned_name(frame: FrameType) -> str | None:
    """The variable that receives the result of the call that `frame` is making."""
    steps = _instructions(frame.f_code)
    step = steps[bisect_right(steps, frame.f_lasti, key=lambda step: step.offset)]
    if not step.opname.startswith(("STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL")):
        return None
    # Since Python 3.13 an instruction may do the work of two.
    return str(step.argval[0] if isinstance(step.argval, tuple) else step.argval)


def outer_names(code: CodeType) -> tuple[list[str], list[str]]:
    """The globals and the enclosing functions' variables that `code` reads and never assigns."""
    steps = list(_nested_instructions(code))
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    return sorted(read - assigned), [name for name in code.co_freevars if name not in assigned]


def _nested_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from _instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_instructions(constant)


@lru_cache(maxsize=16)
def _blocks(source: str) -> dict[int, ast.With | ast.For]:
    """The `with` and `for` statements, by the lines of their headers."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The file has been edited since it was imported.
        return {}
    blocks: dict[int, ast.With | ast.For] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.With | ast.For):
            last = node.iter if isinstance(node, ast.For) else node.items[-1].context_expr
            blocks |= dict.fromkeys(range(node.lineno, (last.end_lineno or last.lineno) + 1), node)
    return blocks


def _block_at(frame: FrameType) -> ast.With | ast.For | None:
    lines = linecache.getlines(frame.f_code.co_filename, frame.f_globals)
    return _blocks("".join(lines)).get(frame.f_lineno)


def _statements(body: list[ast.stmt], in_loop: bool = False) -> Iterator[tuple[ast.stmt, bool]]:
    """Every statement but those of inner functions, in order, and whether an inner loop holds it."""
    for statement in body:
        yield statement, in_loop
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            continue
        is_loop = isinstance(statement, ast.For | ast.While)
        yield from _statements(getattr(statement, "body", []), in_loop or is_loop)
        for clause in getattr(statement, "handlers", []) + getattr(statement, "cases", []):
            yield from _statements(clause.body, in_loop)
        yield from _statements(
            getattr(statement, "orelse", []) + getattr(statement, "finalbody", []), in_loop
        )


def jump_out_of_with(frame: FrameType) -> ast.stmt | None:
    """A `return`, `break` or `continue` that leaves the `with` that `frame` is entering.

    A context manager cannot tell one from the end of its body.
    """
    block = _block_at(frame)
    for statement, in_loop in _statements(block.body if isinstance(block, ast.With) else []):
        if isinstance(statement, ast.Return) or (
            isinstance(statement, ast.Break | ast.Continue) and not in_loop
        ):
            return statement
    return None


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {
        name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, context)
    }


def carried_names(frame: FrameType) -> dict[str, int]:
    """The variables that the `for` at `frame` computes from their own earlier values, and on which lines."""
    block = _block_at(frame)
    if not isinstance(block, ast.For):
        return {}
    carried: dict[str, int] = {}
    fresh = _names(block.target, ast.Store)
    for statement, _ in _statements(block.body):
        if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.For):
            continue
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        assigned = {name for target in targets for name in _names(target, ast.Store)}
        if not isinstance(statement, ast.For):
            read = assigned if isinstance(statement, ast.AugAssign) else _names(statement, ast.Load)
            carried |= dict.fromkeys(sorted((assigned & read) - fresh), statement.lineno)
        fresh |= assigned
    return carried
