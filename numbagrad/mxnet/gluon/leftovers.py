"""What a `hybrid_forward` leaves on its block while it runs on symbols or is traced.

Programs keep a constant that way, with a flag to make it only once. In MXNet it is a symbol, and serves every later
graph. Here it is good only in its own trace, so before any other call the block's attributes are put back as they were.
Until then they stay, so that reading one gives the error that says why it has no data.
"""

from __future__ import annotations

from typing import Any

from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.gluon.block import Block
from numbagrad.gluon.parameter import Parameter
from numbagrad.graph.tracing import TracedStorage, Tracer
from numbagrad.mxnet.symbol.symbol import Symbol

_ABSENT = object()
_OWN = ("_leftovers", "_same_members", "_example", "_seen_formats")
Leftovers = dict[str, tuple[Any, Any]]  # by attribute, the value before and the one that was left


def _stand_ins(value: Any) -> list[Any]:
    """The symbols and the traced arrays in it."""
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [x for item in items if not isinstance(item, dict) for x in _stand_ins(item)]
    is_traced = isinstance(value, Array) and isinstance(value._storage, TracedStorage)
    return [value] if is_traced or isinstance(value, Symbol) else []


def note(block: Block, before: dict[str, Any]) -> None:
    """`before` is a copy of its `vars` from before the call."""
    now = vars(block)
    changed = {
        name: (before.get(name, _ABSENT), value)
        for name, value in now.items()
        if before.get(name, _ABSENT) is not value and name not in _OWN and not isinstance(value, Block | Parameter)
    }
    if any(_stand_ins(value) for _, value in changed.values()):
        earlier: Leftovers = now.get("_leftovers", {})
        now["_leftovers"] = earlier | {k: (earlier.get(k, pair)[0], pair[1]) for k, pair in changed.items()}


def undo(attributes: dict[str, Any]) -> None:
    """In a block's `vars`. What has been assigned since stays."""
    for name, (before, left) in attributes.pop("_leftovers", {}).items():
        if attributes.get(name, _ABSENT) is left:
            attributes[name] = before
            if before is _ABSENT:
                del attributes[name]


def undo_if_stale(block: Block, is_on_symbols: bool) -> None:
    tracer = modes.tracer
    graphs = (tracer.graph, *tracer._enclosing) if isinstance(tracer, Tracer) and not is_on_symbols else ()

    def is_usable(x: Any) -> bool:
        return is_on_symbols if isinstance(x, Symbol) else any(x._storage.graph is each for each in graphs)

    if not all(is_usable(x) for _, left in vars(block)["_leftovers"].values() for x in _stand_ins(left)):
        undo(vars(block))
