"""Finding out what went slow or wrong: `profile` and `detect_nan`."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numbagrad import cuda, ops
from numbagrad.autograd.tape import Step
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import Run, install, intercepting
from numbagrad.core.operands import Operand
from numbagrad.core.operators import Operator, Parameters
from numbagrad.graph.executable import kernel_timer
from numbagrad.io.files import PathLike, replacing
from numbagrad.kernels.specializations import specializations
from numbagrad.transforms.jit import users_frame


@dataclass
class Kernel:
    """An eager operator, or a compiled function's kernel, which is named after the operators in it."""

    name: str
    calls: int = 0
    seconds: float = 0.0
    compile_seconds: float = 0.0  # or spent loading it from the cache


class Profile:
    """What ran in this thread. `str` gives a table."""

    def __init__(self) -> None:
        self._events: list[tuple[str, float, float]] = []
        self._first = len(specializations())
        self._last: int | None = None

    def _time(self, name: str, run: Callable[[], Any]) -> Any:
        """A GPU is waited for, so that its time counts where it is spent."""
        known, started = len(specializations()), time.perf_counter()
        result = run()
        cuda.synchronize()
        compiling = sum(each.seconds for each in specializations()[known:])
        self._events.append((name, started + compiling, time.perf_counter() - started - compiling))
        return result

    @property
    def kernels(self) -> list[Kernel]:
        """The slowest first."""
        found: dict[str, Kernel] = {}
        for name, _, seconds in self._events:
            kernel = found.setdefault(name, Kernel(name))
            kernel.calls, kernel.seconds = kernel.calls + 1, kernel.seconds + seconds
        for each in specializations()[self._first : self._last]:
            found.setdefault(each.operator, Kernel(each.operator)).compile_seconds += each.seconds
        return sorted(found.values(), key=lambda kernel: -kernel.seconds)

    def __str__(self) -> str:
        total = sum(seconds for _, _, seconds in self._events) or 1
        rows = [
            f"{1e3 * k.seconds:10.3f} {k.seconds / total:6.1%} {k.calls:7} {1e3 * k.compile_seconds:11.1f}  {k.name}"
            for k in self.kernels
        ]
        return "\n".join(["   time ms  share   calls  compile ms  kernel", *rows])

    def save_chrome_trace(self, path: PathLike) -> None:
        """For chrome://tracing or Perfetto."""
        where = {"ph": "X", "pid": os.getpid(), "tid": threading.get_native_id()}
        events = [
            {"name": name, "ts": 1e6 * start, "dur": 1e6 * length, **where} for name, start, length in self._events
        ]
        with replacing(os.fsdecode(path)) as temporary:
            Path(temporary).write_text(json.dumps({"traceEvents": events}))


def _timing(below: Run) -> Run:
    def run(operator: Operator[Any], operands: tuple[Operand, ...], parameters: Parameters) -> Array:
        timer = kernel_timer.get()
        if timer is None or modes.tracer is not None or operator.may_view:
            return below(operator, operands, parameters)
        return timer(operator.label, lambda: below(operator, operands, parameters))

    return run


_timing.leaves_traces_alone = True  # type: ignore[attr-defined]


@contextmanager
def profile(show: bool = True) -> Iterator[Profile]:
    """Time each kernel that runs within this `with`, and at its end, with `show`, print the table."""
    found = Profile()
    earlier = kernel_timer.set(found._time)
    try:
        with intercepting(_timing):
            yield found
    finally:
        kernel_timer.reset(earlier)
        found._last = len(specializations())
    if show:
        print(found)


def _line() -> str:
    frame = users_frame(traceback.extract_stack())
    return f"{frame.filename}:{frame.lineno}" + (f" (`{frame.line}`)" if frame.line else "")


def _step_being_pulled() -> Step | None:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code is Step.pull.__code__)
    return next((frame.f_locals["self"] for frame in frames), None)


def _has_nan(x: Operand) -> bool:
    if not isinstance(x, Array):
        return bool(x.value != x.value)
    earlier = install(())
    try:
        return x._layout.dtype.is_inexact and bool(ops.any(ops.isnan(x)))
    finally:
        install(earlier)


class _NanDetector:
    sees_every_call = True

    def __init__(self) -> None:
        self._lines: dict[int, str] = {}  # where each node of the tape was recorded

    def __call__(self, below: Run) -> Run:
        def run(operator: Operator[Any], operands: tuple[Operand, ...], parameters: Parameters) -> Array:
            if modes.tracer is not None or operator.may_view:
                return below(operator, operands, parameters)
            was_given = any(map(_has_nan, operands[operator.writes :]))
            out = below(operator, operands, parameters)
            if out._node is not None:
                self._lines[out._node.order] = _line()
            if _has_nan(out) and not (operator.writes and was_given):
                raise FloatingPointError(self._report(operator, operands, was_given))
            return out

        return run

    def _report(self, operator: Operator[Any], operands: tuple[Operand, ...], was_given: bool) -> str:
        call = f"{operator.label}({', '.join(str(x._layout) for x in operands)})"
        what = f"{call} {'was given a NaN' if was_given else 'produced a NaN'}"
        if (step := _step_being_pulled()) is None:
            return f"{what} at {_line()}"
        line = self._lines.get(step.order, "an earlier time")
        return f"{what} in the gradient of {step.operator.label}, which ran at {line}"


def detect_nan() -> AbstractContextManager[None]:
    """Within this `with`, the first operator whose result has a NaN, forward or backward, raises FloatingPointError.

    The message has the user's line. Compiled functions run eagerly meanwhile, and all is much slower.
    """
    return intercepting(_NanDetector())
