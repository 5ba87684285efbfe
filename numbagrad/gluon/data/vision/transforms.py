"""Blocks that prepare and augment images. Further inputs, such as a label, are returned after the image as they are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array
from numbagrad.gluon.block import Block, HybridBlock
from numbagrad.gluon.data.vision import images
from numbagrad.gluon.data.vision.images.pixels import ImageSize, Interval, as_size, check_probability, uniform_on_host

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "HybridCompose",
    "HybridRandomApply",
    "Normalize",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomCrop",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomGray",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]


class _Transform(HybridBlock):
    """Calls `function(image, *arguments)`."""

    def __init__(self, function: Callable[..., Array], *arguments: Any) -> None:
        super().__init__()
        self._function, self._arguments = function, arguments

    def forward(self, x: Any, *others: Any) -> Any:
        image = self._function(x, *self._arguments)
        return (image, *others) if others else image


class _Uncompiled(HybridBlock):
    """Its random choices, or its children's, are made in Python, where no trace can hold them."""

    def hybridize(self, active: bool = True, **tuning: Any) -> None:
        Block.hybridize(self, active, **tuning)


class Compose(_Uncompiled):
    """The transforms, Blocks or functions, one after another."""

    def __init__(self, transforms: Iterable[Callable[..., Any]] = ()) -> None:
        super().__init__()
        self._steps: list[Callable[..., Any]] = []
        self.add(*transforms)

    def add(self, *transforms: Callable[..., Any]) -> None:
        """Append these transforms."""
        for transform in transforms:
            if isinstance(transform, Block):
                self.register_child(transform, str(len(self._steps)))
            elif isinstance(transform, type) or not callable(transform):
                raise TypeError(f"a transform must be a Block or a function, got {transform!r}")
            self._steps.append(transform)

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Callable[..., Any]]:
        return iter(self._steps)

    def __getitem__(self, key: int | slice) -> Any:
        return type(self)(self._steps[key]) if isinstance(key, slice) else self._steps[key]

    def forward(self, x: Any, *others: Any) -> Any:
        for step in self._steps:
            x = step(x, *others)
            x, *others = x if isinstance(x, tuple | list) else (x,)  # type: ignore[assignment]
        return (x, *others) if others else x


class HybridCompose(Compose):
    """Compose under another name. Neither compiles unasked, as each size of image would take a trace."""


class RandomApply(_Uncompiled):
    """A transform, or a list of them, with probability `p`."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms = transforms if callable(transforms) else Compose(transforms)
        self.p = check_probability(p)

    def forward(self, x: Any, *others: Any) -> Any:
        if uniform_on_host(1)[0] < self.p:
            return self.transforms(x, *others)
        return (x, *others) if others else x


class HybridRandomApply(RandomApply):
    """RandomApply under another name."""


class Cast(_Transform):
    """Converts an image to `dtype`, without scaling it."""

    def __init__(self, dtype: DTypeLike = "float32") -> None:
        super().__init__(ops.astype, dtype)


class ToTensor(_Transform):
    """From (height, width, channels) and 0 to 255, to float32 of shape (channels, height, width) and 0 to 1."""

    def __init__(self) -> None:
        super().__init__(images.to_tensor)


class Normalize(_Transform):
    """`(x - mean) / std` in each channel, after ToTensor."""

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__(images.normalize, mean, std)


class Resize(_Transform):
    """To `size`, (width, height). With `keep_ratio`, one number is the shorter side. See `images.resize`."""

    def __init__(self, size: ImageSize, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__(images.resize_to, size, keep_ratio, interpolation)


class CropResize(_Transform):
    """A fixed box, resized if `size` is given."""

    def __init__(
        self, x: int, y: int, width: int, height: int, size: ImageSize | None = None, interpolation: int | None = None
    ) -> None:
        super().__init__(images.crop, (x, y, width, height), size, 1 if interpolation is None else interpolation)


class CenterCrop(_Transform):
    """The middle `size` pixels. From a smaller image, as much as fits in those proportions, enlarged."""

    def __init__(self, size: ImageSize, interpolation: int = 1) -> None:
        super().__init__(self._crop, as_size(size), interpolation)

    @staticmethod
    def _crop(x: Array, size: ImageSize, interpolation: int) -> Array:
        return images.crop(x, images.center_box(x, size), size, interpolation)


class RandomCrop(_Uncompiled, _Transform):
    """CenterCrop, but anywhere, after adding `pad`: one margin, or (top, bottom, left, right)."""

    def __init__(
        self, size: ImageSize, pad: int | Sequence[int] | None = None, pad_value: float = 0, interpolation: int = 1
    ) -> None:
        super().__init__(self._crop, as_size(size), pad, pad_value, interpolation)

    @staticmethod
    def _crop(x: Array, size: ImageSize, margins: int | Sequence[int] | None, fill: float, interpolation: int) -> Array:
        x = images.pad(x, margins, fill=fill) if margins else x
        return images.crop(x, images.random_box(x, size), size, interpolation)


class RandomResizedCrop(_Uncompiled, _Transform):
    """A random box, resized. Its fraction of the area is within `scale`, and its width by height within `ratio`."""

    def __init__(
        self, size: ImageSize, scale: Interval = (0.08, 1.0), ratio: Interval = (3 / 4, 4 / 3), interpolation: int = 1
    ) -> None:
        super().__init__(self._crop, as_size(size), scale, ratio, interpolation)

    @staticmethod
    def _crop(x: Array, size: ImageSize, scale: Interval, ratio: Interval, interpolation: int) -> Array:
        return images.crop(x, images.random_sized_box(x, size, scale, ratio), size, interpolation)


class RandomFlipLeftRight(_Transform):
    """Swaps left and right, with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(images.random_flip_left_right, check_probability(p))


class RandomFlipTopBottom(_Transform):
    """Swaps top and bottom, with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(images.random_flip_top_bottom, check_probability(p))


class Rotate(_Transform):
    """Anticlockwise, after ToTensor. See `images.rotate`."""

    def __init__(self, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> None:
        super().__init__(images.rotate, rotation_degrees, zoom_in, zoom_out)


class RandomRotation(_Transform):
    """Rotate by an angle within `angle_limits`, with probability `rotate_with_proba`."""

    def __init__(
        self, angle_limits: Interval, zoom_in: bool = False, zoom_out: bool = False, rotate_with_proba: float = 1.0
    ) -> None:
        if angle_limits[0] >= angle_limits[1]:
            raise ValueError(f"angle_limits must be (least, greatest), got {angle_limits}")
        super().__init__(images.random_rotate, angle_limits, zoom_in, zoom_out, check_probability(rotate_with_proba))


class RandomColorJitter(_Transform):
    """The four changes below, in random order."""

    def __init__(self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0) -> None:
        super().__init__(images.jitter, brightness, contrast, saturation, hue)


class RandomBrightness(_Transform):
    """By a factor from `max(0, 1 - brightness)` to `1 + brightness`."""

    def __init__(self, brightness: float) -> None:
        super().__init__(images.jitter, brightness)


class RandomContrast(_Transform):
    """By a factor from `max(0, 1 - contrast)` to `1 + contrast`."""

    def __init__(self, contrast: float) -> None:
        super().__init__(images.jitter, 0, contrast)


class RandomSaturation(_Transform):
    """By a factor from `max(0, 1 - saturation)` to `1 + saturation`."""

    def __init__(self, saturation: float) -> None:
        super().__init__(images.jitter, 0, 0, saturation)


class RandomHue(_Transform):
    """By up to `hue` turns of the colour wheel, either way."""

    def __init__(self, hue: float) -> None:
        super().__init__(images.jitter, 0, 0, 0, hue)


class RandomLighting(_Transform):
    """AlexNet's noise along the principal components of colour, of standard deviation `alpha`."""

    def __init__(self, alpha: float) -> None:
        super().__init__(images.random_lighting, alpha)


class RandomGray(_Transform):
    """To float32, and with probability `p` to grey in all channels."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(self._grey, check_probability(p))

    @staticmethod
    def _grey(x: Array, p: float) -> Array:
        return images.random_grey(ops.astype(x, dtypes.float32, copy=False), p)
