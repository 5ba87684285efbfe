"""The keys of random operators. Each call takes the next of a stream: a generator's, or else the global one.

A loop, a branch or `vmap` takes one key from each stream that it draws from. Those within it follow from that, the
step, and the call's place among the step's draws from that stream.
"""

from __future__ import annotations

import operator
import os
import weakref
from collections.abc import Sequence
from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.locks import fork_safe_lock
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import is_tracing, unintercepted
from numbagrad.core.operands import Operand, Ref, operand
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Loop, Task
from numbagrad.kernels.fingerprint import digest
from numbagrad.kernels.randomness import random_bits
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.casting import astype
from numbagrad.ops.interchange import on_host
from numbagrad.ops.random.seeds import as_text

_counting = fork_safe_lock()
_streams: weakref.WeakSet[Stream] = weakref.WeakSet()


class Discarded:
    """A trace's assumption that the function has not kept an object, from which later calls might go on drawing."""

    def __init__(self, value: object) -> None:
        self._reference = weakref.ref(value)

    @property
    def holds(self) -> bool:
        return self._reference() is None


class Stream:
    """Counts up from a hash of `seed`, or with None from where the system says.

    One that is seeded within a trace or a step is *local* to that. Each run would seed it anew, so there its keys are
    constants. Any other gives a compiled function new keys at each run.
    """

    def __init__(self, seed: str | None = None) -> None:
        home = None if seed is None else modes.keys or modes.tracer
        self._home = None if home is None else weakref.ref(home)
        self._start(seed)
        _streams.add(self)
        if home is not None and modes.tracer is not None:
            modes.tracer.assumptions.add(Discarded(self))

    def _start(self, seed: str | None) -> None:
        self._first = self._next = int.from_bytes(os.urandom(6)) if seed is None else int(digest(seed)[:13], 16)
        self._children = 0

    def is_local_to(self, scope: object) -> bool:
        return self._home is not None and self._home() is scope

    def _refuse_if_traced(self, reason: str) -> None:
        if is_tracing() and not self.is_local_to(modes.keys or modes.tracer):
            raise NeedsValue(reason)

    def seed(self, seed: str | None) -> None:
        self._refuse_if_traced("it seeds the random numbers")
        self._home = None if seed is None else self._home
        with _counting:
            self._start(seed)

    @property
    def state(self) -> int:
        """Where it stands. Assign an earlier value to go on from there."""
        self._refuse_if_traced("it seeds the random numbers, or reads their state")
        return self._next

    @state.setter
    def state(self, state: int) -> None:
        self._refuse_if_traced("it seeds the random numbers")
        if not 0 <= operator.index(state) < 1 << 53:
            raise ValueError(f"set_state: {state} is no state that get_state returns")
        with _counting:
            self._next = operator.index(state)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, ("",), {"_next": self.state, "_first": self._first, "_children": self._children}

    def child(self) -> Stream:
        """Another at each call. They depend on the seed, and not on what has been drawn."""
        self._refuse_if_traced("it spawns generators")
        with _counting:
            number = self._children = self._children + 1
        return Stream(f"child {number} of {self._first}")

    def alias(self) -> Stream:
        """The same stream as another object, by which a trace tells an argument from what the function captures."""
        alias = object.__new__(Stream)
        alias.__dict__ = self.__dict__
        return alias

    def advance(self) -> float:
        with _counting:
            key, self._next = self._next, self._next + 1
        return float(key)  # exact, and a float is what a compiled function takes at run time

    def next_key(self) -> float:
        """As a number, which within a step has to be computed."""
        if modes.keys is None or self.is_local_to(modes.keys):
            return self.advance()
        if is_tracing():
            raise NeedsValue("it draws random numbers in Python")
        with unintercepted():
            return float(on_host(modes.keys.key(self, modes.keys.take(self), "cpu")))


GLOBAL = Stream()
next_key = GLOBAL.next_key


def seed(value: int | Sequence[int] | None = None) -> None:
    """Restart the global stream, from which this module's functions draw. With None, it is seeded from the system."""
    is_several = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    GLOBAL.seed(as_text(value, "seed") if value is None or is_several else str(operator.index(value)))  # type: ignore[arg-type]


def seed_all(value: int) -> None:
    """For a forked or spawned process, whose generators are copies: move each to a place that follows from `value`."""
    for stream in list(_streams):
        stream.state = int(digest(f"{stream._first} {value}")[:13], 16)
    seed(value)


def get_state() -> int:
    """Where the global stream stands."""
    return GLOBAL.state


def set_state(state: int) -> None:
    """Go on from where the global stream stood when `get_state` returned `state`."""
    GLOBAL.state = state


def fresh_key(device: str) -> Operand:
    """The next key of the stream that is in use; in a compiled function, the next one at each run."""
    stream = modes.stream or GLOBAL
    if modes.keys is None and modes.tracer is None:
        return operand(stream.advance())
    return NextKey().on(stream, device)


def _position(step: Scalar, place: Scalar) -> Scalar:
    return (step << 24) + place


def _as_key(bits: Scalar) -> Scalar:
    return bits >> 11


class _Derive(Operator[tuple[str]]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[str]) -> ArraySpec:
        return ArraySpec((), dtypes.float64, parameters[0])

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[str]) -> Sequence[Task]:
        key, step, place = (each.load().to(dtypes.uint64) for each in operands)
        return [Loop((), (out.store(key.map(random_bits, step.map(_position, place)).map(_as_key)),))]


_DERIVE = _Derive("derive_key", ("key", "step", "place"), ("to_device",), label="random key")


class NextKey:
    """The next key of each stream, at this point of the program. It is taken only once something asks for it."""

    def __init__(self) -> None:
        self._step, self._tracer = modes.keys, modes.tracer
        self._taken = weakref.WeakKeyDictionary[Stream, Any]()

    def take(self, stream: Stream = GLOBAL) -> Any:
        """The key, or within a step its place."""
        if stream not in self._taken:
            if (scope := self._step or self._tracer) is None or stream.is_local_to(scope):
                self._taken[stream] = stream.advance()
            else:
                self._taken[stream] = (
                    scope.take(stream) if isinstance(scope, StepKeys) else scope.defer(stream.next_key)
                )
        return self._taken[stream]

    def on(self, stream: Stream, device: str) -> Operand:
        """Computed anew each time, as an array would belong to the trace that first asked for it."""
        if self._step is None or stream.is_local_to(self._step):
            return operand(self.take(stream))
        return self._step.key(stream, self.take(stream), device)


class StepKeys:
    """The keys of one step."""

    def __init__(self, parent: NextKey, step: Array | int) -> None:
        self._parent, self._step = parent, step
        self._places = weakref.WeakKeyDictionary[Stream, int]()

    def take(self, stream: Stream) -> int:
        place = self._places[stream] = self._places.get(stream, -1) + 1
        return place

    def key(self, stream: Stream, place: int, device: str) -> Array:
        step = (
            astype(self._step, dtypes.int64, copy=False, device=device) if isinstance(self._step, Array) else self._step
        )
        return _DERIVE(self._parent.on(stream, device), operand(step), operand(place), parameters=(device,))
