"""`mxnet.io`: batches from arrays in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import ND
from numbagrad.mxnet.unsupported import RECORDS, absent

__all__ = ["DataBatch", "DataDesc", "DataIter", "NDArrayIter", "PrefetchingIter", "ResizeIter"]

CSVIter, ImageDetRecordIter, ImageRecordIter, LibSVMIter, MNISTIter, MXDataIter = (
    absent(f"io.{name}Iter", RECORDS) for name in ("CSV", "ImageDetRecord", "ImageRecord", "LibSVM", "MNIST", "MXData")
)
PrefetchingIter = absent("io.PrefetchingIter", RECORDS)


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

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        return 0 if layout is None else layout.find("N")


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


def _arrays_by_name(arrays: Any, name: str) -> list[tuple[str, Array]]:
    """In the order of their names. As in `nd.array`, NumPy's data becomes float32."""
    if not isinstance(arrays, Mapping):
        listed = [] if arrays is None else arrays if isinstance(arrays, list) else [arrays]
        arrays = {name: listed[0]} if len(listed) == 1 else {f"_{k}_{name}": x for k, x in enumerate(listed)}
    return [(key, ops.asarray(x, None if isinstance(x, Array) else "float32")) for key, x in sorted(arrays.items())]


class NDArrayIter(DataIter):
    """A short last batch we "pad" from the start, "discard", or "roll_over" into the next epoch."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        super().__init__(batch_size)
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise ValueError(f"last_batch_handle must be 'pad', 'discard' or 'roll_over', got {last_batch_handle!r}")
        self.data, self.label = _arrays_by_name(data, data_name), _arrays_by_name(label, label_name)
        lengths = {name: len(x) for name, x in self.data + self.label}
        if len(set(lengths.values())) != 1 or not self.data or batch_size < 1:
            raise ValueError(f"NDArrayIter takes data of one length and a positive batch size, got {lengths}")
        self.num_data, self.shuffle, self.last_batch_handle = len(self.data[0][1]), shuffle, last_batch_handle
        self.idx = np.arange(self.num_data)
        self.hard_reset()

    def _described(self, arrays: Sequence[tuple[str, Array]]) -> list[DataDesc]:
        return [DataDesc(name, (self.batch_size, *x.shape[1:]), x.dtype.type) for name, x in arrays]

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._described(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._described(self.label)

    def hard_reset(self) -> None:
        """Start again, without what was rolled over."""
        self._left_over = self.idx[:0]
        self.reset()

    def reset(self) -> None:
        carried, self._left_over = self._left_over, self.idx[:0]
        if self.shuffle:
            np.random.shuffle(self.idx)
        self._waiting, self._carried = np.concatenate([carried, self.idx]), len(carried)

    def iter_next(self) -> bool:
        self._rows, self._waiting = np.split(self._waiting, [self.batch_size])
        self._pad, self._carried = self._carried or self.batch_size - len(self._rows), 0
        if 0 < len(self._rows) < self.batch_size:
            if self.last_batch_handle == "pad":
                self._rows = np.concatenate([self._rows, np.resize(self.idx, self._pad)])
            elif self.last_batch_handle == "roll_over":
                self._left_over = self._rows
        return len(self._rows) == self.batch_size

    def getdata(self) -> Any:
        return [ND.wrap(ops.take(x, self._rows, axis=0)) for _, x in self.data]

    def getlabel(self) -> Any:
        return [ND.wrap(ops.take(x, self._rows, axis=0)) for _, x in self.label]

    def getpad(self) -> Any:
        return self._pad


class ResizeIter(DataIter):
    """`size` batches an epoch from another iterator, which starts again whenever it runs out."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal, self._count = data_iter, size, reset_internal, 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label

    def reset(self) -> None:
        self._count = 0
        if self.reset_internal:
            self.data_iter.reset()

    def next(self) -> DataBatch:
        if self._count == self.size:
            raise StopIteration
        self._count += 1
        if (batch := next(self.data_iter, None)) is None:
            self.data_iter.reset()
            batch = next(self.data_iter)
        return batch
