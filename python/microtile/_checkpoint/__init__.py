"""Checkpoints in the conventions of other tools.

`storage` finds tensors in files, a convention groups them into `entries`, and `loading` makes a mapping of
those. `saving` goes the other way.
"""

from .errors import CheckpointError
from .loading import Checkpoint, load
from .saving import save

__all__ = ["Checkpoint", "CheckpointError", "load", "save"]
