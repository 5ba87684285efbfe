"""`mxnet.nd.image`. `operators` makes the same functions for `npx.image`."""

from __future__ import annotations

from numbagrad.base import dtypes
from numbagrad.core.arrays import Array
from numbagrad.gluon.data.vision import images
from numbagrad.gluon.data.vision.images.colours import Adjustment
from numbagrad.gluon.data.vision.images.pixels import ImageSize
from numbagrad.mxnet.dialects import ND, AnyFunction, Namespace
from numbagrad.mxnet.shape_rules import gives, same_dtype


def _by_random_factor(adjust: Adjustment) -> AnyFunction:
    def body(data: Array, min_factor: float, max_factor: float) -> Array:
        if not 0 <= min_factor <= max_factor:
            raise ValueError(f"expected 0 <= min_factor <= max_factor, got {min_factor} and {max_factor}")
        return images.adjust_randomly(adjust, data, min_factor, max_factor)

    return body


def _resize(data: Array, size: ImageSize, keep_ratio: bool = False, interp: int | None = None) -> Array:
    return images.resize_to(data, size, keep_ratio, 1 if interp is None else interp)


def _jitter(data: Array, brightness: float, contrast: float, saturation: float, hue: float) -> Array:
    return images.jitter(data, brightness, contrast, saturation, hue)


_BODIES: dict[str, AnyFunction] = {
    "to_tensor": lambda data: images.to_tensor(data),
    "normalize": lambda data, mean=0.0, std=1.0: images.normalize(data, mean, std),
    "resize": _resize,
    "crop": lambda data, x, y, width, height: images.crop(data, (x, y, width, height)),
    "flip_left_right": lambda data: images.flip_left_right(data),
    "flip_top_bottom": lambda data: images.flip_top_bottom(data),
    "adjust_lighting": lambda data, alpha: images.adjust_lighting(data, alpha),
    "random_flip_left_right": lambda data, p=0.5: images.random_flip_left_right(data, p),
    "random_flip_top_bottom": lambda data, p=0.5: images.random_flip_top_bottom(data, p),
    "random_brightness": _by_random_factor(images.adjust_brightness),
    "random_contrast": _by_random_factor(images.adjust_contrast),
    "random_saturation": _by_random_factor(images.adjust_saturation),
    "random_hue": _by_random_factor(images.adjust_hue),
    "random_color_jitter": _jitter,
    "random_lighting": lambda data, alpha_std=0.05: images.random_lighting(data, alpha_std),
}


def operators(namespace: Namespace) -> dict[str, AnyFunction]:
    """The image operators of a dialect, by name."""
    rules = {"to_tensor": gives(dtypes.float32)}
    return {
        name: namespace(body, name, inputs="data", dtypes=rules.get(name, same_dtype)) for name, body in _BODIES.items()
    }


__all__ = list(_BODIES)
globals().update(operators(ND.namespace("nd.image")))
