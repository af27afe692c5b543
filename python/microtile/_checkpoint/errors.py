from collections.abc import Iterator
from contextlib import contextmanager


class CheckpointError(ValueError):
    """A checkpoint is damaged, or is a variant whose weights cannot be given rightly."""

    __module__ = "microtile"


class Damage:
    """Collects errors, so that one look at a checkpoint finds them all."""

    def __init__(self) -> None:
        # One missing file is met once for each of its tensors.
        self.errors: dict[str, CheckpointError] = {}

    def add(self, error: CheckpointError) -> None:
        self.errors.setdefault(str(error), error)

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except CheckpointError as error:
            self.add(error)

    def raise_first(self) -> None:
        for message, error in self.errors.items():
            if others := len(self.errors) - 1:
                raise CheckpointError(f"{message} (microtile inspect lists {others} more)") from error
            raise error
