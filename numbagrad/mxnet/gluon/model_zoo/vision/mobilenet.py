"""MobileNet, of Howard and others, and MobileNetV2, of Sandler and others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from numbagrad.mxnet.gluon import nn
from numbagrad.mxnet.gluon.block import HybridBlock
from numbagrad.mxnet.gluon.model_zoo.vision.common import (
    Classifier,
    built,
    filled,
    model,
    relu,
    sequence,
)
from numbagrad.mxnet.util import is_np_array

__all__ = [
    "MobileNet",
    "MobileNetV2",
    "get_mobilenet",
    "get_mobilenet_v2",
    "mobilenet0_5",
    "mobilenet0_25",
    "mobilenet0_75",
    "mobilenet1_0",
    "mobilenet_v2_0_5",
    "mobilenet_v2_0_25",
    "mobilenet_v2_0_75",
    "mobilenet_v2_1_0",
]

# Each stage's channels, its number of blocks, and the stride of its first block.
_STAGES = [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]
_STAGES_V2 = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
_MULTIPLIERS = (0.25, 0.5, 0.75, 1.0)


def _blocks(stages: Sequence[tuple[int, int, int]], multiplier: float) -> Iterator[tuple[int, int, int]]:
    """The input channels, output channels and stride of each."""
    before = int(32 * multiplier)
    for channels, count, stride in stages:
        for number in range(count):
            yield before, (before := int(channels * multiplier)), 1 if number else stride


def _normalized(channels: int, size: int = 1, stride: int = 1, groups: int = 1) -> list[Any]:
    return [nn.Conv2D(channels, size, stride, size // 2, groups=groups, use_bias=False), nn.BatchNorm()]


class RELU6(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.np.clip(x, 0, 6) if is_np_array() else F.clip(x, 0, 6, name="relu6")


class LinearBottleneck(HybridBlock):
    """Widens by the factor `t`, convolves each channel, and narrows without an activation."""

    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.use_shortcut, wide = stride == 1 and in_channels == channels, in_channels * t
        with self.name_scope():
            self.out = nn.HybridSequential()
            self.out.add(*_normalized(wide), RELU6(), *_normalized(wide, 3, stride, wide), RELU6())
            self.out.add(*_normalized(channels))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if not self.use_shortcut:
            return self.out(x)
        return self.out(x) + x if is_np_array() else F.elemwise_add(self.out(x), x)


class MobileNet(Classifier):
    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = sequence(*_normalized(int(32 * multiplier), 3, 2), relu())
            for before, after, stride in _blocks(_STAGES, multiplier):
                self.features.add(*_normalized(before, 3, stride, before), relu(), *_normalized(after), relu())
            self.features.add(nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes)


class MobileNetV2(Classifier):
    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)

        def features() -> Iterator[Any]:
            yield from (*_normalized(int(32 * multiplier), 3, 2), RELU6())
            for number, (before, after, stride) in enumerate(_blocks(_STAGES_V2, multiplier)):
                yield LinearBottleneck(before, after, 6 if number else 1, stride)
            yield from (*_normalized(int(1280 * max(multiplier, 1))), RELU6(), nn.GlobalAvgPool2D())

        def output() -> list[Any]:
            return [nn.Conv2D(classes, 1, use_bias=False, prefix="pred_"), nn.Flatten()]

        with self.name_scope():
            self.features = filled(nn.HybridSequential(prefix="features_"), features)
            self.output = filled(nn.HybridSequential(prefix="output_"), output)


def get_mobilenet(
    multiplier: float, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> MobileNet:
    return built(partial(MobileNet, multiplier), f"mobilenet{float(multiplier)}", pretrained, ctx, root, kwargs)


def get_mobilenet_v2(
    multiplier: float, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> MobileNetV2:
    return built(partial(MobileNetV2, multiplier), f"mobilenetv2_{float(multiplier)}", pretrained, ctx, root, kwargs)


mobilenet0_25, mobilenet0_5, mobilenet0_75, mobilenet1_0 = (
    model(f"mobilenet{each}", get_mobilenet, each) for each in _MULTIPLIERS
)
mobilenet_v2_0_25, mobilenet_v2_0_5, mobilenet_v2_0_75, mobilenet_v2_1_0 = (
    model(f"mobilenetv2_{each}", get_mobilenet_v2, each) for each in _MULTIPLIERS
)
