"""Worker threads that let the process end. The standard executor waits for its own for ever."""

from __future__ import annotations

import atexit
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from numbagrad.base.modes import mxnet_semantics, set_lasting
from numbagrad.gluon.data.workers import GRACE_SECONDS

_Jobs = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
_running: dict[threading.Thread, _Jobs] = {}


def _run(future: Future[Any], job: Callable[[], Any]) -> None:
    try:
        future.set_result(job())
    except BaseException as error:
        future.set_exception(error)


def _serve(jobs: _Jobs, semantics: dict[str, Any]) -> None:
    set_lasting(**semantics)
    while job := jobs.get():
        _run(*job)
        del job  # it may be all that keeps the owner of these threads alive
    jobs.put(None)  # for the next thread
    del _running[threading.current_thread()]


def _dismiss(jobs: _Jobs) -> None:
    with suppress(Empty):
        while True:
            jobs.get_nowait()
    jobs.put(None)


@atexit.register
def _let_jobs_finish() -> None:
    """Native code that is still running while the interpreter shuts down may crash it."""
    running, deadline = _running.copy(), time.monotonic() + GRACE_SECONDS
    for jobs in running.values():
        _dismiss(jobs)
    for thread in running:
        if thread.is_alive():
            thread.join(deadline - time.monotonic())


class Threads:
    """They have the MXNet semantics of their maker. Once closed or collected, they begin no further job."""

    def __init__(self, count: int) -> None:
        self._jobs: _Jobs = SimpleQueue()
        self.close = weakref.finalize(self, _dismiss, self._jobs)
        for _ in range(count):
            thread = threading.Thread(target=_serve, args=(self._jobs, mxnet_semantics()), daemon=True)
            _running[thread] = self._jobs
            thread.start()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, partial(function, *arguments)))
        return future
