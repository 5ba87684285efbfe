"""Samplers: the order in which a data set is visited."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numbagrad.gluon.distributed import workers
from numbagrad.ops.random.keys import next_key

__all__ = [
    "BatchSampler",
    "FilterSampler",
    "IntervalSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "ShardSampler",
]


class Sampler:
    """Define `__iter__`, which gives an epoch's indices, and `__len__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class _Fixed(Sampler):
    _indices: Any

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class SequentialSampler(_Fixed):
    """`length` indices in order, from `start`."""

    def __init__(self, length: int, start: int = 0) -> None:
        self._indices = range(start, start + length)


class FilterSampler(_Fixed):
    """The samples for which `fn` is true."""

    def __init__(self, fn: Callable[[Any], bool], dataset: Any) -> None:
        self._indices = [index for index in range(len(dataset)) if fn(dataset[index])]


class IntervalSampler(_Fixed):
    """Every `interval`th index from 0; with `rollover`, then those from 1, and so on."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        self._indices = [k for first in range(interval if rollover else 1) for k in range(first, length, interval)]


class RandomSampler(SequentialSampler):
    """A new order in each epoch, which `numbagrad.random.seed` repeats."""

    def __iter__(self) -> Iterator[int]:
        return iter(np.random.default_rng(int(next_key())).permutation(self._indices).tolist())


class ShardSampler(Sampler):
    """This rank's part of each epoch. All parts have one length, so a few samples may come twice.

    `num_shards` and `index` are by default those of the MPI job. The order depends on `seed` and
    `epoch` alone, which counts up by itself; set it to resume.
    """

    def __init__(
        self, length: int, num_shards: int | None = None, index: int | None = None, shuffle: bool = True, seed: int = 0
    ) -> None:
        self._shards = workers().num_workers if num_shards is None else num_shards
        self._index = workers().rank if index is None else index
        if not 0 <= self._index < self._shards:
            raise ValueError(f"ShardSampler: there is no shard {self._index} among {self._shards}")
        self._length, self._shuffle, self._seed, self.epoch = length, shuffle, seed, 0

    def __len__(self) -> int:
        return -(-self._length // self._shards)

    def __iter__(self) -> Iterator[int]:
        order = np.arange(self._length)
        if self._shuffle:
            np.random.default_rng([self._seed, self.epoch]).shuffle(order)
        self.epoch += 1
        return iter(np.resize(order, len(self) * self._shards)[self._index :: self._shards].tolist())


class BatchSampler(Sampler):
    """Lists of `batch_size` indices. A short last one we "keep", "discard", or "rollover" into the next epoch."""

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        if last_batch not in ("keep", "discard", "rollover"):
            raise ValueError(f"last_batch must be 'keep', 'discard' or 'rollover', got {last_batch!r}")
        if batch_size < 1:
            raise ValueError(f"batch_size must be positive, got {batch_size}")
        self._sampler, self._batch_size, self._last_batch = sampler, batch_size, last_batch
        self._left_over: list[int] = []

    def __iter__(self) -> Iterator[list[int]]:
        batch, self._left_over = self._left_over, []
        for index in self._sampler:
            batch.append(index)
            if len(batch) == self._batch_size:
                yield batch
                batch = []
        if self._last_batch == "rollover":
            self._left_over = batch
        elif batch and self._last_batch == "keep":
            yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self._left_over) + len(self._sampler), self._batch_size)
        return whole + (rest > 0 and self._last_batch == "keep")
