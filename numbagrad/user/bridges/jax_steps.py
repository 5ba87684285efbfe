"""What the primitive of `to_jax` does, on NumPy's arrays, and where its tapes wait."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from numbagrad.base.layout import ArraySpec, Shape
from numbagrad.base.locks import fork_safe_lock
from numbagrad.base.modes import Switch, modes, mxnet_semantics
from numbagrad.core.arrays import Array
from numbagrad.ops.interchange import NumPyArray, over_address
from numbagrad.ops.random.keys import get_state, set_state
from numbagrad.user.bridges import tapes
from numbagrad.user.bridges.calls import BridgedCall
from numbagrad.user.bridges.memory import are_same, given_away, on_loan
from numbagrad.user.bridges.tapes import KeptTape

_TICKET = (6,), np.dtype(np.uint32)  # of 64 bits each: the step's origin, the tape's number, the random state before


class Kind(Enum):
    VALUE = "the results"
    RECORD = "the results and a ticket"
    PUSH = "the results' tangents"  # from the operands and the results of RECORD, and the operands' tangents
    PULL = "the operands' gradients"  # likewise, from the results' gradients


class _WaitingTapes:
    """The tapes of compiled code, until their derivative is taken.

    XLA does not tell when it drops a ticket, so the oldest tapes make room. Should they be needed, they are made again.
    """

    ROOM, LEAST_SIZE, LEAST_COUNT = 128 << 20, 32 << 10, 4

    def __init__(self) -> None:
        self._lock, self._size = fork_safe_lock(), 0
        self._tapes = OrderedDict[int, tuple[KeptTape, int]]()

    def put(self, tape: KeptTape) -> None:
        size = self.LEAST_SIZE + tape.nbytes()
        with self._lock:
            self._tapes[tape.number] = tape, size
            self._size += size
            while self._size > self.ROOM and len(self._tapes) > self.LEAST_COUNT:
                self.drop(next(iter(self._tapes)))

    def drop(self, number: int) -> None:
        with self._lock:
            self._size -= self._tapes.pop(number, (None, 0))[1]


_waiting = _WaitingTapes()


class Site:
    """One call in the user's program, with the modes that it was made under, as XLA has threads of its own."""

    def __init__(self, call: BridgedCall, operands: Sequence[ArraySpec]) -> None:
        self.call, self.operands = call, operands
        self._modes = Switch(is_training=modes.is_training, device="cpu", overrides={}, **mxnet_semantics())

    @cached_property
    def results(self) -> Sequence[ArraySpec]:
        """They are traced only if JAX asks for them before the first run."""
        with self._modes:
            return self.call.infer(self.operands)

    def run(self, operands: Sequence[Array], wanted: Sequence[int] | None) -> tuple[list[Array], KeptTape | None]:
        with self._modes:
            results, tape = self.call.run(operands, wanted, vars(self).get("results"))
        self.results = [x._layout.spec for x in results]
        return results, tape


@dataclass(frozen=True)
class Step:
    """It differentiates the `used` results by the `wanted` operands, for each index of the leading axes `batch`."""

    site: Site
    kind: Kind = Kind.VALUE
    wanted: tuple[int, ...] = ()
    used: tuple[int, ...] = ()
    batch: Shape = ()
    origin: int = 0  # a number that a RECORD shares only with the steps that take its derivatives

    def __repr__(self) -> str:
        return f"{self.kind.name} {self.site.call.bridge.name}"

    def results(self) -> list[tuple[Shape, np.dtype[Any]]]:
        if self.kind is Kind.PULL:
            specs = [self.site.operands[k] for k in self.wanted]
        else:
            specs = [self.site.results[k] for k in self.used] if self.kind is Kind.PUSH else list(self.site.results)
        pairs = [(spec.shape, spec.dtype.numpy) for spec in specs] + [_TICKET] * (self.kind is Kind.RECORD)
        return [((*self.batch, *shape), dtype) for shape, dtype in pairs]

    def run(self, operands: Sequence[NumPyArray]) -> tuple[list[NumPyArray], list[KeptTape]]:
        """On memory that never changes. Returns the results, and the tapes that their ticket needs."""
        met: dict[int, KeptTape] = {}
        if self.batch:
            results = [np.empty(shape, dtype) for shape, dtype in self.results()]
            self._fill(results, operands, met, copy=None)
        else:
            results = list(map(over_address, given_away(self._once(operands, met, copy=None))))
        return results, self._finish(met)

    def run_from_xla(self, operands: Sequence[NumPyArray], results: Sequence[NumPyArray]) -> None:
        """XLA uses the operands' memory again, while a tape or the function itself may still hold them."""
        met: dict[int, KeptTape] = {}
        self._fill(results, operands, met, copy=True)
        for tape in self._finish(met):
            _waiting.put(tape)

    def _finish(self, met: dict[int, KeptTape]) -> list[KeptTape]:
        if self.kind is Kind.RECORD:
            return list(met.values())
        for number in met:
            _waiting.drop(number)
        return []

    def _fill(
        self, results: Sequence[NumPyArray], operands: Sequence[NumPyArray], met: dict[int, KeptTape], copy: bool | None
    ) -> None:
        rank = len(self.batch)
        stacks = [np.broadcast_to(x, self.batch + x.shape[rank:]) for x in operands] if rank else operands
        for index in np.ndindex(self.batch):
            found = self._once([x[*index, ...] for x in stacks], met, copy)
            for result, x in zip(results, found, strict=True):
                result[*index, ...] = over_address(x)

    def _once(self, operands: Sequence[NumPyArray], met: dict[int, KeptTape], copy: bool | None) -> list[Array]:
        """For one example. `met` gains the tape that it makes or uses."""
        first = 0 if self.kind in (Kind.VALUE, Kind.RECORD) else len(self.site.operands) + len(self.site.results) + 1
        given = [on_loan(np.array(x, copy=copy)) for x in operands[first:]]
        if first:
            return self._derivatives(given, operands[: first - 1], operands[first - 1], met)
        state = get_state()
        results, tape = self.site.run(given, self.wanted if self.kind is Kind.RECORD else None)
        if tape is None:
            return results
        met[tape.number] = tape
        return [*results, on_loan(np.array([self.origin, tape.number, state], np.uint64).view(np.uint32))]

    def _derivatives(
        self, given: list[Array], saved: Sequence[NumPyArray], ticket: NumPyArray, met: dict[int, KeptTape]
    ) -> list[Array]:
        origin, number, state = np.ascontiguousarray(ticket).view(np.uint64).tolist()
        if origin != self.origin:  # a branch that was not taken gets zeros, or under `vmap` another branch's ticket
            number = 0
        if not (number and given):
            _waiting.drop(number)
            return [on_loan(np.zeros(shape[len(self.batch) :], dtype)) for shape, dtype in self.results()]
        if number not in met:
            met[number] = tapes.by_number.get(number) or self._again(saved, state)
        if self.kind is Kind.PUSH:
            return met[number].push(dict(zip(self.wanted, given, strict=True)), self.used)
        # JAX's gradients are the conjugates of ours.
        found, _ = met[number].pull(dict(zip(self.used, map(_conjugate, given), strict=True)), self.wanted)
        return list(map(_conjugate, found))

    def _again(self, saved: Sequence[NumPyArray], state: int) -> KeptTape:
        """The tape of the run that had these operands and results."""
        count, now = len(self.site.operands), get_state()
        set_state(state)
        try:
            results, tape = self.site.run([on_loan(np.array(x)) for x in saved[:count]], self.wanted)
        finally:
            set_state(now)
        if not are_same(results, list(map(on_loan, saved[count:]))):
            raise RuntimeError(
                f"{self.site.call.bridge.label} had to run again for a derivative, and gave other results; "
                "pass what changes, and random numbers that are not from ng.random's global stream, as arguments"
            )
        assert tape is not None
        return tape


def _conjugate(x: Array) -> Array:
    return on_loan(np.asarray(np.conj(over_address(x)))) if x._layout.dtype.kind == "complex" else x
