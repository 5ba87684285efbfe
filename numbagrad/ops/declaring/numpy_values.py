"""NumPy arrays whose values Python reads while a function is traced. They can change, so no trace may freeze them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from numbagrad.base.modes import modes

Value = TypeVar("Value")


class _Unchanged:
    """A trace's assumption that an array has the contents that it has now."""

    def __init__(self, data: np.ndarray[Any, Any]) -> None:
        self._data = data
        self._seen = self._contents()

    def _contents(self) -> tuple[Any, ...]:
        return self._data.shape, self._data.dtype, self._data.tobytes()  # as bytes, a NaN equals itself

    @property
    def holds(self) -> bool:
        return self._contents() == self._seen


def numpy_arrays_in(value: Any) -> Iterator[np.ndarray[Any, Any]]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from numpy_arrays_in(item)


def watched(value: Value) -> Value:
    """`value`, for Python to read. A function that is being traced is traced anew once a NumPy array in it changes."""
    if modes.tracer is not None:
        modes.tracer.assumptions.update(map(_Unchanged, numpy_arrays_in(value)))
    return value
