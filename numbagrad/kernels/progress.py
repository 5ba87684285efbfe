"""Tells someone at a terminal, once, why the program is waiting."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_NOTICE = (
    "numbagrad is compiling kernels. They are cached, so the next run starts quickly; "
    "`python -m numbagrad warmup` compiles them ahead."
)
_patience = 3.0  # the seconds of compiling that are left until the notice


def silence() -> None:
    global _patience
    _patience = -1


def _tell() -> None:
    silence()
    print(_NOTICE, file=sys.stderr, flush=True)


@contextmanager
def compiling() -> Iterator[None]:
    global _patience
    if _patience < 0 or not getattr(sys.stderr, "isatty", bool)():
        yield
        return
    timer, started = threading.Timer(_patience, _tell), time.perf_counter()
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if _patience >= 0:
            _patience = max(0, _patience - (time.perf_counter() - started))
