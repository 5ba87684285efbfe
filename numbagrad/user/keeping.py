"""A call's objects as they were, for its derivatives. A jitclass or a structref cannot be copied, and so is watched."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad.base.modes import modes
from numbagrad.user.arguments import copied, is_same


class KeptObjects:
    def __init__(self, name: str, objects: Sequence[Any]) -> None:
        self._name, self.values = name, each_once(objects, lambda k: copied(objects[k]))
        self._fields = copied(self._live_fields())

    def _live_fields(self) -> tuple[Any, ...]:
        """Numbers and arrays. To read another field that was never set would crash Python."""
        kinds = [(x, getattr(getattr(x, "_numba_type_", None), "struct", {})) for x in self.values]
        return tuple([getattr(x, name) for x, own in kinds for name in own if _is_plain(own[name])])

    def check_unchanged(self) -> None:
        if self._fields and not is_same(self._live_fields(), self._fields):
            raise self._error("a jitclass that it was given has changed since the call began")

    def check_can_run_again(self) -> None:
        if any(_hides_state(getattr(x, "_numba_type_", None)) for x in self.values):
            raise self._error("it was given a structref, or a jitclass that is in a container or holds other objects")
        self.check_unchanged()

    def check_apart(self, inputs: Sequence[Any]) -> None:
        """After a run on copies of the inputs, which did not see what was written through a jitclass."""
        for field, before in zip(self._live_fields(), self._fields, strict=True) if self._fields else ():
            if any(np.may_share_memory(field, x) for x in inputs) and not is_same(field, before):
                raise ValueError(f"{self._name} writes to an argument that shares memory with another; pass it a copy")

    def _error(self, cause: str) -> RuntimeError:
        return RuntimeError(
            f"this derivative of {self._name} needs its arguments again, but {cause}; pass the arrays and numbers as "
            "arguments of their own"
        )


def kept_for_backward(name: str, objects: Sequence[Any]) -> KeptObjects | None:
    """Nothing is kept in a trace, which reads its objects at each call."""
    return KeptObjects(name, objects) if objects and modes.tracer is None else None


def each_once(objects: Sequence[Any], made: Callable[[int], Any]) -> list[Any]:
    """What is `made` for each position. An object that is passed twice stays one."""
    found = {key: made(k) for key, k in {id(x): k for k, x in enumerate(objects)}.items()}
    return [found[id(x)] for x in objects]


def _is_plain(kind: Any) -> bool:
    from numba import types

    return isinstance(kind, types.Array | types.Number | types.Boolean)


def _hides_state(kind: Any, is_held: bool = False) -> bool:
    from numba import types

    if isinstance(kind, types.ClassInstanceType):
        return is_held or not all(map(_is_plain, kind.struct.values()))
    item = kind.value_type if isinstance(kind, types.DictType) else getattr(kind, "item_type", None)
    parts = kind.types if isinstance(kind, types.BaseTuple) else [item] if item else []
    return isinstance(kind, types.StructRef) or any(_hides_state(each, True) for each in parts)
