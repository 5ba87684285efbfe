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
_seconds_to_notice = 3.0  # of compiling; negative once there is to be no notice


def silence() -> None:
    global _seconds_to_notice
    _seconds_to_notice = -1


def _print_notice() -> None:
    silence()
    print(_NOTICE, file=sys.stderr, flush=True)


@contextmanager
def compiling() -> Iterator[None]:
    global _seconds_to_notice
    if _seconds_to_notice < 0 or not getattr(sys.stderr, "isatty", bool)():
        yield
        return
    timer, started = threading.Timer(_seconds_to_notice, _print_notice), time.perf_counter()
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if _seconds_to_notice >= 0:
            _seconds_to_notice = max(0, _seconds_to_notice - (time.perf_counter() - started))
