"""Where the backward pass still needs values that are about to be overwritten, its nodes get copies."""

from __future__ import annotations

import threading
from weakref import WeakKeyDictionary, ref

from numbagrad.autograd.nodes import Node
from numbagrad.base.lookup import ops
from numbagrad.base.modes import modes
from numbagrad.base.storage import FOREIGN_ERA, Storage, borrowed
from numbagrad.core.arrays import Array, identity, memory_of, with_node

_FEW = 256


class _Savers(threading.local):
    """The nodes that have saved arrays. Most programs never ask, so they are sorted by memory only on demand."""

    def __init__(self) -> None:
        self.recent: list[ref[Node]] = []
        self.by_memory: WeakKeyDictionary[Storage, list[ref[Node]]] = WeakKeyDictionary()


_savers = _Savers()


def note_saver(node: Node) -> None:
    _append(_savers.recent, ref(node))


def _append(savers: list[ref[Node]], saver: ref[Node]) -> None:
    savers.append(saver)
    if (count := len(savers)) >= _FEW and not count & count - 1:
        alive = [each for each in savers if (node := each()) is not None and not node.is_released]
        if 2 * len(alive) < count:
            savers[:] = alive


def copy_borrowed(node: Node) -> None:
    """For a new node, as no write by NumPy can be seen. A trace notices one by itself."""
    copies = {}
    for x, _ in node.versions:
        if x._storage.era == FOREIGN_ERA and x._link is None and x._storage in borrowed and modes.tracer is None:
            copies[id(x)] = ops.copy(x)
    if copies:
        node.replace_saved(copies)


def keep_saved_values(x: Array) -> None:
    """Call it before a write to `x`. In a trace, older nodes wait for the compiled call."""
    recent, by_memory, memory = _savers.recent, _savers.by_memory, memory_of(x)
    while recent:
        if (node := (saver := recent.pop())()) is not None:
            for each in {memory_of(array) for array, _ in node.versions}:
                _append(by_memory.setdefault(each, []), saver)
    nodes = [node for saver in by_memory.pop(memory, ()) if (node := saver()) is not None]
    born = -1 if modes.tracer is None else modes.tracer.born
    if older := [ref(node) for node in nodes if node.order < born]:
        by_memory[memory] = older
    copies: dict[object, Array] = {}
    for node in nodes:
        replacements = {}
        for array, version in node.versions if node.order >= born else ():
            if memory_of(array) is memory and array._storage.version == version:
                if (key := identity(array)) not in copies:
                    copies[key] = ops.copy(with_node(array, None))
                replacements[id(array)] = with_node(copies[key], array._node)
        if replacements:
            node.replace_saved(replacements)
