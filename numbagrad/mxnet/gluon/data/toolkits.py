"""The private parts of MXNet's DataLoader from which GluonCV and GluonNLP build loaders of their own.

Our DataLoader uses none of them. Subclasses read and write the attributes, so those keep MXNet's names.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self

from numbagrad.base.modes import set_lasting
from numbagrad.core.arrays import Array
from numbagrad.gluon.data.dataset import no_stop_iteration
from numbagrad.gluon.data.workers import errors

__all__ = [
    "ForkingPickler",
    "_MultiWorkerIter",
    "_as_in_context",
    "_thread_worker_fn",
    "_worker_fn",
    "_worker_initializer",
]

Batchify = Callable[[list[Any]], Any]

_worker_dataset: Any = None


def _as_in_context(data: Any, ctx: Any) -> Any:
    if isinstance(data, list | tuple):
        return [_as_in_context(each, ctx) for each in data]
    return data.as_in_context(ctx) if isinstance(data, Array) else data  # type: ignore[attr-defined]


def _worker_initializer(dataset: Any, active_shape: bool = False, active_array: bool = False) -> None:
    global _worker_dataset
    _worker_dataset = dataset
    set_lasting(np_shape=active_shape, np_array=active_array)


def _thread_worker_fn(samples: Sequence[int], batchify_fn: Batchify, dataset: Any) -> Any:
    with no_stop_iteration():
        return batchify_fn([dataset[index] for index in samples])


def _raise(error: errors.PackedError) -> None:
    raise error.unpacked()


class _Failure:
    """Raises its exception where it is unpickled, in place of a batch."""

    def __init__(self, error: errors.PackedError) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _raise, (self._error,)


def _worker_fn(samples: Sequence[int], batchify_fn: Batchify, dataset: Any = None) -> bytes:
    try:
        return pickle.dumps(_thread_worker_fn(samples, batchify_fn, _worker_dataset))
    except BaseException as error:  # some would break the pool on their way
        return pickle.dumps(_Failure(errors.pack(error)))


class _MultiWorkerIter:
    """Batches from a `multiprocessing` pool: as they are from threads, which get the `dataset`, or else pickled."""

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: Batchify,
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Callable[..., Any] = _worker_fn,
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: Any = None,
        timeout: float | None = 120,
    ) -> None:
        self._worker_pool, self._worker_fn, self._batchify_fn = worker_pool, worker_fn, batchify_fn
        self._batch_sampler, self._iter, self._dataset = batch_sampler, iter(batch_sampler), dataset
        self._data_loader, self._timeout = data_loader, timeout  # a loader ends its pool once it is collected
        self._data_buffer: dict[int, Any] = {}  # the jobs under way, by their numbers
        self._sent_idx = 0
        for _ in range(prefetch):
            self._push_next()

    def _push_next(self) -> None:
        if (samples := next(self._iter, None)) is not None:
            job = self._worker_pool.apply_async(self._worker_fn, (samples, self._batchify_fn, self._dataset))
            self._data_buffer[self._sent_idx] = job
            self._sent_idx += 1

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._push_next()
        if not self._data_buffer:
            raise StopIteration
        with no_stop_iteration():  # a toolkit may bring its own `worker_fn`
            batch = self._data_buffer.pop(min(self._data_buffer)).get(self._timeout)
        return pickle.loads(batch) if self._dataset is None else batch

    next = __next__
