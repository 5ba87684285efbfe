"""SqueezeNet, of Iandola and others."""

from __future__ import annotations

from functools import partial
from typing import Any

from numbagrad.mxnet.gluon import nn
from numbagrad.mxnet.gluon.model_zoo.vision.common import (
    Classifier,
    built,
    model,
    relu,
    sequence,
    side_by_side,
)

__all__ = ["SqueezeNet", "squeezenet1_0", "squeezenet1_1"]

# The first convolution's channels and kernel, and the squeezed channels of the fire modules that follow each pooling.
_VERSIONS = {
    "1.0": ((96, 7), [[16, 16, 32], [32, 48, 48, 64], [64]]),
    "1.1": ((64, 3), [[16, 16], [32, 32], [48, 48, 64, 64]]),
}


def _fire(squeezed: int) -> Any:
    sizes = [(squeezed, 1), (4 * squeezed, 1), (4 * squeezed, 3)]
    squeeze, *expansions = [sequence(nn.Conv2D(width, size, padding=size // 2), relu()) for width, size in sizes]
    return sequence(squeeze, side_by_side(*expansions))


class SqueezeNet(Classifier):
    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if version not in _VERSIONS:
            raise ValueError(f"SqueezeNet's version must be '1.0' or '1.1', got {version!r}")
        first, stages = _VERSIONS[version]
        with self.name_scope():
            self.features = sequence(nn.Conv2D(*first, 2), relu())
            for stage in stages:
                self.features.add(nn.MaxPool2D(3, 2, ceil_mode=True), *map(_fire, stage))
            self.features.add(nn.Dropout(0.5))
            self.output = sequence(nn.Conv2D(classes, 1), relu(), nn.AvgPool2D(13), nn.Flatten())


def get_squeezenet(
    version: str, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> SqueezeNet:
    return built(partial(SqueezeNet, version), f"squeezenet{version}", pretrained, ctx, root, kwargs)


squeezenet1_0, squeezenet1_1 = (model(f"squeezenet{version}", get_squeezenet, version) for version in _VERSIONS)
