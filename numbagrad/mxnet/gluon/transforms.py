"""`mxnet.gluon.data.vision.transforms`."""

from __future__ import annotations

from typing import Any

from numbagrad.gluon.data.vision import transforms as native
from numbagrad.mxnet.gluon import transform_forms  # noqa: F401 (which registers them)
from numbagrad.mxnet.gluon.adapting import adapt
from numbagrad.mxnet.gluon.block import HybridBlock, native_part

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


class _Container(HybridBlock):
    """Hands MXNet's arrays on as they are, since a step may be a function of the program's own."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__()
        native_part(self).__init__(*arguments, **options)

    def forward(self, *inputs: Any) -> Any:
        return native_part(self).forward(*inputs)


class Compose(_Container, native.Compose):
    pass


class HybridCompose(Compose, native.HybridCompose):
    pass


class RandomApply(_Container, native.RandomApply):
    pass


class HybridRandomApply(RandomApply, native.HybridRandomApply):
    pass


Cast = adapt(native.Cast)
CenterCrop = adapt(native.CenterCrop)
CropResize = adapt(native.CropResize)
Normalize = adapt(native.Normalize)
RandomBrightness = adapt(native.RandomBrightness)
RandomColorJitter = adapt(native.RandomColorJitter)
RandomContrast = adapt(native.RandomContrast)
RandomCrop = adapt(native.RandomCrop)
RandomFlipLeftRight = adapt(native.RandomFlipLeftRight)
RandomFlipTopBottom = adapt(native.RandomFlipTopBottom)
RandomGray = adapt(native.RandomGray)
RandomHue = adapt(native.RandomHue)
RandomLighting = adapt(native.RandomLighting)
RandomResizedCrop = adapt(native.RandomResizedCrop)
RandomRotation = adapt(native.RandomRotation)
RandomSaturation = adapt(native.RandomSaturation)
Resize = adapt(native.Resize)
Rotate = adapt(native.Rotate)
ToTensor = adapt(native.ToTensor)
