"""AlexNet, of Krizhevsky, Sutskever and Hinton."""

from __future__ import annotations

from functools import partial
from typing import Any

from numbagrad.mxnet.gluon import nn
from numbagrad.mxnet.gluon.model_zoo.vision.common import (
    Classifier,
    built,
    makers,
    sequence,
)

__all__ = ["AlexNet", "alexnet"]


class AlexNet(Classifier):
    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        conv, pool = partial(nn.Conv2D, activation="relu"), partial(nn.MaxPool2D, 3, 2)
        with self.name_scope():
            self.features = sequence(conv(64, 11, 4, 2), pool(), conv(192, 5, 1, 2), pool())
            self.features.add(*[conv(channels, 3, 1, 1) for channels in (384, 256, 256)], pool(), nn.Flatten())
            for _ in range(2):
                self.features.add(nn.Dense(4096, "relu"), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def alexnet(pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any) -> AlexNet:
    return built(AlexNet, "alexnet", pretrained, ctx, root, kwargs)


makers["alexnet"] = alexnet
