"""Python functions as kernels. Tracing, compiling and launching are in C++; this sorts a call's arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from functools import update_wrapper
from types import FunctionType
from typing import Any

from . import _core
from ._constants import Captures, describe, is_constant, key_of_all
from ._fractal import Fractal
from ._frameworks import Framework, framework_of, is_known_array
from ._scaled_tensor import ScaledTensor
from .language import Buffer, Expr, Region
from .language._trace import Trace, locate, refuse

_TRACED = (Region, Expr)


def jit(function: Callable[..., None]) -> JitFunction:
    """Makes a kernel of a function that is written in `microtile.language`.

    The function is traced once for each signature. Arrays become buffers with symbolic sizes; their types,
    ranks, alignments and unit-stride axes are part of the signature. Keyword-only arguments are compile-time
    constants, as are numbers and strings that are passed by position. `None` leaves an operand out.
    """
    return JitFunction(function)


class JitFunction:
    """A function under `jit`. Calling it runs its kernel, which writes to some of the arrays."""

    __module__ = "microtile"
    __name__: str
    __wrapped__: Callable[..., None]

    def __init__(self, function: Callable[..., None]) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"jit takes a function defined by def or lambda, got {type(function).__name__}")
        update_wrapper(self, function)
        self._signature = inspect.signature(function)
        if "target" in self._signature.parameters:
            raise TypeError(
                f"{self.__name__}: the name `target` is reserved for choosing where a kernel runs"
            )

        every = self._signature.parameters.values()
        self._positional = tuple(p.name for p in every if p.kind < p.VAR_POSITIONAL)
        self._variadic = next((p.name for p in every if p.kind is p.VAR_POSITIONAL), "")
        self._keywords = {p.name: p.default for p in every if p.kind is p.KEYWORD_ONLY}
        self._required = {name for name, value in self._keywords.items() if value is inspect.Parameter.empty}
        self._captures = Captures(function)
        self._programs: dict[Hashable, _core.Program] = {}

    def __call__(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> None:
        """Runs on `target`, by default where the arrays live, and on their framework's current stream."""
        call = _Call(self, args, kwargs)
        call.launch(self._compile(call, target))

    def compile(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> CompiledKernel:
        """The kernel that the same call would run. It needs no device, and the arrays may live anywhere."""
        call = _Call(self, args, kwargs)
        return CompiledKernel(self, call, self._compile(call, target))

    def __reduce__(self) -> str:
        """Pickled by name, as a function is."""
        return self.__wrapped__.__qualname__

    def __repr__(self) -> str:
        return f"<microtile.jit {self.__name__}{self._signature}>"

    def _bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[str, ...], tuple[Any, ...], dict[str, Any]]:
        """The names and values of the positional parameters, and the keyword-only ones."""
        # Signature.bind takes longer than all the rest of a call.
        keywords = self._keywords | kwargs
        is_plain = len(args) == len(self._positional) and len(keywords) == len(self._keywords)
        if is_plain and self._required.issubset(kwargs):
            return self._positional, args, keywords
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.__name__}{self._signature}: {error}") from None
        bound.apply_defaults()
        extra = [f"{self._variadic}[{i}]" for i in range(len(bound.args) - len(self._positional))]
        return (*self._positional, *extra), bound.args, bound.kwargs

    def _compile(self, call: _Call, target: str | None) -> _core.CompiledKernel:
        key = call.key, self._captures.key()
        program = self._programs.get(key)
        if program is None:
            program = self._programs.setdefault(key, _core.Program.create(self.__name__, call.describe()))
        return program.compile(call.arguments, target, call.trace, locate)


class _Call:
    """One call's arguments, sorted into operands and constants."""

    def __init__(self, function: JitFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._function = function
        self._all_names, self._args, self.keywords = function._bind(args, kwargs)
        self._dense: dict[str, tuple[Any, Framework]] = {}
        self._frameworks: list[Framework] = []
        constants, operands = {}, {}
        for name, value in zip(self._all_names, self._args):  # noqa: B905, as the keyword is slow
            if is_known_array(value):
                operands[name] = self._borrow_dense(value, name)
            elif value is None or isinstance(value, ScaledTensor) or not is_constant(value):
                operands[name] = self._borrow(value, name)
            else:
                constants[name] = value
        self._constants = constants | self.keywords if constants else self.keywords
        self._names = tuple(operands)
        self.arguments = _core.Arguments(self._names, [*operands.values()])
        self.key = self._names, key_of_all(self._constants)

    def _borrow(self, value: Any, name: str) -> Any:
        if value is None:
            return None
        if isinstance(value, ScaledTensor):
            self._frameworks.append(value._framework)
            return value._tensor
        if isinstance(value, Fractal):
            return value._wrap(self._borrow(value.array, name))
        if isinstance(value, _TRACED):
            raise TypeError(
                f"{self._function.__name__} is a kernel and takes arrays, but {name} is {value!r}: kernels "
                "share code through plain Python functions, without @jit"
            )
        return self._borrow_dense(value, name)

    def _borrow_dense(self, value: Any, name: str) -> _core.Tensor:
        framework = framework_of(value, name)
        self._frameworks.append(framework)
        self._dense[name] = value, framework
        return framework.borrow_any(value, name)

    def describe(self) -> str:
        return describe(self._constants)

    def trace(self, buffers: list[_core.Buffer | None]) -> None:
        def run() -> None:
            values = dict(zip(self._all_names, self._args, strict=True))
            for name, buffer in zip(self._names, buffers, strict=True):
                values[name] = buffer and Buffer(buffer, name)
            body: Callable[..., object] = self._function.__wrapped__
            if (result := body(*values.values(), **self.keywords)) is not None:
                raise TypeError(
                    f"{self._function.__name__} returns {result!r}, but a kernel returns nothing: it writes "
                    "to the arrays that it is given"
                )

        trace = Trace()
        trace.run(run)
        if trace.split is None:
            code = self._function.__wrapped__.__code__
            refuse(
                f"{self._function.__name__} declares no grid: put its work under `with T.Kernel(...):`",
                (code.co_filename, code.co_firstlineno),
            )

    def launch(self, kernel: _core.CompiledKernel) -> None:
        outputs = []
        for name in kernel.outputs(self.arguments):
            if name in self._dense:
                array, framework = self._dense[name]
                framework.check_writable(array, self._function.__name__, name)
                outputs.append((array, framework))
        frameworks = self._frameworks
        device = self.arguments.device
        kernel.launch(self.arguments, frameworks[0].caller(device) if frameworks else (0, None))
        for framework in set(frameworks):
            framework.finish(device)
        for array, framework in outputs:
            framework.finish_writing(array, device)


class CompiledKernel:
    """A `jit` function, compiled for one target and one signature.

    It is called as its function is, with arrays of any size. Keyword constants may be left out.
    """

    __module__ = "microtile"

    def __init__(self, function: JitFunction, call: _Call, kernel: _core.CompiledKernel) -> None:
        self._function = function
        self._kernel = kernel
        self._key = call.key
        self._keywords = call.keywords
        self._constants = call.describe()

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        call = _Call(self._function, args, self._keywords | kwargs)
        if call.key != self._key:
            raise TypeError(
                f"{self.name} was compiled with the constants ({self._constants}), got ({call.describe()})"
            )
        call.launch(self._kernel)

    @property
    def name(self) -> str:
        return self._kernel.name

    @property
    def target(self) -> str:
        return self._kernel.target

    @property
    def ir(self) -> str:
        """The program as traced; for Ascend, as descriptor instructions."""
        return self._kernel.ir

    @property
    def passes(self) -> list[str]:
        """The passes that lowered it, in order; none on the CPU."""
        return self._kernel.passes

    def ir_after(self, name: str) -> str:
        """The program after one of `passes`, or before them all for "traced"."""
        return self._kernel.ir_after(name)

    @property
    def source(self) -> str:
        """The generated source; empty on the CPU, which executes tile operations directly."""
        return self._kernel.source

    @property
    def binary(self) -> bytes:
        """The machine code, built on first use. It needs the target's compiler but no device."""
        return self._kernel.binary()

    @property
    def report(self) -> _core.KernelReport:
        """Instructions, shared memory, registers and spills. `str()` gives the text."""
        return self._kernel.report()

    def to_cpp(self, name: str | None = None) -> str:
        """A header with which a C++ program calls this kernel, as the function `name` or by its own."""
        return self._kernel.to_cpp(name)

    def __repr__(self) -> str:
        return f"<microtile.CompiledKernel {self.name}({self._constants}) for {self.target}>"
