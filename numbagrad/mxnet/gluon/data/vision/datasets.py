"""The image data sets, with MXNet's arrays, and in the folders where MXNet kept them."""

from __future__ import annotations

import os
from typing import Any

from numbagrad.core.arrays import Array
from numbagrad.gluon.data.vision import datasets as native
from numbagrad.io.files import PathLike
from numbagrad.mxnet import dialects, recordio
from numbagrad.mxnet.base import data_dir
from numbagrad.mxnet.gluon.data.dataset import RecordFileDataset
from numbagrad.mxnet.image.functions import imdecode

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolderDataset", "ImageRecordDataset"]


class _DialectImages:
    def _handle(self, images: Array) -> Any:
        return dialects.current().wrap(images)

    def _default_root(self) -> str:
        return os.path.join(data_dir(), "datasets")


class MNIST(_DialectImages, native.MNIST):
    pass


class FashionMNIST(_DialectImages, native.FashionMNIST):
    pass


class CIFAR10(_DialectImages, native.CIFAR10):
    pass


class CIFAR100(_DialectImages, native.CIFAR100):
    pass


class ImageFolderDataset(_DialectImages, native.ImageFolderDataset):
    pass


class ImageRecordDataset(RecordFileDataset):
    """The images and labels of a `.rec` file. With `flag=0` the images are grey."""

    def __init__(self, filename: PathLike, flag: int = 1, transform: native.SampleTransform = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: Any) -> Any:
        record, file = super().__getitem__(idx), self._record
        with recordio.reading(recordio.place_of(file.uri, file.idx[file.keys[idx]])):
            header, contents = recordio.unpack(record)
            image = imdecode(contents, self._flag)
        return (image, header.label) if self._transform is None else self._transform(image, header.label)
