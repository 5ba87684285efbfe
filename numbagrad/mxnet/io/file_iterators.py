"""What the iterators over files share, and those over tables: CSV and MNIST.

MXNet writes these in C++. So their options may be given as text, and those that they do not know are ignored.
"""

from __future__ import annotations

import ast
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from numbagrad import ops
from numbagrad.io import idx, text
from numbagrad.mxnet import dialects
from numbagrad.mxnet.io.batches import BatchIter, DataBatch, DataDesc, check_part
from numbagrad.mxnet.recordio import reading
from numbagrad.ops.interchange import NumPyArray

Samples = tuple[NumPyArray, NumPyArray, NumPyArray]  # data, labels and indices


@dataclass
class Options:
    """The fields are options. One whose default is of the type `int`, `float`, `bool` or `tuple` may come as text."""

    @classmethod
    def among(cls, given: Mapping[str, Any]) -> Self:
        defaults = {each.name: each.default for each in fields(cls)}
        return cls(**{k: _parsed(k, v, defaults[k]) for k, v in given.items() if k in defaults and v is not None})


def _parsed(name: str, value: Any, default: Any) -> Any:
    try:
        if isinstance(default, str):
            return np.dtype(value).name if name == "dtype" else os.fspath(value)
        value = ast.literal_eval(value.strip().capitalize()) if isinstance(value, str) else value
        if isinstance(default, tuple):
            return tuple(int(each) for each in np.atleast_1d(value))
        return value if value is None or default is None else type(default)(value)
    except (SyntaxError, TypeError, ValueError):
        raise ValueError(f"{name} cannot be {value!r}") from None


def files_of(name: str, paths: str) -> list[str]:
    """Of an option that names files or folders, with semicolons between them."""
    if not paths:
        raise ValueError(f"the option {name} is needed")
    found = []
    for path in map(os.path.abspath, filter(None, paths.split(";"))):
        found += sorted(_visible_files(path)) if os.path.isdir(path) else [path]
    return found


def _visible_files(folder: str) -> list[str]:
    return [each.path for each in os.scandir(folder) if each.is_file() and not each.name.startswith(".")]


@dataclass
class Batching(Options):
    batch_size: int = 0
    round_batch: bool = True
    data_name: str = "data"
    label_name: str = "softmax_label"


class MXDataIter(BatchIter):
    """Batches of one size, of one array of data and one of labels.

    With `round_batch`, the next epoch's first samples fill the last batch up, and that epoch goes on from there.
    """

    def __init__(self, batching: Batching, count: int, data: DataDesc, label: DataDesc) -> None:
        """`data` and `label` describe one sample."""
        super().__init__(batching.batch_size)
        if batching.batch_size < 1 or not count:
            raise ValueError(
                f"batch_size must be positive and there must be samples, got {self.batch_size} and {count}"
            )
        self._label_shape = () if math.prod(label.shape) == 1 else label.shape
        self.provide_data = [DataDesc(batching.data_name, (self.batch_size, *data.shape), data.dtype)]
        self.provide_label = [DataDesc(batching.label_name, (self.batch_size, *self._label_shape), label.dtype)]
        self._count, self._rounds, self._has_rounded = count, batching.round_batch, False
        self._rows = np.arange(self.batch_size) % count
        self.reset()

    def _order(self) -> NumPyArray:
        """The numbers of the samples in a new epoch."""
        return np.arange(self._count)

    def _samples(self, rows: NumPyArray) -> Samples:
        raise NotImplementedError

    def reset(self) -> None:
        if not self._has_rounded:
            self._waiting = self._order()
        self._has_rounded = False

    def _next_batch(self) -> DataBatch | None:
        if self._has_rounded or not len(self._waiting):
            return None
        rows, self._waiting = np.split(self._waiting, [self.batch_size])
        pad = self.batch_size - len(rows)
        if pad and self._rounds:
            order = self._order()
            filling, self._waiting, self._has_rounded = np.resize(order, pad), order[pad % len(order) :], True
        else:
            filling = self._rows[len(rows) :]  # as in MXNet, whose buffer still holds the batch before
        self._rows = np.concatenate([rows, filling])
        with reading():
            data, labels, indices = self._samples(self._rows)
        labels = labels.reshape(self.batch_size, *self._label_shape)
        x, y = (dialects.current().wrap(ops.asarray(each, device="cpu")) for each in (data, labels))
        return DataBatch([x], [y], pad, indices.astype(np.uint64))

    def getdata(self) -> Any:
        return self.current_batch.data[0]

    def getlabel(self) -> Any:
        return self.current_batch.label[0]


def describe(shape: tuple[int, ...], dtype: Any) -> DataDesc:
    return DataDesc("", shape, np.dtype(dtype).type)


@dataclass
class _Csv(Options):
    data_csv: str = ""
    data_shape: tuple[int, ...] = ()
    label_csv: str = "NULL"
    label_shape: tuple[int, ...] = (1,)
    dtype: str = "float32"


def _read_table(name: str, paths: str, shape: tuple[int, ...], dtype: str) -> NumPyArray:
    if min(shape, default=0) < 1:
        raise ValueError(f"{name}_shape must be given, and positive, got {shape}")

    def row(values: list[str]) -> NumPyArray:
        if len(values) != math.prod(shape):
            raise ValueError(f"{name}_shape {shape} needs {math.prod(shape)} values between commas, got {len(values)}")
        try:
            return np.array(values, dtype).reshape(shape)
        except ValueError as error:
            raise ValueError(f"{error}; the file must hold only numbers that are {dtype}, and no header") from None

    return np.array([each for path in files_of(f"{name}_csv", paths) for each in text.read_rows(path, ",", row)], dtype)


class CSVIter(MXDataIter):
    """Each line of `data_csv` is a sample of `data_shape`. Without a `label_csv`, the labels are 0."""

    def __init__(self, **options: Any) -> None:
        with reading():
            own = _Csv.among(options)
            if own.dtype not in ("float32", "int32", "int64"):
                raise ValueError(f"CSVIter reads float32, int32 or int64, got {own.dtype}")
            self._data = _read_table("data", own.data_csv, own.data_shape, own.dtype)
            count = len(self._data)
            if own.label_csv == "NULL":
                self._labels = np.zeros(count, own.dtype)
            else:
                self._labels = _read_table("label", own.label_csv, own.label_shape, own.dtype)
            if not count:
                raise ValueError(f"{own.data_csv!r} is empty")
            if len(self._labels) != count:
                raise ValueError(f"{own.data_csv!r} has {count} rows, and {own.label_csv!r} {len(self._labels)}")
            data, label = (describe(x.shape[1:], own.dtype) for x in (self._data, self._labels))
            super().__init__(Batching.among(options), count, data, label)

    def _samples(self, rows: NumPyArray) -> Samples:
        return self._data[rows], self._labels[rows], rows


@dataclass
class _Mnist(Options):
    image: str = "./train-images-idx3-ubyte"
    label: str = "./train-labels-idx1-ubyte"
    shuffle: bool = True
    flat: bool = False
    seed: int = 0
    num_parts: int = 1
    part_index: int = 0
    dtype: str = "float32"


class MNISTIter(MXDataIter):
    """The files `image` and `label`, with the pixels divided by 256. It shuffles once, and drops a short last batch."""

    def __init__(self, **options: Any) -> None:
        with reading():
            own, batching = _Mnist.among(options), Batching.among({"batch_size": 128, **options})
            check_part(own.part_index, own.num_parts)
            self._pixels, self._labels = idx.read(own.image, 3), idx.read(own.label, 1)
            count, height, width = self._pixels.shape
            if len(self._labels) != count:
                raise ValueError(f"{own.image!r} has {count} images, and {own.label!r} {len(self._labels)} labels")
            self._chosen = np.arange(*(int(count / own.num_parts * (own.part_index + side)) for side in (0, 1)))
            if own.shuffle:
                np.random.default_rng(abs(own.seed)).shuffle(self._chosen)
            if len(self._chosen) < batching.batch_size:
                raise ValueError(f"{len(self._chosen)} images make no batch of {batching.batch_size}")
            data = describe((height * width,) if own.flat else (1, height, width), own.dtype)
            super().__init__(batching, len(self._chosen), data, describe((), own.dtype))

    def _order(self) -> NumPyArray:
        return self._chosen[: self._count - self._count % self.batch_size]

    def _samples(self, rows: NumPyArray) -> Samples:
        batch = self.provide_data[0]
        pixels = self._pixels[rows].reshape(batch.shape) / np.float32(256)
        return pixels.astype(batch.dtype, copy=False), self._labels[rows].astype(batch.dtype), rows
