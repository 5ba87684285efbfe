"""What ImageRecordIter does to each image. Images are NumPy's bytes, of shape (height, width, channels)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from numbagrad import ops
from numbagrad.gluon.data.vision import images
from numbagrad.gluon.data.vision.images.resizing import AREA, AUTOMATIC, CUBIC, LANCZOS, LINEAR, NEAREST, RANDOM
from numbagrad.mxnet.io.file_iterators import Options
from numbagrad.ops.interchange import NumPyArray

_CROP_ATTEMPTS = 10


def _to_bytes(values: NumPyArray) -> NumPyArray:
    pixels: NumPyArray = np.clip(np.rint(values), 0, 255).astype(np.uint8)
    return pixels


def _through(function: Callable[..., Any], image: NumPyArray, *arguments: Any) -> NumPyArray:
    return ops.on_host(function(ops.array(image, device="cpu"), *arguments))


def _warped(image: NumPyArray, matrix: NumPyArray, size: NumPyArray, method: int, fill: int) -> NumPyArray:
    """`matrix` takes (x, y) to its new place, and the middle of `image` becomes that of the new `size`."""
    from PIL import Image

    margin = 3  # Pillow blends nothing beyond an image's edge into it
    shift = (size - matrix @ image.shape[1::-1]) / 2
    inverse = np.linalg.inv(matrix)
    origin = margin + 0.5 - inverse @ (shift + 0.5)  # a pixel's centre is at .5 for Pillow, and at .0 for OpenCV
    coefficients = np.column_stack([inverse, origin]).ravel().tolist()
    filters = {NEAREST: Image.Resampling.NEAREST, LINEAR: Image.Resampling.BILINEAR, AREA: Image.Resampling.BILINEAR}
    shape, resample = (max(1, int(size[0])), max(1, int(size[1]))), filters.get(method, Image.Resampling.BICUBIC)
    planes = [
        Image.fromarray(np.pad(plane, margin, constant_values=fill)).transform(
            shape, Image.Transform.AFFINE, coefficients, resample, fillcolor=fill
        )
        for plane in np.moveaxis(image.astype(np.float32), -1, 0)
    ]
    return _to_bytes(np.stack([np.asarray(plane) for plane in planes], -1))


def shifted_in_hsl(image: NumPyArray, hue: int, saturation: int, lightness: int) -> NumPyArray:
    """By steps of OpenCV's scales, which end at 180 for the hue and 255 for the others. All three saturate."""
    red, green, blue = values = np.moveaxis(image, -1, 0).astype(np.float32, order="C")
    top, bottom = values.max(axis=0), values.min(axis=0)
    chroma, middle = top - bottom, (top + bottom) / 2
    sixths = np.select([top == red, top == green], [green - blue, blue - red + 2 * chroma], red - green + 4 * chroma)
    sixths = np.clip(np.rint(30 * sixths / np.maximum(chroma, 1)) + (sixths < 0) * np.float32(180) + hue, 0, 180) / 30
    fraction = np.rint(255 * chroma / np.maximum(2 * np.minimum(middle, 255 - middle), 1))
    middle = np.clip(np.rint(middle) + lightness, 0, 255)
    reach = np.clip(fraction + saturation, 0, 255) / 255 * np.minimum(middle, 255 - middle)
    away = np.abs(sixths - np.reshape([0, 2, 4], (3, 1, 1)).astype(np.float32))  # from each channel's own hue
    return np.moveaxis(_to_bytes(middle + reach * np.clip(3 - 2 * np.minimum(away, 6 - away), -1, 1)), 0, -1)


@dataclass
class Augmentation(Options):
    """In this order: resizing; one warp that rotates, shears and scales; padding; cropping; colours."""

    data_shape: tuple[int, ...] = ()
    inter_method: int = LINEAR
    resize: int = -1
    max_rotate_angle: int = 0
    rotate: int = -1
    rotate_list: tuple[int, ...] = ()
    max_shear_ratio: float = 0.0
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0.0
    min_random_scale: float = 1.0
    max_random_scale: float = 1.0
    min_img_size: float = 0.0
    max_img_size: float = 1e10
    pad: int = 0
    fill_value: int = 255
    rand_crop: bool = False
    min_crop_size: int = -1
    max_crop_size: int = -1
    random_resized_crop: bool = False
    min_random_area: float = 1.0
    max_random_area: float = 1.0
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    pca_noise: float = 0.0

    def __post_init__(self) -> None:
        if len(self.data_shape) != 3 or self.data_shape[0] not in (1, 3, 4) or min(self.data_shape) < 1:
            raise ValueError(f"data_shape must be (1, 3 or 4 channels, height, width), got {self.data_shape}")
        if self.inter_method not in (*range(LANCZOS + 1), AUTOMATIC, RANDOM):
            raise ValueError(f"inter_method must be from 0 to 4, 9 or 10, got {self.inter_method}")
        least, most = self.min_aspect_ratio, self.max_aspect_ratio
        self._ratios = (1 - most, 1 + most) if least is None else (least, most)
        self._scales = self.min_random_scale, self.max_random_scale
        self._areas = self.min_random_area, self.max_random_area
        self._sides = self.min_crop_size, self.max_crop_size
        self._size = self.data_shape[2], self.data_shape[1]
        self._jitters = [
            (adjust, amount)
            for adjust, amount in [
                (images.adjust_brightness, self.brightness),
                (images.adjust_contrast, self.contrast),
                (images.adjust_saturation, self.saturation),
            ]
            if amount > 0
        ]
        self._hsl = np.array([self.random_h, self.random_s, self.random_l])
        ranges = {"aspect_ratio": self._ratios, "random_scale": self._scales, "random_area": self._areas}
        for name, (least, most) in (ranges | ({} if self._sides == (-1, -1) else {"crop_size": self._sides})).items():
            if not 0 <= least <= most or not most:
                raise ValueError(f"min_{name} and max_{name} must give a positive range, got {least} to {most}")
        if self.random_resized_crop and (self.rand_crop or self._scales != (1, 1) or self._sides != (-1, -1)):
            raise ValueError("random_resized_crop excludes rand_crop, random scales and crop sizes")
        if self.data_shape[0] != 3 and self._hsl.any():
            raise ValueError("random_h, random_s and random_l need 3 channels")

    def __call__(self, image: NumPyArray, rng: Generator) -> NumPyArray:
        method = int(rng.integers(LANCZOS + 1)) if self.inter_method == RANDOM else self.inter_method
        if self.resize > 0:
            image = _through(images.resize_short, image, self.resize, method)
        image = self._warp(image, method, rng)
        if self.pad > 0:
            image = np.pad(image, [(self.pad, self.pad), (self.pad, self.pad), (0, 0)], constant_values=self.fill_value)
        return self._recolour(self._crop(image, method, rng), rng)

    def _warp(self, image: NumPyArray, method: int, rng: Generator) -> NumPyArray:
        degrees = self.rotate if self.rotate > 0 else rng.integers(-self.max_rotate_angle, self.max_rotate_angle + 1)
        radians = math.radians(rng.choice(self.rotate_list) if self.rotate_list else degrees)
        shear, scale = rng.uniform(-1, 1) * self.max_shear_ratio, rng.uniform(*self._scales)
        ratio = 1 if self.random_resized_crop else rng.uniform(*self._ratios)
        cos, sin = math.cos(radians), math.sin(radians)
        matrix = np.array([[1, shear * ratio], [0, ratio]]) @ [[cos, sin], [-sin, cos]] * (2 * scale / (1 + ratio))
        old = np.array(image.shape[1::-1])
        new = np.maximum(np.minimum(np.float32(scale) * old.astype(np.float32), self.max_img_size), self.min_img_size)
        if (matrix == np.eye(2)).all() and (new == old).all():
            return image
        if method == AUTOMATIC:
            method = CUBIC if (new.astype(int) > old).all() else LINEAR
        return _warped(image, matrix, new, method, self.fill_value)

    def _random_extent(self, columns: int, rows: int, rng: Generator) -> tuple[int, int] | None:
        """The width and height of a crop that is then resized, if the options ask for one and it fits."""
        if self._sides != (-1, -1):
            if self.max_crop_size > min(rows, columns):
                raise ValueError(f"max_crop_size is {self.max_crop_size}, and the image {columns} by {rows}")
            side = int(rng.integers(max(1, self.min_crop_size), self.max_crop_size + 1))
            return side, side
        if self.random_resized_crop and (self._areas, self._ratios) != ((1, 1), (1, 1)):
            for _ in range(_CROP_ATTEMPTS):
                area, ratio = rng.uniform(*self._areas) * rows * columns, rng.uniform(*self._ratios)
                width, height = rng.permutation([round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))])
                if 0 < width <= columns and 0 < height <= rows:
                    return int(width), int(height)
        return None

    def _crop(self, image: NumPyArray, method: int, rng: Generator) -> NumPyArray:
        extent = self._random_extent(image.shape[1], image.shape[0], rng)
        width, height = extent or self._size
        for axis, side in enumerate((height, width)):
            if image.shape[axis] < side:
                other = int(np.float32(side) / np.float32(image.shape[axis]) * np.float32(image.shape[1 - axis]))
                image = _through(images.resize, image, (side, other) if axis else (other, side), method)
        spare = np.subtract(image.shape[:2], (height, width))
        top, left = rng.integers(spare + 1) if self.rand_crop or (extent and self.random_resized_crop) else spare // 2
        image = image[top : top + height, left : left + width]
        return image if (width, height) == self._size else _through(images.resize, image, self._size, method)

    def _recolour(self, image: NumPyArray, rng: Generator) -> NumPyArray:
        for number in rng.permutation(len(self._jitters)):
            adjust, amount = self._jitters[number]
            reverse = image[..., ::-1].astype(np.float32)  # MXNet's grey has red's weight on blue, and blue's on red
            image = _to_bytes(_through(adjust, reverse, 1 + rng.uniform(-amount, amount))[..., ::-1])
        if self._hsl.any():
            fractions = (rng.random(3) + 4 * rng.random(3)) / 5  # which makes the extremes rarer
            image = shifted_in_hsl(image, *((2 * fractions - 1) * self._hsl).astype(int).tolist())
        if self.pca_noise > 0:
            image = _through(images.adjust_lighting, image, rng.normal(0, self.pca_noise, 3))
        return image
