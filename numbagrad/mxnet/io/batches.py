"""Batches, their descriptions, and what all iterators have in common."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np


class _NameAndShape(NamedTuple):
    name: str
    shape: tuple[int, ...]


class DataDesc(_NameAndShape):
    """Unpacks as `(name, shape)`."""

    dtype: Any
    layout: str | None

    def __new__(cls, name: str, shape: tuple[int, ...], dtype: Any = np.float32, layout: str | None = "NCHW") -> Self:
        description = super().__new__(cls, name, shape)
        description.dtype, description.layout = dtype, layout
        return description

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Iterable[Any], types: Any) -> list[DataDesc]:
        """From pairs of names and shapes, and None or pairs of names and dtypes."""
        return [DataDesc(name, shape, np.float32 if types is None else dict(types)[name]) for name, shape in shapes]


@dataclass(eq=False)
class DataBatch:
    """Lists of arrays. The last `pad` samples only fill the batch up."""

    data: Any
    label: Any = None
    pad: int | None = None
    index: Any = None
    bucket_key: Any = None
    provide_data: Any = None
    provide_label: Any = None

    def __str__(self) -> str:
        data, labels = ([x.shape for x in arrays] if arrays else None for arrays in (self.data, self.label))
        return f"{type(self).__name__}: data shapes: {data} label shapes: {labels}"


class DataIter:
    """Define `next` and `reset`; or `iter_next`, `getdata`, `getlabel` and `getpad`."""

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def reset(self) -> None:
        pass

    def iter_next(self) -> bool:
        raise NotImplementedError(f"{type(self).__name__} must define next or iter_next")

    def getdata(self) -> Any:
        return None

    getlabel = getpad = getindex = getdata


class BatchIter(DataIter):
    """Makes a whole batch at a time, in `_next_batch`, and keeps it for the methods that ask for its parts."""

    current_batch: Any = None

    def _next_batch(self) -> DataBatch | None:
        """None at the end of an epoch."""
        raise NotImplementedError

    def iter_next(self) -> bool:
        self.current_batch = self._next_batch()
        return self.current_batch is not None

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        batch: DataBatch = self.current_batch
        return batch

    def getdata(self) -> Any:
        return self.current_batch.data

    def getlabel(self) -> Any:
        return self.current_batch.label

    def getpad(self) -> Any:
        return self.current_batch.pad

    def getindex(self) -> Any:
        return self.current_batch.index


def check_last_batch_handle(handle: str) -> str:
    if handle not in ("pad", "discard", "roll_over"):
        raise ValueError(f"last_batch_handle must be 'pad', 'discard' or 'roll_over', got {handle!r}")
    return handle


def check_part(part_index: int, num_parts: int) -> None:
    if not 0 <= part_index < num_parts:
        raise ValueError(f"part_index must be at least 0 and below num_parts, got {part_index} and {num_parts}")
