"""The life of a worker process."""

from __future__ import annotations

import ctypes
import gc
import io
import os
import pickle
import random as python_random
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import numpy as np

from numbagrad import settings
from numbagrad.autograd.tape import pause
from numbagrad.base.modes import modes, set_lasting
from numbagrad.gluon.data.workers import channel, errors
from numbagrad.ops.random.keys import seed_all

RECEIPT, DISMISSAL = b"read", b"end"  # any other request is a job
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _die_with(lifeline: io.FileIO) -> None:
    """Have Linux kill this process when the pipe's other end closes, even within native code that holds the GIL.

    PR_SET_PDEATHSIG would do so as soon as the thread that forked ends.
    """
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # some sandboxes refuse, and `_listen` is then all there is
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _keep_freed_memory() -> None:
    """Glibc would return each image's buffers to the system, and fault them in again: a third of a worker's time."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def _listen(connection: Connection, jobs: SimpleQueue[bytes], answers: channel.Channel) -> None:
    """Takes jobs as they come, so that the parent never waits to send one; and ends the process once it has gone."""
    try:
        while True:
            if (request := connection.recv_bytes()) == RECEIPT:
                answers.note_receipt()
            else:
                jobs.put(request)
    finally:
        os._exit(1)


def _answer(make_batch: Callable[[Any], Any], indices: bytes, seed: int) -> channel.Parcel:
    """Each batch has its own random numbers, whichever worker makes it."""
    try:
        seed_all(seed)
        python_random.seed(seed)
        np.random.seed(seed % (1 << 32))
        batch = make_batch(pickle.loads(indices))
        try:
            return channel.pack(batch)
        except MemoryError:
            raise
        except Exception as error:
            raise TypeError(
                f"DataLoader: a batch cannot be pickled, and so cannot leave its worker ({error}); try thread_pool=True"
            ) from error
    except BaseException as error:
        return channel.pack(errors.pack(error))


def serve(
    make_batch: Callable[[Any], Any],
    semantics: dict[str, Any],
    requests: Connection,
    answers: channel.Channel,
    lifeline: io.FileIO | None,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends the workers
    gc.freeze()  # a collection would copy every page of the parent's objects
    _keep_freed_memory()
    if lifeline is not None:
        _die_with(lifeline)
    jobs: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, jobs, answers), daemon=True).start()
    settings.set_num_threads(1)
    set_lasting(**semantics)
    modes.device = "cpu"
    with pause(), suppress(BrokenPipeError):
        for indices, seed in map(pickle.loads, iter(jobs.get, DISMISSAL)):
            answers.send(_answer(make_batch, indices, seed))
