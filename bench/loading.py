"""An epoch of batches of images from two worker processes, beside PyTorch's DataLoader."""

import tempfile
from pathlib import Path

import numpy as np

from bench.case import Case
from bench.drawing import described

WORKERS = 2
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_DISTINCT = 128  # images, which an epoch goes through again and again


class _Samples:
    def __init__(self, length, sources, read):
        self._length, self._sources, self._read = length, sources, read

    def __len__(self):
        return self._length

    def __getitem__(self, index):
        return self._read(self._sources[index % len(self._sources)]), index


def in_memory(library, random, length, side, dtype):
    images = random.integers(256, size=(_DISTINCT, 3, side, side), dtype="uint8").astype(dtype)
    return _Samples(length, images, library.as_sample)


def middle_of(path, side):
    from PIL import Image

    with Image.open(path) as image:
        left, top = (image.width - side) // 2, (image.height - side) // 2
        return np.array(image.crop((left, top, left + side, top + side)))


def jpeg_by_numpy(library, random, length, side, dtype):
    """The same work for each library, so that only the loaders differ."""
    mean, std = (255 * np.array(each, dtype)[:, None, None] for each in (_MEAN, _STD))

    def read(path):
        return library.as_sample((middle_of(path, side).transpose(2, 0, 1).astype(dtype, order="C") - mean) / std)

    return _jpeg_files(random, length, side, read)


def jpeg_by_library(library, random, length, side, dtype):
    return _jpeg_files(random, length, side, library.image_reader(side, _MEAN, _STD))


def _jpeg_files(random, length, side, read):
    from PIL import Image

    folder = tempfile.TemporaryDirectory()
    paths = [Path(folder.name, f"{number}.jpg") for number in range(_DISTINCT)]
    for path in paths:  # smooth, as photographs are
        coarse = Image.fromarray(random.integers(256, size=(24, 32, 3), dtype="uint8"))
        coarse.resize((2 * side, 3 * side // 2), Image.Resampling.BICUBIC).save(path, quality=90)
    samples = _Samples(length, paths, read)
    samples.folder = folder  # which lasts as long as they do
    return samples


def _epoch(library, loader):
    """Some pixels of each image, and the labels. Each page of a batch is touched, as a model would."""
    pixels, labels = [], []
    for x, y in loader:
        values = library.to_numpy(x)
        values.reshape(-1)[:: 1024 // values.itemsize].max()
        pixels.append(values[:, :, 5, 7].astype(np.float32))
        labels.append(library.to_numpy(y).copy())
    return [np.concatenate(pixels), np.concatenate(labels)]


def _case(make, dtype, images, side, batch):
    def drawn(draw):
        sizes = {"images": draw.near(images), "side": draw.size(*side), "batch": draw.size(*batch)}

        def build(library, random, scale):
            samples = make(library, random, sizes["images"], sizes["side"], dtype)
            samples[0]  # or the workers of each epoch would import, trace and load what a sample needs
            return _epoch, [library, library.loader(samples, sizes["batch"], WORKERS)]

        return Case(build, drawn=described(sizes))

    return drawn


_LARGE, _SMALL = (160, 256), (28, 64)
CASES = {
    f"load {name}, {size} batches": _case(make, dtype, images, side, batch)
    for name, make, dtype, images, side in [
        ("small uint8 images", in_memory, "uint8", 10_000, _SMALL),
        ("uint8 images", in_memory, "uint8", 3000, _LARGE),
        ("float32 images", in_memory, "float32", 1500, _LARGE),
        ("JPEG files by NumPy", jpeg_by_numpy, "float32", 1000, _LARGE),
        ("JPEG files by each library", jpeg_by_library, "float32", 1000, _LARGE),
    ]
    for size, batch in [("small", (8, 24)), ("large", (64, 128))]
}
