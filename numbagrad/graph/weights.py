"""Weights that a compiled function has packed for its products, and keeps until they are written to."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from numbagrad.base.storage import Storage, borrowed
from numbagrad.ops.transfers import shared_storages

# By the weights' memory; then by their address, their version and the recipe. So traces for many sizes share one copy.
_panels: WeakKeyDictionary[Storage, WeakValueDictionary[Hashable, Storage]] = WeakKeyDictionary()


def counts_all_writes(storage: Storage) -> bool:
    """Not so if NumPy or another library has the memory too."""
    return storage not in shared_storages and storage not in borrowed


class PackedWeights:
    def __init__(self, slot: int, recipe: Hashable, pack: Callable[[Storage, int], Storage]) -> None:
        """`slot` is the weights' among the inputs. `pack` takes their memory and address, and makes new panels."""
        self.slot, self._recipe, self._pack = slot, recipe, pack
        self._latest: tuple[Any, Any] = None, None  # one attribute, as threads may share this

    def is_stale(self, storage: Storage, address: int) -> bool:
        return self._latest[0] not in (None, (storage, address, storage.version))

    def forget(self) -> None:
        self._latest = None, None

    def panels(self, storage: Storage, address: int) -> Storage:
        (state, panels), version = self._latest, storage.version
        if state != (storage, address, version):
            known = _panels.setdefault(storage, WeakValueDictionary())
            key = address, version, self._recipe
            panels = known[key] = known.get(key) or self._pack(storage, address)
            self._latest = (storage, address, version), panels
        return panels
