"""Interceptors stand between an operator call and its kernels: the tape, autocast, tracers, the profiler."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from numbagrad.base.deferred import Deferred, NeedsValue
from numbagrad.base.modes import Switch, modes
from numbagrad.core.arrays import DETACHED, Array, with_node
from numbagrad.core.operands import Operand
from numbagrad.core.operators import BaseOperator, Parameters

if TYPE_CHECKING:
    from numbagrad.base.lookup import Node

Run = Callable[[BaseOperator[Any], tuple[Operand, ...], Parameters], Any]  # gives an Array, or a tuple of them


class Level(IntEnum):
    """A call passes the highest first, so the tape records what autocast made of it, and a tracer what really runs."""

    TRACER = 0
    TAPE = 1
    TOP = 2


class Interceptor:
    level: ClassVar = Level.TOP
    # If so, a function is traced under it, and anew without it. If not, it sees a compiled function as one call.
    is_part_of_traces: ClassVar = False
    turns_jit_off: ClassVar = False

    def run(
        self, below: Run, operator: BaseOperator[Any], operands: tuple[Operand, ...], parameters: Parameters
    ) -> Any:
        """`below` takes the call on its way."""
        return below(operator, operands, parameters)

    def note_use(self, x: Array, reads_values: bool) -> None:
        """Hear that something other than an operator uses `x`: Python reads it, or it becomes a node's input."""

    def note_detach(self, x: Array, out: Array) -> None:
        """Hear that `out` is `x` without its history."""


class Interceptors:
    """A stack of them, lowest first, with all that a call needs to know of it worked out."""

    def __init__(self, members: Iterable[Interceptor], execute: Run) -> None:
        self.members, self._execute = tuple(sorted(members, key=lambda each: each.level)), execute
        self.in_traces = tuple([each for each in self.members if each.is_part_of_traces])
        self.observers = tuple([each for each in self.members if not each.is_part_of_traces])
        self.run, self.run_observed = self._chain(self.members), self._chain(self.observers)
        self.is_recording = any(each.level is Level.TAPE for each in self.members)
        self.turns_jit_off = any(each.turns_jit_off for each in self.members)

    def _chain(self, members: Iterable[Interceptor]) -> Run:
        run = self._execute
        for each in members:
            run = partial(each.run, run)
        return run

    def replaced(self, members: tuple[Interceptor, ...]) -> Interceptors:
        """A stack of other members."""
        if (stack := _lasting.get(members)) is None:
            stack = Interceptors(members, self._execute)
            if not stack.observers:
                _lasting[members] = stack
        return stack


# The stacks of just the tape and autocast, of which there are few, and which a training loop enters at every step.
_lasting: dict[tuple[Interceptor, ...], Interceptors] = {}


class Intercepting(Switch):
    """Adds an interceptor, above the others of its level, and sets any other modes that are given."""

    def __init__(self, interceptor: Interceptor, **values: Any) -> None:
        self._interceptor, self._values = interceptor, values

    def values(self) -> dict[str, Any]:
        earlier = modes.interceptors
        stack = earlier.replaced((*earlier.members, self._interceptor))
        return {"interceptors": stack, "run": stack.run, **self._values}


def note_use(x: Array, reads_values: bool = False) -> None:
    """Tell the interceptors of a use of `x` that no operator call shows them."""
    for each in modes.interceptors.observers:
        each.note_use(x, reads_values)


def without_history(x: Array) -> Array:
    """A new handle on the memory of `x`, of which the interceptors are told."""
    out = with_node(x, None)
    out._seen = DETACHED
    for each in modes.interceptors.observers:
        each.note_detach(x, out)
    return out


class Tracing(Protocol):
    """What the layers below `graph` need from the tracer."""

    assumptions: set[Any]
    failure: NeedsValue | None
    born: int
    is_body: bool

    def adopt(self, x: Array, shared: np.ndarray[Any, Any] | None) -> None: ...

    def note_use(self, x: Array, reads_values: bool) -> None: ...

    def distance(self, start: Array, stop: Array) -> int | None: ...

    def note_slice(self, x: Array, base: Array) -> None: ...

    def has_captured(self, x: Array) -> bool: ...

    def has_just_written(self, x: Array) -> bool: ...

    def report(self, label: str, function: Callable[[Sequence[Array]], object], arrays: Sequence[Array]) -> None: ...

    def check_history(self, outputs: Iterable[Node]) -> None: ...

    def defer(self, draw: Callable[[], float]) -> Deferred: ...
