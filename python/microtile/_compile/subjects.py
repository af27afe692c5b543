"""What can be compiled: one of the library's operations, or a function in a file."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import astuple, dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import CompileError, DeviceError, Explanation, JitFunction, _core, dequantize, explain, gemm, quantize
from .arguments import SCALED_TYPES, parse_value

OPERATIONS: dict[str, Callable[..., Any]] = {"gemm": gemm, "quantize": quantize, "dequantize": dequantize}


class ProgramError(Exception):
    """The user's own Python code raised an exception."""


@dataclass(frozen=True)
class Compiled:
    target: str
    kernels: list[_core.CompiledKernel]
    plan: Explanation | None = None
    """An operation's."""
    file: Path | None = None
    """A function's."""


@dataclass(frozen=True)
class Shorthand:
    """The options -a, -b, -m, -n and -k, which describe an operation's operands."""

    a: str | None
    b: str | None
    m: int | None
    n: int | None
    k: int | None

    def __bool__(self) -> bool:
        return any(value is not None for value in astuple(self))

    def operands(self, operation: str) -> dict[str, Any]:
        k = _or(self.k, 4096)
        if operation == "gemm":
            return {
                "a": _matrix(self.a or "bfloat16", _or(self.m, 16), k),
                "b": _matrix(self.b or "mxfp4", _or(self.n, 4096), k),
            }
        if self.m is not None and self.n is not None:
            raise ValueError(
                f"{operation} takes one matrix: give its rows as -m or as -n, and its columns as -k"
            )
        given = {text.partition(":")[0] in SCALED_TYPES: text for text in (self.a, self.b) if text}
        if self.a and self.b and len(given) == 1:
            raise ValueError(
                f"{operation} takes a dtype and a format as -a and -b, got {self.a} and {self.b}"
            )
        dense, scaled = given.get(False, "bfloat16"), given.get(True, "mxfp4")
        rows = _or(self.m, _or(self.n, 4096))
        if operation == "quantize":
            return {"x": _matrix(dense, rows, k), "format": scaled}
        return {"q": _matrix(scaled, rows, k), "dtype": dense}


def _or(size: int | None, default: int) -> int:
    return default if size is None else size


def _matrix(type_and_layout: str, rows: int, columns: int) -> Any:
    type_name, *layout = type_and_layout.split(":")
    return parse_value(":".join([type_name, f"{rows}x{columns}", *layout]))


def compile_operation(
    name: str, shorthand: Shorthand, args: list[Any], kwargs: dict[str, Any], target: str
) -> Compiled:
    operation = OPERATIONS[name]
    try:
        given = inspect.signature(operation).bind_partial(*args, **kwargs).arguments
        operands = shorthand.operands(name)
        first, *_ = operands
        if shorthand and first in given:
            raise ValueError(f"{first} is given as an argument, so leave out -a, -b, -m, -n and -k")
        plan = explain(operation, **(given if first in given else operands | given), target=target)
    except TypeError as error:
        raise ValueError(error) from None
    return Compiled(plan.target, plan._compiled, plan=plan)


def compile_function(subject: str, args: list[Any], kwargs: dict[str, Any], target: str) -> Compiled:
    path, _, name = subject.rpartition(":")
    if not path or not name:
        raise ValueError(f"cannot compile {subject!r}: expected {', '.join(OPERATIONS)} or FILE.py:FUNCTION")
    file = Path(path)
    members = vars(_load(file))
    function = members.get(name)
    if not isinstance(function, JitFunction):
        kernels = [key for key, value in members.items() if isinstance(value, JitFunction)]
        raise ValueError(f"{file} has no @jit function {name!r}: it has {', '.join(kernels) or 'none'}")
    with _running(function.__wrapped__.__code__.co_filename):
        kernel = function.compile(*args, target=target, **kwargs)
    return Compiled(kernel.target, [kernel._kernel], file=file)


def _load(file: Path) -> ModuleType:
    """Runs a file as `python file.py` does, but not under the name `__main__`."""
    source = file.read_bytes()
    module = sys.modules["__kernels__"] = ModuleType("__kernels__")
    module.__file__ = str(file)
    sys.path.insert(0, str(file.resolve().parent))
    with _running(str(file)):
        exec(compile(source, str(file), "exec"), vars(module))
    return module


@contextmanager
def _running(file: str) -> Iterator[None]:
    """Keeps what the user's code prints out of the results, and gives its exceptions their line."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (CompileError, DeviceError):
        raise
    except SyntaxError as error:
        raise ProgramError(f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}") from error
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        if lines:
            where = f"{file}:{lines[-1]}: "
            raise ProgramError(f"{where}{type(error).__name__}: {str(error).removeprefix(where)}") from error
        if isinstance(error, TypeError):
            raise ValueError(error) from None
        raise
