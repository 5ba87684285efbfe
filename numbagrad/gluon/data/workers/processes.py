"""Worker processes, from their parent's side. It has no thread for them, so nothing is left to wait for at its exit."""

from __future__ import annotations

import ctypes
import io
import math
import multiprocessing
import os
import pickle
import re
import signal
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import cycle
from multiprocessing import util
from pathlib import Path
from typing import Any

from numbagrad.base.modes import mxnet_semantics
from numbagrad.gluon.data.workers import GRACE_SECONDS, channel, errors, serving, too_slow

# Forked where that is safe, as data sets often hold lambdas, which cannot be sent.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_CLOSE_ON_EXEC = 1
_POLL_SECONDS = 0.1  # a dead worker's pipe stays open if a process that it started lives on

_workers: set[_Worker] = set()


def _kills_for_memory() -> int:
    """How many processes Linux has killed for lack of memory, the machine's or a cgroup's."""
    with suppress(OSError):
        if found := re.search(r"oom_kill (\d+)", Path("/proc/vmstat").read_text()):
            return int(found[1])
    return 0


def _file_in_memory() -> int:
    """Or -1, as not every C library or sandbox has those. Conda's Python is built without `os.memfd_create`."""
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    return -1 if create is None else create(b"batches", _CLOSE_ON_EXEC)


class _Worker:
    def __init__(self) -> None:
        self._process: Any = None
        self._ends: list[Any] = []  # of pipes, which no other process may hold: a worker ends when they close
        self._file: io.FileIO | None = None
        self._unanswered = 0
        self._earlier_kills = _kills_for_memory()

    def start(self, make_batch: Callable[[Any], Any]) -> None:
        _workers.add(self)
        context: Any = multiprocessing.get_context(START_METHOD)
        (requests, self._requests), (ours, answers) = context.Pipe(duplex=False), context.Pipe(duplex=False)
        self._ends += [self._requests, ours]
        lifeline = file = None
        if START_METHOD == "fork":
            reading, writing = os.pipe()
            self._ends.append(io.FileIO(writing, "w"))
            lifeline = io.FileIO(reading)
            if (descriptor := _file_in_memory()) >= 0:
                self._file = io.FileIO(descriptor, "r+")
                file = io.FileIO(os.dup(self._file.fileno()), "r+")  # for the child, which closes all that is ours
        self._answers = channel.Channel(ours, self._file)
        arguments = make_batch, mxnet_semantics(), requests, channel.Channel(answers, file), lifeline
        process = context.Process(target=serving.serve, args=arguments)  # no daemon, which could start no processes
        try:
            with warnings.catch_warnings():  # of our kernels' threads, which are safe across a fork
                warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
                process.start()
            self._process = process
        finally:
            for end in filter(None, (requests, answers, lifeline, file)):
                end.close()

    def submit(self, indices: Sequence[int], seed: int) -> Callable[[float | None], Any]:
        self._send(pickle.dumps((pickle.dumps(indices), seed)))
        self._unanswered += 1
        return self._result

    def _send(self, request: bytes) -> None:
        with suppress(OSError):  # its death is reported in its turn
            self._requests.send_bytes(request)

    def _has_answered(self, timeout: float | None) -> bool:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while self._process.is_alive() and (left := deadline - time.monotonic()) > 0:
            if self._answers.connection.poll(min(left, _POLL_SECONDS)):
                return True
        return self._answers.connection.poll()

    def _result(self, timeout: float | None) -> Any:
        try:
            arrays = self._answers.receive() if self._has_answered(timeout) else None
        except (EOFError, OSError) as error:
            self._process.join(GRACE_SECONDS)
            if isinstance(error, OSError) and self._process.is_alive():
                raise  # not the pipe's error, then, but perhaps that of an alarm's handler
            raise self._death() from None
        if arrays is None:
            raise too_slow(timeout) if self._process.is_alive() else self._death()
        self._unanswered -= 1
        self._send(serving.RECEIPT)
        try:
            batch = channel.unpack(arrays)
        except Exception as error:
            raise TypeError(f"DataLoader: a worker's batch cannot be unpickled ({error!r})") from error
        if isinstance(batch, errors.PackedError):
            raise batch.unpacked()
        return batch

    def _death(self) -> BaseException:
        if util.is_exiting():  # we have ended it, and a daemon thread is still iterating
            return SystemExit()
        code = self._process.exitcode
        if code is None or code >= 0:
            return RuntimeError("a DataLoader worker died" + ("" if code is None else f" with exit code {code}"))
        name = {each.value: each.name for each in signal.Signals}.get(-code, -code)
        is_for_memory = name == "SIGKILL" and _kills_for_memory() > self._earlier_kills
        cause = ", probably for lack of memory; try fewer workers or smaller batches" if is_for_memory else ""
        return RuntimeError(f"a DataLoader worker died of signal {name}{cause}")

    def _is_idle(self) -> bool:
        return self._process is not None and not self._unanswered

    def dismiss(self) -> None:
        """One that is idle may leave in order, and so flush what it has printed."""
        if self._is_idle():
            self._send(serving.DISMISSAL)
        elif self._process is not None:
            self._process.kill()

    def reap(self, deadline: float) -> None:
        try:
            if self._is_idle():
                self._process.join(max(0, deadline - time.monotonic()))
        finally:
            if self._process is not None:
                self._process.kill()
                self._process.join()
            self.forget()

    def forget(self) -> None:
        for end in self._ends:
            end.close()
        # Or a forked child would try to join it at its own exit.
        multiprocessing.process._children.discard(self._process)  # type: ignore[attr-defined]
        self._process = None
        _workers.discard(self)
        if self._file is not None:
            self._file.close()


def _end(workers: list[_Worker]) -> None:
    deadline = time.monotonic() + GRACE_SECONDS
    with ExitStack() as steps:  # all are taken, even after a Ctrl-C in one
        for worker in workers:
            steps.callback(worker.reap, deadline)
        for worker in workers:
            worker.dismiss()


def _forget_workers() -> None:
    for worker in list(_workers):
        worker.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


class Processes:
    """They take jobs in turn, and end when this is closed or collected, or the process exits."""

    def __init__(self, count: int, make_batch: Callable[[Any], Any]) -> None:
        workers = [_Worker() for _ in range(count)]
        self._turns = cycle(workers)
        # Unlike `atexit`, this comes before multiprocessing joins its children, and is ignored in a forked child.
        self.close = util.Finalize(self, _end, (workers,), exitpriority=20)
        try:
            for worker in workers:
                worker.start(make_batch)
        except BaseException:
            self.close()
            raise

    def submit(self, indices: Sequence[int], seed: int) -> Callable[[float | None], Any]:
        """Returns a function of a timeout that waits for the batch. Those are to be called in order."""
        return next(self._turns).submit(indices, seed)
