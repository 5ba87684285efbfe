"""VGG, of Simonyan and Zisserman."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from numbagrad.mxnet.gluon import nn
from numbagrad.mxnet.gluon.model_zoo.vision.common import (
    Classifier,
    built,
    model,
    relu,
    sequence,
)
from numbagrad.mxnet.initializer import Xavier

__all__ = ["VGG", "get_vgg", "vgg11", "vgg11_bn", "vgg13", "vgg13_bn", "vgg16", "vgg16_bn", "vgg19", "vgg19_bn"]

# By depth, the convolutions of each stage and their channels.
vgg_spec = {
    depth: ([early] * 2 + [late] * 3, [64, 128, 256, 512, 512])
    for depth, early, late in [(11, 1, 2), (13, 2, 2), (16, 2, 3), (19, 2, 4)]
}


class VGG(Classifier):
    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        conv = partial(nn.Conv2D, kernel_size=3, padding=1, weight_initializer=Xavier("gaussian", "out", 2))
        dense = partial(nn.Dense, weight_initializer="normal")
        with self.name_scope():
            self.features = sequence()
            for count, channels in zip(layers, filters, strict=True):
                for _ in range(count):
                    self.features.add(conv(channels), *([nn.BatchNorm()] if batch_norm else []), relu())
                self.features.add(nn.MaxPool2D())
            for _ in range(2):
                self.features.add(dense(4096, "relu"), nn.Dropout(0.5))
            self.output = dense(classes)


def get_vgg(num_layers: int, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any) -> VGG:
    name = f"vgg{num_layers}{'_bn' if kwargs.get('batch_norm') else ''}"
    return built(partial(VGG, *vgg_spec[num_layers]), name, pretrained, ctx, root, kwargs)


vgg11, vgg13, vgg16, vgg19 = (model(f"vgg{depth}", get_vgg, depth) for depth in vgg_spec)
vgg11_bn, vgg13_bn, vgg16_bn, vgg19_bn = (
    model(f"vgg{depth}_bn", get_vgg, depth, batch_norm=True) for depth in vgg_spec
)
