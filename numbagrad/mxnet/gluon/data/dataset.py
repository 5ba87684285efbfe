"""Data sets."""

from __future__ import annotations

import os
from typing import Any

from numbagrad.gluon.data.dataset import ArrayDataset, Dataset, SimpleDataset
from numbagrad.io.files import PathLike
from numbagrad.mxnet.recordio import MXIndexedRecordIO

__all__ = ["ArrayDataset", "Dataset", "RecordFileDataset", "SimpleDataset"]


class RecordFileDataset(Dataset):
    """The records of a `.rec` file as bytes, in the order of the `.idx` file beside it."""

    def __init__(self, filename: PathLike) -> None:
        self.filename, self.idx_file = filename, f"{os.path.splitext(os.fsdecode(filename))[0]}.idx"
        self._record = MXIndexedRecordIO(self.idx_file, filename, "r")

    def __len__(self) -> int:
        return len(self._record.keys)

    def __getitem__(self, idx: Any) -> Any:
        return self._record.read_idx(self._record.keys[idx])
