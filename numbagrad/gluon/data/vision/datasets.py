"""Image data sets. A sample is a uint8 image of shape (height, width, channels), and its label."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon.data.dataset import Dataset
from numbagrad.gluon.data.vision import folders
from numbagrad.gluon.data.vision.images.files import Reader
from numbagrad.gluon.utils import download
from numbagrad.io import idx
from numbagrad.io.errors import as_value_error
from numbagrad.io.files import PathLike
from numbagrad.ops.interchange import NumPyArray

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolderDataset"]

SampleTransform = Callable[[Any, Any], Any] | None


class Images(Dataset):
    _transform: SampleTransform

    def _handle(self, images: Array) -> Any:
        """As users get them. A dialect wraps them."""
        return images

    def _sample(self, image: Any, label: Any) -> Any:
        return (image, label) if self._transform is None else self._transform(image, label)


class Downloadable(Images):
    """Read from `root`. Files that are not there are downloaded from their publishers, and checked."""

    _folder: ClassVar[str]
    _source: ClassVar[str]
    _sha1s: ClassVar[dict[str, str]]

    def __init__(self, root: PathLike | None = None, train: bool = True, transform: SampleTransform = None) -> None:
        self._root = Path(os.path.join(self._default_root(), self._folder) if root is None else root).expanduser()
        self._transform = transform
        pixels, labels = self._read(train)
        if len(pixels) != len(labels):
            raise ValueError(f"{self._root} holds {len(pixels)} images, but {len(labels)} labels")
        self._data, self._label = self._handle(ops.array(pixels, device="cpu")), labels.astype(np.int32)

    def _default_root(self) -> str:
        """The folder in which each data set has its own, unless `root` is given."""
        return os.path.join("~", ".numbagrad", "datasets")

    def _read(self, train: bool) -> tuple[NumPyArray, NumPyArray]:
        raise NotImplementedError

    def _downloaded(self, name: str) -> Path:
        if not (self._root / name).is_file():
            download(self._source + name, self._root / name, sha1_hash=self._sha1s[name], retries=1)
        return self._root / name

    def __len__(self) -> int:
        return len(self._label)

    def __getitem__(self, idx: Any) -> Any:
        return self._sample(self._data[idx], self._label[idx])


class MNIST(Downloadable):
    """Handwritten digits, 28 by 28, collected by LeCun, Cortes and Burges."""

    _folder, _source = "mnist", "https://ossci-datasets.s3.amazonaws.com/mnist/"
    _sha1s: ClassVar = {
        "train-images-idx3-ubyte.gz": "6c95f4b05d2bf285e1bfb0e7960c31bd3b3f8a7d",
        "train-labels-idx1-ubyte.gz": "2a80914081dc54586dbdf242f9805a6b8d2a15fc",
        "t10k-images-idx3-ubyte.gz": "c3a25af1f52dad7f726cce8cacb138654b760d48",
        "t10k-labels-idx1-ubyte.gz": "763e7fa3757d93b0cdec073cef058b2004252c17",
    }

    def _read(self, train: bool) -> tuple[NumPyArray, NumPyArray]:
        part = "train" if train else "t10k"
        return self._idx(f"{part}-images-idx3-ubyte", 3)[..., None], self._idx(f"{part}-labels-idx1-ubyte", 1)

    def _idx(self, name: str, rank: int) -> NumPyArray:
        path = self._root / name if (self._root / name).is_file() else self._downloaded(f"{name}.gz")
        return idx.read(str(path), rank)


class FashionMNIST(MNIST):
    """Clothes in ten classes, 28 by 28, from Zalando Research."""

    _folder = "fashion-mnist"
    _source = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
    _sha1s: ClassVar = {
        "train-images-idx3-ubyte.gz": "0cf37b0d40ed5169c6b3aba31069a9770ac9043d",
        "train-labels-idx1-ubyte.gz": "236021d52f1e40852b06a4c3008d8de8aef1e40b",
        "t10k-images-idx3-ubyte.gz": "626ed6a7c06dd17c0eec72fa3be1740f146a2863",
        "t10k-labels-idx1-ubyte.gz": "17f9ab60e7257a1620f4ad76bbbaf857c3920701",
    }


class CIFAR10(Downloadable):
    """Photographs in ten classes, 32 by 32, collected by Krizhevsky, Nair and Hinton."""

    _folder, _source = "cifar10", "https://www.cs.toronto.edu/~kriz/"
    # The archive is checked by its members.
    _archive = "cifar-10-binary.tar.gz"
    _sha1s: ClassVar = {
        "data_batch_1.bin": "aadd24acce27caa71bf4b10992e9e7b2d74c2540",
        "data_batch_2.bin": "c0ba65cce70568cd57b4e03e9ac8d2a5367c1795",
        "data_batch_3.bin": "1dd00a74ab1d17a6e7d73e185b69dbf31242f295",
        "data_batch_4.bin": "aab85764eb3584312d3c7f65fd2fd016e36a258e",
        "data_batch_5.bin": "26e2849e66a845b7f1e4614ae70f4889ae604628",
        "test_batch.bin": "67eb016db431130d61cd03c7ad570b013799c88c",
    }
    _label_bytes, _label_column = 1, 0

    def _read(self, train: bool) -> tuple[NumPyArray, NumPyArray]:
        records = np.concatenate([self._records(name) for name in self._sha1s if name.startswith("test") != train])
        pixels = records[:, self._label_bytes :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return np.ascontiguousarray(pixels), records[:, self._label_column]

    def _records(self, name: str) -> NumPyArray:
        path = next(iter([*self._root.glob(name), *self._root.glob(f"cifar-*/{name}")]), None)
        contents = self._from_archive(name) if path is None else path.read_bytes()
        width = self._label_bytes + 3 * 32 * 32
        if not contents or len(contents) % width:
            raise ValueError(f"{path} is damaged: {len(contents)} bytes are no records of {width}")
        return np.frombuffer(contents, np.uint8).reshape(-1, width)

    def _from_archive(self, name: str) -> bytes:
        import hashlib
        import tarfile

        path = download(self._source + self._archive, self._root / self._archive, retries=1)
        with as_value_error(f"{path} is damaged; delete it, to download it again"), tarfile.open(path) as archive:
            file = next((archive.extractfile(each) for each in archive if os.path.basename(each.name) == name), None)
            contents = file.read() if file else b""
            if hashlib.sha1(contents).hexdigest() != self._sha1s[name]:
                raise ValueError(f"it lacks the published {name}")
        return contents


class CIFAR100(CIFAR10):
    """As CIFAR10, in 20 classes, or with `fine_label` in 100."""

    _folder, _archive, _label_bytes = "cifar100", "cifar-100-binary.tar.gz", 2
    _sha1s: ClassVar = {
        "train.bin": "e207cd2e05b73b1393c74c7f5e7bea451d63e08e",
        "test.bin": "8fb6623e830365ff53cf14adec797474f5478006",
    }

    def __init__(
        self,
        root: PathLike | None = None,
        fine_label: bool = False,
        train: bool = True,
        transform: SampleTransform = None,
    ) -> None:
        self._label_column = int(fine_label)
        super().__init__(root, train, transform)


class ImageFolderDataset(Images):
    """The images in `root/<class>/`, at any depth. `synsets` lists the classes, and `items` each path and label.

    Hidden entries, and what systems leave behind, such as `__MACOSX`, are ignored. One warning names whatever else is
    skipped. The images are read by `images.read`, and with `flag=0` are grey.
    """

    _reader = Reader()

    def __init__(self, root: PathLike, flag: int = 1, transform: SampleTransform = None) -> None:
        self._root, self._flag, self._transform = os.path.expanduser(root), flag, transform
        self._list_images(self._root)

    def _list_images(self, root: str) -> None:
        """Set `synsets` and `items`."""
        self.synsets, self.items = folders.list_images(Path(root))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx]
        return self._sample(self._handle(self._reader.read(path, self._flag)), label)
