"""Ways to make a batch of a list of samples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagrad import ops
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array

__all__ = ["Append", "AsList", "Group", "Pad", "Stack"]

LARGE_BYTES = 1 << 14  # from here on, an array is worth a system call of its own on its way out of a worker


class Unstacked(NamedTuple):
    """Samples of one shape and dtype, which leaving a worker process turns into one array."""

    kind: type[Array]
    samples: list[Any]


def _on_host(sample: Any) -> Any:
    return ops.on_host(sample) if isinstance(sample, Array) else sample


class Batchify:
    def _array(self, values: Any) -> Any:
        """An array of NumPy's or Python's data. A dialect has its own dtypes and class."""
        return ops.array(values) if isinstance(values, list | tuple) else ops.asarray(values)


class Stack(Batchify):
    """Samples of one shape along a new first axis; tuples and dicts field by field."""

    def __call__(self, data: Sequence[Any]) -> Any:
        first = data[0]
        if isinstance(first, tuple):
            return [self(field) for field in zip(*data, strict=True)]
        if isinstance(first, dict):
            return {key: self([sample[key] for sample in data]) for key in first}
        if not isinstance(first, Array | np.ndarray | np.generic):
            return self._array(list(data))
        samples = [_on_host(sample) for sample in data]
        if len(shapes := set(map(np.shape, samples))) > 1:
            raise ValueError(f"cannot stack samples of the shapes {sorted(shapes)}; resize them, or use batchify.Pad")
        return self._array(np.array(samples))

    def _for_sending(self, data: Sequence[Any]) -> Any:
        """The same batch once it has left its worker, which saves copying large samples twice."""
        first = data[0]
        if isinstance(first, tuple):
            return [self._for_sending(field) for field in zip(*data, strict=True)]
        if isinstance(first, dict):
            return {key: self._for_sending([sample[key] for sample in data]) for key in first}
        if isinstance(first, Array | np.ndarray) and first.nbytes >= LARGE_BYTES:
            samples = [np.asarray(_on_host(sample)) for sample in data]
            if len({(sample.shape, sample.dtype) for sample in samples}) == 1 and samples[0].dtype.isnative:
                return Unstacked(type(self._array(np.empty(0, samples[0].dtype))), samples)
        return self(data)

    def rows(self, array: Any, indices: Sequence[int]) -> Any:
        """The batch of these rows of one array."""
        if isinstance(array, Array):
            return self._array(ops.take(array, np.asarray(indices), axis=0))
        return self._array(np.asarray(array)[np.asarray(indices)])


class Pad(Batchify):
    """Like Stack, after filling each axis up with `val` to the longest; the first to a multiple of `round_to`."""

    def __init__(self, val: float | None = None, dtype: DTypeLike = None, round_to: int | None = None) -> None:
        self._value, self._dtype, self._multiple = val or 0, dtype, round_to or 1

    def __call__(self, data: Sequence[Any]) -> Any:
        samples = [ops.on_host(each if isinstance(each, Array) else self._array(each)) for each in data]
        first, *rest = np.max([sample.shape for sample in samples], axis=0)
        dtype = self._dtype or np.result_type(*[each for each in samples if each.size] or samples)
        batch = np.full((len(samples), first + -first % self._multiple, *rest), self._value, dtype)
        for row, sample in zip(batch, samples, strict=True):
            row[tuple(map(slice, sample.shape))] = sample
        return self._array(batch)


class Append(Batchify):
    """A list of arrays, which with `expand` get a `batch_axis` of size 1."""

    def __init__(self, expand: bool = True, batch_axis: int = 0) -> None:
        self._axes = (batch_axis,) if expand else ()

    def __call__(self, data: Sequence[Any]) -> list[Any]:
        return [self._array(np.expand_dims(ops.on_host(self._array(each)), self._axes).copy()) for each in data]


class AsList:
    """The samples as they are, such as strings."""

    def __call__(self, data: Sequence[Any]) -> list[Any]:
        return list(data)


class Group:
    """One function for each field of the samples."""

    def __init__(self, *functions: Any) -> None:
        is_list = len(functions) == 1 and isinstance(functions[0], list | tuple)
        self._functions: Sequence[Callable[..., Any]] = functions[0] if is_list else functions

    def __call__(self, data: Sequence[Any]) -> tuple[Any, ...]:
        if len(data[0]) != len(self._functions):
            raise ValueError(f"Group has {len(self._functions)} functions, but the samples {len(data[0])} fields")
        return tuple([function([sample[k] for sample in data]) for k, function in enumerate(self._functions)])
