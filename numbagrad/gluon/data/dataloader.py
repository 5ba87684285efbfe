"""DataLoader: batches of a data set, made here or ahead of time by workers."""

from __future__ import annotations

import random as python_random
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from numbagrad import random, settings
from numbagrad.autograd.tape import pause
from numbagrad.base.modes import modes, mxnet_semantics, set_lasting
from numbagrad.core.arrays import Array
from numbagrad.gluon.data.batchify import Stack
from numbagrad.gluon.data.dataset import ArrayDataset
from numbagrad.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from numbagrad.ops.random.keys import next_key

__all__ = ["DataLoader"]

_in_worker: Callable[[Sequence[int]], Any]


def _start_worker(make_batch: Callable[[Sequence[int]], Any], semantics: dict[str, Any]) -> None:
    global _in_worker
    _in_worker = make_batch
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends the workers
    settings.set_num_threads(1)
    set_lasting(**semantics)
    modes.device = "cpu"
    pause().__enter__()


def _start_processes(pool: Any) -> None:
    """The first job forks them all. Python would warn of our kernels' threads, which are safe across a fork."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
        pool.submit(int)


def _work(indices: Sequence[int], seed: int) -> Any:
    """Each batch has its own random numbers, whichever worker makes it."""
    random.seed(seed)
    python_random.seed(seed)
    np.random.seed(seed % (1 << 32))
    return _in_worker(indices)


class DataLoader:
    """Iterates over batches, in order or shuffled, or as a `sampler` or a `batch_sampler` says.

    `num_workers` processes, or with `thread_pool` threads, keep `prefetch` batches ready, by
    default two each. A batch that takes over `timeout` seconds is an error.
    """

    _random_sampler: type[RandomSampler] = RandomSampler  # for `shuffle`
    _default_stack: Stack = Stack()  # without a `batchify_fn`

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        *,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float | None = 120,
    ) -> None:
        if batch_sampler is not None and (shuffle or (batch_size, sampler, last_batch) != (None, None, None)):
            raise ValueError(
                "DataLoader: a batch_sampler takes the place of batch_size, shuffle, sampler and last_batch"
            )
        if shuffle and sampler is not None:
            raise ValueError("DataLoader: give either shuffle or a sampler")
        if batch_sampler is None:
            if batch_size is None:
                raise ValueError("DataLoader: give a batch_size or a batch_sampler")
            if sampler is None:
                sampler = (self._random_sampler if shuffle else SequentialSampler)(len(dataset))
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        self._dataset, self._batch_sampler, self._batchify_fn = (
            dataset,
            batch_sampler,
            batchify_fn or self._default_stack,
        )
        self._num_workers, self._uses_threads, self._timeout = max(0, num_workers), thread_pool, timeout
        self._prefetch = 2 * self._num_workers if prefetch is None else prefetch

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        return self._from_workers() if self._num_workers else map(self._batch, self._batch_sampler)

    def _batch(self, indices: Sequence[int]) -> Any:
        if type(self._dataset) is ArrayDataset and self._batchify_fn is self._default_stack:
            fields = self._dataset._data
            # One gather each, not a Python object per sample. Other array-likes may be too large to convert.
            if all(isinstance(field, Array | np.ndarray) for field in fields):
                batch = [self._default_stack.rows(field, indices) for field in fields]
                return batch if len(batch) > 1 else batch[0]
        return self._batchify_fn([self._dataset[index] for index in indices])

    def _from_workers(self) -> Iterator[Any]:
        import multiprocessing
        from concurrent import futures

        pool: Any
        semantics = mxnet_semantics()  # the workers make the batches that this thread would
        if self._uses_threads:
            pool = futures.ThreadPoolExecutor(self._num_workers, initializer=lambda: set_lasting(**semantics))
        else:  # forked where that is safe, as data sets often hold lambdas, which cannot be sent
            context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
            pool = futures.ProcessPoolExecutor(self._num_workers, context, _start_worker, (self._batch, semantics))
        pending: deque[futures.Future[Any]] = deque()
        seed = int(next_key()) << 20  # one draw an epoch, so that prefetching leaves the model's draws alone
        try:
            if not self._uses_threads:
                _start_processes(pool)
            for number, indices in enumerate(self._batch_sampler):
                job = (self._batch, indices) if self._uses_threads else (_work, indices, seed + number)
                pending.append(pool.submit(*job))
                if len(pending) > self._prefetch:
                    yield self._result(pending)
            while pending:
                yield self._result(pending)
        except futures.BrokenExecutor:
            raise RuntimeError("a DataLoader worker died; it may have been killed for lack of memory") from None
        finally:
            # Workers that are stuck would keep the process from ending, and the executor has no public way to end them.
            stuck = list((getattr(pool, "_processes", None) or {}).values()) if pending else []
            pool.shutdown(wait=not pending, cancel_futures=True)
            for process in stuck:
                process.kill()

    def _result(self, pending: deque[Any]) -> Any:
        from concurrent import futures

        if not futures.wait([pending[0]], self._timeout).done:
            raise TimeoutError(f"a DataLoader worker took over {self._timeout} s for one batch; raise `timeout`")
        batch = pending[0].result()
        pending.popleft()
        return batch
