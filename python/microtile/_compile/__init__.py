"""The `microtile compile` command."""

from .arguments import parse_arguments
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
    "write",
]
