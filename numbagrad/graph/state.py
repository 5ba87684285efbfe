"""Arrays that Python objects keep from call to call, and that traces must neither freeze nor lose."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from typing import Any

from numbagrad.base.deferred import NeedsValue
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.graph.tracing import Tracer

Held = Mapping[str, Array]


class StateScope:
    """What the States hold within one tracer.

    `jit` opens one with the contents that it passes, and stores the `changed` ones after each run.
    Any other tracer's, such as that of a loop's body, has only what was `reset` within it, and ends with it.
    """

    def __init__(self, given: Mapping[State, Held] | None = None) -> None:
        """For the tracer that is running."""
        assert isinstance(modes.tracer, Tracer)
        self.is_body, self.given = given is None, given or {}
        self.changed: dict[State, Held] = {}
        self.missing: dict[State, None] = {}  # those that were read, though not given
        _scopes.by_tracer[modes.tracer] = self


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.by_tracer: weakref.WeakKeyDictionary[Tracer, StateScope] = weakref.WeakKeyDictionary()


_scopes = _Scopes()


def _open_scopes(tracer: Tracer) -> list[StateScope]:
    """That of `tracer`, and then those around it."""
    if tracer not in _scopes.by_tracer:
        StateScope()
    by_graph = {id(each.graph): scope for each, scope in _scopes.by_tracer.items()}
    return [by_graph[id(graph)] for graph in (tracer.graph, *reversed(tracer._enclosing)) if id(graph) in by_graph]


class State:
    """Arrays by name. A copy or a pickle of it is empty."""

    def __init__(self) -> None:
        self.held: Held = {}  # outside all traces. It is replaced, and never changed
        self._readers: list[weakref.ref[Any]] = []  # the graphs within which it was last read
        self.reset()  # so that a trace which makes it does not ask for its contents

    def __reduce__(self) -> tuple[Any, ...]:
        return State, ()

    def get(self, name: str) -> Array | None:
        return self._read().get(name)

    def set(self, name: str, x: Array) -> None:
        held = {**self._read(), name: x}
        if not isinstance(tracer := modes.tracer, Tracer):
            self.held = held
            return
        scope = _open_scopes(tracer)[0]
        if scope.is_body and self not in scope.changed:
            raise NeedsValue("it changes what a cell keeps between steps, without a `reset()` first")
        scope.changed[self] = held

    def reset(self) -> None:
        if isinstance(tracer := modes.tracer, Tracer):
            scopes = _open_scopes(tracer)
            if scopes[0].is_body and self not in scopes[0].changed and any(r() is tracer.graph for r in self._readers):
                raise NeedsValue("it resets what a cell keeps between steps, after using it")  # as its next run would
            for scope in scopes:
                is_last = not scope.is_body or self in scope.changed  # beyond it, this has been seen to
                if is_last or scope is scopes[0]:
                    scope.changed[self] = {}
                if is_last:
                    return
        self.held = {}

    def _read(self) -> Held:
        if isinstance(tracer := modes.tracer, Tracer):
            self._readers = [weakref.ref(graph) for graph in (tracer.graph, *tracer._enclosing)]
            for scope in _open_scopes(tracer):
                if self in scope.changed or self in scope.given:
                    return scope.changed[self] if self in scope.changed else scope.given[self]
                scope.missing[self] = None
        return self.held
