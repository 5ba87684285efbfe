"""Data sets, and the fetching of files. What is already there is not fetched again."""

from __future__ import annotations

import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np

from numbagrad.gluon import utils
from numbagrad.gluon.data.vision import MNIST
from numbagrad.mxnet import io
from numbagrad.mxnet.base import data_dir, not_supported
from numbagrad.mxnet.test_utils.comparing import Values
from numbagrad.mxnet.unsupported import absent

__all__ = [
    "DummyIter",
    "download",
    "download_model",
    "get_bz2_data",
    "get_cifar10",
    "get_mnist",
    "get_mnist_iterator",
    "get_mnist_ubyte",
    "get_zip_data",
]

download_model = absent("test_utils.download_model", "downloading models")


def download(url: str, fname: str | None = None, dirname: str = "", overwrite: bool = False, retries: int = 5) -> str:
    return utils.download(url, os.path.join(dirname or "", fname or url.rsplit("/", 1)[-1]), overwrite, None, retries)


def get_zip_data(data_dir: str, url: str, data_origin_name: str) -> None:
    import zipfile

    if not os.path.exists(os.path.join(data_dir, data_origin_name)):
        with zipfile.ZipFile(download(url, data_origin_name, data_dir)) as archive:
            archive.extractall(data_dir)


def get_bz2_data(data_dir: str, data_name: str, url: str, data_origin_name: str) -> None:
    import bz2

    if not (target := Path(data_dir, data_name)).exists():
        packed = Path(download(url, data_origin_name, data_dir))
        target.write_bytes(bz2.decompress(packed.read_bytes()))
        packed.unlink()


def get_mnist(path: str | None = None) -> dict[str, Values]:
    """NumPy arrays under "train_data", "train_label", "test_data" and "test_label"."""
    found = {}
    for part in ("train", "test"):
        images, labels = MNIST(path or os.path.join(data_dir(), "datasets", "mnist"), train=part == "train")[:]
        found[f"{part}_data"] = images.asnumpy().transpose(0, 3, 1, 2).astype(np.float32) / 255
        found[f"{part}_label"] = labels.astype(np.int8)
    return found


def get_mnist_ubyte(path: str = "data") -> None:
    """Puts MNIST's four files there, unpacked."""
    import gzip

    for part, kind in itertools.product(("train", "t10k"), ("images-idx3", "labels-idx1")):
        if not (target := Path(path, f"{part}-{kind}-ubyte")).exists():
            if not (packed := target.with_suffix(".gz")).exists():
                MNIST(path, train=part == "train")  # which fetches it
            target.write_bytes(gzip.decompress(packed.read_bytes()))


def get_mnist_iterator(
    batch_size: int, input_shape: Any, num_parts: int = 1, part_index: int = 0, path: str = "data"
) -> tuple[Any, ...]:
    """For training and for validation. The images are flat unless `input_shape` has three axes."""
    get_mnist_ubyte(path)
    options = {
        "batch_size": batch_size,
        "flat": len(input_shape) != 3,
        "num_parts": num_parts,
        "part_index": part_index,
    }
    stems = [os.path.join(path, part) for part in ("train", "t10k")]
    return tuple(
        io.MNISTIter(image=f"{stem}-images-idx3-ubyte", label=f"{stem}-labels-idx1-ubyte", **options) for stem in stems
    )


def get_cifar10(path: str = "data") -> None:
    """Only checks that the record files are there: nobody but MXNet published them."""
    wanted = [os.path.join(path, "cifar", name) for name in ("train.rec", "test.rec")]
    if not all(map(os.path.exists, wanted)):
        raise not_supported(f"downloading CIFAR-10 as RecordIO; provide {' and '.join(wanted)}")


class DummyIter(io.DataIter):
    """Gives the first batch of `real_iter` for ever."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.provide_data, self.provide_label = real_iter.provide_data, real_iter.provide_label
        self.real_iter, self.the_batch = real_iter, next(real_iter)

    def next(self) -> Any:
        return self.the_batch
