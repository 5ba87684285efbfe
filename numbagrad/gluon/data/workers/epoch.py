"""An epoch whose batches are made ahead of time."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from copy import copy
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np

from numbagrad.core.arrays import Array
from numbagrad.gluon.data.workers import too_slow
from numbagrad.gluon.data.workers.processes import Processes
from numbagrad.gluon.data.workers.threads import Threads
from numbagrad.ops.random.keys import next_key

_Job = tuple[Sequence[int], int]  # indices and a seed
_Result = Callable[[float | None], Any]  # waits for a batch, given a timeout


def _jobs(batch_sampler: Iterable[Sequence[int]]) -> Iterator[_Job]:
    seed = int(next_key()) << 20  # one draw an epoch, so that prefetching leaves the model's draws alone
    for number, indices in enumerate(batch_sampler):
        is_reusable = isinstance(indices, list | np.ndarray | Array)  # a sampler may fill it again
        yield copy(indices) if is_reusable else indices, seed + number


def _result(future: futures.Future[Any], timeout: float | None) -> Any:
    if not futures.wait([future], timeout).done:  # `result` would raise the same class as a sample may
        raise too_slow(timeout)
    return future.result()


class Epoch:
    """Any exception ends worker processes. For a caller who goes on, new ones do so too, after the batch that failed.

    Threads stay, as they cannot be stopped within a sample, and new ones would run beside them.
    """

    def __init__(
        self,
        make_batch: Callable[[Sequence[int]], Any],
        batch_sampler: Iterable[Sequence[int]],
        count: int,
        uses_threads: bool,
        prefetch: int,
        timeout: float | None,
    ) -> None:
        self._make_batch, self._prefetch, self._timeout = make_batch, max(0, prefetch), timeout
        self._start = partial(Threads, count) if uses_threads else partial(Processes, count, make_batch)
        self._workers: Any = None
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._jobs = _jobs(batch_sampler)
        self._pending: deque[_Job] = deque()
        self._results: deque[_Result] = deque()  # of the pending jobs that the present workers have been given

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._lock:
            try:
                return self._next()
            except BaseException:
                if not (self._pending and isinstance(self._workers, Threads)):
                    self._end_workers()
                raise

    def _next(self) -> Any:
        if self._pid != os.getpid():  # a forked child needs workers of its own
            self._pid = os.getpid()
            self._end_workers()
        while len(self._pending) <= self._prefetch and (job := next(self._jobs, None)):
            self._pending.append(job)
        if not self._pending:
            raise StopIteration
        try:
            self._workers = self._workers or self._start()
            self._results += map(self._submit, islice(self._pending, len(self._results), None))
            batch = self._results[0](self._timeout)
        except KeyboardInterrupt:  # no fault of this batch
            raise
        except BaseException:
            self._drop_first()
            raise
        self._drop_first()
        return batch

    def _drop_first(self) -> None:
        self._pending.popleft()
        if self._results:
            self._results.popleft()

    def _submit(self, job: _Job) -> _Result:
        if isinstance(self._workers, Threads):
            return partial(_result, self._workers.submit(self._make_batch, job[0]))
        return self._workers.submit(*job)

    def _end_workers(self) -> None:
        workers, self._workers = self._workers, None
        self._results.clear()
        if workers is not None:
            workers.close()

    def close(self) -> None:
        """Leave the epoch, as a generator's `close` does."""
        with self._lock:
            self._jobs = iter(())
            self._pending.clear()
            self._end_workers()
