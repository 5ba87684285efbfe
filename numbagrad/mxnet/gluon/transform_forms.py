"""The transforms of images that MXNet has operators for: what each builds when it is called on symbols."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbagrad.gluon.data.vision import transforms as native
from numbagrad.mxnet.gluon.operator_forms import F, form_of


def _normalized(x: Any, mean: Any, std: Any) -> Any:
    return F.image.normalize(x, *[tuple(np.ravel(each).tolist()) for each in (mean, std)])


def _cropped(x: Any, box: tuple[int, int, int, int], size: Any, interpolation: int) -> Any:
    part = F.image.crop(x, *box)
    return part if size is None else F.image.resize(part, size, False, interpolation)


def _register(kind: Any, function: Callable[..., Any]) -> None:
    @form_of(kind)
    def form(layer: Any, x: Any, *others: Any) -> Any:
        image = function(x, *layer._arguments)
        return (image, *others) if others else image


_register(native.Cast, F.cast)
_register(native.CropResize, _cropped)
_register(native.Normalize, _normalized)
_register(native.Resize, F.image.resize)
_register(native.ToTensor, F.image.to_tensor)
