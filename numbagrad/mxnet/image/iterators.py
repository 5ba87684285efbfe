"""Batches of images from records or files, through augmenters that are written in Python."""

from __future__ import annotations

import os
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.io import recordio
from numbagrad.io.files import PathLike
from numbagrad.mxnet import dialects
from numbagrad.mxnet.image import functions
from numbagrad.mxnet.image.augmenters import CreateAugmenter
from numbagrad.mxnet.io.batches import BatchIter, DataBatch, DataDesc, check_last_batch_handle, check_part
from numbagrad.mxnet.recordio import MXIndexedRecordIO, MXRecordIO, place_of, reading
from numbagrad.ops.interchange import NumPyArray

__all__ = ["ImageIter"]

Sample = tuple[NumPyArray, NumPyArray]  # an image with the channels first, and its label


def on_host(x: Any) -> NumPyArray:
    return np.array(x.asnumpy() if hasattr(x, "asnumpy") else x, np.float32)


class ImageIter(BatchIter):
    """Images from the records `path_imgrec`, or from the files in `path_root` that a list names.

    A list is the file `path_imglist`, or `imglist`, whose items are labels and then a name. With `path_imgidx`, its
    labels take the place of the records'. Without an `aug_list`, further options are those of `CreateAugmenter`.
    Subclasses may override `next_sample`, `read_image`, `imdecode`, `augmentation_transform` and `postprocess_data`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike | None = None,
        path_imgidx: PathLike | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: list[Any] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size)
        if not (path_imgrec or path_imglist or isinstance(imglist, list)) or batch_size < 1:
            raise ValueError("ImageIter needs a positive batch_size, and path_imgrec, path_imglist or imglist")
        self.check_data_shape(data_shape)
        check_part(part_index, num_parts)
        self.data_shape, self.label_width, self.path_root = tuple(data_shape), label_width, path_root
        self.shuffle, self.last_batch_handle = shuffle, check_last_batch_handle(last_batch_handle)
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape))]
        self.provide_label = [DataDesc(label_name, (batch_size, label_width) if label_width > 1 else (batch_size,))]
        self.auglist: Sequence[Any] = CreateAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        self.imglist: Any = None
        self.imgrec: Any = None
        with reading():
            self.seq = self._open(path_imgrec, path_imgidx, path_imglist, imglist, dtype)
        self.num_image = len(self.seq) // num_parts
        if not self.num_image:
            source = os.fsdecode(path_imgrec or path_imglist or "imglist")
            raise ValueError(f"{source!r} has {len(self.seq)} images, too few for num_parts={num_parts}")
        self.seq = self.seq[part_index * self.num_image :][: self.num_image]
        self._place = "the first image"  # of the latest sample, for errors
        self.hard_reset()

    def _open(self, records: Any, index: Any, list_file: Any, items: Any, dtype: Any) -> list[Any]:
        """The keys of all samples. Those of records without an index are their offsets."""
        entries: Any = None
        if list_file:
            entries = recordio.read_list(os.fsdecode(list_file))
        elif items is not None:
            entries = [(str(number), each[:-1], each[-1]) for number, each in enumerate(items, 1)]
        if entries is not None:
            self.imglist = {key: (np.ravel(labels).astype(dtype), name) for key, labels, name in entries}
        if not records:
            return list(self.imglist)
        self.imgrec = MXIndexedRecordIO(index, records, "r") if index else MXRecordIO(records, "r")
        return list(self.imgrec.keys) if index else recordio.offsets(self.imgrec.uri)

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        if len(data_shape) != 3 or data_shape[0] != 3:
            raise ValueError(f"data_shape must be (3, height, width), got {data_shape}")

    def hard_reset(self) -> None:
        """Start again, without what was rolled over."""
        self._carried: list[Sample] = []
        self.reset()

    def reset(self) -> None:
        if self.shuffle:
            random.shuffle(self.seq)  # Python's, so that `random.seed` gives MXNet's very order
        self.cur, self._is_spent = 0, False

    def next_sample(self) -> tuple[Any, bytes]:
        """The label and the encoded image."""
        if self._is_spent or self.cur >= len(self.seq):
            self.cur = self.cur if self.last_batch_handle == "discard" else 0
            raise StopIteration
        key = self.seq[self.cur]
        self.cur += 1
        if self.imgrec is None:
            label, name = self.imglist[key]
            self._place = f"the image {name!r}"
            return dialects.current().wrap(ops.array(label)), self.read_image(name)
        is_indexed = isinstance(self.imgrec, MXIndexedRecordIO)
        self._place = place_of(self.imgrec.uri, self.imgrec.idx[key] if is_indexed else key)
        record = self.imgrec.read_idx(key) if is_indexed else self.imgrec.read_at(key)
        with reading(self._place):
            header, contents = recordio.unpack(record)
            if not is_indexed or self.imglist is None:
                return header.label, contents
            if key not in self.imglist:
                raise ValueError(f"the list of images lacks its key, {key!r}")
        return dialects.current().wrap(ops.array(self.imglist[key][0])), contents

    def read_image(self, fname: str) -> bytes:
        with open(os.path.join(self.path_root or "", fname), "rb") as file:
            return file.read()

    def imdecode(self, s: bytes) -> Any:
        with reading(self._place):
            return functions.imdecode(s)

    def check_valid_image(self, data: Any) -> None:
        """An image for which this raises a RuntimeError is skipped."""
        if not len(data) or not data[0].shape:
            raise RuntimeError("the image is empty")

    def augmentation_transform(self, data: Any) -> Any:
        for augment in self.auglist:
            data = augment(data)
        return data

    def postprocess_data(self, datum: Any) -> Any:
        return datum.transpose((2, 0, 1))

    def _is_valid(self, data: Any) -> bool:
        try:
            self.check_valid_image(data)
        except RuntimeError:
            return False
        return True

    def _prepared(self, image: Any, label: NumPyArray) -> tuple[Any, NumPyArray] | None:
        """The augmented image, and its label as it goes into a batch; or None, to skip it."""
        shape = self.provide_label[0][1][1:]
        if label.size not in (1, np.prod(shape)):
            raise ValueError(f"{self._place} has {label.size} labels, and label_width is {self.label_width}")
        return (self.augmentation_transform(image), np.resize(label, shape)) if self._is_valid(image) else None

    def _filled(self, samples: list[Sample]) -> list[Sample]:
        """With further samples, up to a batch or to the end of the data."""
        samples = list(samples)
        while len(samples) < self.batch_size:
            try:
                label, contents = self.next_sample()
            except StopIteration:
                break
            if prepared := self._prepared(self.imdecode(contents), on_host(label)):
                image = on_host(self.postprocess_data(prepared[0]))
                if image.shape != tuple(self.data_shape):
                    raise ValueError(f"{self._place} has shape {image.shape} once augmented, not {self.data_shape}")
                samples.append((image, prepared[1]))
        return samples

    def _next_batch(self) -> DataBatch | None:
        carried, self._carried = self._carried, []
        samples = carried or self._filled([])
        pad = self.batch_size - len(samples)
        if not samples or (pad and self.last_batch_handle == "discard"):
            return None
        if pad and self.last_batch_handle == "roll_over" and not carried:
            self._carried = samples
            return None
        if pad:
            samples = self._filled(samples)
            samples = (samples * self.batch_size)[: self.batch_size]  # if all the data makes no batch
            self._is_spent = self.last_batch_handle == "pad"
        data, labels = (dialects.current().wrap(ops.asarray(np.array(each))) for each in zip(*samples, strict=True))
        return DataBatch([data], [labels], pad)
