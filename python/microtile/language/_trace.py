"""What one thread is tracing, and which of the user's lines it has reached."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import NoReturn

from .. import _core


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__package__")).partition(".")[0] == "microtile"


def user_frame() -> FrameType:
    frame = sys._getframe(1)
    while _is_ours(frame) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def locate() -> tuple[str, int]:
    frame = user_frame()
    return frame.f_code.co_filename.encode(errors="backslashreplace").decode(), frame.f_lineno


def refuse(message: str, where: tuple[str, int] | None = None) -> NoReturn:
    file, line = where or locate()
    raise _core.CompileError(f"{file}:{line}: {message}")


def _name_the_line(error: Exception) -> None:
    """Puts the user's line before a complaint of this package's."""
    where, traceback, is_ours = None, error.__traceback__, False
    while traceback is not None:
        if not (is_ours := _is_ours(traceback.tb_frame)):
            where = f"{traceback.tb_frame.f_code.co_filename}:{traceback.tb_lineno}"
        traceback = traceback.tb_next
    if is_ours and where is not None and not str(error).startswith(where):
        error.args = (f"{where}: {error}",)


@dataclass(eq=False)
class Scope:
    word: str
    where: tuple[str, int]

    def refuse_early_exit(self) -> NoReturn:
        refuse(
            f"the body of {self.word} was left early, by break, return or a caught exception. It is traced "
            "once and must run to its end: put the work to skip under `with T.If(condition):`",
            self.where,
        )


class Trace:
    def __init__(self) -> None:
        self.scopes: list[Scope] = []
        self.abandoned: Scope | None = None
        self.split: _core.Expr | None = None
        self.kernel_has_ended = False

    def run(self, body: Callable[[], object]) -> None:
        outer, _thread.trace = _thread.trace, self
        try:
            body()
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            _name_the_line(error)
            raise
        finally:
            _thread.trace = outer
        self.check_innermost(None)

    def enter(self, word: str) -> Scope:
        """Notes the scope that the builder has just opened."""
        self.scopes.append(Scope(word, locate()))
        return self.scopes[-1]

    def leave(self, scope: Scope) -> None:
        if _thread.trace is not self:
            refuse(f"{scope.word} began in another trace or on another thread")
        self.check_innermost(scope)
        self.scopes.pop()
        _core.Builder.close()

    def abandon(self, scope: Scope) -> None:
        """Raises nothing yet, as the exception that ends the trace may already be on its way."""
        self.abandoned = self.abandoned or scope

    def check_innermost(self, scope: Scope | None) -> None:
        if self.abandoned:
            self.abandoned.refuse_early_exit()
        if self.scopes and self.scopes[-1] is not scope:
            self.scopes[-1].refuse_early_exit()


class _Thread(threading.local):
    trace: Trace | None = None


_thread = _Thread()


def active() -> Trace | None:
    return _thread.trace


def current() -> Trace:
    """The trace that a statement goes into."""
    trace = _thread.trace
    if trace is None:
        refuse("the tile language works only inside a function under @microtile.jit")
    if trace.abandoned:
        trace.abandoned.refuse_early_exit()
    if trace.kernel_has_ended:
        refuse("this stands after the end of `with T.Kernel(...)`, which must hold all of the work")
    return trace


def builder() -> type[_core.Builder]:
    current()
    return _core.Builder


def check_owner(owner: Trace | None, what: str) -> None:
    if owner is not None and owner is not _thread.trace:
        refuse(
            f"{what} belongs to another trace: it is valid only in the call and on the thread that made it"
        )
