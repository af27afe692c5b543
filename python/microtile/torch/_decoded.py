"""What a packed layer shows to code that expects a dense `weight`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only


class Decoded(torch.Tensor):
    """A read-only tensor that is computed whenever its values are read.

    Models and adapters ask a weight for its shape, type and device, which here cost nothing. Some write to
    it, which on a decoded copy would be lost without a word.
    """

    _decode: Callable[[], torch.Tensor]

    @staticmethod
    def __new__(
        cls: type[Decoded], shape: Sequence[int], like: torch.Tensor, decode: Callable[[], torch.Tensor]
    ) -> Decoded:
        self: Decoded = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=like.dtype, device=like.device)
        self._decode = decode
        return self

    def __repr__(self) -> str:
        return f"Decoded({self._decode()!r})"

    def tolist(self) -> Any:
        return self._decode().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self._decode().numpy(force=force)

    @property
    def data(self) -> Decoded:
        return self

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        raise _read_only()

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for index, parameter in enumerate(op._schema.arguments):
            if parameter.alias_info is not None and parameter.alias_info.is_write:
                written = args[index] if index < len(args) else kwargs.get(parameter.name)
                if any(isinstance(tensor, cls) for tensor in tree_leaves(written)):
                    raise _read_only()
        args, kwargs = tree_map_only(cls, lambda tensor: tensor._decode(), (args, kwargs))
        result = op(*args, **kwargs)
        if not op.is_view:
            return result
        return tree_map_only(torch.Tensor, lambda view: cls(view.shape, view, lambda: view), result)


def _read_only() -> RuntimeError:
    return RuntimeError(
        "a packed weight cannot be written to: give the new values to load_state_dict, which quantizes them"
    )
