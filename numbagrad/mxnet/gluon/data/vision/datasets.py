"""The image data sets, with MXNet's arrays, and in the folders where MXNet kept them."""

from __future__ import annotations

import os
from typing import Any

from numbagrad.core.arrays import Array
from numbagrad.gluon.data.vision import datasets as native
from numbagrad.mxnet import dialects
from numbagrad.mxnet.base import data_dir
from numbagrad.mxnet.unsupported import RECORDS, absent

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolderDataset", "ImageRecordDataset"]

ImageRecordDataset = absent("ImageRecordDataset", RECORDS)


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
