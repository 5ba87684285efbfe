"""Augmenters: functions of one image that can describe themselves. None changes the image that it is given."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon.data.vision import images
from numbagrad.gluon.data.vision.images.colours import EIGENVALUES, EIGENVECTORS
from numbagrad.gluon.data.vision.images.pixels import (
    ImageSize,
    Interval,
    as_image,
    as_operand,
    to_dtype_of,
    to_float_pixels,
    uniform_on_host,
)
from numbagrad.mxnet.image import functions
from numbagrad.mxnet.image.functions import operator

__all__ = [
    "Augmenter",
    "BrightnessJitterAug",
    "CastAug",
    "CenterCropAug",
    "ColorJitterAug",
    "ColorNormalizeAug",
    "ContrastJitterAug",
    "CreateAugmenter",
    "ForceResizeAug",
    "HorizontalFlipAug",
    "HueJitterAug",
    "LightingAug",
    "RandomCropAug",
    "RandomGrayAug",
    "RandomOrderAug",
    "RandomSizedCropAug",
    "ResizeAug",
    "SaturationJitterAug",
    "SequentialAug",
]

_IMAGENET_MEAN, _IMAGENET_STD = (123.68, 116.28, 103.53), (58.395, 57.12, 57.375)
_TO_YIQ = ((0.299, 0.587, 0.114), (0.596, -0.274, -0.321), (0.211, -0.523, 0.311))
_FROM_YIQ = ((1.0, 0.956, 0.621), (1.0, -0.272, -0.647), (1.0, -1.107, 1.705))


@operator
def _call(function: Any, *arguments: Any, **options: Any) -> Any:
    """One of numbagrad's functions, on MXNet's arrays."""
    return function(*arguments, **options)


def described(augmenter: object, settings: dict[str, Any]) -> str:
    return json.dumps([type(augmenter).__name__.lower(), settings], default=lambda array: array.tolist())


def statistics(mean: Any, std: Any) -> tuple[Any, Any]:
    """With ImageNet's in place of True."""
    return _IMAGENET_MEAN if mean is True else mean, _IMAGENET_STD if std is True else std


class Augmenter:
    """A subclass defines `__call__`, and passes on the settings that `dumps` is to show."""

    def __init__(self, **settings: Any) -> None:
        self._kwargs = settings

    def dumps(self) -> Any:
        return described(self, self._kwargs)

    def __call__(self, src: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class SequentialAug(Augmenter):
    def __init__(self, ts: Sequence[Augmenter]) -> None:
        super().__init__()
        self.ts = ts

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [each.dumps() for each in self.ts]]

    def _in_order(self) -> Sequence[Augmenter]:
        return self.ts

    def __call__(self, src: Any) -> Any:
        for augment in self._in_order():
            src = augment(src)
        return src


class RandomOrderAug(SequentialAug):
    def _in_order(self) -> Sequence[Augmenter]:
        return [self.ts[number] for number in np.argsort(uniform_on_host(len(self.ts)))]


class _Sized(Augmenter):
    def __init__(self, size: ImageSize, interp: int = 2) -> None:
        super().__init__(size=size, interp=interp)
        self.size, self.interp = size, interp


class ResizeAug(_Sized):
    """Resizes the shorter side to `size`."""

    def __call__(self, src: Any) -> Any:
        return functions.resize_short(src, self.size, self.interp)


class ForceResizeAug(_Sized):
    def __call__(self, src: Any) -> Any:
        return _call(images.resize, src, self.size, self.interp)


class CenterCropAug(_Sized):
    def __call__(self, src: Any) -> Any:
        return functions.center_crop(src, self.size, self.interp)[0]


class RandomCropAug(_Sized):
    def __call__(self, src: Any) -> Any:
        return functions.random_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(Augmenter):
    def __init__(
        self, size: ImageSize, area: float | Interval, ratio: Interval, interp: int = 2, min_area: float | None = None
    ) -> None:
        area = area if min_area is None else min_area
        super().__init__(size=size, area=area, ratio=ratio, interp=interp)
        self.size, self.area, self.ratio, self.interp = size, area, ratio, interp

    def __call__(self, src: Any) -> Any:
        return functions.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


class BrightnessJitterAug(Augmenter):
    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)
        self.brightness = brightness

    def __call__(self, src: Any) -> Any:
        return _call(images.jitter, src, brightness=self.brightness)


class ContrastJitterAug(Augmenter):
    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)
        self.contrast = contrast

    def __call__(self, src: Any) -> Any:
        return _call(images.jitter, src, contrast=self.contrast)


class SaturationJitterAug(Augmenter):
    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)
        self.saturation = saturation

    def __call__(self, src: Any) -> Any:
        return _call(images.jitter, src, saturation=self.saturation)


class ColorJitterAug(RandomOrderAug):
    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        amounts = {BrightnessJitterAug: brightness, ContrastJitterAug: contrast, SaturationJitterAug: saturation}
        super().__init__([kind(amount) for kind, amount in amounts.items() if amount > 0])


def _rotate_chrominance(src: Array, radians: float) -> Array:
    image, cos, sin = as_image(src, "HueJitterAug"), math.cos(radians), math.sin(radians)
    mixing = np.array(_FROM_YIQ) @ [[1, 0, 0], [0, cos, -sin], [0, sin, cos]] @ _TO_YIQ
    return to_dtype_of(ops.matmul(to_float_pixels(image), as_operand(image, mixing.T)), image, ops.rint)


class HueJitterAug(Augmenter):
    """Rotates the colours about the axis of grey in YIQ, by up to `hue * pi` radians."""

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)
        self.hue = hue

    def __call__(self, src: Any) -> Any:
        return _call(_rotate_chrominance, src, (2 * uniform_on_host(1)[0] - 1) * self.hue * math.pi)


class LightingAug(Augmenter):
    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        super().__init__(alphastd=alphastd, eigval=eigval, eigvec=eigvec)
        self.alphastd, self.eigval, self.eigvec = alphastd, eigval, eigvec

    def __call__(self, src: Any) -> Any:
        return _call(images.random_lighting, src, self.alphastd, self.eigval, self.eigvec)


class ColorNormalizeAug(Augmenter):
    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean=mean, std=std)
        self.mean, self.std = mean, std

    def __call__(self, src: Any) -> Any:
        return functions.color_normalize(src, self.mean, self.std)


class _WithProbability(Augmenter):
    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = p


class RandomGrayAug(_WithProbability):
    def __call__(self, src: Any) -> Any:
        return _call(images.random_grey, src, self.p, (0.21, 0.72, 0.07))


class HorizontalFlipAug(_WithProbability):
    def __call__(self, src: Any) -> Any:
        return _call(images.random_flip_left_right, src, self.p)


class CastAug(Augmenter):
    def __init__(self, typ: Any = "float32") -> None:
        super().__init__(type=typ)
        self.typ = typ

    def __call__(self, src: Any) -> Any:
        return _call(ops.astype, src, self.typ)


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """The usual steps for a `data_shape` of (channels, height, width). A `mean` or `std` of True is ImageNet's."""
    if rand_resize and not rand_crop:
        raise ValueError("CreateAugmenter: rand_resize needs rand_crop")
    size = data_shape[2], data_shape[1]
    mean, std = statistics(mean, std)
    steps = [
        (resize > 0, ResizeAug(resize, inter_method)),
        (rand_resize, RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method)),
        (not rand_resize, (RandomCropAug if rand_crop else CenterCropAug)(size, inter_method)),
        (rand_mirror, HorizontalFlipAug(0.5)),
        (True, CastAug()),
        (brightness or contrast or saturation, ColorJitterAug(brightness, contrast, saturation)),
        (hue, HueJitterAug(hue)),
        (pca_noise > 0, LightingAug(pca_noise, EIGENVALUES, EIGENVECTORS)),
        (rand_gray > 0, RandomGrayAug(rand_gray)),
        (mean is not None or std is not None, ColorNormalizeAug(mean, std)),
    ]
    return [step for is_wanted, step in steps if is_wanted]
