"""DataLoader: batches of a data set, made here or ahead of time by workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from numbagrad.base.on_demand import imported
from numbagrad.core.arrays import Array
from numbagrad.gluon.data.batchify import LARGE_BYTES, Stack
from numbagrad.gluon.data.dataset import ArrayDataset, no_stop_iteration
from numbagrad.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler

__all__ = ["DataLoader"]


class DataLoader:
    """Iterates over a data set in batches. Each iteration over it is one epoch.

    Args:
        dataset: Anything with a length and an index.
        batch_size: The number of samples in a batch.
        shuffle: Whether each epoch takes the samples in a new random order.
        sampler: Gives the samples' indices, in place of `shuffle`.
        last_batch: A short last batch we "keep" (the default), "discard", or "rollover" into the next epoch.
        batch_sampler: Gives a list of indices for each batch, in place of the four arguments above.
        batchify_fn: Makes a batch of a list of samples. By default each field is stacked.
        num_workers: How many processes make batches ahead of time. With 0, the caller makes them.
        prefetch: How many batches the workers keep ready; by default two each.
        thread_pool: Whether the workers are threads instead of processes.
        timeout: The seconds that a worker's batch may take before that is an error.

    Examples:
        >>> dataset = ng.gluon.data.ArrayDataset(np.zeros((5, 3)), np.arange(5))
        >>> for x, labels in ng.gluon.data.DataLoader(dataset, batch_size=3):
        ...     print(x.shape, labels.tolist())
        (3, 3) [0, 1, 2]
        (2, 3) [3, 4]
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
        if not self._num_workers:
            return map(self._batch, self._batch_sampler)
        make_batch = self._batch if self._uses_threads else partial(self._batch, is_sent=True)
        return imported("gluon.data.workers.epoch").Epoch(
            make_batch, self._batch_sampler, self._num_workers, self._uses_threads, self._prefetch, self._timeout
        )

    def _batch(self, indices: Sequence[int], is_sent: bool = False) -> Any:
        join = self._batchify_fn
        if type(self._dataset) is ArrayDataset and join is self._default_stack:
            fields = self._dataset._data
            # One gather each, not a Python object per sample. Other array-likes may be too large to convert.
            if all(isinstance(field, Array | np.ndarray) for field in fields):
                batch = [self._rows(field, indices, is_sent) for field in fields]
                return batch if len(batch) > 1 else batch[0]
        if is_sent and isinstance(join, Stack) and type(join).__call__ is Stack.__call__:
            join = join._for_sending
        with no_stop_iteration():
            return join([self._dataset[index] for index in indices])

    def _rows(self, field: Any, indices: Sequence[int], is_sent: bool) -> Any:
        if is_sent and field.nbytes >= LARGE_BYTES * len(field):
            rows, numbers = field if isinstance(field, Array) else np.asarray(field), np.asarray(indices)
            if numbers.size and numbers.ndim == 1 and numbers.dtype.kind in "iu":
                return self._default_stack._for_sending([rows[number] for number in numbers.tolist()])
        return self._default_stack.rows(field, indices)
