"""Batches from arrays in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.autograd.tape import is_recording
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import ND, plain
from numbagrad.mxnet.io.batches import DataDesc, DataIter, check_last_batch_handle
from numbagrad.mxnet.io.utils import Named, _init_data
from numbagrad.ops.interchange import NumPyArray


class NDArrayIter(DataIter):
    """A short last batch we "pad" from the start, "discard", or "roll_over" into the next epoch.

    The samples lie along the "N" of `layout`, or along the first axis of an array that lacks that one.
    """

    layout = "NCHW"
    _order: NumPyArray  # of this epoch's samples
    _index: Array | None = None  # of this batch's. It is refilled, as a new array costs more than a small gather

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(batch_size)
        if "N" not in layout:
            raise ValueError(f"layout needs an 'N' for the axis of the samples, got {layout!r}")
        self.shuffle, self.last_batch_handle, self.layout = shuffle, check_last_batch_handle(last_batch_handle), layout
        self.data, self.label = _init_data(data, False, data_name), _init_data(label, True, label_name)
        self.data_list = [x for _, x in self.data + self.label]
        lengths = {name: x.shape[self._axis(x)] for name, x in self.data + self.label}
        if len(set(lengths.values())) != 1 or batch_size < 1:
            raise ValueError(f"NDArrayIter takes data of one length and a positive batch size, got {lengths}")
        self.num_data, self.num_source = max(lengths.values()), len(self.data_list)
        self.idx, self._order = np.arange(self.num_data), np.arange(self.num_data)
        self.hard_reset()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Older pickles have plain Arrays, no list of them, and the epoch's order in `idx`."""
        vars(self).update({"_order": state["idx"].copy()} | state)
        self.data, self.label = ([(name, ND.wrap(plain(x))) for name, x in each] for each in (self.data, self.label))
        self.data_list = [x for _, x in self.data + self.label]
        self.num_source = len(self.data_list)

    def _axis(self, x: Any) -> int:
        axis = DataDesc.get_batch_axis(self.layout)
        return axis if axis < x.ndim else 0

    def _described(self, name: str, x: Any) -> DataDesc:
        axis = self._axis(x)
        shape = (*x.shape[:axis], self.batch_size, *x.shape[axis + 1 :])
        return DataDesc(name, shape, plain(x).dtype.type, self.layout if axis == self.layout.find("N") else "N")

    @property
    def provide_data(self) -> list[DataDesc]:
        return [self._described(name, x) for name, x in self.data]

    @property
    def provide_label(self) -> list[DataDesc]:
        return [self._described(name, x) for name, x in self.label]

    def hard_reset(self) -> None:
        """Start again, without what was rolled over."""
        self._left_over = self.idx[:0]
        self.reset()

    def reset(self) -> None:
        carried, self._left_over = self._left_over, self.idx[:0]
        if self.shuffle:
            np.random.shuffle(self.idx)
        # MXNet permutes what it has permuted before. So do we, for `numpy.random.seed` to give its very batches.
        self._order = self._order[self.idx] if self.shuffle else self.idx.copy()
        self._waiting, self._carried = np.concatenate([carried, self._order]), len(carried)

    def iter_next(self) -> bool:
        rows, self._waiting = self._waiting[: self.batch_size], self._waiting[self.batch_size :]
        self._pad, self._carried = self._carried or self.batch_size - len(rows), 0
        if 0 < len(rows) < self.batch_size:
            if self.last_batch_handle == "pad":
                rows = np.concatenate([rows, np.resize(self._order, self._pad)])
            elif self.last_batch_handle == "roll_over":
                self._left_over = rows
        if len(rows) < self.batch_size:
            return False
        if self._index is None or len(self._index) != len(rows):
            self._index = ops.array(rows, device="cpu")
        ops.on_host(self._index)[:] = rows
        return True

    def _gathered(self, arrays: Named) -> list[Any]:
        if self._index is None:
            raise RuntimeError("NDArrayIter has no batch before `iter_next` has found one")
        index = ops.copy(self._index) if is_recording() else self._index  # the tape may keep it
        sources = [plain(x) for _, x in arrays]
        return [ND.wrap(ops.take(x, ops.asarray(index, device=x.device), self._axis(x))) for x in sources]

    def getdata(self) -> Any:
        return self._gathered(self.data)

    def getlabel(self) -> Any:
        return self._gathered(self.label)

    def getpad(self) -> Any:
        return self._pad
