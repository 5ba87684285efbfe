"""One run of a function of arrays, on NumPy's values, and what its derivatives need to know of it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from numbagrad.base.storage import making_room
from numbagrad.core.arrays import Array, with_node
from numbagrad.ops.interchange import on_host
from numbagrad.user import arguments
from numbagrad.user.keeping import KeptObjects, each_once
from numbagrad.user.signatures import NumericType, Style
from numbagrad.user.variant import Variant


def called(entry_point: Callable[..., Any], *given: Any) -> Any:
    try:
        return entry_point(*given)
    except SystemError as error:  # as Numba reports a signal that comes while it returns arrays
        cause: Any = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        raise cause or error from None


class Runner:
    """For one Variant. `budget` is in bytes of tape."""

    def __init__(self, variant: Variant, budget: int) -> None:
        self.variant, self.summary, self.budget = variant, variant.summary, budget
        # Of checkpoints. What one run has needed, the next starts with; but foreign code must not be started twice.
        self.level = 0 if budget and not self.summary.is_foreign else 1
        self.can_restart = not (self.summary.is_foreign or self.summary.draws or self.summary.written_objects)
        self.dtypes = list(map(np.dtype, self.summary.inputs))
        self.inexact = [k for k, each in enumerate(self.summary.outputs) if np.dtype(each.dtype).kind in "fc"]
        self.should_warn = variant.signature.style is Style.BY_RESULT and not (
            self.summary.is_in_place or variant.signature.derivations
        )
        is_number = self.summary.nesting is None and self.summary.outputs == [NumericType("float64")]
        self.is_objective = is_number and not self.summary.is_in_place  # as `scipy_objective` takes

    def value_and_gradient(self, inputs: Sequence[Any]) -> tuple[float, Any]:
        """By the first input. Where nothing is written or drawn, the two sweeps can simply follow each other."""
        if not (self.level or self.summary.written or self.summary.draws):
            runtime, gradient = _runtime(), np.zeros(inputs[0].shape)
            given = [
                np.ascontiguousarray(x, own) if type(x) is np.ndarray else x
                for x, own in zip(inputs, self.dtypes, strict=True)
            ]
            tape, sweep = runtime.Tape(self.budget, self.budget), self.variant.entry_point
            with suppress(MemoryError):  # over the budget too. The long way makes room
                (value,) = called(sweep(0, (0,)), tape.address, *given, gradient)
                called(sweep(1, (0,)), tape.address, 1.0)
                return value, gradient
            del tape
        (value,) = (run := Run(self, (), is_kept=True)).outputs(inputs, (0,))
        return value, run.gradients(inputs, (0,), {0: 1.0})[0]


class Run:
    """It can be made again, with the same random draws: for another gradient, or by a derived Variant."""

    def __init__(self, runner: Runner, objects: Sequence[Any], is_kept: bool) -> None:
        """If it `is_kept` for later, it notes what it starts from."""
        self._runner, self._given = runner, objects
        self._kept = KeptObjects(runner.variant.name, objects) if is_kept and objects else None
        self._objects = objects if self._kept is None else self._kept.values
        self._random = _runtime().random_states() if runner.summary.draws and is_kept else None
        self._first: list[Any] | None = None  # the outputs, if foreign code had a part in them
        self._inputs: Sequence[Any] = ()  # as they were, for NumPy may write to them unseen
        self._is_kept, self._has_run = is_kept, False
        self._taped: tuple[Any, ...] | None = None

    @property
    def nbytes(self) -> int:
        """Of its tape, until the reverse sweep uses that up."""
        taped = getattr(self, "_taped", None)
        return taped[0].nbytes if taped else 0

    def again(self, runner: Runner) -> Run:
        other = Run(runner, (), is_kept=False)
        other._objects, other._random, other._first, other._has_run = self._objects, self._random, self._first, True
        other._kept, other._inputs = self._kept, self._inputs
        if self._kept is not None:
            self._kept.check_can_run_again()
        return other

    @contextmanager
    def _drawing_again(self) -> Iterator[None]:
        runtime = _runtime()
        now = runtime.random_states()
        runtime.set_random_states(self._random)
        try:
            yield
        finally:
            runtime.set_random_states(now)

    def outputs(self, inputs: Sequence[Any], positions: tuple[int, ...] = ()) -> Sequence[Any]:
        """With a tape, if there are `positions` whose gradients will be asked for."""
        if self._has_run and self._random:
            with self._drawing_again():
                found = self._outputs(inputs, positions)
        elif self._runner.can_restart:
            found = making_room(self._outputs, inputs, positions)
        else:
            found = self._outputs(inputs, positions)
        if self._first is not None:
            check_same(found, self._first, self._runner.variant.name)
        elif self._is_kept and self._runner.summary.is_foreign:
            self._first = list(map(np.array, found))
        self._has_run, self.shapes = True, list(map(np.shape, found))
        return found

    def _outputs(self, inputs: Sequence[Any], positions: tuple[int, ...]) -> Sequence[Any]:
        runner, known = self._runner, len(self._inputs)
        # The reverse sweep trusts the indices that it reads again, so nobody else may change them.
        own = [*self._inputs] + [
            np.array(x, dtype, order="C", copy=bool(positions) or None)
            if getattr(x, "ndim", 0)
            else dtype.type(x).item()
            for x, dtype in zip(inputs[known:], runner.dtypes[known:], strict=True)
        ]
        if positions:
            self._inputs = own
        while True:
            given = [x.copy() if k in runner.summary.written else x for k, x in enumerate(own)]
            objects = each_once(self._objects, self._object)
            if not positions:
                found = called(runner.variant.entry_point(), *objects, *given)
                break
            level, runtime = runner.level, _runtime()
            first, arrays = (
                runner.variant.entry_point(0, positions, level),
                {k: np.zeros_like(given[k]) for k in positions if np.ndim(given[k])},
            )
            tape = runtime.Tape(runner.budget, 0 if level else runner.budget)
            try:
                found = called(first, tape.address, *objects, *given, *arrays.values())
            except runtime.OverBudget:
                runner.level, tape = level + 1, None
                runtime.set_random_states(self._random) if self._random else None
                continue
            self._taped = tape, positions, level, arrays, given, objects
            break
        if not self._has_run:
            self._finish(inputs, given, objects)
        return found

    def _object(self, position: int) -> Any:
        x = self._objects[position]
        is_written = any(self._objects[k] is x for k in self._runner.summary.written_objects)
        is_own = isinstance(x, np.random.Generator) or self._runner.summary.is_in_place
        return arguments.copied(x) if is_written and (self._is_kept or self._has_run or not is_own) else x

    def _finish(self, inputs: Sequence[Any], given: Sequence[Any], objects: Sequence[Any]) -> None:
        """What the function did to copies reaches the caller, or is the matter of a warning."""
        runner, summary, lost = self._runner, self._runner.summary, False
        if self._kept is not None:
            self._kept.check_apart(inputs)
        for k in summary.written_objects:
            if isinstance(original := self._given[k], np.random.Generator):
                original.bit_generator.state = objects[k].bit_generator.state
            elif summary.is_in_place:
                arguments.assign(original, objects[k])
            else:
                lost = lost or (runner.should_warn and not arguments.is_same(objects[k], original))
        if runner.should_warn and (
            lost or any(not np.array_equal(given[k], inputs[k], equal_nan=True) for k in summary.written)
        ):
            runner.should_warn = False
            warnings.warn(
                f"{runner.variant.name} wrote to a copy of its argument, which the caller does not see; pass "
                "in_place=True to write to the argument itself, or in_place=False if the copy is what you want",
                stacklevel=1,
            )

    def gradients(self, inputs: Sequence[Any], positions: tuple[int, ...], given: dict[int, Any]) -> dict[int, Any]:
        """By the position of the input, from those of some outputs. The reverse sweep uses up its tape."""
        runner, taped = self._runner, vars(self).pop("_taped", None)
        if taped is None or not set(positions) <= set(taped[1]):
            other = self.again(runner)
            other.outputs(inputs, positions)
            self.shapes, taped = other.shapes, other._taped
        assert taped is not None
        tape, positions, level, arrays, *_ = taped
        seeds = []
        for k in runner.inexact:
            seed = np.empty(self.shapes[k], runner.summary.outputs[k].dtype)
            seed[...] = given.get(k, 0)
            seeds.append(seed if seed.ndim else seed.item())
        second = runner.variant.entry_point(1, positions, level)
        if self._random and level:
            with self._drawing_again():
                numbers = iter(called(second, tape.address, *seeds))
        else:
            numbers = iter(called(second, tape.address, *seeds))
        return {k: arrays[k] if k in arrays else np.array(next(numbers)) for k in positions}


@cache
def _runtime() -> Any:
    from numbagrad.user.compiler.native import runtime  # and with it Numba

    return runtime


def check_same(again: Sequence[Any], first: Sequence[Any], name: str) -> None:
    for a, b in zip(again, first, strict=False):
        if np.shape(a) != b.shape or not np.allclose(a, b, 1e-6, 1e-9, equal_nan=True):
            raise RuntimeError(
                f"{name} gave other results when it ran again for a derivative; if it draws random numbers, seed them "
                "within it or pass them in, and foreign code must do the same each time"
            )


def check_repeated(variant: Variant, again: Sequence[Array], first: Sequence[Array]) -> None:
    """For a call that was made again without a Run, and so with other random draws."""
    if variant.may_differ:
        now, before = ([on_host(with_node(x, None)) for x in each] for each in (again, first))
        check_same(now, before, variant.name)
