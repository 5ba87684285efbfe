"""The keys of random operators. Each call takes the next of one stream.

A loop, a branch or `vmap` takes one key too, and those within it follow from that, the step, and the call's place.
"""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Sequence

from numbagrad.base import dtypes
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.layout import ArraySpec, Layout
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

_keys = itertools.count(int.from_bytes(os.urandom(6)))


def seed(value: int) -> None:
    """Restart the stream, which is otherwise seeded from the system."""
    set_state(int(digest(str(operator.index(value)))[:13], 16))


def get_state() -> int:
    """Where the stream stands."""
    state = next(_keys)
    set_state(state)
    return state


def set_state(state: int) -> None:
    """Go on from where the stream stood when `get_state` returned `state`."""
    global _keys
    if is_tracing():
        raise NeedsValue("it seeds the random numbers")
    if not 0 <= operator.index(state) < 1 << 53:
        raise ValueError(f"set_state: {state} is no state that get_state returns")
    _keys = itertools.count(state)


def next_key() -> float:
    if modes.keys is None:
        return float(next(_keys))  # exact, and a float is what a compiled function takes at run time
    if is_tracing():
        raise NeedsValue("it draws random numbers in Python")
    with unintercepted():
        return float(on_host(modes.keys.key(modes.keys.take(), "cpu")))


def fresh_key(device: str) -> Operand:
    """The stream's next key; in a compiled function, the next one at each run."""
    return NextKey().on(device)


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
    """The next key of the stream that is in use now. It is taken only once something asks for it."""

    def __init__(self) -> None:
        self._stream, self._tracer = modes.keys, modes.tracer
        self._taken: float | None = None

    def take(self) -> float:
        if self._taken is None and self._stream is not None:
            self._taken = self._stream.take()
        elif self._taken is None:
            self._taken = float(next(_keys)) if self._tracer is None else self._tracer.defer(next_key)  # type: ignore[assignment]
        return self._taken  # type: ignore[return-value]

    def on(self, device: str) -> Operand:
        """Computed anew each time, as an array would belong to the trace that first asked for it."""
        return operand(self.take()) if self._stream is None else self._stream.key(int(self.take()), device)


class KeyStream:
    """The keys of one step."""

    def __init__(self, parent: NextKey, step: Array | int) -> None:
        self._parent, self._step, self.take = parent, step, itertools.count().__next__

    def key(self, place: int, device: str) -> Array:
        step = (
            astype(self._step, dtypes.int64, copy=False, device=device) if isinstance(self._step, Array) else self._step
        )
        return _DERIVE(self._parent.on(device), operand(step), operand(place), parameters=(device,))
