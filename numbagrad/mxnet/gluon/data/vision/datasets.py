"""The image data sets, with MXNet's arrays, and in the folders where MXNet kept them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from numbagrad.core.arrays import Array
from numbagrad.gluon.data.vision import datasets as native, folders
from numbagrad.io.files import PathLike
from numbagrad.mxnet import dialects, recordio
from numbagrad.mxnet.base import data_dir
from numbagrad.mxnet.gluon.data.dataset import RecordFileDataset
from numbagrad.mxnet.image.functions import imdecode
from numbagrad.mxnet.image_codecs import READER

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


def _entries(folder: PathLike) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)


class ImageFolderDataset(_DialectImages, native.ImageFolderDataset):
    """The images directly in `root/<class>/`. `synsets` lists the classes, and `items` each path and label.

    As in MXNet, on whose labels trained models depend, every folder is a class, even a hidden one; a warning says so.
    EXIF is ignored. With `flag=0` the images are grey.
    """

    _reader = READER
    _exts = (".jpg", ".jpeg", ".png", ".bmp", ".webp")  # MXNet lacks the last two, which release 0.1 took

    def _is_image(self, entry: os.DirEntry[str]) -> bool:
        """MXNet also lists the `._` files in which macOS keeps attributes, and then fails to read them."""
        return Path(entry).suffix.lower() in self._exts and not entry.name.startswith("._") and not entry.is_dir()

    def _list_images(self, root: str) -> None:
        self.synsets: list[str] = []
        self.items: list[tuple[str, int]] = []
        left_out, strays = [], []
        for folder in _entries(root):
            if not os.path.isdir(folder):
                left_out.append(folder)
                continue
            label, count = len(self.synsets), len(self.items)
            self.synsets.append(folder.name)
            for entry in _entries(folder):
                self.items.append((entry.path, label)) if self._is_image(entry) else left_out.append(entry)
            if folders.is_litter(folder.name) or len(self.items) == count:
                strays.append(folder)
        findings = {
            "folders that are hidden, a system's or without images, but take a label as in MXNet": strays,
            f"left out, as only {', '.join(self._exts)} directly in a class's folder are taken": [
                entry for entry in left_out if not folders.is_litter(entry.name)
            ],
        }
        folders.report(Path(root), bool(self.items), findings)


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
