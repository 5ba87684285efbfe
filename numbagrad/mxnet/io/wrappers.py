"""Iterators over other iterators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.base.on_demand import imported
from numbagrad.mxnet.dialects import dialect_of, plain
from numbagrad.mxnet.io.batches import BatchIter, DataBatch, DataDesc

Renaming = Sequence[Mapping[str, str]] | None


def _next_of(iterator: Any) -> DataBatch | None:
    """Through `next`, as programs' own iterators need not have `__next__`."""
    try:
        batch: DataBatch = iterator.next()
    except StopIteration:
        return None
    return batch


class ResizeIter(BatchIter):
    """`size` batches an epoch from another iterator, which starts again whenever it runs out."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal, self._count = data_iter, size, reset_internal, 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        self._count = 0
        if self.reset_internal:
            self.data_iter.reset()

    def _next_batch(self) -> DataBatch | None:
        if self._count == self.size:
            return None
        self._count += 1
        if (batch := _next_of(self.data_iter)) is None:
            self.data_iter.reset()
            batch = _next_of(self.data_iter)
        return batch


class PrefetchingIter(BatchIter):
    """The batches of one or several iterators side by side. A thread for each stays one batch ahead.

    `rename_data` and `rename_label` have a dict of new names for each iterator.
    """

    def __init__(self, iters: Any, rename_data: Renaming = None, rename_label: Renaming = None) -> None:
        self.iters = iters if isinstance(iters, list) else [iters]
        if not self.iters:
            raise ValueError("PrefetchingIter needs an iterator")
        self.rename_data, self.rename_label, self.n_iter = rename_data, rename_label, len(self.iters)
        first = self.provide_data[0]
        super().__init__(first[1][max(0, DataDesc.get_batch_axis(getattr(first, "layout", None)))])
        self._threads = imported("gluon.data.workers.threads").Threads(self.n_iter)
        self._fetch()

    def _described(self, attribute: str, renaming: Renaming) -> list[Any]:
        found = [getattr(iterator, attribute) or [] for iterator in self.iters]
        if renaming is None:
            return [each for descriptions in found for each in descriptions]
        return [
            DataDesc(names[each[0]], each[1], **getattr(each, "__dict__", {}))
            for names, descriptions in zip(renaming, found, strict=True)
            for each in descriptions
        ]

    @property
    def provide_data(self) -> list[Any]:
        return self._described("provide_data", self.rename_data)

    @property
    def provide_label(self) -> list[Any]:
        return self._described("provide_label", self.rename_label)

    def _fetch(self) -> None:
        self._jobs = [self._threads.submit(_next_of, iterator) for iterator in self.iters]

    def reset(self) -> None:
        for job, iterator in zip(self._jobs, self.iters, strict=True):
            job.exception()  # waits, until the iterator is ours again
            iterator.reset()
        self._fetch()

    def _next_batch(self) -> DataBatch | None:
        batches = [batch for job in self._jobs if (batch := job.result()) is not None]
        if not batches:
            return None
        first = batches[0]
        if len(batches) < self.n_iter or any(batch.pad != first.pad for batch in batches):
            raise ValueError("the iterators of a PrefetchingIter must have equally many samples")
        data, labels = [x for each in batches for x in each.data], [x for each in batches for x in each.label or ()]
        # Before the threads go on, as some iterators change their shapes with each batch.
        joined = DataBatch(data, labels, first.pad, first.index, None, self.provide_data, self.provide_label)
        self._fetch()
        return joined


class DataLoaderIter(BatchIter):
    """A DataLoader's pairs of data and labels, for a Module. Zeros fill a short batch up."""

    def __init__(
        self, loader: Any, data_name: str = "data", label_name: str = "softmax_label", dtype: Any = "float32"
    ) -> None:
        if (first := next(iter(loader), None)) is None:
            raise ValueError("DataLoaderIter: the loader has no batches")
        data, label = first
        super().__init__(len(data))
        self._loader, self.dtype = loader, dtype
        self.provide_data = [DataDesc(data_name, data.shape, dtype)]
        self.provide_label = [DataDesc(label_name, label.shape, dtype)]
        self.reset()

    def reset(self) -> None:
        self._batches = iter(self._loader)

    def _next_batch(self) -> DataBatch | None:
        if (pair := next(self._batches, None)) is None:
            return None
        pad = self.batch_size - len(pair[0])
        if pad < 0:
            raise ValueError(f"DataLoaderIter: a batch has {len(pair[0])} samples, and the first {self.batch_size}")
        arrays = [ops.astype(plain(x), self.dtype) for x in pair]
        if pad:
            arrays = [ops.pad(x, [(0, pad), *[(0, 0)] * (x.ndim - 1)]) for x in arrays]
        data, label = dialect_of(pair).wrap(arrays)
        return DataBatch([data], [label], pad)
