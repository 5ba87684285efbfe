"""ImageRecordIter: augmented and normalized batches from files of labelled image records."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from numbagrad import ops
from numbagrad.io import recordio
from numbagrad.mxnet import files, image_codecs
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.io.augmentation import Augmentation
from numbagrad.mxnet.io.batches import check_part
from numbagrad.mxnet.io.file_iterators import Batching, MXDataIter, Options, Samples, describe, files_of
from numbagrad.mxnet.recordio import place_of, reading
from numbagrad.ops.interchange import NumPyArray

_FLAGS = {1: image_codecs.GREY, 3: image_codecs.COLOUR, 4: image_codecs.AS_STORED}  # by the number of channels


@dataclass
class _Source(Options):
    path_imgrec: str = ""
    path_imgidx: str = ""
    path_imglist: str = ""
    label_width: int = 1
    num_parts: int = 1
    part_index: int = 0
    shuffle: bool = False
    seed: int = 0
    seed_aug: int = 0
    aug_seq: str = "aug_default"
    preprocess_threads: int = 4

    def places(self) -> list[tuple[str, int]]:
        """The file and the offset of each record of this part. Parts are of equal counts, or without an index bytes."""
        check_part(self.part_index, self.num_parts)
        paths = files_of("path_imgrec", self.path_imgrec)
        if self.path_imgidx:
            if len(paths) != 1:
                raise ValueError(f"path_imgidx indexes one file, and path_imgrec names {len(paths)}")
            offsets = sorted(offset for _, offset in recordio.read_index(self.path_imgidx, paths[0], str))
            step = -(-len(offsets) // self.num_parts)
            return [(paths[0], offset) for offset in offsets[self.part_index * step :][:step]]
        starts = [0, *itertools.accumulate(map(os.path.getsize, paths))]
        step = 4 * -(-starts[-1] // (4 * self.num_parts))
        return [
            (path, offset)
            for path, start in zip(paths, starts, strict=False)
            for offset in recordio.offsets(path)
            if (start + offset) // step == self.part_index
        ]


@dataclass
class _Normalization(Options):
    dtype: str = "float32"
    mean_img: str = ""
    mean_r: float = 0.0
    mean_g: float = 0.0
    mean_b: float = 0.0
    mean_a: float = 0.0
    std_r: float = 1.0
    std_g: float = 1.0
    std_b: float = 1.0
    std_a: float = 1.0
    scale: float = 1.0
    max_random_contrast: float = 0.0
    max_random_illumination: float = 0.0
    mirror: bool = False
    rand_mirror: bool = False

    def __post_init__(self) -> None:
        if self.dtype not in ("float32", "uint8", "int8"):
            raise ValueError(f"ImageRecordIter gives float32, uint8 or int8, got {self.dtype}")
        self.mean = np.array([self.mean_r, self.mean_g, self.mean_b, self.mean_a], np.float32).reshape(4, 1, 1)
        self._std = np.array([self.std_r, self.std_g, self.std_b, self.std_a], np.float32).reshape(4, 1, 1)

    def __call__(self, image: NumPyArray, rng: Generator) -> NumPyArray:
        """With the channels first. As in MXNet, int8 only loses the mean, and uint8 stays as it is."""
        values = np.ascontiguousarray(np.moveaxis(image, -1, 0))
        mean, std = self.mean[: len(values)], self._std[: len(values)]
        if self.dtype == "int8":
            values = np.clip(values - np.trunc(mean + np.copysign(0.5, mean)), -128, 127)
        elif self.dtype == "float32":
            contrast = 1 + rng.uniform(-1, 1) * self.max_random_contrast
            light = rng.uniform(-1, 1) * self.max_random_illumination
            values = (values - mean) * (contrast * self.scale / std) + light * self.scale / std
        return values[..., ::-1] if self.mirror or (self.rand_mirror and rng.random() < 0.5) else values


class ImageRecordIter(MXDataIter):
    """Images in RGB, with the channels first. The options are the fields of the classes that it is built from.

    All chance follows from `seed` and `seed_aug`, whatever the number of threads. A missing `mean_img` is written.
    """

    def __init__(self, **options: Any) -> None:
        with reading():
            self._source = source = _Source.among(options)
            if source.aug_seq != "aug_default":
                raise not_supported(f"the augmenters {source.aug_seq!r} of ImageRecordIter")
            self._augment, self._normalize = Augmentation.among(options), _Normalization.among(options)
            self._places = source.places()
            if not self._places:
                raise ValueError(f"part {source.part_index} of {source.path_imgrec!r} has no records")
            listed = recordio.read_list(source.path_imglist) if source.path_imglist else None
            self._listed = listed and {key: labels[: source.label_width] for key, labels, _ in listed}
            self._shuffler = np.random.default_rng(abs(source.seed))
            self._seeds = np.random.SeedSequence([abs(source.seed), abs(source.seed_aug), source.part_index, 1])
            data = describe(self._augment.data_shape, self._normalize.dtype)
            super().__init__(Batching.among(options), len(self._places), data, describe((source.label_width,), "f4"))
            self._sample(0, np.random.default_rng(0))  # options that do not fit the file fail here, as in MXNet
            if self._normalize.mean_img and self._normalize.dtype != "uint8":
                self._normalize.mean = self._mean_image(self._normalize.mean_img)

    def _mean_image(self, path: str) -> NumPyArray:
        channels, height, width = shape = self._augment.data_shape
        if not os.path.exists(path):
            pieces = np.array_split(np.arange(self._count), -(-self._count // self.batch_size))
            total = sum(self._samples(rows)[0].sum(axis=0, dtype=np.float64) for rows in pieces)
            files.save(path, {"mean_img": ops.asarray(total / self._count, "float32", "cpu")})
        stored = files.load_nd(path)
        means = [ops.on_host(x) for x in (stored.values() if isinstance(stored, dict) else stored)]
        if len(means) != 1 or means[0].ndim != 3 or np.less(means[0].shape, shape).any():
            raise ValueError(f"{path!r} must hold one image of shape {shape}, got {[x.shape for x in means]}")
        return means[0][:channels, :height, :width].astype(np.float32)

    def _order(self) -> NumPyArray:
        return self._shuffler.permutation(self._count) if self._source.shuffle else super()._order()

    def _labels_of(self, header: recordio.IRHeader) -> NumPyArray:
        source = self._source
        if self._listed is not None and header.id not in self._listed:
            raise ValueError(f"{source.path_imglist!r} lacks its id, {header.id}")
        labels = np.array(header.label if self._listed is None else self._listed[header.id], np.float32, ndmin=1)
        if len(labels) != source.label_width:
            raise ValueError(f"it has {len(labels)} labels, and label_width is {source.label_width}")
        return labels

    def _sample(self, row: int, rng: Generator) -> tuple[NumPyArray, NumPyArray, int]:
        place, channels = self._places[row], self._augment.data_shape[0]
        record, _ = recordio.read(*place)
        with reading(place_of(*place)):
            header, contents = recordio.unpack(record)
            image = image_codecs.decode(contents, _FLAGS[channels])
            if image.shape[-1] != channels:
                raise ValueError(f"its image has {image.shape[-1]} channels, and data_shape {channels}")
            return self._normalize(self._augment(image, rng), rng), self._labels_of(header), header.id

    def _samples(self, rows: NumPyArray) -> Samples:
        from concurrent.futures import ThreadPoolExecutor

        generators = map(np.random.default_rng, self._seeds.spawn(len(rows)))
        count = min(self._source.preprocess_threads, os.cpu_count() or 1)
        # Threads that end with their batch cannot be caught in a fork, and cost little beside it.
        with ThreadPoolExecutor(max(1, count)) as threads:
            each: Callable[..., Any] = threads.map if count > 1 else map
            data, labels, ids = zip(*each(self._sample, rows, generators), strict=True)
        return np.array(data, self._normalize.dtype), np.array(labels), np.array(ids, np.uint64)


class ImageRecordUInt8Iter(ImageRecordIter):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"dtype": "uint8"})


class ImageRecordInt8Iter(ImageRecordIter):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"dtype": "int8"})
