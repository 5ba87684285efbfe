"""What users put into a profile themselves."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

from numbagrad.mxnet.profiler.recording import recording

__all__ = ["Counter", "Domain", "Event", "Frame", "Marker", "Task", "scope"]

_NO_SCOPE = "<unk>:"
_current_scope = ContextVar("profiler_scope", default=_NO_SCOPE)


class _Named:
    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return self.name


class Domain(_Named):
    """A heading for the marks that belong together."""

    def new_task(self, name: str) -> Task:
        return Task(self, name)

    def new_frame(self, name: str) -> Frame:
        return Frame(self, name)

    def new_counter(self, name: str, value: int | None = None) -> Counter:
        return Counter(self, name, value)

    def new_marker(self, name: str) -> Marker:
        return Marker(self, name)


class _Mark(_Named):
    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name)
        self.domain = domain


class _Span(_Mark):
    _started: float | None = None

    def start(self) -> None:
        self._started = time.perf_counter()

    def stop(self) -> None:
        if self._started is not None:
            recording.note_span(self.domain.name, self.name, self._started, time.perf_counter() - self._started)
        self._started = None


class Task(_Span):
    """The time from each `start` to its `stop`."""


class Frame(_Span):
    """A Task that recurs."""


class Event(_Span):
    """A Task without a domain."""

    def __init__(self, name: str) -> None:
        super().__init__(Domain("event"), name)


class Counter(_Mark):
    def __init__(self, domain: Domain, name: str, value: int | None = None) -> None:
        super().__init__(domain, name)
        self._value = 0
        if value is not None:
            self.set_value(value)

    def set_value(self, value: int) -> None:
        self._value = int(value)
        recording.note("C", self.domain.name, self.name, time.perf_counter(), args={self.name: self._value})
        recording.tally("Memory", self.domain.name, self.name, self._value)

    def increment(self, delta: int = 1) -> None:
        self.set_value(self._value + int(delta))

    def decrement(self, delta: int = 1) -> None:
        self.increment(-delta)

    def __iadd__(self, delta: int) -> Self:
        self.increment(delta)
        return self

    def __isub__(self, delta: int) -> Self:
        self.decrement(delta)
        return self


class Marker(_Mark):
    def mark(self, scope: str = "process") -> None:
        """Notes this instant, for the "thread", the "process", or as "global"."""
        reach = {"global": "g", "process": "p"}.get(scope, "t")
        recording.note("i", self.domain.name, self.name, time.perf_counter(), s=reach)


@contextmanager
def scope(name: str = _NO_SCOPE, append_mode: bool = True) -> Iterator[str]:
    """Times what is within it. With `append_mode`, its name follows those of the scopes around it."""
    outer = _current_scope.get()
    name = f"{outer if append_mode and outer != _NO_SCOPE else ''}{name.removesuffix(':')}:"
    token, task = _current_scope.set(name), Task(Domain("scope"), name)
    task.start()
    try:
        yield name
    finally:
        task.stop()
        _current_scope.reset(token)
