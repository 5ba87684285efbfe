"""`profile`: where the time goes, kernel by kernel."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from numbagrad import cuda
from numbagrad.base.modes import switch_on
from numbagrad.core.dispatch import timed
from numbagrad.core.interceptors import Intercepting, Interceptor
from numbagrad.io.files import PathLike, replacing
from numbagrad.kernels.specializations import specializations


@dataclass
class Kernel:
    """An eager operator, or a compiled function's kernel, which is named after the operators in it."""

    name: str
    calls: int = 0
    seconds: float = 0.0
    compile_seconds: float = 0.0  # or spent loading it from the cache


def measured(run: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, the start and the seconds, without compiling. A GPU is waited for, so that its time counts here."""
    known, started = len(specializations()), time.perf_counter()
    result = run()
    cuda.synchronize()
    started += sum(each.seconds for each in specializations()[known:])
    return result, started, time.perf_counter() - started


class Profile:
    """What ran in this thread. `str` gives a table."""

    def __init__(self) -> None:
        self._events: list[tuple[str, float, float]] = []
        self._first = len(specializations())
        self._last: int | None = None

    def _time(self, name: str, run: Callable[[], Any]) -> Any:
        result, start, seconds = measured(run)
        self._events.append((name, start, seconds))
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
        write_chrome_trace(
            path, [chrome_event("X", name, start, dur=1e6 * length) for name, start, length in self._events]
        )


def chrome_event(phase: str, name: str, start: float, **fields: Any) -> dict[str, Any]:
    """`start` is a reading of `time.perf_counter`."""
    return {
        "name": name,
        "ts": 1e6 * start,
        "ph": phase,
        "pid": os.getpid(),
        "tid": threading.get_native_id(),
        **fields,
    }


def write_chrome_trace(path: PathLike, events: Sequence[dict[str, Any]]) -> None:
    import json  # on demand, as it is slow to import

    with replacing(os.fsdecode(path)) as temporary:
        Path(temporary).write_text(json.dumps({"traceEvents": events}))


class Timer(Interceptor):
    """Hands eager operators to `modes.kernel_timer`."""

    run = staticmethod(timed)  # type: ignore[assignment]


class _Profiling(Intercepting):
    def __init__(self, show: bool) -> None:
        super().__init__(Timer())
        self._show = show

    def __enter__(self) -> Profile:
        found = Profile()
        switch_on(self, {**self.values(), "kernel_timer": found._time}, [partial(self._finish, found, sys.exception())])
        return found

    def _finish(self, found: Profile, handled_on_entry: BaseException | None) -> None:
        found._last = len(specializations())
        if self._show and sys.exception() is handled_on_entry:
            print(found)


def profile(show: bool = True) -> AbstractContextManager[Profile]:
    """Time each kernel that runs within this `with`, and at its end, with `show`, print the table."""
    return _Profiling(show)
