"""Weights that a compiled function has packed for its products, and keeps until they are written to."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from numbagrad.base.storage import Storage, borrowed
from numbagrad.core.arrays import Array
from numbagrad.ops.transfers import shared_storages

_MOST_CHANGES = 3  # calls in a row that find the weights changed, which must then be in training
_State = tuple[Storage, int, int]  # of a weight: its memory, address and version

# By a weight's memory; then by the rest of its state, and the recipe. So traces for many sizes share one copy.
_panels: WeakKeyDictionary[Storage, WeakValueDictionary[Hashable, Storage]] = WeakKeyDictionary()


def counts_all_writes(storage: Storage) -> bool:
    """Not so if NumPy or another library has the memory too."""
    return storage not in shared_storages and storage not in borrowed


class Packer(NamedTuple):
    position: int  # of the weight among the inputs
    recipe: Hashable
    pack: Callable[[Storage, int], Storage]  # from its memory and address to new panels

    def panels(self, storage: Storage, address: int, version: int) -> Storage:
        known, key = _panels.setdefault(storage, WeakValueDictionary()), (address, version, self.recipe)
        panels = known[key] = known.get(key) or self.pack(storage, address)
        return panels


class PackedWeights:
    def __init__(self, packers: Sequence[Packer]) -> None:
        self._packers, self._changes = packers, 0
        self._latest: tuple[list[_State], list[Storage]] = [], []  # one attribute, as threads may share this

    def panels(self, inputs: Sequence[Array]) -> list[Storage] | None:
        """None for good, once the weights turn out to be in training, or open to writes that are not counted."""
        weights, (before, panels) = [inputs[each.position] for each in self._packers], self._latest
        states = [(x._storage, x._address, x._storage.version) for x in weights]
        if self._changes < _MOST_CHANGES and all(counts_all_writes(x._storage) for x in weights):
            self._changes = self._changes + 1 if before and states != before else 0
        else:
            self._changes = _MOST_CHANGES
        if self._changes == _MOST_CHANGES:
            self._latest = [], []
            return None
        if states != before:
            panels = [each.panels(*state) for each, state in zip(self._packers, states, strict=True)]
            self._latest = states, panels
        return panels
