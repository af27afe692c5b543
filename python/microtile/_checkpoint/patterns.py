"""Patterns over the dotted names of layers: those that users give, and those that configs need."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

from .architecture import module_of


def matching(names: Sequence[str], patterns: Iterable[str], option: str) -> set[str]:
    """A glob matches whole parts anywhere in a name, and "re:" a regular expression from its start."""
    matches = {pattern: set(filter(_matcher(pattern), names)) for pattern in patterns}
    for pattern, found in matches.items():
        if not found:
            example = f"; their names are such as {names[len(names) // 2]!r}" if names else ""
            raise ValueError(f"{option} {pattern!r} matches no weight{example}")
    return set().union(*matches.values())


def _matcher(pattern: str) -> Callable[[str], bool]:
    if not pattern.startswith("re:"):
        return lambda name: fnmatchcase(f".{name}.", f"*.{pattern}.*")
    try:
        expression = re.compile(pattern[3:])
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error
    return lambda name: any(map(expression.match, (name, module_of(name))))


def with_endings(modules: Sequence[str], others: Iterable[str]) -> list[str]:
    """The modules, and an expression for the shortest ending of each that none of the others has.

    A config is matched against the modules of the loaded model, whose names often begin otherwise than in the
    files: transformers finds `language_model.model.layers` at `model.language_model.layers`.
    """
    taken = {ending for other in others for ending in _endings(other)}
    shortest = (next((e for e in _endings(module) if e not in taken), None) for module in modules)
    return [*modules, *(rf"re:(.*\.)?{re.escape(ending)}$" for ending in dict.fromkeys(shortest) if ending)]


def _endings(module: str) -> list[str]:
    parts = [part for part in module.split(".") if part != "model"]
    return [".".join(parts[-count:]) for count in range(1, len(parts) + 1)]
