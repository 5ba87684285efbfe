"""Data sets: sequences of samples."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from numbagrad.core.arrays import Array

__all__ = ["ArrayDataset", "Dataset", "SimpleDataset"]


class no_stop_iteration:
    """Around a user's code, whose StopIteration a loop would take for the end of the data."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        if isinstance(error, StopIteration):
            raise RuntimeError(f"{error!r} was raised while a sample or a batch was being made") from error


class Dataset:
    """Define `__len__` and `__getitem__`."""

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def __iter__(self) -> Iterator[Any]:
        """Up to the length. Python's own way would take an IndexError within a sample for the end."""
        try:
            length = len(self)
        except (NotImplementedError, TypeError):  # so nothing else can tell the end
            length = None
        ends = (IndexError, StopIteration) if length is None else ()
        with no_stop_iteration(), suppress(*ends):
            for index in itertools.count() if length is None else range(length):
                yield self[index]

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> Dataset:
        """Each sample through `fn`, which gets the fields of a tuple as its arguments; unless `lazy`, right now."""
        mapped = _Mapped(self, fn)
        return mapped if lazy else SimpleDataset([mapped[index] for index in range(len(self))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> Dataset:
        """Like `transform`, for the first field alone."""
        return self.transform(_OnFirst(fn), lazy)

    def sample(self, sampler: Iterable[int]) -> Dataset:
        """The samples at these indices."""
        return _Subset(self, list(sampler))

    def filter(self, fn: Callable[[Any], bool]) -> Dataset:
        """The samples for which `fn` is true. Each is read and tested right now."""
        return self.sample(index for index in range(len(self)) if fn(self[index]))

    def take(self, count: int | None) -> Dataset:
        """The first `count` samples, or with None all."""
        return self.sample(range(len(self))[:count])

    def shard(self, num_shards: int, index: int) -> Dataset:
        """One of `num_shards` contiguous parts, of which the first may be one sample longer."""
        if not 0 <= index < num_shards:
            raise ValueError(f"shard: there is no shard {index} among {num_shards}")
        size, longer = divmod(len(self), num_shards)
        return self.sample(range(*(size * number + min(number, longer) for number in (index, index + 1))))


class SimpleDataset(Dataset):
    """A list, or anything else with a length and indices."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]


class ArrayDataset(Dataset):
    """Arrays, lists or data sets of one length, side by side: sample `i` is `(first[i], second[i], ...)`."""

    def __init__(self, *args: Any) -> None:
        if len({len(each) for each in args}) != 1:
            raise ValueError(f"ArrayDataset takes arrays of one length, got lengths {[len(each) for each in args]}")
        self._data = [each.asnumpy() if isinstance(each, Array) and each.ndim == 1 else each for each in args]

    def __len__(self) -> int:
        return len(self._data[0])

    def __getitem__(self, idx: Any) -> Any:
        return self._data[0][idx] if len(self._data) == 1 else tuple([each[idx] for each in self._data])


class _Mapped(SimpleDataset):
    def __init__(self, data: Dataset, function: Callable[..., Any]) -> None:
        self._data, self._function = data, function

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx]
        return self._function(*sample) if isinstance(sample, tuple) else self._function(sample)


class _OnFirst:
    """Not a closure, which workers that are spawned could not be sent."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __call__(self, first: Any, *rest: Any) -> Any:
        return (self._function(first), *rest) if rest else self._function(first)


class _Subset(Dataset):
    def __init__(self, data: Dataset, indices: Sequence[int]) -> None:
        self._data, self._indices = data, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, idx: Any) -> Any:
        return self._data[self._indices[idx]]
