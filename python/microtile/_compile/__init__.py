"""The `microtile compile` command."""

from .arguments import parse_arguments, parse_target
from .output import parse_kinds, write
from .subjects import OPERATIONS, ProgramError, Shorthand, compile_function, compile_operation

__all__ = [
    "OPERATIONS",
    "ProgramError",
    "Shorthand",
    "compile_function",
    "compile_operation",
    "parse_arguments",
    "parse_kinds",
    "parse_target",
    "write",
]
