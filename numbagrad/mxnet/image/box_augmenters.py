"""Augmenters of an image and its objects. None changes what it is given.

A label is a NumPy array with a row for each object: its class; its left, top, right and bottom, as fractions
of the image; and whatever else.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numbagrad.gluon.data.vision.images import Box
from numbagrad.gluon.data.vision.images.pixels import Interval, uniform_on_host
from numbagrad.mxnet.base import _as_list
from numbagrad.mxnet.image import augmenters, functions
from numbagrad.mxnet.image.augmenters import Augmenter
from numbagrad.ops.interchange import NumPyArray

__all__ = [
    "CreateDetAugmenter",
    "CreateMultiRandCropAugmenter",
    "DetAugmenter",
    "DetBorrowAug",
    "DetHorizontalFlipAug",
    "DetRandomCropAug",
    "DetRandomPadAug",
    "DetRandomSelectAug",
]

Labelled = tuple[Any, NumPyArray]
CORNERS = np.s_[:, 1:5]


def areas(label: NumPyArray) -> NumPyArray:
    found: NumPyArray = np.maximum(label[:, 3:5] - label[:, 1:3], 0).prod(axis=1)
    return found


def _seen_through(window: Box, label: NumPyArray, columns: int, rows: int) -> NumPyArray:
    """`label` in fractions of a window, which may reach beyond the image."""
    moved = label.copy()
    moved[CORNERS] = (label[CORNERS] * np.tile([columns, rows], 2) - np.tile(window[:2], 2)) / np.tile(window[2:], 2)
    return moved


class DetAugmenter:
    """A subclass defines `__call__`, and passes on the settings that `dumps` is to show."""

    def __init__(self, **settings: Any) -> None:
        self._kwargs = settings

    def dumps(self) -> Any:
        return augmenters.described(self, self._kwargs)

    def __call__(self, src: Any, label: NumPyArray) -> Labelled:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class DetBorrowAug(DetAugmenter):
    """An augmenter of images alone, which must leave the objects where they are."""

    def __init__(self, augmenter: Augmenter) -> None:
        if not isinstance(augmenter, Augmenter):
            raise TypeError(f"DetBorrowAug takes an Augmenter, got {type(augmenter).__name__}")
        super().__init__()
        self.augmenter = augmenter

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def __call__(self, src: Any, label: NumPyArray) -> Labelled:
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """One of several at random, or with the probability `skip_prob` none."""

    def __init__(self, aug_list: Any, skip_prob: float = 0) -> None:
        super().__init__(skip_prob=skip_prob)
        self.aug_list = _as_list(aug_list)
        if not all(isinstance(each, DetAugmenter) for each in self.aug_list):
            raise ValueError("DetRandomSelectAug takes only DetAugmenters")
        self.skip_prob = skip_prob if self.aug_list else 1

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [each.dumps() for each in self.aug_list]]

    def __call__(self, src: Any, label: NumPyArray) -> Labelled:
        skip, choice = uniform_on_host(2)
        return (src, label) if skip < self.skip_prob else self.aug_list[int(choice * len(self.aug_list))](src, label)


class DetHorizontalFlipAug(DetAugmenter):
    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = p

    def __call__(self, src: Any, label: NumPyArray) -> Labelled:
        if uniform_on_host(1)[0] >= self.p:
            return src, label
        flipped = label.copy()
        flipped[:, [1, 3]] = 1 - label[:, [3, 1]]
        return augmenters.HorizontalFlipAug(1)(src), flipped


class _RandomWindow(DetAugmenter):
    """Tries windows whose width over height, and whose area over the image's, lie within two ranges."""

    def __init__(self, ratios: Any, fractions: Any, max_attempts: int, least_area: float, **settings: Any) -> None:
        ratios, fractions = (each if isinstance(each, list | tuple) else (each, each) for each in (ratios, fractions))
        super().__init__(aspect_ratio_range=ratios, area_range=fractions, max_attempts=max_attempts, **settings)
        self.aspect_ratio_range, self.area_range, self.max_attempts = ratios, fractions, max_attempts
        self.enabled = 0 < ratios[0] <= ratios[1] and fractions[0] <= fractions[1] > least_area
        if not self.enabled:
            warnings.warn(
                f"{type(self).__name__} does nothing with ratios {ratios} and areas {fractions}", stacklevel=3
            )

    def _heights(self, ratio: float, columns: int, rows: int) -> tuple[float, float]:
        """The least and the greatest height at which a window of these proportions suits the image."""
        raise NotImplementedError

    def _windows(self, columns: int, rows: int) -> Iterator[Box]:
        (narrowest, widest), attempts = self.aspect_ratio_range, self.max_attempts if self.enabled else 0
        for _ in range(attempts):
            for_ratio, for_height, across, down = uniform_on_host(4)
            ratio = narrowest + (widest - narrowest) * for_ratio
            by_area = [math.sqrt(max(0, fraction) * columns * rows / ratio) for fraction in self.area_range]
            by_image = self._heights(ratio, columns, rows)
            least, most = round(max(by_area[0], by_image[0])), round(min(by_area[1], by_image[1]))
            if least <= most:
                height = least + int(for_height * (most - least + 1))
                width = round(height * ratio)
                spare_x, spare_y = columns - width, rows - height  # negative for a window around the image
                x = min(0, spare_x) + int(across * (abs(spare_x) + 1))
                yield Box(x, min(0, spare_y) + int(down * (abs(spare_y) + 1)), width, height)


class DetRandomCropAug(_RandomWindow):
    """A crop with over `min_object_covered` of each object that it touches, or the whole image if none is found.

    Objects of which it shows no more than `min_eject_coverage` leave the label.
    """

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: float | Interval = (0.75, 1.33),
        area_range: float | Interval = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        coverages = {"min_object_covered": min_object_covered, "min_eject_coverage": min_eject_coverage}
        super().__init__(aspect_ratio_range, area_range, max_attempts, 0, **coverages)
        self.min_object_covered, self.min_eject_coverage = min_object_covered, min_eject_coverage

    def _heights(self, ratio: float, columns: int, rows: int) -> tuple[float, float]:
        return 1, min(rows, columns / ratio)

    def __call__(self, src: Any, label: NumPyArray) -> Labelled:
        rows, columns = src.shape[:2]
        pixels = areas(label) * (rows * columns)
        for window in self._windows(columns, rows):
            size = window.width * window.height
            if window.x < 0 or size < 2 or not self.area_range[0] <= size / (rows * columns) <= self.area_range[1]:
                continue
            moved = _seen_through(window, label, columns, rows)
            moved[CORNERS] = np.clip(moved[CORNERS], 0, 1)
            coverage = areas(moved) * size / np.where(pixels > 0, pixels, np.inf)
            touched, is_kept = coverage[(coverage > 0) & (pixels > 2)], coverage > max(0, self.min_eject_coverage)
            if touched.size and touched.min() > self.min_object_covered and is_kept.any():
                return functions.fixed_crop(src, *window), moved[is_kept]
        return src, label


class DetRandomPadAug(_RandomWindow):
    """The image somewhere on a larger one of the colour `pad_val`."""

    def __init__(
        self,
        aspect_ratio_range: float | Interval = (0.75, 1.33),
        area_range: float | Interval = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Any = (128, 128, 128),
    ) -> None:
        super().__init__(aspect_ratio_range, area_range, max_attempts, 1, pad_val=pad_val)
        self.pad_val = pad_val

    def _heights(self, ratio: float, columns: int, rows: int) -> tuple[float, float]:
        return max(rows, columns / ratio), math.inf

    def __call__(self, src: Any, label: NumPyArray) -> Labelled:
        rows, columns, channels = src.shape
        for window in self._windows(columns, rows):
            x, y, width, height = window
            if min(width - columns, height - rows) >= 2:
                colour = np.resize(self.pad_val, channels).tolist()
                padded = functions.copyMakeBorder(src, -y, height + y - rows, -x, width + x - columns, values=colour)
                return padded, _seen_through(window, label, columns, rows)
        return src, label


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """A choice among random crops. A setting that is a list has an item for each."""
    given = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    settings = [each if isinstance(each, list) else [each] for each in given]
    count = max(map(len, settings))
    if any(len(each) not in (1, count) for each in settings):
        raise ValueError(f"the lists of settings must be equally long, got lengths {[*map(len, settings)]}")
    crops = [DetRandomCropAug(*(each[number % len(each)] for each in settings)) for number in range(count)]
    return DetRandomSelectAug(crops, skip_prob)


def CreateDetAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    pad_val: Any = (127, 127, 127),
) -> list[DetAugmenter]:
    """The usual steps. `rand_crop`, `rand_pad` and `rand_gray` are probabilities."""
    steps: list[DetAugmenter] = [DetBorrowAug(augmenters.ResizeAug(resize, inter_method))] if resize > 0 else []
    if rand_crop > 0:
        crop = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
        steps.append(CreateMultiRandCropAugmenter(*crop, skip_prob=1 - rand_crop))
    if rand_mirror:
        steps.append(DetHorizontalFlipAug(0.5))
    if rand_pad > 0:
        pad = DetRandomPadAug(aspect_ratio_range, (1.0, area_range[1]), max_attempts, pad_val)
        steps.append(DetRandomSelectAug([pad], 1 - rand_pad))
    _crop, *colours = augmenters.CreateAugmenter(
        data_shape, 0, False, False, False, mean, std, brightness, contrast, saturation, hue, pca_noise, rand_gray
    )
    fit = augmenters.ForceResizeAug((data_shape[2], data_shape[1]), inter_method)
    return [*steps, *map(DetBorrowAug, [fit, *colours])]
