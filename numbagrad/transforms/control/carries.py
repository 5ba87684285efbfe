"""A loop's carry, between the user's tree and a flat list of arrays. Numbers in it stay weak while they can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, alias, on_device_of
from numbagrad.core.operands import as_array
from numbagrad.core.weak_arrays import WeakArray, is_weak, weak_dtype
from numbagrad.transforms.control.leaves import Leaves, MismatchError, settled


class _Promoted(BaseException):
    """A carry that began as a number has met another dtype, with which the loop starts again."""


class Carry:
    def __init__(self, init: Any, caller: str, peers: Sequence[Any] = ()) -> None:
        self._leaves, self._caller = Leaves(init, f"{caller}: the carry"), caller
        self._given = self._leaves.given
        self._device = on_device_of([*self._given, *peers])
        self._dtypes = {k: weak_dtype(x) for k, x in enumerate(self._given) if is_weak(x)}
        self._weak = set(self._dtypes)  # which have met no array so far

    def run(self, loop: Callable[[list[Array]], Any]) -> Any:
        """`loop` gets the first arrays."""
        while True:
            try:
                with self._device:
                    own = self._dtypes
                    return loop(
                        [ops.asarray(x, own[k]) if k in own else as_array(x) for k, x in enumerate(self._given)]
                    )
            except _Promoted:
                continue

    def as_seen(self, arrays: Sequence[Array]) -> list[Array]:
        """With those that are still numbers weak."""
        return [alias(x, WeakArray) if k in self._weak else x for k, x in enumerate(arrays)]

    def tree(self, arrays: Sequence[Array]) -> Any:
        """For the body."""
        return self._leaves.tree(self.as_seen(arrays))

    def last(self, arrays: Sequence[Array]) -> Any:
        """For the caller, to whom a number stays weak only within another body."""
        own = self.as_seen(arrays)
        return self._leaves.tree([settled(x, own) for x in own] if modes.keys is None else own)

    def following(self, tree: Any, last: Sequence[Array]) -> list[Array]:
        """The arrays of the carry that the body has returned."""
        leaves = self._leaves.matching(
            tree, f"{self._caller}: the body must return a carry that is nested as the first"
        )
        before = dict(self._dtypes), set(self._weak)
        for k in self._dtypes:
            self._promote(k, leaves[k])
        if before != (self._dtypes, self._weak):
            raise _Promoted
        arrays = [
            ops.asarray(x, dtypes.promote_weak(old._layout.dtype, weak_dtype(x).kind), old.device)
            if is_weak(x)
            else as_array(x)
            for x, old in zip(leaves, last, strict=True)
        ]
        for k, (new, old) in enumerate(zip(arrays, last, strict=True)):
            if new._layout.spec is not old._layout.spec:
                raise MismatchError(
                    f"{self._caller}: a carry must keep its shape, dtype and device, but array {k} goes in as "
                    f"{old._layout} on {old.device}, and comes out as {new._layout} on {new.device}"
                )
        return arrays

    def _promote(self, k: int, new: Any) -> None:
        old = self._dtypes[k]
        if is_weak(new):
            if k in self._weak:
                self._dtypes[k] = dtypes.promote(old, weak_dtype(new))
            return
        dtype = as_array(new)._layout.dtype
        # Once it has met an array it may only widen, as other carries get their dtypes.
        wanted = dtypes.promote_weak(dtype, old.kind) if k in self._weak else dtypes.promote(dtype, old)
        if wanted is dtype:
            self._dtypes[k] = dtype
            self._weak.discard(k)
