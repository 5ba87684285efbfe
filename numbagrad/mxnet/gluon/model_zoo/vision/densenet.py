"""DenseNet, of Huang and others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from numbagrad.mxnet.gluon import nn
from numbagrad.mxnet.gluon.model_zoo.vision.common import (
    Classifier,
    built,
    filled,
    model,
    relu,
    sequence,
    side_by_side,
    stem,
)

__all__ = ["DenseNet", "densenet121", "densenet161", "densenet169", "densenet201"]

# By depth, the first three arguments of DenseNet.
densenet_spec = {
    121: (64, 32, [6, 12, 24, 16]),
    161: (96, 48, [6, 12, 36, 24]),
    169: (64, 32, [6, 12, 32, 32]),
    201: (64, 32, [6, 12, 48, 32]),
}


def _preactivated(channels: int, size: int) -> list[Any]:
    return [nn.BatchNorm(), relu(), nn.Conv2D(channels, size, padding=size // 2, use_bias=False)]


class DenseNet(Classifier):
    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)

        def growing(count: int) -> Iterator[Any]:
            for _ in range(count):
                new = sequence(*_preactivated(bn_size * growth_rate, 1), *_preactivated(growth_rate, 3))
                new.add(*([nn.Dropout(dropout)] if dropout else []))
                yield side_by_side(nn.Identity(), new)

        with self.name_scope():
            self.features, channels = sequence(*stem(num_init_features)), num_init_features
            for number, count in enumerate(block_config, 1):
                self.features.add(filled(nn.HybridSequential(prefix=f"stage{number}_"), partial(growing, count)))
                if number < len(block_config):
                    channels = (channels + count * growth_rate) // 2
                    self.features.add(sequence(*_preactivated(channels, 1), nn.AvgPool2D(2)))
            self.features.add(nn.BatchNorm(), relu(), nn.AvgPool2D(7), nn.Flatten())
            self.output = nn.Dense(classes)


def get_densenet(
    num_layers: int, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> DenseNet:
    return built(partial(DenseNet, *densenet_spec[num_layers]), f"densenet{num_layers}", pretrained, ctx, root, kwargs)


densenet121, densenet161, densenet169, densenet201 = (
    model(f"densenet{depth}", get_densenet, depth) for depth in densenet_spec
)
